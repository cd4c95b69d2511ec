#include "filter.h"

#include <zkside/base/duration.h>
#include <zkside/proxy_traffic.h>

#define RETRIES_PER_REQUEST 0.2
#define RETRIES_PER_SECOND 10.0
#define RETRY_BURST 100

const int64_t proxy_latency_bounds[PROXY_LATENCY_BOUNDS] = {
    1000, 2500, 10000, 25000, 100000, 250000, 1000000, 2500000, 10000000, 60000000,
};

/* Counts are cut to 32 bits, which leaves the difference between two of them right. */
typedef struct {
    uint32_t requests, errors;
    uint32_t latency_buckets[PROXY_LATENCY_BOUNDS + 1];
    int64_t latency_sum_us;
} CounterReading;

/* A ring of a row's counters as they stood when each period ended. 4 kB. */
struct TrafficHistory {
    CounterReading readings[TRAFFIC_PERIODS + 1];
};

typedef struct {
    Instance *instance;
    TryCount periods[TRAFFIC_RECENT_PERIODS]; /* a ring */
} InstanceTraffic;

static void instance_traffic_free(void *tried)
{
    instance_unref(((InstanceTraffic *)tried)->instance);
    g_free(tried);
}

static void on_period_end(void *traffic)
{
    proxy_traffic_advance(traffic, loop_now());
}

static void row_free(void *data)
{
    ServiceTraffic *row = data;
    g_free(row->name);
    g_free(row->history);
    g_free(row);
}

static ServiceTraffic *add_row(ProxyTraffic *traffic, const char *name)
{
    ServiceTraffic *row = g_new0(ServiceTraffic, 1);
    row->name = g_strdup(name);
    row->history = g_new0(TrafficHistory, 1);
    g_ptr_array_add(traffic->services, row);
    g_hash_table_insert(traffic->by_name, row->name, row);
    return row;
}

ProxyTraffic *proxy_traffic_new(void)
{
    ProxyTraffic *traffic = g_new0(ProxyTraffic, 1);
    traffic->services = g_ptr_array_new_with_free_func(row_free);
    traffic->by_name = g_hash_table_new(g_str_hash, g_str_equal);
    traffic->by_instance = instance_table_new(instance_traffic_free);
    traffic->started_at = loop_now();
    traffic->timer = timer_new(on_period_end, traffic);
    timer_start(traffic->timer, SECONDS(TRAFFIC_PERIOD_SECONDS));
    add_row(traffic, "");
    return traffic;
}

void proxy_traffic_free(ProxyTraffic *traffic)
{
    timer_free(traffic->timer);
    g_hash_table_unref(traffic->by_instance);
    g_hash_table_unref(traffic->by_name);
    g_ptr_array_unref(traffic->services);
    g_free(traffic);
}

ServiceTraffic *proxy_traffic_of(ProxyTraffic *traffic, const char *name)
{
    ServiceTraffic *row = name ? g_hash_table_lookup(traffic->by_name, name) : NULL;
    if (row)
        return row;
    return name && traffic->services->len <= PROXY_TRAFFIC_MAX_SERVICES
               ? add_row(traffic, name)
               : traffic->services->pdata[0];
}

void service_traffic_add_request(ServiceTraffic *row)
{
    row->requests++;
    row->retries_owed = MAX(row->retries_owed - RETRIES_PER_REQUEST, 0);
}

void service_traffic_add_latency(ServiceTraffic *row, int64_t took_us)
{
    size_t bucket = 0;
    while (bucket < PROXY_LATENCY_BOUNDS && took_us > proxy_latency_bounds[bucket])
        bucket++;
    row->latency_buckets[bucket]++;
    row->latency_sum_us += took_us;
}

bool service_traffic_may_retry(ServiceTraffic *row, int64_t now)
{
    double earned = (double)(now - row->owed_at) * RETRIES_PER_SECOND / SECONDS(1);
    row->retries_owed = MAX(row->retries_owed - earned, 0);
    row->owed_at = now;
    if (row->retries_owed + 1 > RETRY_BURST) {
        row->retries_denied++;
        return false;
    }
    row->retries_owed += 1;
    return true;
}

/* The last minutes */

