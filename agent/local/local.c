#include <zkside/local.h>

#include "changes.h"
#include "member_state.h"
#include "store.h"

#include <string.h>
#include <zkside/base/duration.h>
#include <zkside/base/error.h>

#define WITHDRAWAL_WAIT_MS SECONDS(2)

/* `visit` may remove the member that it is given. */
static void visit_all(GList *members, void (*visit)(Member *member))
{
    for (GList *at = members; at; at = at->next)
        visit(at->data);
    g_list_free(members);
}

static void report_stopped(void *data)
{
    LocalServices *local = data;
    if (!writer_is_clear(local->writer))
        log_warning("ZooKeeper has not confirmed the removal of this host's nodes; they go when "
                    "the session expires");
    Callback stopped = local->stopped;
    local->stopped = NULL;
    stopped(local->stopped_data);
}

static void on_node_changed(const char *key, void *data)
{
    LocalServices *local = data;
    Member *member = g_hash_table_lookup(local->members, key);
    if (member)
        member_refresh(member);
    else
        local_publish(local, key);
    if (local->stopped && writer_is_clear(local->writer))
        timer_start(local->stop_timer, 0);
}

static void on_address_changed(void *data)
{
    LocalServices *local = data;
    const char *address = host_address_get(local->host);
    session_store_set_address(local->session_store, address);
    if (!address && g_hash_table_size(local->members) > 0 && !local->config->read_only)
        log_warning("services without an address of their own are not registered: %s",
                    host_address_reason(local->host));
    visit_all(g_hash_table_get_values(local->members), member_configure);
}

static void retry_doubles(void *data)
{
    LocalServices *local = data;
    visit_all(g_hash_table_get_keys(local->doubles), member_configure);
}

static void report_takeover(LocalServices *local, const ServiceSpec *spec, Source old_source)
{
    log_warning("%s: %s replaces what a caller had registered with this key", spec->key,
                spec->origin);
    if (old_source == SOURCE_API)
        changes_discard(local->changes, spec->key);
}

static void start_member(LocalServices *local, ServiceSpec *spec, Source source, GHashTable *left)
{
    const Member *from_file = g_hash_table_lookup(local->members, spec->key);
    if (from_file) {
        if (from_file->source == SOURCE_FILE)
            report_takeover(local, from_file->spec, source);
        return;
    }
    const cJSON *verdicts = json_get(g_hash_table_lookup(left, spec->key), "verdicts");
    Member *member = member_put(local, spec, source, verdicts);
    if (source == SOURCE_ATTACHED)
        member_await_holder(member);
}

static void start_members(LocalServices *local, const GPtrArray *stored)
{
    g_autoptr(cJSON) records = session_store_take(local->session_store, SECTION_SERVICES);
    g_autoptr(GHashTable) left = g_hash_table_new(g_str_hash, g_str_equal);
    cJSON *record = NULL;
    cJSON_ArrayForEach(record, records) {
        const char *key = json_get_string(record, "key");
        if (key)
            g_hash_table_insert(left, (char *)key, record);
    }

    const GPtrArray *from_files = local->config->services;
    for (unsigned i = 0; i < from_files->len; i++)
        start_member(local, from_files->pdata[i], SOURCE_FILE, left);
    for (unsigned i = 0; i < stored->len; i++)
        start_member(local, stored->pdata[i], SOURCE_API, left);
    cJSON_ArrayForEach(record, records) {
        g_autoptr(ServiceSpec) attached = store_read_service(record, NULL);
        if (attached)
            start_member(local, attached, SOURCE_ATTACHED, left);
    }
}

LocalServices *local_new(Config *config, Ensemble *ensemble, Catalog *catalog)
{
    g_autoptr(GPtrArray) stored =
        g_ptr_array_new_with_free_func((GDestroyNotify)service_spec_unref);
    g_autoptr(GPtrArray) drains = g_ptr_array_new_with_free_func((GDestroyNotify)drain_free);
    g_autofree char *boot = NULL;
    if (g_file_get_contents("/proc/sys/kernel/random/boot_id", &boot, NULL, NULL))
        g_strchomp(boot);
    LocalServices *local = g_new(LocalServices, 1);
    *local = (LocalServices){
        .config = config_ref(config),
        .first_config = config_ref(config),
        .catalog = catalog,
        .session_store = session_store_new(config, boot),
        .store = store_new(config->state_dir, stored, drains),
        .members = g_hash_table_new(g_str_hash, g_str_equal),
        .named = g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
                                       (GDestroyNotify)g_hash_table_unref),
        .drains = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)drain_free),
        .doubles = g_hash_table_new(NULL, NULL),
        .doubles_timer = timer_new(retry_doubles, local),
        .notifier = notifier_new(),
        .version = (uint64_t)g_random_int() << 32,
        .stop_timer = timer_new(report_stopped, local),
    };
    local->changes = changes_new(local);
    while (drains->len > 0) {
        Drain *drain = g_ptr_array_steal_index_fast(drains, 0);
        g_hash_table_replace(local->drains, drain->key, drain);
    }
    local->host =
        host_address_new(config, session_store_address(local->session_store),
                         ensemble_session(ensemble, PURPOSE_WATCHING), on_address_changed, local);
    local->writer = writer_new(&config->zookeeper, ensemble, catalog, local->session_store,
                               on_node_changed, local);
    start_members(local, stored);
    return local;
}

