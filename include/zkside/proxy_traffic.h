/* What the proxy has carried: the figures for the metrics, the retry budget, and the last minutes
 * for the status page. A request only adds to counters. A timer cuts time into *periods*, and at
 * the end of each notes what the counters have gained. */
#pragma once

#include <zkside/base/loop.h>
#include <zkside/instance.h>

/* This bounds the metrics' labels. Further services, and all that is no service, share one row. */
#define PROXY_TRAFFIC_MAX_SERVICES 200
#define PROXY_LATENCY_BOUNDS 10
#define TRAFFIC_PERIOD_SECONDS 5
/* Five minutes are kept for each service, and the *recent* one for each instance. */
#define TRAFFIC_PERIODS 60
#define TRAFFIC_RECENT_PERIODS 12

/* The upper bounds of the histogram's buckets, in microseconds. */
extern const int64_t proxy_latency_bounds[PROXY_LATENCY_BOUNDS];

typedef struct TrafficHistory TrafficHistory;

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
    TrafficHistory *history;
} ServiceTraffic;

typedef struct {
    GPtrArray *services; /* ServiceTraffic, the shared row first */
    GHashTable *by_name;
    size_t callers;          /* open connections */
    size_t under_way;        /* requests */
    GHashTable *by_instance; /* those with recent tries */
    uint64_t periods;        /* how many have ended */
    int64_t started_at;
    Timer *timer;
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

/* Ends every period that is over by `now`. The timer calls it. */
void proxy_traffic_advance(ProxyTraffic *traffic, int64_t now);

typedef struct {
    bool is_idle; /* no request began or ended */
    uint64_t requests, errors;
    int64_t mean_us;       /* 0 if nothing was answered */
    int64_t p99_within_us; /* the bound of the 99th percentile's bucket; 0 if there is none */
} TrafficSum;

/* Over `count` periods that have ended, leaving out the latest `skipped`. */
TrafficSum proxy_traffic_sum(const ProxyTraffic *traffic, const ServiceTraffic *row,
                             unsigned skipped, unsigned count);

/* A request that is retried is one try on each of its instances. */
typedef struct {
    unsigned tries, errors;
} TryCount;

void proxy_traffic_add_try(ProxyTraffic *traffic, Instance *instance, bool failed);
/* Over the recent periods, the present one included. */
TryCount proxy_traffic_recent_tries(const ProxyTraffic *traffic, const Instance *instance);
