/* What the proxy has carried, by service: the figures for the metrics, and the retry budget. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* This bounds the metrics' labels. Further services, and all that is no service, share one row. */
#define PROXY_TRAFFIC_MAX_SERVICES 200
#define PROXY_LATENCY_BOUNDS 10

/* The upper bounds of the histogram's buckets, in microseconds. */
extern const int64_t proxy_latency_bounds[PROXY_LATENCY_BOUNDS];

typedef struct {
    char *name; /* "" for the shared row */
    uint64_t requests;
    uint64_t errors; /* answered with a status of 500 or more, by anyone, or broken off */
    uint64_t retries, retries_denied;
    /* From a request's head to its answer's head. The last bucket has no bound. */
    uint64_t latency_buckets[PROXY_LATENCY_BOUNDS + 1];
    int64_t latency_sum_us;
    double retries_owed; /* spent from the budget, and not yet earned back */
    int64_t owed_at;
} ServiceTraffic;

typedef struct {
    GPtrArray *services; /* ServiceTraffic, the shared row first */
    GHashTable *by_name;
    size_t callers;   /* open connections */
    size_t under_way; /* requests */
} ProxyTraffic;

ProxyTraffic *proxy_traffic_new(void);
void proxy_traffic_free(ProxyTraffic *traffic);
/* The row of a registered service, or for NULL the shared one. It lasts as long as `traffic`. */
ServiceTraffic *proxy_traffic_of(ProxyTraffic *traffic, const char *name);

void service_traffic_add_request(ServiceTraffic *row);
void service_traffic_add_latency(ServiceTraffic *row, int64_t took_us);
/* Takes one retry from the budget, which allows a fifth of the requests and a few each second, so
 * that retries cannot multiply an overload. */
bool service_traffic_may_retry(ServiceTraffic *row, int64_t now);
