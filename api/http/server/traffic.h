/* What the server has answered, for the metrics. */
#pragma once

#include "api/http/routes/routes.h"

#define TRAFFIC_BUCKETS 8
/* Upper bounds of the latency buckets, in microseconds. */
extern const int64_t traffic_bounds_us[TRAFFIC_BUCKETS];

typedef struct {
    const Route *route;   /* NULL for requests that matched none */
    uint64_t by_class[6]; /* by the first digit of the status */
    /* From the request's head to its reply. Time spent parked is left out. Each bucket counts only
     * its own range, and the last those past every bound. */
    uint64_t latency[TRAFFIC_BUCKETS + 1];
    uint64_t latency_sum_ns;
} RouteTraffic;

typedef struct {
    RouteTraffic *routes;
    size_t route_count;
    size_t connections, waiting;
} Traffic;

const Traffic *request_traffic(const Request *request);
