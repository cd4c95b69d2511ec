#include "local_table.h"

#include <string.h>
#include <zkside/base/error.h>

/* Every service may be drained, with as many drains again left by services that have gone. */
#define MAX_DRAINS (2 * CONFIG_MAX_SERVICES)

struct LocalTable {
    RegistrationContext *context;
    const Store *store;
    GTree *registrations;     /* key to Registration */
    GHashTable *keys_by_name; /* a service's name to the set of its keys */
    GHashTable *drains;       /* key to Drain */
};

LocalTable *local_table_new(RegistrationContext *context, const Store *store)
{
    LocalTable *table = g_new(LocalTable, 1);
    *table = (LocalTable){
        .context = context,
        .store = store,
        .registrations = text_tree_new(g_free, NULL),
        .keys_by_name = g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
                                              (GDestroyNotify)g_hash_table_unref),
        .drains = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)drain_unref),
    };
    return table;
}

void local_table_free(LocalTable *table)
{
    for (GTreeNode *at = g_tree_node_first(table->registrations); at; at = g_tree_node_next(at))
        registration_free(g_tree_node_value(at));
    g_clear_pointer(&table->context->host_drain, drain_unref);
    g_hash_table_unref(table->drains);
    g_hash_table_unref(table->keys_by_name);
    g_tree_unref(table->registrations);
    g_free(table);
}

unsigned local_table_size(const LocalTable *table)
{
    return (unsigned)g_tree_nnodes(table->registrations);
}

Registration *local_table_find(const LocalTable *table, const char *key, GError **error)
{
    Registration *registration = g_tree_lookup(table->registrations, key);
    if (!registration)
        error_set(error, ERROR_UNKNOWN_SERVICE,
                  "this host has no service with the key \"%s\"; register it, or see /v1/local "
                  "for the keys",
                  key);
    return registration;
}

bool local_table_has(const LocalTable *table, const char *key, ServiceSource source)
{
    const Registration *registration = local_table_find(table, key, NULL);
    return registration && registration_source(registration) == source;
}

static GList *sorted_keys(GHashTable *table)
{
    return g_list_sort(g_hash_table_get_keys(table), (GCompareFunc)strcmp);
}

Registration *local_table_next(const LocalTable *table, const char *after)
{
    GTreeNode *node = g_tree_upper_bound(table->registrations, after ?: "");
    return node ? g_tree_node_value(node) : NULL;
}

char **local_table_keys(const LocalTable *table, const char *word)
{
    g_autoptr(GStrvBuilder) keys = g_strv_builder_new();
    if (!word) {
        for (GTreeNode *at = g_tree_node_first(table->registrations); at; at = g_tree_node_next(at))
            g_strv_builder_add(keys, g_tree_node_key(at));
        return g_strv_builder_end(keys);
    }
    GHashTable *named = g_hash_table_lookup(table->keys_by_name, word);
    g_autoptr(GList) found = named ? sorted_keys(named) : NULL;
    const Registration *keyed = local_table_find(table, word, NULL);
    if (keyed && !g_str_equal(registration_spec(keyed)->name, word))
        found = g_list_insert_sorted(found, (char *)word, (GCompareFunc)strcmp);
    for (GList *key = found; key; key = key->next)
        g_strv_builder_add(keys, key->data);
    return g_strv_builder_end(keys);
}

static void index_name(LocalTable *table, const ServiceSpec *spec)
{
    GHashTable *keys = g_hash_table_lookup(table->keys_by_name, spec->name);
    if (!keys) {
        keys = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
        g_hash_table_insert(table->keys_by_name, g_strdup(spec->name), keys);
    }
    g_hash_table_add(keys, g_strdup(spec->key));
}

static void unindex_name(LocalTable *table, const ServiceSpec *spec)
{
    GHashTable *keys = g_hash_table_lookup(table->keys_by_name, spec->name);
    g_hash_table_remove(keys, spec->key);
    if (g_hash_table_size(keys) == 0)
        g_hash_table_remove(table->keys_by_name, spec->name);
}

/* A drain's file is named by a hash of its key, so an unreadable one is matched only when a service
 * with that key comes. */
static void stand_in_for_unreadable_drain(LocalTable *table, const ServiceSpec *spec)
{
    if (store_is_unreadable(table->store, STORE_DRAIN, spec->key) &&
        !local_table_drain(table, spec->key))
        local_table_set_drain(table, spec->key, drain_new_stand_in(spec->key, spec->name));
}

Registration *local_table_put(LocalTable *table, ServiceSpec *spec, ServiceSource source,
                              const void *caller, const cJSON *verdicts)
{
    Registration *registration = local_table_find(table, spec->key, NULL);
    if (registration) {
        unindex_name(table, registration_spec(registration));
    } else {
        stand_in_for_unreadable_drain(table, spec);
        registration =
            registration_new(table->context, spec->key, local_table_drain(table, spec->key));
        g_tree_insert(table->registrations, g_strdup(spec->key), registration);
    }
    index_name(table, spec);
    registration_update(registration, spec, source, caller, verdicts);
    return registration;
}