bool local_reload(LocalServices *local, Config *config, GError **error)
{
    g_autoptr(GHashTable) in_files = g_hash_table_new(g_str_hash, g_str_equal);
    for (unsigned i = 0; i < config->services->len; i++)
        g_hash_table_add(in_files, ((ServiceSpec *)config->services->pdata[i])->key);

    g_autoptr(GList) members = g_hash_table_get_values(local->members);
    GList *gone = NULL;
    unsigned from_callers = 0;
    for (GList *at = members; at; at = at->next) {
        Member *member = at->data;
        if (g_hash_table_contains(in_files, member->key))
            continue;
        if (member->source == SOURCE_FILE)
            gone = g_list_prepend(gone, member);
        else
            from_callers++;
    }
    unsigned total = config->services->len + from_callers;
    if (total > MAX(CONFIG_MAX_SERVICES, g_hash_table_size(local->members))) {
        g_list_free(gone);
        return error_set(error, ERROR_CONFIG,
                         "the files' %u services and the %u that callers registered are over the "
                         "limit of %d local services; remove some",
                         config->services->len, from_callers, CONFIG_MAX_SERVICES);
    }

    g_autoptr(Config) old = local->config;
    local->config = config_ref(config);
    visit_all(gone, member_remove);
    for (unsigned i = 0; i < config->services->len; i++) {
        ServiceSpec *spec = config->services->pdata[i];
        const Member *member = g_hash_table_lookup(local->members, spec->key);
        if (member && member->source != SOURCE_FILE)
            report_takeover(local, spec, member->source);
        member_put(local, spec, SOURCE_FILE, NULL);
    }
    if (g_strcmp0(old->zone, config->zone) != 0)
        visit_all(g_hash_table_get_values(local->members), member_configure);
    return true;
}

void local_withdraw_all(LocalServices *local, Callback done, void *data)
{
    local->stopping = true;
    local->stopped = done;
    local->stopped_data = data;
    visit_all(g_hash_table_get_values(local->members), member_refresh);
    timer_start(local->stop_timer, writer_is_clear(local->writer) ? 0 : WITHDRAWAL_WAIT_MS);
}

void local_free(LocalServices *local)
{
    if (!local)
        return;
    changes_free(local->changes);
    visit_all(g_hash_table_get_values(local->members), member_free);
    writer_free(local->writer, local->stopping ? ZK_CLOSE_SESSION : ZK_LEAVE_SESSION);
    store_free(local->store);
    host_address_free(local->host);
    session_store_free(local->session_store);
    timer_free(local->stop_timer);
    timer_free(local->doubles_timer);
    notifier_free(local->notifier);
    g_hash_table_unref(local->doubles);
    g_hash_table_unref(local->drains);
    g_hash_table_unref(local->named);
    g_hash_table_unref(local->members);
    config_unref(local->first_config);
    config_unref(local->config);
    g_free(local);
}

static GList *sorted_keys(GHashTable *table)
{
    return g_list_sort(g_hash_table_get_keys(table), (GCompareFunc)strcmp);
}

static GList *matching_keys(const LocalServices *local, const char *word)
{
    if (!word)
        return sorted_keys(local->members);
    GHashTable *named = g_hash_table_lookup(local->named, word);
    GList *keys = named ? sorted_keys(named) : NULL;
    const Member *keyed = g_hash_table_lookup(local->members, word);
    if (keyed && !g_str_equal(keyed->spec->name, word))
        keys = g_list_insert_sorted(keys, keyed->key, (GCompareFunc)strcmp);
    return keys;
}

GArray *local_list(LocalServices *local, const char *word)
{
    GArray *services = g_array_new(false, false, sizeof(LocalService));
    g_autoptr(GList) keys = matching_keys(local, word);
    for (GList *key = keys; key; key = key->next) {
        LocalService service = member_state_view(g_hash_table_lookup(local->members, key->data));
        g_array_append_val(services, service);
    }
    return services;
}

char **local_keys(const LocalServices *local, const char *word)
{
    g_autoptr(GList) keys = matching_keys(local, word);
    g_autoptr(GStrvBuilder) copies = g_strv_builder_new();
    for (GList *key = keys; key; key = key->next)
        g_strv_builder_add(copies, key->data);
    return g_strv_builder_end(copies);
}

bool local_find(LocalServices *local, const char *key, LocalService *service, GError **error)
{
    Member *member = member_find(local, key, error);
    if (member)
        *service = member_state_view(member);
    return member != NULL;
}

bool local_is_withdrawn(const LocalServices *local, const char *key)
{
    const Member *member = member_find(local, key, NULL);
    return member ? member_state_is_withdrawn(member) : !writer_has_remains(local->writer, key);
}

GPtrArray *local_unused_drains(const LocalServices *local)
{
    GPtrArray *unused = g_ptr_array_new();
    g_autoptr(GList) keys = sorted_keys(local->drains);
    for (GList *key = keys; key; key = key->next) {
        if (!g_hash_table_contains(local->members, key->data))
            g_ptr_array_add(unused, g_hash_table_lookup(local->drains, key->data));
    }
    return unused;
}

GPtrArray *local_unreadable_files(const LocalServices *local)
{
    return store_faults(local->store);
}

LocalStatus local_status(const LocalServices *local)
{
    return (LocalStatus){
        .address = host_address_get(local->host),
        .address_reason = host_address_reason(local->host),
        .services = g_hash_table_size(local->members),
        .registered = local->registered,
        .repairs = writer_repairs(local->writer),
        .connection = writer_connection(local->writer),
    };
}

Notifier *local_changes(LocalServices *local)
{
    return local->notifier;
}

uint64_t local_version(const LocalServices *local)
{
    return local->version;
}