static CounterReading *reading_after(const ServiceTraffic *row, uint64_t periods)
{
    return &row->history->readings[periods % G_N_ELEMENTS(row->history->readings)];
}

static void take_reading(const ServiceTraffic *row, CounterReading *reading)
{
    reading->requests = (uint32_t)row->requests;
    reading->errors = (uint32_t)row->errors;
    for (size_t i = 0; i <= PROXY_LATENCY_BOUNDS; i++)
        reading->latency_buckets[i] = (uint32_t)row->latency_buckets[i];
    reading->latency_sum_us = row->latency_sum_us;
}

static TryCount sum_tries(const InstanceTraffic *tried)
{
    TryCount sum = { 0 };
    for (size_t i = 0; tried && i < TRAFFIC_RECENT_PERIODS; i++) {
        sum.tries += tried->periods[i].tries;
        sum.errors += tried->periods[i].errors;
    }
    return sum;
}

/* True if no try is left. */
static gboolean drop_oldest_tries(G_GNUC_UNUSED void *instance, void *value, void *data)
{
    InstanceTraffic *tried = value;
    const ProxyTraffic *traffic = data;
    tried->periods[traffic->periods % TRAFFIC_RECENT_PERIODS] = (TryCount){ 0 };
    return sum_tries(tried).tries == 0;
}

void proxy_traffic_advance(ProxyTraffic *traffic, int64_t now)
{
    const int64_t length = SECONDS(TRAFFIC_PERIOD_SECONDS);
    int64_t due = (now - traffic->started_at) / length;
    /* More than one is due if the agent was paused. Past a whole ring, more would change nothing.
     */
    if (due > (int64_t)traffic->periods + TRAFFIC_PERIODS + 1)
        traffic->periods = (uint64_t)due - TRAFFIC_PERIODS - 1;
    while ((int64_t)traffic->periods < due) {
        traffic->periods++;
        for (unsigned i = 0; i < traffic->services->len; i++) {
            const ServiceTraffic *row = traffic->services->pdata[i];
            take_reading(row, reading_after(row, traffic->periods));
        }
        g_hash_table_foreach_remove(traffic->by_instance, drop_oldest_tries, traffic);
    }
    timer_start_at(traffic->timer, traffic->started_at + (due + 1) * length);
}

TrafficSum proxy_traffic_sum(const ProxyTraffic *traffic, const ServiceTraffic *row,
                             unsigned skipped, unsigned count)
{
    uint64_t end = traffic->periods - MIN(skipped, traffic->periods);
    const CounterReading *last = reading_after(row, end);
    const CounterReading *first = reading_after(row, end - MIN(count, end));
    TrafficSum sum = { .requests = last->requests - first->requests,
                       .errors = last->errors - first->errors };
    int64_t answers[PROXY_LATENCY_BOUNDS + 1], total = 0; /* in each bucket and those below it */
    for (size_t i = 0; i <= PROXY_LATENCY_BOUNDS; i++)
        answers[i] = total += last->latency_buckets[i] - first->latency_buckets[i];
    sum.is_idle = sum.requests == 0 && sum.errors == 0 && total == 0;
    if (total == 0)
        return sum;
    sum.mean_us = MAX((last->latency_sum_us - first->latency_sum_us) / total, 1);
    for (size_t i = 0; i < PROXY_LATENCY_BOUNDS && sum.p99_within_us == 0; i++) {
        if (answers[i] * 100 >= total * 99)
            sum.p99_within_us = proxy_latency_bounds[i];
    }
    return sum;
}

void proxy_traffic_add_try(ProxyTraffic *traffic, Instance *instance, bool failed)
{
    InstanceTraffic *tried = g_hash_table_lookup(traffic->by_instance, instance);
    if (!tried) {
        tried = g_new0(InstanceTraffic, 1);
        tried->instance = instance_ref(instance);
        g_hash_table_insert(traffic->by_instance, instance, tried);
    }
    TryCount *count = &tried->periods[traffic->periods % TRAFFIC_RECENT_PERIODS];
    count->tries++;
    if (failed)
        count->errors++;
}

TryCount proxy_traffic_recent_tries(const ProxyTraffic *traffic, const Instance *instance)
{
    return sum_tries(g_hash_table_lookup(traffic->by_instance, instance));
}
