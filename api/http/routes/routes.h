/* The REST API's routes, in one table for each subject, and what their handlers share. The context
 * of every handler is the Agent. */
#pragma once

#include "api/http/server/request.h"

#include <zkside/api_limits.h>
#include <zkside/http/chunked.h>
#include <zkside/http/pending.h>
#include <zkside/http/reply.h>
#include <zkside/problem.h>
#include <zkside/rest.h>

extern const Route routes_lookup[];
extern const Route routes_service_status[];
extern const Route routes_events[];
extern const Route routes_agent[];
extern const Route routes_local[];
extern const Route routes_explain[];
extern const Route routes_metrics[];
extern const Route routes_prometheus[];
extern const Route routes_coord[];
extern const Route routes_config[];
extern const Route routes_rules[];
extern const Route routes_files[];

/* lookup_query.c: for lists, picks and events. */

#define LOOKUP_FILTERS "meta.* zone exclude+"

/* The names in the parameter `service`, each once; they borrow from the request. Fails as
 * lookup_name() does. */
GPtrArray *lookup_read_services(Request *request);
/* Whether `name` is among those. With none, or NULL, every name is. */
bool lookup_names_include(const GPtrArray *names, const char *name);
/* Reads the meta.KEY parameters, as request_metadata() gives them. Fails as lookup_name() does. */
bool lookup_read_metadata(Request *request, const char *const **metadata);
/* Reads LOOKUP_FILTERS and `all`. Replies and returns false if they are wrong. The query borrows
 * from the request. */
bool lookup_read_filters(Request *request, Query *query);

/* The instances of a list, as long work: NULL if the request has been dealt with. The join may be
 * of an earlier state than `selection`. The caller releases it. */
Join *lookup_join(Request *request, Selection *selection, bool stale);
/* A list's JSON up to its first instance; LOOKUP_LIST_TAIL follows the last. */
void lookup_append_list_head(GString *out, const char *name, const Join *join, bool stale);
#define LOOKUP_LIST_TAIL "]}\n"

/* coord.c: for whatever makes a call to Coord. */

/* NULL if the request has been refused. Otherwise it is the data for the CoordDone of one call. */
Pending *coord_call_begin(Request *request, bool is_write);
/* For that CoordDone. Replies to a call that failed, and returns the request if it is still to be
 * answered. */
Request *coord_call_end(Pending *pending, const CoordReply *reply);
/* The CoordDone of a call whose answer has no body. */
void coord_call_reply_empty(const CoordReply *reply, void *pending);
/* For what is read from memory: replies with the error, after giving a first reading time. */
void refuse_or_await_loading(Request *request, const GError *error, Notifier *changes,
                             const char *topic);
