/* /v1/sd/prometheus. Prometheus keeps its targets when discovery fails and drops those
 * that an answer leaves out, so a list that might be short is an error instead. */
#include "routes.h"

#define LABEL_PREFIX "__meta_zkside_"

typedef struct {
    Instance *instance;
    char *local_labels; /* NULL for an instance from the catalog */
} ScrapeTarget;

typedef struct {
    GArray *targets;
    size_t written;
    size_t local_label_bytes;
    GHashTable *labels; /* those that one instance's metadata has given so far */
} TargetList;

static void scrape_target_clear(void *data)
{
    ScrapeTarget *target = data;
    g_clear_pointer(&target->instance, instance_unref);
    g_clear_pointer(&target->local_labels, g_free);
}

static TargetList *target_list_new(void)
{
    TargetList *list = g_new0(TargetList, 1);
    list->targets = g_array_new(false, false, sizeof(ScrapeTarget));
    g_array_set_clear_func(list->targets, scrape_target_clear);
    list->labels = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    return list;
}

static void target_list_free(TargetList *list)
{
    g_array_unref(list->targets);
    g_hash_table_unref(list->labels);
    g_free(list);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(TargetList, target_list_free)

static void write_label(GString *out, const char *name, const char *value)
{
    g_string_append(out, ",\"" LABEL_PREFIX);
    g_string_append(out, name);
    g_string_append(out, "\":");
    json_append_quoted(out, value);
}

/* One bad label name makes Prometheus drop the whole list, so other characters become "_". Of keys
 * that then read the same, the first wins. */
static void write_metadata(GString *out, TargetList *list, const Instance *instance)
{
    g_hash_table_remove_all(list->labels);
    const char *key = NULL, *value = NULL;
    while (instance_next_metadata(instance, &key, &value)) {
        char *name = g_strconcat("metadata_", key, NULL);
        for (char *letter = name; *letter; letter++)
            if (!g_ascii_isalnum(*letter))
                *letter = '_';
        if (g_hash_table_add(list->labels, name))
            write_label(out, name, value);
    }
}

static void write_target(GString *out, TargetList *list, const ScrapeTarget *target)
{
    const Instance *instance = target->instance;
    g_autofree char *endpoint = instance_endpoint(instance);
    g_string_append(out, "{\"targets\":[");
    json_append_quoted(out, endpoint);
    g_string_append(out, "],\"labels\":{\"" LABEL_PREFIX "service\":");
    json_append_quoted(out, instance->name);
    write_label(out, "id", instance->id);
    write_label(out, "host", instance->host);
    write_label(out, "port", strrchr(endpoint, ':') + 1);
    write_label(out, "scheme", instance->secure ? "https" : "http");
    if (target->local_labels)
        g_string_append(out, target->local_labels);
    else
        write_label(out, "healthy", instance->healthy ? "true" : "false");
    write_metadata(out, list, instance);
    g_string_append(out, "}}");
}

/* Only takes a reference: the text is written as the socket takes it. */
static void target_list_add(TargetList *list, Instance *instance)
{
    g_array_append_vals(list->targets, &(ScrapeTarget){ .instance = instance_ref(instance) }, 1);
}

static void target_list_add_local(TargetList *list, const LocalService *service)
{
    GString *labels = g_string_new(NULL);
    write_label(labels, "healthy",
                health_state(service->health) == HEALTH_PASSING ? "true" : "false");
    write_label(labels, "key", service->spec->key);
    write_label(labels, "state", service->state);
    write_label(labels, "registered", service->registered ? "true" : "false");
    list->local_label_bytes += labels->allocated_len;
    ScrapeTarget target = { instance_ref((Instance *)service->instance),
                            g_string_free(labels, false) };
    g_array_append_val(list->targets, target);
}

static bool target_list_write_next(GString *out, void *data)
{
    TargetList *list = data;
    if (list->written == list->targets->len) {
        g_string_append(out, list->written == 0 ? "[]\n" : "]\n");
        return false;
    }
    g_string_append(out, list->written == 0 ? "[" : ",\n");
    ScrapeTarget *target = &g_array_index(list->targets, ScrapeTarget, list->written++);
    write_target(out, list, target);
    scrape_target_clear(target);
    return true;
}

static size_t target_list_memory(const void *data, G_GNUC_UNUSED GBytes **shared)
{
    /* An array has up to twice the room that it needs. */
    const TargetList *list = data;
    return 2 * sizeof(ScrapeTarget) * list->targets->len + list->local_label_bytes;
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
        if (instance_has_metadata(service->instance, metadata))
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
            if (instance_has_metadata(service->instances[position], metadata))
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
    { "GET", "/v1/sd/prometheus", ACCESS_MONITOR, "service+ meta.* local", get_targets },
    { 0 },
};
