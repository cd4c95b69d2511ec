#include "changes.h"

#include "spec_edit.h"

#include <zkside/base/duration.h>
#include <zkside/base/error.h>

struct Changes {
    const RegistrationContext *context;
    LocalTable *table;
    Store *store;

    GQueue waiting;
    LocalChange *writing;
    Timer *timer;

    GQueue saving;
    Subscription *saves;
    Timer *saved_timer;
};

struct LocalChange {
    Changes *changes;
    ChangeKind kind;
    char *key;
    ServiceSpec *spec;
    char *reason;
    cJSON *metadata;
    bool awaits_heartbeat;

    bool writes;
    cJSON *record; /* NULL removes it */
    Drain *drain;
    bool applied;
    uint64_t revision; /* that the session store must save before the answer; 0 if none */
    bool must_be_saved;

    GError *error;
    LocalDone done;
    void *data;
};

typedef struct {
    StoreKind record;
    /* Fails the change, or says what it has to write. */
    bool (*prepare)(Changes *changes, LocalChange *change, GError **error);
    /* Changes the table, which may have been reloaded since `prepare`. May be NULL. */
    void (*apply)(Changes *changes, LocalChange *change);
} ChangeSteps;

static LocalChange *change_new(Changes *changes, const ChangeRequest *request, LocalDone done,
                               void *data)
{
    LocalChange *change = g_new(LocalChange, 1);
    *change = (LocalChange){
        .changes = changes,
        .kind = request->kind,
        .key = g_strdup(request->key ? request->key : HOST_DRAIN_KEY),
        .spec = request->spec ? service_spec_ref(request->spec) : NULL,
        .reason = g_strdup(request->reason),
        .metadata = cJSON_Duplicate(request->metadata, true),
        .awaits_heartbeat = request->awaits_heartbeat,
        .done = done,
        .data = data,
    };
    return change;
}

/* Takes a change that was written, and can no longer be applied, off the disk again. */
static void reconcile_next(Changes *changes, const char *key)
{
    const ChangeRequest request = { .kind = CHANGE_RECONCILE, .key = key };
    g_queue_push_head(&changes->waiting, change_new(changes, &request, NULL, NULL));
}

static bool prepare_reconcile(Changes *changes, LocalChange *change, G_GNUC_UNUSED GError **error)
{
    const Registration *registration = local_table_find(changes->table, change->key, NULL);
    if (registration && registration_source(registration) == SOURCE_API)
        change->record = store_service_record(registration_spec(registration));
    change->writes = !changes->context->config->read_only;
    return true;
}

/* A repeated request goes to the store too, since its file may have been deleted. */
static bool prepare_register(Changes *changes, LocalChange *change, GError **error)
{
    if (!local_table_check_service(changes->table, change->spec, SOURCE_API, error))
        return false;
    const Registration *present = local_table_find(changes->table, change->key, NULL);
    bool repeated = present && service_spec_equal(registration_spec(present), change->spec);
    change->record = store_service_record(repeated ? registration_spec(present) : change->spec);
    change->writes = true;
    return true;
}

static void apply_register(Changes *changes, LocalChange *change)
{
    if (!local_table_check_key(changes->table, change->key, SOURCE_API, &change->error)) {
        reconcile_next(changes, change->key);
        return;
    }
    Registration *present = local_table_find(changes->table, change->key, NULL);
    if (present)
        registration_set_dropped(present,
                                 spec_list_dropped(registration_spec(present), change->spec));
    present = local_table_put(changes->table, change->spec, SOURCE_API, NULL, NULL);
    if (!change->awaits_heartbeat)
        registration_heartbeat(present, true, NULL);
}

static bool prepare_patch(Changes *changes, LocalChange *change, GError **error)
{
    const LocalTable *table = changes->table;
    if (!local_table_check_writable(table, error) ||
        !local_table_check_not_from_file(table, change->key, error))
        return false;
    const Registration *registration = local_table_find(table, change->key, error);
    if (!registration)
        return false;
    change->spec = spec_patch_metadata(registration_spec(registration), change->metadata, error);
    change->writes = change->spec && registration_source(registration) == SOURCE_API;
    if (change->writes)
        change->record = store_service_record(change->spec);
    return change->spec != NULL;
}

static void apply_patch(Changes *changes, LocalChange *change)
{
    Registration *registration = local_table_find(changes->table, change->key, &change->error);
    if (!registration ||
        !local_table_check_not_from_file(changes->table, change->key, &change->error)) {
        reconcile_next(changes, change->key);
        return;
    }
    ServiceSource source = registration_source(registration);
    if (source == SOURCE_ATTACHED && !registration_unpatched(registration))
        registration_set_unpatched(registration, registration_spec(registration));
    local_table_put(changes->table, change->spec, source, registration_caller(registration), NULL);
}

static bool prepare_deregister(Changes *changes, LocalChange *change, GError **error)
{
    const LocalTable *table = changes->table;
    if (!local_table_check_writable(table, error) ||
        !local_table_check_not_from_file(table, change->key, error))
        return false;
    change->writes = local_table_has(table, change->key, SOURCE_API) ||
                     store_is_unreadable(changes->store, STORE_REGISTRATION, change->key);
    /* A caller that was told 202 may ask again until ZooKeeper has confirmed. */
    return change->writes || registrar_is_removing(changes->context->registrar, change->key) ||
           local_table_find(table, change->key, error);
}

