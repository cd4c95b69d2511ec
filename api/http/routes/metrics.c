/* /metrics. The number of series is bounded: it depends on the routes, on this host's own services,
 * and on a limited number of those that it calls through the proxy. */
#include "api/http/render/metrics_text.h"
#include "routes.h"

#include <zkside/base/turn.h>
#include <zkside/mirror.h>

#include <unistd.h>

/* Those that have samples for each of this host's services. */
typedef enum {
    FAMILY_REGISTERED,
    FAMILY_STATE,
    FAMILY_CHECK_UP,
    FAMILY_PASSES,
    FAMILY_FAILURES,
    FAMILY_COUNT
} LocalFamily;

/* A reply is made of sections, and each of those is written in steps. */
typedef struct {
    Agent *agent;
    const Connection *connection;
    MetricsText text;
    size_t section, step;
    LocalFamily family;
    char *key; /* of the last local service in that family, or NULL */
} Scrape;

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

static void write_local_totals(MetricsText *text, Agent *agent)
{
    LocalStatus status = local_status(agent->local);
    metrics_single(text, "zkside_local_services", "gauge", "Services of this host.",
                   (double)status.services);
    g_autoptr(GPtrArray) unreadable = local_unreadable_files(agent->local);
    metrics_single(text, "zkside_local_unreadable_files", "gauge",
                   "Stored registrations and drains that could not be read.", unreadable->len);
    metrics_single(text, "zkside_local_repairs_total", "counter",
                   "Nodes of this host that had to be put right in ZooKeeper.",
                   (double)status.repairs);
}

/* A check is named by its position, since its target may hold a secret. */
static void write_checks(MetricsText *text, const LocalService *service, LocalFamily family)
{
    size_t count = service->health ? health_check_count(service->health) : 0;
    for (size_t position = 0; position < count; position++) {
        CheckStatus check = health_check(service->health, position);
        const uint64_t values[] = { [FAMILY_CHECK_UP] = check.up,
                                    [FAMILY_PASSES] = check.passes,
                                    [FAMILY_FAILURES] = check.failures };
        char number[24];
        g_snprintf(number, sizeof number, "%zu", position);
        metrics_sample(text,
                       LABELS("key", service->spec->key, "service", service->spec->name, "check",
                              number, "kind", check_kind_name(check.spec->kind)),
                       (double)values[family]);
    }
}

