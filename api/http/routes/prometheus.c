/* /metrics and /v1/sd/prometheus. Prometheus keeps its targets when discovery fails and drops those
 * that an answer leaves out, so a list that might be short is an error instead. */
#include "api/http/render/metrics.h"
#include "api/http/render/metrics_targets.h"
#include "api/http/render/metrics_text.h"
#include "routes.h"

static void get_metrics(Request *request, void *agent)
{
    Traffic traffic = request_traffic(request);
    reply_string(request, 200, MEDIA_METRICS, metrics_render(agent, &traffic));
}

/* These return false once the request has been dealt with. */
static bool collect_local(Request *request, Agent *agent, GPtrArray *names, TargetList *list)
{
    const char *const *metadata = request_metadata(request);
    g_autoptr(GArray) services = local_list(agent->local, NULL);
    for (size_t i = 0; i < services->len; i++) {
        const LocalService *service = &g_array_index(services, LocalService, i);
        if (names->len > 0 &&
            !g_ptr_array_find_with_equal_func(names, service->spec->name, g_str_equal, NULL))
            continue;
        if (!service->instance || !service->health) {
            reply_problem(request, ERROR_NOT_READY,
                          "this host has no address to advertise yet; wait, or set \"address\"");
            return false;
        }
        if (query_metadata_matches(metadata, service->instance))
            target_list_add_local(list, service);
    }
    return true;
}

static GPtrArray *find_all(Request *request, Agent *agent)
{
    if (agent->config->catalog.watch == WATCH_ON_DEMAND) {
        reply_problem(request, ERROR_INVALID,
                      "this agent watches services on demand, so it cannot list them all; name "
                      "them with service=NAME, or ask for local=true");
        return NULL;
    }
    g_autoptr(GError) error = NULL;
    GPtrArray *services = catalog_list(agent->catalog, &error);
    if (!services)
        reply_error(request, error);
    return services;
}

static GPtrArray *find_named(Request *request, Agent *agent, const GPtrArray *names)
{
    g_autoptr(GPtrArray) services = g_ptr_array_new();
    g_autoptr(GError) loading = NULL;
    /* Asks for all before it waits for any, so that they load side by side. */
    for (unsigned i = 0; i < names->len; i++) {
        const char *name = names->pdata[i];
        g_autoptr(GError) error = NULL;
        const Service *service = catalog_find(agent->catalog, name, &error);
        if (service) {
            g_ptr_array_add(services, (Service *)service);
        } else if (error_code(error) != ERROR_NOT_READY || !catalog_is_loading(agent->catalog)) {
            reply_error(request, error);
            return NULL;
        } else if (!loading) {
            loading = g_steal_pointer(&error);
        }
    }
    if (!loading)
        return g_steal_pointer(&services);
    if (!request_retry(request, catalog_changes(agent->catalog), NULL, CATALOG_LOAD_WAIT_MS))
        reply_error(request, loading);
    return NULL;
}

static bool collect_catalog(Request *request, Agent *agent, GPtrArray *names, TargetList *list)
{
    g_autoptr(GPtrArray) services =
        names->len > 0 ? find_named(request, agent, names) : find_all(request, agent);
    if (!services)
        return false;
    const char *const *metadata = request_metadata(request);
    for (size_t i = 0; i < services->len; i++) {
        const Service *service = services->pdata[i];
        for (size_t position = 0; position < service->count; position++)
            if (query_metadata_matches(metadata, service->instances[position]))
                target_list_add(list, service->instances[position]);
    }
    return true;
}

static void get_targets(Request *request, void *context)
{
    Agent *agent = context;
    bool local = false;
    const char *const *metadata;
    if (!request_flag(request, "local", &local) || !lookup_read_metadata(request, &metadata))
        return;
    g_autoptr(GPtrArray) names = lookup_read_services(request);
    g_autoptr(TargetList) list = target_list_new();
    if (!names || !(local ? collect_local : collect_catalog)(request, agent, names, list))
        return;
    reply_staleness(request, local ? -1 : catalog_staleness(agent->catalog, NULL));
    static const ChunkSource source = { .write = target_list_write_next,
                                        .free = (GDestroyNotify)target_list_free,
                                        .memory = target_list_memory };
    reply_chunked(request, MEDIA_JSON, &source, g_steal_pointer(&list));
}

const Route routes_prometheus[] = {
    { "GET", "/metrics", ACCESS_MONITOR, NULL, get_metrics },
    { "GET", "/v1/sd/prometheus", ACCESS_MONITOR, "service+ meta.* local", get_targets },
    { 0 },
};