static void apply_deregister(Changes *changes, LocalChange *change)
{
    const Registration *registration = local_table_find(changes->table, change->key, NULL);
    if (registration && registration_source(registration) != SOURCE_FILE) {
        log_info("%s: deregistered", change->key);
        local_table_remove(changes->table, change->key);
    }
}

static bool prepare_expire(Changes *changes, LocalChange *change, G_GNUC_UNUSED GError **error)
{
    const Registration *registration = local_table_find(changes->table, change->key, NULL);
    change->writes = registration && registration_is_overdue(registration);
    return true;
}

static void apply_expire(Changes *changes, LocalChange *change)
{
    if (!change->writes)
        return;
    /* It may have passed while its file was being removed. */
    const Registration *registration = local_table_find(changes->table, change->key, NULL);
    if (!registration || !registration_is_overdue(registration)) {
        reconcile_next(changes, change->key);
        return;
    }
    g_autofree char *duration = duration_format(registration_spec(registration)->deregister_after);
    log_warning("%s: deregistered, since it has failed for %s", change->key, duration);
    local_table_remove(changes->table, change->key);
}

/* Draining again keeps the time of the `old` drain, and its reason unless there is a new one. */
static void plan_drain(Changes *changes, LocalChange *change, StoreKind kind, const Drain *old,
                       const char *name)
{
    if (old && !store_is_unreadable(changes->store, kind, change->key))
        change->drain = drain_new(old->key, old->name,
                                  change->reason ? change->reason : old->reason, old->since);
    else
        change->drain =
            drain_new(change->key, name, change->reason ? change->reason : "", loop_epoch_now());
    change->record = store_drain_record(change->drain);
    change->writes = true;
}

static bool prepare_drain(Changes *changes, LocalChange *change, GError **error)
{
    const LocalTable *table = changes->table;
    if (!local_table_check_text("reason", change->reason, error) ||
        !local_table_check_writable(table, error))
        return false;
    const Registration *registration = local_table_find(table, change->key, error);
    if (!registration || !local_table_check_room_for_drain(table, change->key, error))
        return false;
    plan_drain(changes, change, STORE_DRAIN, local_table_drain(table, change->key),
               registration_spec(registration)->name);
    return true;
}

static void apply_drain(Changes *changes, LocalChange *change)
{
    const Drain *old = local_table_drain(changes->table, change->key);
    if (!old || !g_str_equal(old->reason, change->drain->reason))
        local_table_set_drain(changes->table, change->key, g_steal_pointer(&change->drain));
}

static bool prepare_undrain(Changes *changes, LocalChange *change, GError **error)
{
    change->writes = local_table_drain(changes->table, change->key) ||
                     store_is_unreadable(changes->store, STORE_DRAIN, change->key);
    return local_table_check_writable(changes->table, error) &&
           (change->writes || local_table_find(changes->table, change->key, error));
}

static void apply_undrain(Changes *changes, LocalChange *change)
{
    local_table_set_drain(changes->table, change->key, NULL);
}

static bool prepare_drain_host(Changes *changes, LocalChange *change, GError **error)
{
    plan_drain(changes, change, STORE_HOST_DRAIN, changes->context->host_drain, HOST_DRAIN_KEY);
    return local_table_check_text("reason", change->reason, error) &&
           local_table_check_writable(changes->table, error);
}

static bool prepare_undrain_host(Changes *changes, LocalChange *change, GError **error)
{
    change->writes = changes->context->host_drain != NULL;
    return local_table_check_writable(changes->table, error);
}

static void apply_host_drain(Changes *changes, LocalChange *change)
{
    local_table_set_host_drain(changes->table, g_steal_pointer(&change->drain));
}

static const ChangeSteps steps[] = {
    [CHANGE_REGISTER] = { STORE_REGISTRATION, prepare_register, apply_register },
    [CHANGE_DEREGISTER] = { STORE_REGISTRATION, prepare_deregister, apply_deregister },
    [CHANGE_PATCH] = { STORE_REGISTRATION, prepare_patch, apply_patch },
    [CHANGE_DRAIN] = { STORE_DRAIN, prepare_drain, apply_drain },
    [CHANGE_UNDRAIN] = { STORE_DRAIN, prepare_undrain, apply_undrain },
    [CHANGE_DRAIN_HOST] = { STORE_HOST_DRAIN, prepare_drain_host, apply_host_drain },
    [CHANGE_UNDRAIN_HOST] = { STORE_HOST_DRAIN, prepare_undrain_host, apply_host_drain },
    [CHANGE_EXPIRE] = { STORE_REGISTRATION, prepare_expire, apply_expire },
    [CHANGE_RECONCILE] = { STORE_REGISTRATION, prepare_reconcile, NULL },
};

