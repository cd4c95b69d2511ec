#include "metrics_targets.h"

#define LABEL_PREFIX "__meta_zkside_"

typedef struct {
    Instance *instance;
    char *local_labels; /* NULL for an instance from the catalog */
} ScrapeTarget;

struct TargetList {
    GArray *targets;
    size_t written;
    size_t local_label_bytes;
    GHashTable *labels; /* those that one instance's metadata has given so far */
};

static void target_clear(void *data)
{
    ScrapeTarget *target = data;
    g_clear_pointer(&target->instance, instance_unref);
    g_clear_pointer(&target->local_labels, g_free);
}

TargetList *target_list_new(void)
{
    TargetList *list = g_new0(TargetList, 1);
    list->targets = g_array_new(false, false, sizeof(ScrapeTarget));
    g_array_set_clear_func(list->targets, target_clear);
    list->labels = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    return list;
}

void target_list_free(TargetList *list)
{
    g_array_unref(list->targets);
    g_hash_table_unref(list->labels);
    g_free(list);
}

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

void target_list_add(TargetList *list, Instance *instance)
{
    g_array_append_vals(list->targets, &(ScrapeTarget){ .instance = instance_ref(instance) }, 1);
}

void target_list_add_local(TargetList *list, const LocalService *service)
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

bool target_list_write_next(GString *out, void *data)
{
    TargetList *list = data;
    if (list->written == list->targets->len) {
        g_string_append(out, list->written == 0 ? "[]\n" : "]\n");
        return false;
    }
    g_string_append(out, list->written == 0 ? "[" : ",\n");
    ScrapeTarget *target = &g_array_index(list->targets, ScrapeTarget, list->written++);
    write_target(out, list, target);
    target_clear(target);
    return true;
}

size_t target_list_memory(const void *data, G_GNUC_UNUSED GBytes **shared)
{
    /* An array has up to twice the room that it needs. */
    const TargetList *list = data;
    return 2 * sizeof(ScrapeTarget) * list->targets->len + list->local_label_bytes;
}
