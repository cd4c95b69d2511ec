/* What lists, picks and events share. */
#pragma once

#include "api/http/server/request.h"

#define LOOKUP_FILTERS "meta.* zone exclude+"

/* Spring accepts "/a/b" for the service "a/b". Replies with a 400 and returns NULL for a name that
 * no service can have. */
const char *lookup_name(Request *request, const char *text);
/* The names in the parameter `service`, each once; they borrow from the request. Fails as
 * lookup_name() does. */
GPtrArray *lookup_read_services(Request *request);
/* Reads LOOKUP_FILTERS and `all`. Replies and returns false if they are wrong. The query borrows
 * from the request. */
bool lookup_read_filters(Request *request, Query *query);
/* NULL if the request has been dealt with: refused, or parked until the service is loaded. */
Selection *lookup_select(Request *request, Agent *agent, const Query *query);

/* A list's JSON up to its first instance; LOOKUP_LIST_TAIL follows the last. */
void lookup_append_list_head(GString *out, const char *name, const Selection *selection,
                             bool stale);
#define LOOKUP_LIST_TAIL "]}\n"
