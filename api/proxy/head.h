/* The head of a request or a response, or its trailers, in the same form for HTTP/1 and HTTP/2. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* Heads of 64 KiB pass, with room to spare. */
#define HEAD_MAX_BYTES (96 * 1024)
#define HEAD_MAX_FIELDS 4096
/* For a caller to send the rest of a head that it has begun. */
#define HEAD_TIMEOUT_MS 10000

/* A piece of a head's text. What was added as one piece ends with a NUL. Zeroed, it is empty. */
typedef struct {
    uint32_t start, length;
} Span;

/* The fields that the proxy looks at. */
typedef enum {
    FIELD_OTHER,
    FIELD_CONNECTION,
    FIELD_CONTENT_LENGTH,
    FIELD_CONTENT_TYPE,
    FIELD_COOKIE,
    FIELD_GRPC_STATUS,
    FIELD_HOST,
    FIELD_KEEP_ALIVE,
    FIELD_LOCATION,
    FIELD_ORIGIN,
    FIELD_SEC_FETCH_SITE,
    FIELD_TE,
    FIELD_TRANSFER_ENCODING,
    FIELD_UPGRADE,
    FIELD_ZKSIDE_INSTANCE,
    FIELD_ZKSIDE_KEY,
    FIELD_ZKSIDE_META,
    FIELD_ZKSIDE_ZONE,
} FieldKind;

typedef struct {
    Span name, value;
    FieldKind kind;
    bool dropped; /* it is about one connection, or meant for the proxy, so it is not passed on */
} Field;

typedef enum {
    BODY_NONE,
    BODY_SIZED,    /* by a Content-Length */
    BODY_STREAMED, /* its length is not known ahead */
} BodyKind;

typedef enum {
    HTTP_1_0,
    HTTP_1_1,
    HTTP_2
} HttpVersion;

typedef enum {
    HEAD_SOUND,
    HEAD_MALFORMED,
    HEAD_TOO_LARGE,
    HEAD_TOO_SLOW
} HeadFault;

typedef struct {
    GString *text;
    Field *fields;
    unsigned count, capacity;
    uint32_t kinds; /* a bit for each FieldKind that it has */

    HttpVersion version;
    Span method, target, authority; /* of a request */
    bool secure;                    /* a request goes over TLS */
    unsigned status;                /* of a response */
    Span reason;
    BodyKind body;
    bool upgrade; /* it asks for, or grants, another protocol on this connection */

    HeadFault fault;
    const char *fault_detail; /* static */
} Head;

Head *head_new(void);
/* A new head with nothing but the fields of `head`. */
Head *head_copy_fields(const Head *head);
void head_free(Head *head);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Head, head_free)

/* Valid until text is added to the head. */
static inline const char *head_text(const Head *head, Span span)
{
    return head->text->str + span.start;
}

/* Adds bytes to `span`, which is empty or the last that was added to. */
void head_extend(Head *head, Span *span, const char *bytes, size_t length);
/* Gives `span` a new text, which must not lie in the head. */
void head_set(Head *head, Span *span, const char *text);
/* For a parser: a field whose name and value are still to come. */
Field *head_open_field(Head *head);
/* Call it when the last field is whole. */
void head_close_field(Head *head);
void head_add(Head *head, const char *name, const char *value);
/* Sets the fault and returns false if the head has grown past its limits. */
bool head_check_size(Head *head);
/* Drops the fields that the Connection field names. */
void head_drop_connection_fields(Head *head);

/* The first field of this kind, or its value; NULL if there is none. */
Field *head_field(const Head *head, FieldKind kind);
const char *head_value(const Head *head, FieldKind kind);
unsigned head_count(const Head *head, FieldKind kind);
bool head_method_is(const Head *head, const char *method);
bool head_is_grpc(const Head *head);
