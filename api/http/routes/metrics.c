/* /metrics. The number of series is bounded: it depends on the routes, on this host's own services,
 * and on a limited number of those that it calls through the proxy. */
#include "api/http/render/metrics_text.h"
#include "routes.h"

#include <zkside/base/turn.h>
#include <zkside/mirror.h>

#include <unistd.h>

static void write_process(MetricsText *text, const Agent *agent)
{
    metrics_family(text, "zkside_build_info", "gauge", "The running version, as a label.");
    metrics_sample(text, LABELS("version", ZKSIDE_VERSION), 1);
    metrics_single(text, "zkside_uptime_seconds", "gauge", "Time since the agent started.",
                   (double)(loop_now() - agent->started_at) / 1e3);
    struct timespec cpu;
    if (clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &cpu) == 0)
        metrics_single(text, "process_cpu_seconds_total", "counter", "User and system CPU time.",
                       (double)cpu.tv_sec + (double)cpu.tv_nsec / 1e9);
    /* The second number is the resident pages. */
    g_autofree char *sizes = NULL;
    if (g_file_get_contents("/proc/self/statm", &sizes, NULL, NULL))
        metrics_single(text, "process_resident_memory_bytes", "gauge", "Resident memory.",
                       g_ascii_strtod(strchrnul(sizes, ' '), NULL) * getpagesize());
}

static void write_loop(MetricsText *text)
{
    TurnCounts turns = turn_counts();
    metrics_family(text, "zkside_loop_turn_cpu_seconds", "histogram",
                   "CPU time of each turn of the event loop.");
    metrics_histogram(
        text, NULL,
        &(Histogram){ turn_bounds_us, TURN_BOUNDS, turns.buckets, (double)turns.sum_us / 1e6 });
    metrics_single(text, "zkside_loop_turn_cpu_max_seconds", "gauge",
                   "CPU time of the longest turn in the last one to two minutes.",
                   (double)turns.recent_max_us / 1e6);
}

static void write_connections(MetricsText *text, Agent *agent)
{
    static const struct {
        const char *name, *help;
        size_t offset;
    } counters[] = {
        { "zkside_zookeeper_sessions_total", "Sessions opened.", offsetof(ZkStatus, sessions) },
        { "zkside_zookeeper_disconnects_total", "Connections lost.",
          offsetof(ZkStatus, disconnects) },
        { "zkside_zookeeper_reads_total", "Reads sent.", offsetof(ZkStatus, reads) },
        { "zkside_zookeeper_writes_total", "Writes sent.", offsetof(ZkStatus, writes) },
    };

    metrics_family(text, "zkside_zookeeper_connected", "gauge", "Whether the connection is up.");
    for (Purpose purpose = 0; purpose < PURPOSE_COUNT; purpose++) {
        const ZkStatus *status = ensemble_status(agent->ensemble, purpose);
        if (status)
            metrics_sample(text, LABELS("connection", purpose_name(purpose)), status->connected);
    }
    for (size_t row = 0; row < G_N_ELEMENTS(counters); row++) {
        metrics_family(text, counters[row].name, "counter", counters[row].help);
        for (Purpose purpose = 0; purpose < PURPOSE_COUNT; purpose++) {
            const ZkStatus *status = ensemble_status(agent->ensemble, purpose);
            if (status)
                metrics_sample(text, LABELS("connection", purpose_name(purpose)),
                               (double)G_STRUCT_MEMBER(uint64_t, status, counters[row].offset));
        }
    }
}

static void write_catalog(MetricsText *text, const Agent *agent)
{
    CatalogStatus status = catalog_status(agent->catalog);
    int64_t staleness = catalog_staleness(agent->catalog, NULL);
    metrics_single(text, "zkside_catalog_ready", "gauge",
                   "Whether look-ups can be answered, stale ones included.", status.ready);
    metrics_single(text, "zkside_catalog_stale", "gauge",
                   "Whether answers are unconfirmed by ZooKeeper.", staleness >= 0);
    metrics_single(text, "zkside_catalog_stale_seconds", "gauge",
                   "For how long answers have been unconfirmed; 0 while they are fresh.",
                   (double)MAX(staleness, 0));
    metrics_single(text, "zkside_catalog_services", "gauge", "Services in the catalog.",
                   (double)status.services);
    metrics_family(text, "zkside_catalog_instances", "gauge", "Instances in the catalog.");
    metrics_sample(text, LABELS("healthy", "true"), (double)status.healthy);
    metrics_sample(text, LABELS("healthy", "false"), (double)(status.instances - status.healthy));
    metrics_single(text, "zkside_catalog_held_instances", "gauge",
                   "Instances retained after an outage though ZooKeeper lacks them.",
                   (double)status.retained);
    metrics_single(text, "zkside_catalog_avoided_instances", "gauge",
                   "Reported or retained instances that are avoided until they answer.",
                   (double)balancer_avoided_count(agent->balancer));
    metrics_single(text, "zkside_catalog_unreadable_nodes", "gauge",
                   "Nodes under a service that are no instance.", (double)status.unreadable);
    metrics_single(text, "zkside_catalog_changes_total", "counter", "Changes to the catalog.",
                   (double)status.changes);
    metrics_single(text, "zkside_mirror_repairs_total", "counter",
                   "Nodes that were found changed with no event from ZooKeeper, and read again.",
                   (double)mirror_repair_count());
    metrics_single(text, "zkside_catalog_snapshot_failing", "gauge",
                   "Whether the snapshot could not be read or written.",
                   status.snapshot_problem != NULL);
}

