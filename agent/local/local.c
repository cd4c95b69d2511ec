/* Puts the parts together: fills the table from the files and the stores, applies reloads, and
 * hands callers' requests on. */
#include <zkside/local.h>

#include "changes.h"

#include <zkside/base/duration.h>
#include <zkside/base/error.h>

#define WITHDRAWAL_WAIT_MS SECONDS(2)

struct LocalServices {
    RegistrationContext context;
    Config *first_config; /* which the parts may point into */
    Store *store;
    LocalTable *table;
    Changes *changes;
    Subscription *rule_changes;
    GHashTable *in_files; /* key to ServiceSpec, as the last reload read them */
    bool zone_changed;
    Callback reloaded;
    void *reloaded_data;

    Notifier *notifier;
    uint64_t version;

    Timer *stop_timer;
    Callback stopped;
    void *stopped_data;
};

static void publish(const char *key, void *data)
{
    LocalServices *local = data;
    local->version++;
    notifier_publish(local->notifier, key);
}

static void report_stopped(void *data)
{
    LocalServices *local = data;
    if (!registrar_is_all_withdrawn(local->context.registrar))
        log_warning("ZooKeeper has not confirmed the removal of this host's nodes; they go when "
                    "the session expires");
    Callback stopped = local->stopped;
    local->stopped = NULL;
    stopped(local->stopped_data);
}

static void refresh(const char *key, void *data)
{
    LocalServices *local = data;
    Registration *registration = local_table_find(local->table, key, NULL);
    if (registration)
        registration_refresh(registration);
    else
        publish(key, local);
    if (local->stopped && registrar_is_all_withdrawn(local->context.registrar))
        timer_start(local->stop_timer, 0);
}

static void configure(const char *key, void *data)
{
    LocalServices *local = data;
    Registration *registration = local_table_find(local->table, key, NULL);
    if (registration)
        registration_configure(registration);
}

static void visit_all(LocalServices *local, KeyVisitor visit)
{
    visits_add(local->context.visits, local_keys(local, NULL), visit, local);
}

static void on_address_changed(void *data)
{
    LocalServices *local = data;
    const char *address = host_address_get(local->context.host);
    session_store_set_address(local->context.session_store, address);
    if (!address && local_table_size(local->table) > 0 && !local->context.config->read_only)
        log_warning("services without an address of their own are not registered: %s",
                    host_address_reason(local->context.host));
    visit_all(local, configure);
}

static void on_rules_changed(const char *name, void *data)
{
    LocalServices *local = data;
    visits_add(local->context.visits, local_keys(local, name), refresh, local);
}

static void on_expired(Registration *registration, void *data)
{
    LocalServices *local = data;
    const char *key = registration_spec(registration)->key;
    if (registration_source(registration) == SOURCE_ATTACHED) {
        log_info("%s: removed, since its caller did not attach again", key);
        local_table_remove(local->table, key);
    } else {
        changes_submit(local->changes, &(ChangeRequest){ .kind = CHANGE_EXPIRE, .key = key }, NULL,
                       NULL);
    }
}

/* A file's service takes its key from a caller's. */
static void note_takeover(LocalServices *local, const ServiceSpec *spec, ServiceSource old_source)
{
    log_warning("%s: %s replaces what a caller had registered with this key", spec->key,
                spec->origin);
    if (old_source == SOURCE_API)
        changes_submit(local->changes,
                       &(ChangeRequest){ .kind = CHANGE_RECONCILE, .key = spec->key }, NULL, NULL);
}

/* `inherited` maps keys to the session store's records. */
static void start_service(LocalServices *local, ServiceSpec *spec, ServiceSource source,
                          GHashTable *inherited)
{
    const Registration *present = local_table_find(local->table, spec->key, NULL);
    if (present) {
        if (registration_source(present) == SOURCE_FILE)
            note_takeover(local, registration_spec(present), source);
        return;
    }
    const cJSON *record = g_hash_table_lookup(inherited, spec->key);
    Registration *registration =
        local_table_put(local->table, spec, source, NULL, json_get(record, "verdicts"));
    g_autoptr(ServiceSpec) unpatched = store_read_service(json_get(record, "unpatched"), NULL);
    if (unpatched && source == SOURCE_ATTACHED)
        registration_set_unpatched(registration, unpatched);
}

