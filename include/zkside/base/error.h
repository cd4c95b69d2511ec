/* The one GError domain. Each code has the stable name that API replies carry. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* Enumerator and stable name. */
#define ERROR_CODES(X)                                                                             \
    X(ERROR_INVALID, "invalid_request")                                                            \
    X(ERROR_UNKNOWN_PARAMETER, "unknown_parameter")                                                \
    X(ERROR_UNAUTHENTICATED, "unauthenticated")                                                    \
    X(ERROR_FORBIDDEN, "forbidden")                                                                \
    X(ERROR_READ_ONLY, "read_only")                                                                \
    X(ERROR_NOT_AUTHORISED, "not_authorised")                                                      \
    X(ERROR_NOT_FOUND, "not_found")                                                                \
    X(ERROR_UNKNOWN_SERVICE, "unknown_service")                                                    \
    X(ERROR_METHOD_NOT_ALLOWED, "method_not_allowed")                                              \
    X(ERROR_TOO_SLOW, "request_timeout")                                                           \
    X(ERROR_CONFLICT, "conflict")                                                                  \
    X(ERROR_BUSY, "busy")                                                                          \
    X(ERROR_TOO_FEW, "too_few_instances")                                                          \
    X(ERROR_LEASE_LOST, "lease_lost")                                                              \
    X(ERROR_VERSION_MISMATCH, "version_mismatch")                                                  \
    X(ERROR_TOO_LARGE, "too_large")                                                                \
    X(ERROR_CONFIG, "invalid_config")                                                              \
    X(ERROR_LIMIT, "limit_reached")                                                                \
    X(ERROR_FAILED, "failed")                                                                      \
    X(ERROR_NOT_READY, "not_ready")                                                                \
    X(ERROR_NO_INSTANCE, "no_instance")                                                            \
    X(ERROR_UNAVAILABLE, "unavailable")                                                            \
    X(ERROR_OUTCOME_UNKNOWN, "outcome_unknown")                                                    \
    X(ERROR_STORAGE, "storage_failed")                                                             \
    X(ERROR_HEAD_TOO_LARGE, "head_too_large")                                                      \
    X(ERROR_BAD_GATEWAY, "bad_gateway")                                                            \
    X(ERROR_GATEWAY_TIMEOUT, "gateway_timeout")                                                    \
    X(ERROR_LOOP, "loop_detected")

typedef enum {
#define X(code, name) code,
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