typedef enum {
    CHECK_METRIC_UP,
    CHECK_METRIC_PASSES,
    CHECK_METRIC_FAILURES
} CheckMetric;

/* A check is named by its position, since its target may hold a secret. */
static void write_checks(MetricsText *text, const GArray *services, CheckMetric metric)
{
    for (size_t i = 0; i < services->len; i++) {
        const LocalService *service = &g_array_index(services, LocalService, i);
        size_t count = service->health ? health_check_count(service->health) : 0;
        for (size_t position = 0; position < count; position++) {
            CheckStatus check = health_check(service->health, position);
            const uint64_t values[] = { [CHECK_METRIC_UP] = check.up,
                                        [CHECK_METRIC_PASSES] = check.passes,
                                        [CHECK_METRIC_FAILURES] = check.failures };
            char number[24];
            g_snprintf(number, sizeof number, "%zu", position);
            metrics_sample(text,
                           LABELS("key", service->spec->key, "service", service->spec->name,
                                  "check", number, "kind", check_kind_name(check.spec->kind)),
                           (double)values[metric]);
        }
    }
}

static void write_local_services(MetricsText *text, Agent *agent)
{
    g_autoptr(GArray) services = local_list(agent->local, NULL);
    metrics_single(text, "zkside_local_services", "gauge", "Services of this host.", services->len);
    g_autoptr(GPtrArray) unreadable = local_unreadable_files(agent->local);
    metrics_single(text, "zkside_local_unreadable_files", "gauge",
                   "Stored registrations and drains that could not be read.", unreadable->len);
    metrics_single(text, "zkside_local_repairs_total", "counter",
                   "Nodes of this host that had to be put right in ZooKeeper.",
                   (double)local_status(agent->local).repairs);

    metrics_family(text, "zkside_local_registered", "gauge", "Whether the service is registered.");
    for (size_t i = 0; i < services->len; i++) {
        const LocalService *service = &g_array_index(services, LocalService, i);
        metrics_sample(text, LABELS("key", service->spec->key, "service", service->spec->name),
                       service->registered);
    }
    metrics_family(text, "zkside_local_state", "gauge", "The service's state, as a label.");
    for (size_t i = 0; i < services->len; i++) {
        const LocalService *service = &g_array_index(services, LocalService, i);
        metrics_sample(text,
                       LABELS("key", service->spec->key, "service", service->spec->name, "state",
                              service->state),
                       1);
    }
    metrics_family(text, "zkside_check_up", "gauge", "Whether the check counts as passing.");
    write_checks(text, services, CHECK_METRIC_UP);
    metrics_family(text, "zkside_check_passes_total", "counter", "Probes that passed.");
    write_checks(text, services, CHECK_METRIC_PASSES);
    metrics_family(text, "zkside_check_failures_total", "counter", "Probes that failed.");
    write_checks(text, services, CHECK_METRIC_FAILURES);
}

static const char *route_method(const RouteTraffic *traffic)
{
    return traffic->route ? traffic->route->method : "any";
}

static const char *route_path(const RouteTraffic *traffic)
{
    return traffic->route ? traffic->route->path : "unmatched";
}

static void write_latency(MetricsText *text, const RouteTraffic *traffic)
{
    metrics_histogram(text, LABELS("method", route_method(traffic), "route", route_path(traffic)),
                      &(Histogram){ traffic_bounds_us, TRAFFIC_BUCKETS, traffic->latency,
                                    (double)traffic->latency_sum_ns / 1e9 });
}

/* Routes show up with their first request. */
static void write_routes(MetricsText *text, const Router *router, const char *counter,
                         const char *histogram)
{
    size_t route_count;
    const RouteTraffic *routes = router_traffic(router, &route_count);
    metrics_family(text, counter, "counter", "Requests answered.");
    for (size_t i = 0; i < route_count; i++) {
        const RouteTraffic *route = &routes[i];
        for (size_t digit = 1; digit < G_N_ELEMENTS(route->by_class); digit++) {
            const char code[] = { (char)('0' + digit), 'x', 'x', '\0' };
            if (route->by_class[digit] > 0)
                metrics_sample(
                    text,
                    LABELS("method", route_method(route), "route", route_path(route), "code", code),
                    (double)route->by_class[digit]);
        }
    }
    metrics_family(text, histogram, "histogram",
                   "Time to answer, without time spent waiting for a change.");
    for (size_t i = 0; i < route_count; i++)
        write_latency(text, &routes[i]);
}

