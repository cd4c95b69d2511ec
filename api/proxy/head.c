#include "head.h"

#include <string.h>
#include <strings.h>

/* Heads are used again, which saves five allocations for each request. */
#define MAX_SPARE_HEADS 256
#define MAX_SPARE_TEXT_BYTES 4096
#define MAX_SPARE_FIELDS 64

// clang-format off
#define KNOWN(name, kind, dropped) { name, sizeof name - 1, kind, dropped }
// clang-format on

static const struct {
    const char *name;
    size_t length;
    FieldKind kind;
    bool dropped;
} known_fields[] = {
    KNOWN("host", FIELD_HOST, false),
    KNOWN("content-length", FIELD_CONTENT_LENGTH, false),
    KNOWN("content-type", FIELD_CONTENT_TYPE, false),
    KNOWN("connection", FIELD_CONNECTION, true),
    KNOWN("cookie", FIELD_COOKIE, false),
    KNOWN("grpc-status", FIELD_GRPC_STATUS, false),
    KNOWN("http2-settings", FIELD_OTHER, true),
    KNOWN("keep-alive", FIELD_KEEP_ALIVE, true),
    KNOWN("location", FIELD_LOCATION, false),
    KNOWN("origin", FIELD_ORIGIN, false),
    KNOWN("proxy-authorization", FIELD_OTHER, true),
    KNOWN("proxy-connection", FIELD_OTHER, true),
    KNOWN("sec-fetch-site", FIELD_SEC_FETCH_SITE, false),
    KNOWN("te", FIELD_TE, false),
    KNOWN("transfer-encoding", FIELD_TRANSFER_ENCODING, true),
    KNOWN("upgrade", FIELD_UPGRADE, true),
    KNOWN("zkside-instance", FIELD_ZKSIDE_INSTANCE, false),
    KNOWN("zkside-key", FIELD_ZKSIDE_KEY, true),
    KNOWN("zkside-meta", FIELD_ZKSIDE_META, true),
    KNOWN("zkside-zone", FIELD_ZKSIDE_ZONE, true),
};

static Head *spare_heads[MAX_SPARE_HEADS];
static size_t spare_count;

Head *head_new(void)
{
    Head *head = spare_count > 0 ? spare_heads[--spare_count] : g_new0(Head, 1);
    *head = (Head){ .text = head->text ?: g_string_sized_new(500),
                    .fields = head->fields,
                    .capacity = head->capacity,
                    .version = HTTP_1_1 };
    /* The NUL that every empty span points at. */
    g_string_append_c(g_string_truncate(head->text, 0), '\0');
    return head;
}

Head *head_copy_fields(const Head *head)
{
    Head *copy = head_new();
    g_string_append_len(g_string_truncate(copy->text, 0), head->text->str, (gssize)head->text->len);
    for (unsigned i = 0; i < head->count; i++)
        *head_open_field(copy) = head->fields[i];
    copy->kinds = head->kinds;
    return copy;
}

void head_free(Head *head)
{
    if (!head)
        return;
    if (spare_count < MAX_SPARE_HEADS && head->text->allocated_len <= MAX_SPARE_TEXT_BYTES &&
        head->capacity <= MAX_SPARE_FIELDS) {
        spare_heads[spare_count++] = head;
        return;
    }
    g_string_free(head->text, true);
    g_free(head->fields);
    g_free(head);
}

void head_extend(Head *head, Span *span, const char *bytes, size_t length)
{
    if (length == 0)
        return;
    if (span->length == 0)
        span->start = (uint32_t)head->text->len;
    size_t end = span->start + span->length;
    g_string_set_size(head->text, end + length + 1);
    *(char *)mempcpy(head->text->str + end, bytes, length) = '\0';
    span->length += (uint32_t)length;
}

void head_set(Head *head, Span *span, const char *text)
{
    *span = (Span){ 0 };
    head_extend(head, span, text, strlen(text));
}

