/* Finds an API's route for a method and a path, and counts what each route has answered. */
#pragma once

#include <zkside/http.h>

#include <stdint.h>

#define TRAFFIC_BUCKETS 8
/* Upper bounds of the latency buckets, in microseconds. */
extern const int64_t traffic_bounds_us[TRAFFIC_BUCKETS];

typedef struct {
    const Route *route;   /* NULL for requests that matched none */
    uint64_t by_class[6]; /* by the first digit of the status */
    /* From the request's head to its reply, without time spent pending. Each bucket counts only its
     * own range, and the last counts those past every bound. */
    uint64_t latency[TRAFFIC_BUCKETS + 1];
    uint64_t latency_sum_ns;
} RouteTraffic;

void route_traffic_add_latency(RouteTraffic *traffic, int64_t nanoseconds);

Router *router_new(const HttpApi *api);
void router_free(Router *router);
const HttpApi *router_api(const Router *router);
/* One row for each route, and a last one for requests that match none. */
const RouteTraffic *router_traffic(const Router *router, size_t *count);

typedef struct {
    RouteTraffic *row; /* its route is NULL on failure */
    char *subject;     /* the decoded placeholder, or NULL; the caller frees it */
    char *allow;       /* with ERROR_METHOD_NOT_ALLOWED, the methods that would do; likewise */
} RouteMatch;

/* `path` is still encoded. With `monitor_only`, other routes do not exist. */
bool router_match(Router *router, const char *method, const char *path, bool monitor_only,
                  RouteMatch *match, GError **error);