static void start_services(LocalServices *local, const GPtrArray *stored)
{
    g_autoptr(cJSON) records = session_store_take(local->context.session_store, SECTION_SERVICES);
    g_autoptr(GHashTable) inherited = g_hash_table_new(g_str_hash, g_str_equal);
    cJSON *record = NULL;
    cJSON_ArrayForEach(record, records) {
        const char *key = json_get_string(record, "key");
        if (key)
            g_hash_table_insert(inherited, (char *)key, record);
    }

    const GPtrArray *from_files = local->context.config->services;
    for (unsigned i = 0; i < from_files->len; i++)
        start_service(local, from_files->pdata[i], SOURCE_FILE, inherited);
    for (unsigned i = 0; i < stored->len; i++)
        start_service(local, stored->pdata[i], SOURCE_API, inherited);
    cJSON_ArrayForEach(record, records) {
        g_autoptr(ServiceSpec) attached = store_read_service(record, NULL);
        if (attached)
            start_service(local, attached, SOURCE_ATTACHED, inherited);
    }
}

/* NULL if the kernel does not tell. */
static char *read_boot_id(void)
{
    char *id = NULL;
    g_file_get_contents("/proc/sys/kernel/random/boot_id", &id, NULL, NULL);
    return id ? g_strchomp(id) : NULL;
}

LocalServices *local_new(Config *config, Ensemble *ensemble, Catalog *catalog, const Rules *rules)
{
    g_autoptr(GPtrArray) stored =
        g_ptr_array_new_with_free_func((GDestroyNotify)service_spec_unref);
    g_autoptr(GPtrArray) drains = g_ptr_array_new();
    g_autofree char *boot = read_boot_id();
    SessionStore *session_store = session_store_new(config, boot);

    LocalServices *local = g_new(LocalServices, 1);
    *local = (LocalServices){
        .context = { .config = config_ref(config),
                     .catalog = catalog,
                     .rules = rules,
                     .session_store = session_store,
                     .visits = visits_new(),
                     .changed = publish,
                     .expired = on_expired,
                     .data = local },
        .first_config = config_ref(config),
        .store = store_new(config->state_dir, stored, drains),
        .in_files = g_hash_table_new(g_str_hash, g_str_equal),
        .rule_changes = notifier_subscribe(rules_changes(rules), NULL, on_rules_changed, local),
        .notifier = notifier_new(),
        .version = (uint64_t)g_random_int() << 32,
        .stop_timer = timer_new(report_stopped, local),
    };
    local->table = local_table_new(&local->context, local->store);
    local->changes = changes_new(&local->context, local->table, local->store);
    local->context.host =
        host_address_new(config, session_store_address(session_store),
                         ensemble_session(ensemble, PURPOSE_WATCHING), on_address_changed, local);
    local->context.registrar =
        registrar_new(config->zookeeper.root, ensemble, catalog, session_store, refresh, local);
    for (unsigned i = 0; i < drains->len; i++) {
        Drain *drain = drains->pdata[i];
        if (g_str_equal(drain->key, HOST_DRAIN_KEY))
            local_table_set_host_drain(local->table, drain);
        else
            local_table_set_drain(local->table, drain->key, drain);
    }
    if (store_is_unreadable(local->store, STORE_HOST_DRAIN, HOST_DRAIN_KEY))
        local_table_set_host_drain(local->table,
                                   drain_new_stand_in(HOST_DRAIN_KEY, HOST_DRAIN_KEY));
    start_services(local, stored);
    return local;
}

static void remove_if_gone(const char *key, void *data)
{
    LocalServices *local = data;
    if (key && !g_hash_table_contains(local->in_files, key) &&
        local_table_has(local->table, key, SOURCE_FILE))
        local_table_remove(local->table, key);
}