Field *head_open_field(Head *head)
{
    if (head->count == head->capacity) {
        head->capacity = MAX(16, 2 * head->capacity);
        head->fields = g_renew(Field, head->fields, head->capacity);
    }
    head->fields[head->count] = (Field){ 0 };
    return &head->fields[head->count++];
}

void head_close_field(Head *head)
{
    Field *field = &head->fields[head->count - 1];
    char *value = head->text->str + field->value.start;
    while (field->value.length > 0 && g_ascii_isspace(value[field->value.length - 1]))
        value[--field->value.length] = '\0';

    const char *name = head_text(head, field->name);
    for (size_t i = 0; i < G_N_ELEMENTS(known_fields); i++) {
        if (known_fields[i].length == field->name.length &&
            strcasecmp(known_fields[i].name, name) == 0) {
            field->kind = known_fields[i].kind;
            field->dropped = known_fields[i].dropped;
            head->kinds |= 1U << field->kind;
            break;
        }
    }
    /* gRPC insists on this one. Other transfer codings are not offered, since they are refused. */
    if (field->kind == FIELD_TE)
        field->dropped = strcasecmp(value, "trailers") != 0;
}

void head_add(Head *head, const char *name, const char *value)
{
    Field *field = head_open_field(head);
    head_set(head, &field->name, name);
    head_set(head, &field->value, value);
    head_close_field(head);
}

bool head_check_size(Head *head)
{
    if (head->text->len <= HEAD_MAX_BYTES && head->count <= HEAD_MAX_FIELDS)
        return true;
    head->fault = HEAD_TOO_LARGE;
    head->fault_detail = "the head has over 96 KiB, or over 4,096 fields";
    return false;
}

void head_drop_connection_fields(Head *head)
{
    g_autoptr(GHashTable) named = NULL;
    for (const Field *field = head_field(head, FIELD_CONNECTION);
         field && field < head->fields + head->count; field++) {
        const char *value = head_text(head, field->value);
        if (field->kind != FIELD_CONNECTION || strcasecmp(value, "keep-alive") == 0 ||
            strcasecmp(value, "close") == 0)
            continue;
        if (!named)
            named = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
        g_auto(GStrv) names = g_strsplit(value, ",", -1);
        for (char **name = names; *name; name++)
            g_hash_table_add(named, g_ascii_strdown(g_strstrip(*name), -1));
    }
    for (unsigned i = 0; named && i < head->count; i++) {
        Field *field = &head->fields[i];
        g_autofree char *name = g_ascii_strdown(head_text(head, field->name), -1);
        /* Never a field that frames or routes the message, or a body could pass for a request. */
        if (field->kind != FIELD_CONTENT_LENGTH && field->kind != FIELD_HOST &&
            g_hash_table_contains(named, name))
            field->dropped = true;
    }
}

Field *head_field(const Head *head, FieldKind kind)
{
    for (unsigned i = 0; (head->kinds & 1U << kind) && i < head->count; i++) {
        if (head->fields[i].kind == kind)
            return &head->fields[i];
    }
    return NULL;
}

const char *head_value(const Head *head, FieldKind kind)
{
    const Field *field = head_field(head, kind);
    return field ? head_text(head, field->value) : NULL;
}

unsigned head_count(const Head *head, FieldKind kind)
{
    unsigned count = 0;
    for (unsigned i = 0; (head->kinds & 1U << kind) && i < head->count; i++) {
        if (head->fields[i].kind == kind)
            count++;
    }
    return count;
}

bool head_method_is(const Head *head, const char *method)
{
    return strcmp(head_text(head, head->method), method) == 0;
}

bool head_is_grpc(const Head *head)
{
    static const char type[] = "application/grpc";
    const char *value = head->version == HTTP_2 ? head_value(head, FIELD_CONTENT_TYPE) : NULL;
    /* "application/grpc-web" is ordinary HTTP. */
    return value && g_str_has_prefix(value, type) && value[sizeof type - 1] != '-';
}
