/* A request as the server's own files see it. Handlers have zkside/http/request.h. */
#pragma once

#include "connection.h"
#include "target.h"

#include <zkside/http/request.h>

/* The slice of a long reply, once its first is over. Such a reply keeps the loop busy for many
 * milliseconds, so this decides the slowest look-ups on a host that is being scraped. */
#define LONG_REPLY_SLICE_US 25

/* Takes `connection`. */
Request *request_new(Connection *connection);
void request_free(Request *request);
void request_begin(Request *request, const char *target);
void request_take_body(Request *request, const char *bytes, size_t length);
/* Takes the next step. False closes the connection. */
bool request_advance(Request *request, const char *method);
void request_end(Request *request);

Connection *request_connection(const Request *request);
ListenerKind request_listener(const Request *request);
const RequestTarget *request_target(const Request *request);
bool request_is_head(const Request *request);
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