static void put_from_file(const char *key, void *data)
{
    LocalServices *local = data;
    ServiceSpec *spec = g_hash_table_lookup(local->in_files, key);
    const Registration *present = local_table_find(local->table, key, NULL);
    if (present && registration_source(present) != SOURCE_FILE)
        note_takeover(local, spec, registration_source(present));
    /* A node passes from a key that goes to its new key in one turn, or it would be deleted. */
    if (!present || !service_spec_equal(registration_spec(present), spec))
        remove_if_gone(registration_rival(&local->context, spec), local);
    local_table_put(local->table, spec, SOURCE_FILE, NULL, NULL);
}

static bool check_room(const LocalServices *local, const GPtrArray *specs, GError **error)
{
    size_t from_callers = local->context.counts.from_callers;
    size_t limit = MAX(CONFIG_MAX_SERVICES, local_table_size(local->table));
    for (unsigned i = 0; i < specs->len && specs->len + from_callers > limit; i++) {
        const char *key = ((const ServiceSpec *)specs->pdata[i])->key;
        const Registration *present = local_table_find(local->table, key, NULL);
        if (present && registration_source(present) != SOURCE_FILE)
            from_callers--;
    }
    return specs->len + from_callers <= limit ||
           error_set(error, ERROR_CONFIG,
                     "the files' %u services and the %zu that callers registered are over the "
                     "limit of %d local services; remove some",
                     specs->len, from_callers, CONFIG_MAX_SERVICES);
}

static void on_all_put(void *data)
{
    LocalServices *local = data;
    visit_all(local, remove_if_gone);
    if (local->zone_changed)
        visit_all(local, configure);
    visits_await(local->context.visits, local->reloaded, local->reloaded_data);
}

bool local_reload(LocalServices *local, Config *config, Callback done, void *data, GError **error)
{
    if (!check_room(local, config->services, error))
        return false;
    g_autoptr(Config) old = local->context.config;
    local->context.config = config_ref(config);
    g_hash_table_remove_all(local->in_files);
    g_autoptr(GStrvBuilder) keys = g_strv_builder_new();
    for (unsigned i = 0; i < config->services->len; i++) {
        ServiceSpec *spec = config->services->pdata[i];
        g_hash_table_insert(local->in_files, spec->key, spec);
        g_strv_builder_add(keys, spec->key);
    }
    visits_add(local->context.visits, g_strv_builder_end(keys), put_from_file, local);
    local->zone_changed = g_strcmp0(old->zone, config->zone) != 0;
    local->reloaded = done;
    local->reloaded_data = data;
    visits_await(local->context.visits, on_all_put, local);
    return true;
}

void local_withdraw_all(LocalServices *local, Callback done, void *data)
{
    local->context.stopping = true;
    local->stopped = done;
    local->stopped_data = data;
    visit_all(local, refresh);
    timer_start(local->stop_timer,
                registrar_is_all_withdrawn(local->context.registrar) ? 0 : WITHDRAWAL_WAIT_MS);
}

void local_free(LocalServices *local)
{
    RegistrationContext *context = &local->context;
    subscription_free(local->rule_changes);
    visits_free(context->visits);
    g_hash_table_unref(local->in_files);
    changes_free(local->changes);
    local_table_free(local->table);
    registrar_free(context->registrar, context->stopping ? ZK_CLOSE_SESSION : ZK_LEAVE_SESSION);
    host_address_free(context->host);
    store_free(local->store);
    session_store_free(context->session_store);
    timer_free(local->stop_timer);
    notifier_free(local->notifier);
    config_unref(local->first_config);
    config_unref(context->config);
    g_free(local);
}

char **local_keys(const LocalServices *local, const char *word)
{
    return local_table_keys(local->table, word);
}

bool local_next(LocalServices *local, const char *after, LocalService *service)
{
    Registration *registration = local_table_next(local->table, after);
    if (registration)
        *service = registration_view(registration);
    return registration != NULL;
}