void local_table_remove(LocalTable *table, const char *key)
{
    Registration *registration = local_table_find(table, key, NULL);
    const ServiceSpec *spec = registration_spec(registration);
    unindex_name(table, spec);
    g_tree_remove(table->registrations, spec->key);
    registration_remove(registration);
}

const Drain *local_table_drain(const LocalTable *table, const char *key)
{
    return g_hash_table_lookup(table->drains, key);
}

void local_table_set_drain(LocalTable *table, const char *key, Drain *drain)
{
    if (drain)
        g_hash_table_replace(table->drains, drain->key, drain);
    else if (!g_hash_table_remove(table->drains, key))
        return;
    Registration *registration = local_table_find(table, key, NULL);
    if (registration)
        registration_set_drain(registration, drain);
    table->context->changed(key, table->context->data);
}

static void note_host_drain(const char *key, void *table)
{
    Registration *registration = local_table_find(table, key, NULL);
    if (registration)
        registration_note_host_drain(registration);
}

void local_table_set_host_drain(LocalTable *table, Drain *drain)
{
    RegistrationContext *context = table->context;
    if (!drain && !context->host_drain)
        return;
    drain_unref(context->host_drain);
    context->host_drain = drain;
    visits_add(context->visits, local_table_keys(table, NULL), note_host_drain, table);
    context->changed(HOST_DRAIN_KEY, context->data);
}

GPtrArray *local_table_drains(const LocalTable *table, bool only_unused)
{
    GPtrArray *drains = g_ptr_array_new();
    g_autoptr(GList) keys = sorted_keys(table->drains);
    for (GList *key = keys; key; key = key->next) {
        if (!only_unused || !local_table_find(table, key->data, NULL))
            g_ptr_array_add(drains, g_hash_table_lookup(table->drains, key->data));
    }
    return drains;
}

bool local_table_check_writable(const LocalTable *table, GError **error)
{
    return !table->context->config->read_only ||
           error_set(error, ERROR_READ_ONLY,
                     "this agent registers nothing, because read_only is set; restart it without");
}

bool local_table_check_not_from_file(const LocalTable *table, const char *key, GError **error)
{
    return !local_table_has(table, key, SOURCE_FILE) ||
           error_set(error, ERROR_CONFLICT,
                     "\"%s\" comes from %s; change it there and reload, or drain it", key,
                     registration_spec(local_table_find(table, key, NULL))->origin);
}

bool local_table_check_key(const LocalTable *table, const char *key, ServiceSource source,
                           GError **error)
{
    const Registration *present = local_table_find(table, key, NULL);
    if (!present || (registration_source(present) == source && !registration_caller(present)))
        return true;
    if (!local_table_check_not_from_file(table, key, error))
        return false;
    if (registration_source(present) == SOURCE_ATTACHED)
        return error_set(
            error, ERROR_CONFLICT,
            "\"%s\" is attached to a running program, such as `zkside run`; stop that, "
            "or use another key",
            key);
    return error_set(error, ERROR_CONFLICT,
                     "\"%s\" is registered already; deregister it, or use another key", key);
}

bool local_table_check_service(const LocalTable *table, const ServiceSpec *spec,
                               ServiceSource source, GError **error)
{
    if (!local_table_check_writable(table, error))
        return false;
    if (table->context->stopping)
        return error_set(error, ERROR_UNAVAILABLE,
                         "the agent is stopping; try again when it is back");
    if (!local_table_check_key(table, spec->key, source, error))
        return false;
    const char *rival = registration_rival(table->context, spec);
    if (rival)
        return error_set(error, ERROR_CONFLICT,
                         "\"%s\" has the same name, address and port; use that key, or remove it",
                         rival);
    if (!local_table_find(table, spec->key, NULL) && local_table_size(table) >= CONFIG_MAX_SERVICES)
        return error_set(error, ERROR_LIMIT,
                         "this host has reached the limit of %d local services; deregister some",
                         CONFIG_MAX_SERVICES);
    return true;
}

bool local_table_check_room_for_drain(const LocalTable *table, const char *key, GError **error)
{
    return local_table_drain(table, key) || g_hash_table_size(table->drains) < MAX_DRAINS ||
           error_set(error, ERROR_LIMIT,
                     "this host has reached the limit of %d drains; undrain those that "
                     "/v1/local lists as unused",
                     MAX_DRAINS);
}

bool local_table_check_text(const char *what, const char *text, GError **error)
{
    return !text || strlen(text) <= LOCAL_MAX_REASON_BYTES ||
           error_set(error, ERROR_INVALID, "%s: got %zu bytes, expected at most %d", what,
                     strlen(text), LOCAL_MAX_REASON_BYTES);
}
