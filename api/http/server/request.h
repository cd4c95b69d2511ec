/* One HTTP request. Its handler reads it here, and then either replies
 * (reply.h, chunked.h) or leaves it pending (pending.h). */
#pragma once

#include "connection.h"
#include "target.h"

/* The decoded {placeholder} of the route's path: valid UTF-8 without NUL. */
const char *request_subject(const Request *request);
/* NULL if absent. Cookies cannot be read. */
const char *request_header(const Request *request, const char *name);
/* The "host:port" that the caller asked for, or NULL. */
const char *request_host(const Request *request);
/* Terminated, and never NULL. Only the body of a trusted caller is kept. */
const char *request_body(const Request *request, size_t *length);
ListenerKind request_listener(const Request *request);
/* That of its API. */
void *request_context(const Request *request);

/* Whether the caller has ACCESS_TRUSTED at this moment. A reload can replace the tokens, so ask
 * when the answer is made, and keep no copy. */
bool request_is_trusted(const Request *request);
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

/* The rest is for the server's own files, and for the routes that report on it. */

/* Takes `connection`. */
Request *request_new(Connection *connection);
void request_free(Request *request);
void request_begin(Request *request, const char *target);
void request_take_body(Request *request, const char *bytes, size_t length);
/* Takes the next step. False closes the connection. */
bool request_advance(Request *request, const char *method);
void request_end(Request *request);

Connection *request_connection(const Request *request);
const RequestTarget *request_target(const Request *request);
bool request_is_head(const Request *request);
/* Frees `memory` when the request ends, or before its handler runs again. */
void request_keep(Request *request, void *memory);
/* Whether the caller may use the route at this moment. */
bool request_check_access(const Request *request, GError **error);

/* Makes a 304 of the 200 that follows. */
void request_mark_unchanged(Request *request);

typedef struct {
    unsigned status;
    const char *media_type; /* or NULL */
    struct MHD_Response *response;
    size_t own_bytes;     /* what it takes until it is sent, as for budget_charge() */
    GBytes *shared_bytes; /* or NULL */
    bool is_stream;       /* the connection goes on waiting while it is sent */
} Reply;

/* Takes the response. Only the first answer counts. If the caller has waited and has lost its
 * access meanwhile, it is told that instead. */
void request_answer(Request *request, Reply reply);
void request_fail(Request *request, ErrorCode code, const char *detail);
/* That of the answer; 0 while there is none. */
unsigned request_status(const Request *request);
