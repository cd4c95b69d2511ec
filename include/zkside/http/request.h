/* One HTTP request. Its handler reads it here, and then either replies
 * (reply.h) or leaves it pending (pending.h). */
#pragma once

#include <zkside/http.h>

#include <stdint.h>

/* The decoded {placeholder} of the route's path: valid UTF-8 without NUL. */
const char *request_subject(const Request *request);
/* NULL if absent. Cookies cannot be read. */
const char *request_header(const Request *request, const char *name);
/* The "host:port" that the caller asked for, or NULL. */
const char *request_host(const Request *request);
/* Terminated, and never NULL. Only the body of a trusted caller is kept. */
const char *request_body(const Request *request, size_t *length);
/* That of its API. */
void *request_context(const Request *request);

/* Whether the caller has ACCESS_TRUSTED at this moment. A reload can replace the tokens, so ask
 * when the answer is made, and keep no copy. */
bool request_is_trusted(const Request *request);
/* Frees `memory` when the request ends, or before its handler runs again. */
void request_keep(Request *request, void *memory);
/* Whether the server is stopping. */
bool request_is_stopping(const Request *request);
/* Adds a header to the answer that follows. */
void reply_header(Request *request, const char *name, const char *value);
/* The answer will only confirm a write. It goes out even if the caller has lost its access by then,
 * since a refusal would say that the write was not made. */
void request_answer_is_receipt(Request *request);
/* Replaces the API's error format, for this request. */
void request_set_error_format(Request *request, ErrorFormat format);
/* Replaces the route's handler, for each later run of it. */
void request_set_handler(Request *request, RouteHandler handler);
/* Runs the handler again, unless the caller has lost its access, which is then the answer. */
void request_run_handler(Request *request);

/* The query (parameters.c). */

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
