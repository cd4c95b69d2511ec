#include "local_instances.h"

#include <string.h>

struct LocalInstances {
    LocalServices *local;
    Notifier *changes;
    Subscription *subscription;
    GHashTable *by_key; /* key → Instance, with a reference */
    GTree *by_name;     /* name → GQueue of those, never empty */
};

static void on_change(const char *key, void *data)
{
    LocalInstances *instances = data;
    LocalService service;
    Instance *before = g_hash_table_lookup(instances->by_key, key);
    Instance *after =
        local_find(instances->local, key, &service, NULL) ? (Instance *)service.instance : NULL;
    if (before == after || (before && after && before->content_hash == after->content_hash))
        return;
    if (before) {
        notifier_publish(instances->changes, before->name);
        GQueue *named = g_tree_lookup(instances->by_name, before->name);
        g_queue_remove(named, before);
        if (g_queue_is_empty(named))
            g_tree_remove(instances->by_name, before->name);
        g_hash_table_remove(instances->by_key, key);
    }
    if (after) {
        notifier_publish(instances->changes, after->name);
        if (!g_tree_lookup(instances->by_name, after->name))
            g_tree_insert(instances->by_name, g_strdup(after->name), g_queue_new());
        g_queue_push_tail(g_tree_lookup(instances->by_name, after->name), after);
        g_hash_table_insert(instances->by_key, g_strdup(key), instance_ref(after));
    }
}

LocalInstances *local_instances_new(LocalServices *local, Notifier *changes)
{
    LocalInstances *instances = g_new(LocalInstances, 1);
    *instances = (LocalInstances){
        .local = local,
        .changes = changes,
        .subscription = notifier_subscribe(local_changes(local), NULL, on_change, instances),
        .by_key =
            g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)instance_unref),
        .by_name = text_tree_new(g_free, (GDestroyNotify)g_queue_free),
    };
    g_auto(GStrv) keys = local_keys(local, NULL);
    for (char **key = keys; *key; key++)
        on_change(*key, instances);
    return instances;
}

void local_instances_free(LocalInstances *instances)
{
    subscription_free(instances->subscription);
    g_tree_unref(instances->by_name);
    g_hash_table_unref(instances->by_key);
    g_free(instances);
}

const GList *local_instances_of(const LocalInstances *instances, const char *name)
{
    const GQueue *named = g_tree_lookup(instances->by_name, name);
    return named ? named->head : NULL;
}

const char *local_instances_next_name(const LocalInstances *instances, const char *after)
{
    GTreeNode *node = g_tree_upper_bound(instances->by_name, after ?: "");
    return node ? g_tree_node_key(node) : NULL;
}
