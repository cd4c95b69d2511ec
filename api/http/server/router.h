/* Finds the route for a method and a path. */
#pragma once

#include "traffic.h"

/* One zeroed row per route, and a last one for requests that match none. */
Traffic router_traffic_new(void);

typedef struct {
    RouteTraffic *row; /* its route is NULL on failure */
    char *subject;     /* the decoded placeholder, or NULL; the caller frees it */
    char *allow;       /* with ERROR_METHOD_NOT_ALLOWED, the methods that would do; likewise */
} RouteMatch;

/* `path` is still encoded. With `monitor_only`, other routes do not exist. */
bool router_match(const Traffic *routes, const char *method, const char *path, bool monitor_only,
                  RouteMatch *match, GError **error);
