/* A request as a route's handler sees it. The handler replies (reply.h), or parks it (waiting.h)
 * to reply later. */
#pragma once

#include <zkside/agent.h>
#include <zkside/api_limits.h>
#include <zkside/base/duration.h>
#include <zkside/base/error.h>

typedef struct Request Request;

/* The decoded {placeholder} of the route's path: valid UTF-8 without NUL. */
const char *request_subject(const Request *request);

/* Parameters have been checked against the route's list, and are valid UTF-8 without NUL. NULL if
 * absent. */
const char *request_parameter(const Request *request, const char *name);
/* Every value of a parameter that may repeat, ending with NULL; NULL if there is none. */
const char *const *request_parameters(Request *request, const char *name);
/* The meta.KEY=VALUE parameters as key, value, key, value, NULL; NULL if there is none. */
const char *const *request_metadata(Request *request);

/* These leave `*value` alone when the parameter is absent. On a bad one they reply with a 400 and
 * return false. */
bool request_flag(Request *request, const char *name, bool *value);
bool request_duration(Request *request, const char *name, int64_t longest, int64_t *value);
bool request_integer(Request *request, const char *name, int64_t low, int64_t high, int64_t *value);
/* `*value` becomes the position in `choices`, which ends with NULL. */
bool request_choice(Request *request, const char *name, const char *const *choices,
                    unsigned *value);

const char *request_header(const Request *request, const char *name);
/* Terminated, and never NULL. */
const char *request_body(const Request *request, size_t *length);
/* Whether the caller may use this route. A reload can replace the tokens, so a request that has
 * waited asks again before it is told more. */
bool request_check_access(Request *request, GError **error);
/* Whether it came over the Unix socket or with the write token. */
bool request_is_trusted(const Request *request);