static void report(LocalChange *change)
{
    if (change->done)
        change->done(change->error, change->data);
    g_clear_error(&change->error);
    g_clear_pointer(&change->spec, service_spec_unref);
    cJSON_Delete(change->record);
    cJSON_Delete(change->metadata);
    drain_unref(change->drain);
    g_free(change->reason);
    g_free(change->key);
    g_free(change);
}

static void report_saved(void *data)
{
    Changes *changes = data;
    for (unsigned left = changes->saving.length; left > 0; left--) {
        LocalChange *change = g_queue_pop_head(&changes->saving);
        SaveProgress progress =
            session_store_progress(changes->context->session_store, change->revision);
        if (progress == SAVE_FAILED && change->must_be_saved)
            error_set(&change->error, ERROR_STORAGE,
                      "the service is withdrawn, but a restart of the agent may register it again, "
                      "as the state folder needs attention; see the agent's log");
        if (change->done &&
            (progress == SAVE_PENDING || (progress == SAVE_SLOW && change->must_be_saved)))
            g_queue_push_tail(&changes->saving, change);
        else
            report(change);
    }
}

static void on_session_saved(G_GNUC_UNUSED const char *topic, void *changes)
{
    report_saved(changes);
}

static void await_session_store(LocalChange *change)
{
    Changes *changes = change->changes;
    g_queue_push_tail(&changes->saving, change);
    timer_ensure(changes->saved_timer, 0);
}

static void apply(void *data)
{
    LocalChange *change = data;
    Changes *changes = change->changes;
    SessionStore *session_store = changes->context->session_store;
    uint64_t before = session_store_revision(session_store);
    change->applied = true;
    if (steps[change->kind].apply)
        steps[change->kind].apply(changes, change);
    if (change->done && session_store_revision(session_store) != before)
        change->revision = session_store_flush(session_store);
}

static void finish(LocalChange *change)
{
    Changes *changes = change->changes;
    changes->writing = NULL;
    if (changes->waiting.length > 0)
        timer_ensure(changes->timer, 0);
    if (change->revision)
        await_session_store(change);
    else
        report(change);
}

static void on_host_drain_applied(void *data)
{
    LocalChange *change = data;
    change->revision = session_store_flush(change->changes->context->session_store);
    finish(change);
}

static void on_written(const GError *error, void *data)
{
    LocalChange *change = data;
    if (error) {
        g_clear_error(&change->error);
        error_set(&change->error, change->applied ? ERROR_OUTCOME_UNKNOWN : ERROR_STORAGE,
                  "%s, as the state folder needs attention: %s",
                  change->applied ? "the change is in force, but a restart may undo it"
                                  : "nothing was changed",
                  error->message);
        static LogLimit limit;
        log_limited(&limit, LOG_LEVEL_ERROR, "%s: %s", change->key, change->error->message);
    }
    if (change->applied && steps[change->kind].record == STORE_HOST_DRAIN)
        visits_await(change->changes->context->visits, on_host_drain_applied, change);
    else
        finish(change);
}

static void run_next(void *data)
{
    Changes *changes = data;
    LocalChange *change = changes->writing ? NULL : g_queue_pop_head(&changes->waiting);
    if (!change)
        return;
    if (steps[change->kind].prepare(changes, change, &change->error) && change->writes) {
        changes->writing = change;
        store_write(changes->store, steps[change->kind].record, change->key, change->record, apply,
                    on_written, change);
        return;
    }
    if (!change->error)
        apply(change);
    finish(change);
}

LocalChange *changes_submit(Changes *changes, const ChangeRequest *request, LocalDone done,
                            void *data)
{
    LocalChange *change = change_new(changes, request, done, data);
    g_queue_push_tail(&changes->waiting, change);
    timer_ensure(changes->timer, 0);
    return change;
}

LocalChange *changes_save(Changes *changes, bool must_be_saved, LocalDone done, void *data)
{
    LocalChange *change = change_new(changes, &(ChangeRequest){ 0 }, done, data);
    change->must_be_saved = must_be_saved;
    change->revision = session_store_flush(changes->context->session_store);
    await_session_store(change);
    return change;
}

void local_change_abandon(LocalChange *change)
{
    change->done = NULL;
}

Changes *changes_new(const RegistrationContext *context, LocalTable *table, Store *store)
{
    Changes *changes = g_new(Changes, 1);
    *changes = (Changes){
        .context = context,
        .table = table,
        .store = store,
        .timer = timer_new(run_next, changes),
        .saves = session_store_subscribe(context->session_store, on_session_saved, changes),
        .saved_timer = timer_new(report_saved, changes),
    };
    return changes;
}

static void fail_for_stop(void *data)
{
    LocalChange *change = data;
    g_clear_error(&change->error);
    error_set(&change->error, ERROR_UNAVAILABLE, "the agent is stopping");
    report(change);
}

void changes_free(Changes *changes)
{
    g_clear_pointer(&changes->writing, fail_for_stop);
    g_queue_clear_full(&changes->waiting, fail_for_stop);
    g_queue_clear_full(&changes->saving, fail_for_stop);
    subscription_free(changes->saves);
    timer_free(changes->saved_timer);
    timer_free(changes->timer);
    g_free(changes);
}