static void write_http(MetricsText *text, const Connection *connection)
{
    ConnectionCounts counts = connection_set_counts(connection_set_of(connection));
    metrics_single(text, "zkside_http_connections", "gauge", "Open connections.",
                   (double)counts.connections);
    metrics_single(text, "zkside_http_waiting_callers", "gauge",
                   "Long polls, event streams and other requests that wait.",
                   (double)counts.waiting);
    metrics_single(text, "zkside_http_unsent_bytes", "gauge",
                   "Memory taken by replies that callers have yet to read.",
                   (double)counts.unsent_bytes);
    metrics_single(text, "zkside_http_slow_readers_closed_total", "counter",
                   "Connections closed to keep unsent replies within their budget.",
                   (double)counts.slow_readers_closed);
    write_routes(text, connection_router(connection), "zkside_http_requests_total",
                 "zkside_http_request_duration_seconds");
}

static void write_dns(MetricsText *text, const DnsTraffic *traffic)
{
    metrics_family(text, "zkside_dns_replies_total", "counter", "DNS replies sent.");
#define X(outcome, label, code)                                                                    \
    metrics_sample(text, LABELS("rcode", label), (double)traffic->replies[outcome]);
    DNS_OUTCOMES(X)
#undef X
    metrics_single(text, "zkside_dns_truncated_total", "counter", "DNS replies marked truncated.",
                   (double)traffic->truncated);
    metrics_single(text, "zkside_dns_incomplete_total", "counter",
                   "DNS replies over TCP that had no room for every instance.",
                   (double)traffic->incomplete);
}

static void write_proxy(MetricsText *text, const ProxyTraffic *traffic)
{
    static const struct {
        const char *name, *help;
        size_t offset;
    } counters[] = {
        { "zkside_proxy_requests_total", "Requests and tunnels that the proxy was asked to carry.",
          offsetof(ServiceTraffic, requests) },
        { "zkside_proxy_errors_total",
          "Those that ended in a status of 500 or more, or were broken off.",
          offsetof(ServiceTraffic, errors) },
        { "zkside_proxy_retries_total", "Further tries of a request.",
          offsetof(ServiceTraffic, retries) },
        { "zkside_proxy_retries_denied_total", "Tries that the retry budget did not allow.",
          offsetof(ServiceTraffic, retries_denied) },
    };
    metrics_single(text, "zkside_proxy_connections", "gauge", "Open connections from callers.",
                   (double)traffic->callers);
    metrics_single(text, "zkside_proxy_requests_under_way", "gauge", "Requests being carried.",
                   (double)traffic->under_way);
    for (size_t c = 0; c < G_N_ELEMENTS(counters); c++) {
        metrics_family(text, counters[c].name, "counter", counters[c].help);
        for (unsigned i = 0; i < traffic->services->len; i++) {
            const ServiceTraffic *row = traffic->services->pdata[i];
            metrics_sample(text, LABELS("service", row->name),
                           (double)G_STRUCT_MEMBER(uint64_t, row, (long)counters[c].offset));
        }
    }
    metrics_family(text, "zkside_proxy_response_seconds", "histogram",
                   "Time from a request's head to its response's head, retries included.");
    for (unsigned i = 0; i < traffic->services->len; i++) {
        const ServiceTraffic *row = traffic->services->pdata[i];
        metrics_histogram(text, LABELS("service", row->name),
                          &(Histogram){ proxy_latency_bounds, PROXY_LATENCY_BOUNDS,
                                        row->latency_buckets, (double)row->latency_sum_us / 1e6 });
    }
}

static void get_metrics(Request *request, void *context)
{
    Agent *agent = context;
    MetricsText text = { .out = g_string_sized_new(8192) };
    write_process(&text, agent);
    write_loop(&text);
    write_connections(&text, agent);
    write_catalog(&text, agent);
    write_local_services(&text, agent);
    write_http(&text, request_connection(request));
    if (agent->consul_router)
        write_routes(&text, agent->consul_router, "zkside_consul_requests_total",
                     "zkside_consul_request_duration_seconds");
    if (agent->config->dns_listen[0])
        write_dns(&text, &agent->dns_traffic);
    if (agent->proxy_traffic)
        write_proxy(&text, agent->proxy_traffic);
    reply_string(request, 200, MEDIA_METRICS, text.out);
}

const Route routes_metrics[] = {
    { "GET", "/metrics", ACCESS_MONITOR, NULL, get_metrics },
    { 0 },
};
