/* The one GError domain. Each code has the stable name that API replies carry. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* Enumerator, stable name, HTTP status. */
#define ERROR_CODES(X)                                                                             \
    X(ERROR_INVALID, "invalid_request", 400)                                                       \
    X(ERROR_UNKNOWN_PARAMETER, "unknown_parameter", 400)                                           \
    X(ERROR_UNAUTHENTICATED, "unauthenticated", 401)                                               \
    X(ERROR_FORBIDDEN, "forbidden", 403)                                                           \
    X(ERROR_READ_ONLY, "read_only", 403)                                                           \
    X(ERROR_NOT_AUTHORISED, "not_authorised", 403)                                                 \
    X(ERROR_NOT_FOUND, "not_found", 404)                                                           \
    X(ERROR_UNKNOWN_SERVICE, "unknown_service", 404)                                               \
    X(ERROR_METHOD_NOT_ALLOWED, "method_not_allowed", 405)                                         \
    X(ERROR_TOO_SLOW, "request_timeout", 408)                                                      \
    X(ERROR_CONFLICT, "conflict", 409)                                                             \
    X(ERROR_BUSY, "busy", 409)                                                                     \
    X(ERROR_LEASE_LOST, "lease_lost", 410)                                                         \
    X(ERROR_VERSION_MISMATCH, "version_mismatch", 412)                                             \
    X(ERROR_TOO_LARGE, "too_large", 413)                                                           \
    X(ERROR_CONFIG, "invalid_config", 422)                                                         \
    X(ERROR_LIMIT, "limit_reached", 429)                                                           \
    X(ERROR_FAILED, "failed", 500)                                                                 \
    X(ERROR_NOT_READY, "not_ready", 503)                                                           \
    X(ERROR_NO_INSTANCE, "no_instance", 503)                                                       \
    X(ERROR_UNAVAILABLE, "unavailable", 503)                                                       \
    X(ERROR_OUTCOME_UNKNOWN, "outcome_unknown", 504)                                               \
    X(ERROR_STORAGE, "storage_failed", 507)

typedef enum {
#define X(code, name, status) code,
    ERROR_CODES(X)
#undef X
} ErrorCode;

#define ERROR_DOMAIN error_domain()
GQuark error_domain(void);

/* Fills `error` and returns false, so that a failing check is one statement. */
bool error_set(GError **error, ErrorCode code, const char *format, ...) G_GNUC_PRINTF(3, 4);

/* An error of another domain, such as GLib's, counts as ERROR_FAILED. */
ErrorCode error_code(const GError *error);
const char *error_code_name(ErrorCode code);
unsigned error_code_status(ErrorCode code);
