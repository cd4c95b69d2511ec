/* What the coordination routes share. */
#pragma once

#include "api/http/server/reply.h"
#include "api/http/server/waiting.h"

/* A parked request and the call that will answer it. It lives until both are over. */
typedef struct Errand Errand;
/* Replies to a call that succeeded. */
typedef void (*ErrandReply)(Request *request, const CoordReply *reply);

/* NULL if the request has been refused. Otherwise pass it, with errand_done(), to one call. */
Errand *errand_new(Request *request, Coord *coord, ErrandReply reply);
void errand_done(const CoordReply *reply, void *data);
/* Waits for a lease, or with the parameter `lease` re-enters one. A caller that does not get its
 * answer is left holding nothing. */
void errand_acquire(Request *request, Coord *coord, const LeaseAsk *ask, ErrandReply reply);

/* For what is read from memory: replies with the error, after giving a first reading time. */
void refuse_or_await_loading(Request *request, const GError *error, Notifier *changes,
                             const char *topic);

void reply_done(Request *request, const CoordReply *reply);

void handle_config(Request *request, Agent *agent);
void handle_get_value(Request *request, Agent *agent);
void handle_put_value(Request *request, Agent *agent);
void handle_delete_value(Request *request, Agent *agent);
