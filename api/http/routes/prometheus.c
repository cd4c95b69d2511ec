/* /v1/sd/prometheus. Prometheus keeps its targets when discovery fails and drops those
 * that an answer leaves out, so a list that might be short is an error instead. */
#include "routes.h"

#define LABEL_PREFIX "__meta_zkside_"

/* It is written as the socket takes it. Each service's instances are those of one moment. */
typedef struct {
    Request *request;
    Agent *agent;
    const char *const *metadata;
    GPtrArray *names;     /* those asked for; empty for all */
    char *last;           /* the name, or the local key, that the list has got to */
    GPtrArray *instances; /* still to write, from `position` on */
    unsigned position;
    bool has_target;
    GHashTable *labels; /* those that one instance's metadata has given so far */
} TargetList;

static void target_list_free(TargetList *list)
{
    g_ptr_array_unref(list->names);
    g_ptr_array_unref(list->instances);
    g_hash_table_unref(list->labels);
    g_free(list->last);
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

static void write_local_labels(GString *out, const LocalService *service)
{
    write_label(out, "healthy", health_state(service->health) == HEALTH_PASSING ? "true" : "false");
    write_label(out, "key", service->spec->key);
    write_label(out, "state", service->state);
    write_label(out, "registered", service->registered ? "true" : "false");
}

/* `local` is NULL for an instance from the catalog. */
static void write_target(GString *out, TargetList *list, const Instance *instance,
                         const LocalService *local)
{
    if (!instance_has_metadata(instance, list->metadata))
        return;
    g_string_append(out, list->has_target ? ",\n" : "[");
    list->has_target = true;
    g_autofree char *endpoint = instance_endpoint(instance);
    g_string_append(out, "{\"targets\":[");
    json_append_quoted(out, endpoint);
    g_string_append(out, "],\"labels\":{\"" LABEL_PREFIX "service\":");
    json_append_quoted(out, instance->name);
    write_label(out, "id", instance->id);
    write_label(out, "host", instance->host);
    write_label(out, "port", strrchr(endpoint, ':') + 1);
    write_label(out, "scheme", instance->secure ? "https" : "http");
    if (local)
        write_local_labels(out, local);
    else
        write_label(out, "healthy", instance->healthy ? "true" : "false");
    write_metadata(out, list, instance);
    g_string_append(out, "}}");
}

static bool write_end(GString *out, const TargetList *list)
{
    g_string_append(out, list->has_target ? "]\n" : "[]\n");
    return false;
}

static void add_instances(TargetList *list, const Service *service)
{
    for (size_t i = 0; i < service->count; i++)
        g_ptr_array_add(list->instances, instance_ref(service->instances[i]));
}

static bool write_from_catalog(GString *out, void *data)
{
    TargetList *list = data;
    if (list->position < list->instances->len) {
        g_autoptr(Instance) instance = g_steal_pointer(&list->instances->pdata[list->position++]);
        write_target(out, list, instance, NULL);
        return true;
    }
    if (list->names->len > 0)
        return write_end(out, list);
    if (!catalog_is_ready(list->agent->catalog))
        return request_break_off(list->request);
    const Service *service = catalog_next(list->agent->catalog, list->last);
    if (!service)
        return write_end(out, list);
    text_replace(&list->last, g_strdup(service->name));
    g_ptr_array_set_size(list->instances, 0);
    list->position = 0;
    add_instances(list, service);
    return true;
}

static bool write_from_local(GString *out, void *data)
{
    TargetList *list = data;
    LocalService service;
    if (!local_next(list->agent->local, list->last, &service))
        return write_end(out, list);
    text_replace(&list->last, g_strdup(service.spec->key));
    if (!lookup_names_include(list->names, service.spec->name))
        return true;
    if (!service.instance || !service.health)
        return request_break_off(list->request);
    write_target(out, list, service.instance, &service);
    return true;
}

static size_t target_list_memory(const void *data, G_GNUC_UNUSED GBytes **shared)
{
    /* An array has up to twice the room that it needs. */
    const TargetList *list = data;
    return 2 * sizeof(Instance *) * list->instances->len;
}

/* These return false once the request has been dealt with. */
static bool require_registry(Request *request, Agent *agent)
{
    g_autoptr(GError) error = NULL;
    if (agent->config->catalog.watch == WATCH_ON_DEMAND)
        reply_problem(request, ERROR_INVALID,
                      "this agent watches services on demand, so it cannot list them all; name "
                      "them with service=NAME, or ask for local=true");
    else if (!catalog_check_listable(agent->catalog, &error))
        reply_error(request, error);
    else
        return true;
    return false;
}

static bool add_named(Request *request, Agent *agent, TargetList *list)
{
    g_autoptr(GError) loading = NULL;
    int64_t staleness = -1;
    /* Asks for all before it waits for any, so that they load side by side. */
    for (unsigned i = 0; i < list->names->len; i++) {
        g_autoptr(GError) error = NULL;
        const Service *service =
            catalog_find_certain(agent->catalog, list->names->pdata[i], &error);
        if (service) {
            add_instances(list, service);
            staleness = MAX(staleness, catalog_staleness(agent->catalog, service));
        } else if (error_code(error) != ERROR_NOT_READY || !catalog_is_loading(agent->catalog)) {
            reply_error(request, error);
            return false;
        } else if (!loading) {
            loading = g_steal_pointer(&error);
        }
    }
    if (!loading)
        reply_staleness(request, staleness);
    else if (!request_retry(request, catalog_changes(agent->catalog), NULL, CATALOG_LOAD_WAIT_MS))
        reply_error(request, loading);
    return !loading;
}

static void get_targets(Request *request, void *context)
{
    static const ChunkSource from_catalog = { write_from_catalog, (GDestroyNotify)target_list_free,
                                              target_list_memory },
                             from_local = { write_from_local, (GDestroyNotify)target_list_free,
                                            NULL };
    Agent *agent = context;
    bool local = false;
    const char *const *metadata;
    if (!request_flag(request, "local", &local) || !lookup_read_metadata(request, &metadata))
        return;
    GPtrArray *names = lookup_read_services(request);
    if (!names)
        return;
    g_autoptr(TargetList) list = g_new(TargetList, 1);
    *list = (TargetList){
        .request = request,
        .agent = agent,
        .metadata = metadata,
        .names = names,
        .instances = g_ptr_array_new_with_free_func((GDestroyNotify)instance_unref),
        .labels = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
    };
    if (local) {
        if (rest_require_addresses(request, agent->local, names))
            reply_chunked(request, MEDIA_JSON, &from_local, g_steal_pointer(&list));
    } else if (names->len > 0 ? add_named(request, agent, list)
                              : require_registry(request, agent)) {
        if (names->len == 0)
            reply_staleness(request, catalog_staleness(agent->catalog, NULL));
        reply_chunked(request, MEDIA_JSON, &from_catalog, g_steal_pointer(&list));
    }
}

const Route routes_prometheus[] = {
    { "GET", "/v1/sd/prometheus", ACCESS_MONITOR, "service+ meta.* local", get_targets },
    { 0 },
};