bool local_find(LocalServices *local, const char *key, LocalService *service, GError **error)
{
    Registration *registration = local_table_find(local->table, key, error);
    if (registration)
        *service = registration_view(registration);
    return registration != NULL;
}

bool local_is_withdrawn(const LocalServices *local, const char *key)
{
    const Registration *registration = local_table_find(local->table, key, NULL);
    return registration ? registration_is_withdrawn(registration)
                        : !registrar_is_removing(local->context.registrar, key);
}

GPtrArray *local_drains(const LocalServices *local, bool only_unused)
{
    return local_table_drains(local->table, only_unused);
}

const Drain *local_host_drain(const LocalServices *local)
{
    return local->context.host_drain;
}

LocalChange *local_change(LocalServices *local, const ChangeRequest *request, LocalDone done,
                          void *data)
{
    return changes_submit(local->changes, request, done, data);
}

bool local_heartbeat(LocalServices *local, const char *key, bool passed, const char *note,
                     bool *unsaved, GError **error)
{
    if (!local_table_check_text("note", note, error))
        return false;
    Registration *registration = local_table_find(local->table, key, error);
    if (!registration)
        return false;
    const SessionStore *session_store = local->context.session_store;
    uint64_t before = session_store_revision(session_store);
    if (!registration_heartbeat(registration, passed, note))
        return error_set(error, ERROR_CONFLICT,
                         "\"%s\" has no ttl check to feed; give it one, such as {\"ttl\": \"10s\"}",
                         key);
    uint64_t after = session_store_revision(session_store);
    *unsaved =
        after != before || (!passed && session_store_progress(session_store, after) != SAVE_DONE);
    return true;
}

LocalChange *local_save_heartbeat(LocalServices *local, bool passed, LocalDone done, void *data)
{
    return changes_save(local->changes, !passed, done, data);
}

bool local_attach(LocalServices *local, ServiceSpec *spec, const void *caller, GError **error)
{
    if (!local_table_check_service(local->table, spec, SOURCE_ATTACHED, error))
        return false;
    /* A caller that comes back with what it sent before does not undo a patch. */
    Registration *registration = local_table_find(local->table, spec->key, NULL);
    const ServiceSpec *unpatched = registration ? registration_unpatched(registration) : NULL;
    if (unpatched && service_spec_equal(unpatched, spec))
        spec = registration_spec(registration);
    else if (unpatched)
        registration_set_unpatched(registration, NULL);
    registration = local_table_put(local->table, spec, SOURCE_ATTACHED, caller, NULL);
    /* Attaching counts as a heartbeat. But a caller that comes back after a restart of the agent
     * says nothing new of a service that was failing. */
    const Health *health = registration_view(registration).health;
    if (!health || health_state(health) != HEALTH_FAILING)
        registration_heartbeat(registration, true, NULL);
    return true;
}

bool local_is_attached_by(const LocalServices *local, const char *key, const void *caller)
{
    const Registration *registration = local_table_find(local->table, key, NULL);
    return registration && registration_caller(registration) == caller;
}

void local_detach(LocalServices *local, const char *key, const void *caller, bool keep)
{
    if (!local_is_attached_by(local, key, caller))
        return;
    if (keep) {
        registration_await_caller(local_table_find(local->table, key, NULL));
    } else {
        log_info("%s: removed, since its caller has gone", key);
        local_table_remove(local->table, key);
    }
}

LocalStatus local_status(const LocalServices *local)
{
    return (LocalStatus){
        .address = host_address_get(local->context.host),
        .address_reason = host_address_reason(local->context.host),
        .services = local_table_size(local->table),
        .counts = local->context.counts,
        .repairs = registrar_repairs(local->context.registrar),
        .connection = registrar_connection(local->context.registrar),
    };
}

GPtrArray *local_unreadable_files(const LocalServices *local)
{
    return store_faults(local->store);
}

Notifier *local_changes(LocalServices *local)
{
    return local->notifier;
}

uint64_t local_version(const LocalServices *local)
{
    return local->version;
}
