#include <zkside/base/duration.h>
#include <zkside/proxy_traffic.h>

#define RETRIES_PER_REQUEST 0.2
#define RETRIES_PER_SECOND 10.0
#define RETRY_BURST 100

const int64_t proxy_latency_bounds[PROXY_LATENCY_BOUNDS] = {
    1000, 2500, 10000, 25000, 100000, 250000, 1000000, 2500000, 10000000, 60000000,
};

static void row_free(void *row)
{
    g_free(((ServiceTraffic *)row)->name);
    g_free(row);
}

static ServiceTraffic *add_row(ProxyTraffic *traffic, const char *name)
{
    ServiceTraffic *row = g_new0(ServiceTraffic, 1);
    row->name = g_strdup(name);
    g_ptr_array_add(traffic->services, row);
    g_hash_table_insert(traffic->by_name, row->name, row);
    return row;
}

ProxyTraffic *proxy_traffic_new(void)
{
    ProxyTraffic *traffic = g_new0(ProxyTraffic, 1);
    traffic->services = g_ptr_array_new_with_free_func(row_free);
    traffic->by_name = g_hash_table_new(g_str_hash, g_str_equal);
    add_row(traffic, "");
    return traffic;
}

void proxy_traffic_free(ProxyTraffic *traffic)
{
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