/* A family's samples must stand together, so each family has its own walk. */
static bool write_local_services(Scrape *scrape, G_GNUC_UNUSED size_t step)
{
    static const struct {
        const char *name, *type, *help;
    } families[FAMILY_COUNT] = {
        [FAMILY_REGISTERED] = { "zkside_local_registered", "gauge",
                                "Whether the service is registered." },
        [FAMILY_STATE] = { "zkside_local_state", "gauge", "The service's state, as a label." },
        [FAMILY_CHECK_UP] = { "zkside_check_up", "gauge", "Whether the check counts as passing." },
        [FAMILY_PASSES] = { "zkside_check_passes_total", "counter", "Probes that passed." },
        [FAMILY_FAILURES] = { "zkside_check_failures_total", "counter", "Probes that failed." },
    };
    MetricsText *text = &scrape->text;
    LocalFamily family = scrape->family;
    if (!scrape->key)
        metrics_family(text, families[family].name, families[family].type, families[family].help);
    LocalService service;
    if (!local_next(scrape->agent->local, scrape->key, &service)) {
        text_replace(&scrape->key, NULL);
        return ++scrape->family < FAMILY_COUNT;
    }
    const char *key = service.spec->key, *name = service.spec->name;
    text_replace(&scrape->key, g_strdup(key));
    if (family == FAMILY_REGISTERED)
        metrics_sample(text, LABELS("key", key, "service", name), service.registered);
    else if (family == FAMILY_STATE)
        metrics_sample(text, LABELS("key", key, "service", name, "state", service.state), 1);
    else
        write_checks(text, &service, family);
    return true;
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
static bool write_routes(MetricsText *text, size_t step, const Router *router, const char *counter,
                         const char *histogram)
{
    size_t route_count;
    const RouteTraffic *routes = router_traffic(router, &route_count);
    if (step > 0) {
        write_latency(text, &routes[step - 1]);
        return step < route_count;
    }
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
    return true;
}

static bool write_rest_routes(Scrape *scrape, size_t step)
{
    return write_routes(&scrape->text, step, connection_router(scrape->connection),
                        "zkside_http_requests_total", "zkside_http_request_duration_seconds");
}

static bool write_consul_routes(Scrape *scrape, size_t step)
{
    const Router *router = scrape->agent->consul_router;
    if (router && step == 0)
        metrics_single(&scrape->text, "zkside_consul_rendered_instances_total", "counter",
                       "Instances rendered for Consul's lists, not counting cached ones.",
                       (double)scrape->agent->consul_rendered_instances);
    return router && write_routes(&scrape->text, step, router, "zkside_consul_requests_total",
                                  "zkside_consul_request_duration_seconds");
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

/* Each counter is a step, and then each service's histogram. Rows are only ever appended. */
static bool write_proxy(Scrape *scrape, size_t step)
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
    MetricsText *text = &scrape->text;
    const ProxyTraffic *traffic = scrape->agent->proxy_traffic;
    if (!traffic)
        return false;
    if (step < G_N_ELEMENTS(counters)) {
        metrics_family(text, counters[step].name, "counter", counters[step].help);
        for (unsigned i = 0; i < traffic->services->len; i++) {
            const ServiceTraffic *row = traffic->services->pdata[i];
            metrics_sample(text, LABELS("service", row->name),
                           (double)G_STRUCT_MEMBER(uint64_t, row, (long)counters[step].offset));
        }
        return true;
    }
    size_t position = step - G_N_ELEMENTS(counters);
    if (position == 0)
        metrics_family(text, "zkside_proxy_response_seconds", "histogram",
                       "Time from a request's head to its response's head, retries included.");
    const ServiceTraffic *row = traffic->services->pdata[position];
    metrics_histogram(text, LABELS("service", row->name),
                      &(Histogram){ proxy_latency_bounds, PROXY_LATENCY_BOUNDS,
                                    row->latency_buckets, (double)row->latency_sum_us / 1e6 });
    return position + 1 < traffic->services->len;
}

static bool write_totals(Scrape *scrape, G_GNUC_UNUSED size_t step)
{
    MetricsText *text = &scrape->text;
    Agent *agent = scrape->agent;
    write_process(text, agent);
    write_loop(text);
    write_connections(text, agent);
    write_catalog(text, agent);
    write_local_totals(text, agent);
    write_http(text, scrape->connection);
    if (agent->config->dns_listen[0])
        write_dns(text, &agent->dns_traffic);
    if (agent->proxy_traffic) {
        metrics_single(text, "zkside_proxy_connections", "gauge", "Open connections from callers.",
                       (double)agent->proxy_traffic->callers);
        metrics_single(text, "zkside_proxy_requests_under_way", "gauge", "Requests being carried.",
                       (double)agent->proxy_traffic->under_way);
    }
    return false;
}

static bool scrape_write(GString *out, void *data)
{
    /* Each takes a step, and says whether it has another. */
    static bool (*const sections[])(Scrape *, size_t) = {
        write_totals, write_local_services, write_rest_routes, write_consul_routes, write_proxy,
    };
    Scrape *scrape = data;
    scrape->text.out = out;
    if (!sections[scrape->section](scrape, scrape->step++)) {
        scrape->section++;
        scrape->step = 0;
    }
    return scrape->section < G_N_ELEMENTS(sections);
}

static void scrape_free(void *data)
{
    Scrape *scrape = data;
    g_free(scrape->key);
    g_free(scrape);
}

static void get_metrics(Request *request, void *agent)
{
    static const ChunkSource source = { .write = scrape_write, .free = scrape_free };
    Scrape *scrape = g_new(Scrape, 1);
    *scrape = (Scrape){ .agent = agent, .connection = request_connection(request) };
    reply_chunked(request, MEDIA_METRICS, &source, scrape);
}

const Route routes_metrics[] = {
    { "GET", "/metrics", ACCESS_MONITOR, NULL, get_metrics },
    { 0 },
};
