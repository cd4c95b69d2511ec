/* The proxy's own errors: a problem document with Proxy-Status (RFC 9209), or a gRPC status. */
#pragma once

#include "channel.h"

typedef enum {
    REFUSAL_MALFORMED,
    REFUSAL_HEAD_TOO_LARGE,
    REFUSAL_TOO_SLOW,
    REFUSAL_DENIED,
    REFUSAL_UNKNOWN_SERVICE,
    REFUSAL_NO_INSTANCE,
    REFUSAL_NOT_READY,
    REFUSAL_NO_ADDRESS,
    REFUSAL_CONNECTION_REFUSED,
    REFUSAL_CONNECTION_TIMEOUT,
    REFUSAL_TLS,
    REFUSAL_TERMINATED,
    REFUSAL_BAD_RESPONSE,
    REFUSAL_LOOP,
    REFUSAL_AT_LIMIT,
    REFUSAL_OWN_TROUBLE,
} RefusalKind;

/* Starts zeroed. */
typedef struct {
    RefusalKind kind;
    char *detail;
    const char *why_empty; /* as in a Selection, or NULL */
} Refusal;

/* Returns false, so that a failing check is one statement. */
bool refusal_set(Refusal *refusal, RefusalKind kind, const char *format, ...) G_GNUC_PRINTF(3, 4);
void refusal_clear(Refusal *refusal);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Refusal, refusal_clear)

/* The head of the HTTP response, whose body is appended to `body`. The caller frees it. */
Head *refusal_response(const Refusal *refusal, GString *body);
/* Sends the whole response, and returns the HTTP status that it has or stands for. */
unsigned refusal_send(const Refusal *refusal, Channel *channel, bool grpc);
/* Ends a gRPC response that has begun. */
void refusal_send_trailers(const Refusal *refusal, Channel *channel);
