#include "changes.h"

#include "admission.h"
#include "store.h"

#include <zkside/base/duration.h>
#include <zkside/base/error.h>

/* Every service may be drained, with as many drains again left by services that have gone. */
#define MAX_DRAINS (2 * CONFIG_MAX_SERVICES)

typedef struct {
    StoreKind record;
    /* Fails the change, or says whether it has anything to write. */
    bool (*prepare)(LocalServices *local, LocalChange *change, GError **error);
    /* The table may have been reloaded since. May be NULL. */
    void (*apply)(LocalServices *local, LocalChange *change);
} ChangeKind;

struct LocalChange {
    const ChangeKind *kind;
    Changes *changes;
    char *key;
    ServiceSpec *spec;
    char *reason;
    Drain *drain;

    bool writes;
    cJSON *record;     /* NULL removes it */
    uint64_t revision; /* of the session store, that has its effects */
    bool must_be_saved;
    GError *error;
    LocalDone done;
    void *data;
};

struct Changes {
    LocalServices *local;
    GQueue waiting;
    LocalChange *writing;
    Timer *timer;
    GQueue saving; /* applied, and waiting for the session store */
    Subscription *saves;
    Timer *saved_timer;
};

static LocalChange *change_new(Changes *changes, const ChangeKind *kind, const char *key,
                               LocalDone done, void *data)
{
    LocalChange *change = g_new(LocalChange, 1);
    *change = (LocalChange){
        .kind = kind, .changes = changes, .key = g_strdup(key), .done = done, .data = data
    };
    return change;
}

static bool prepare_restore(LocalServices *local, LocalChange *change, G_GNUC_UNUSED GError **error)
{
    const Member *member = g_hash_table_lookup(local->members, change->key);
    change->writes = member && member->source == SOURCE_API;
    change->record = change->writes ? store_service_record(member->spec) : NULL;
    return true;
}

static const ChangeKind restoring = { STORE_REGISTRATION, prepare_restore, NULL };

static bool prepare_register(LocalServices *local, LocalChange *change, GError **error)
{
    if (!admission_check_service(local, change->spec, SOURCE_API, error))
        return false;
    const Member *member = g_hash_table_lookup(local->members, change->key);
    bool repeated = member && service_spec_equal(member->spec, change->spec);
    change->record = store_service_record(repeated ? member->spec : change->spec);
    change->writes = true;
    return true;
}

static void apply_register(LocalServices *local, LocalChange *change)
{
    const Member *member = g_hash_table_lookup(local->members, change->key);
    if (admission_check_key(member, SOURCE_API, &change->error))
        member_heartbeat(member_put(local, change->spec, SOURCE_API, NULL), true, NULL);
    else
        changes_discard(local->changes, change->key);
}

static bool prepare_deregister(LocalServices *local, LocalChange *change, GError **error)
{
    if (!admission_check_writable(local, error))
        return false;
    /* A caller that was told 202 may ask again until ZooKeeper has confirmed. */
    change->writes = store_is_unreadable(local->store, STORE_REGISTRATION, change->key);
    if (!g_hash_table_contains(local->members, change->key) &&
        (change->writes || writer_has_remains(local->writer, change->key)))
        return true;
    const Member *member = member_find(local, change->key, error);
    if (!member || !admission_check_not_from_file(member, error))
        return false;
    change->writes = change->writes || member->source == SOURCE_API;
    return true;
}

static void apply_deregister(LocalServices *local, LocalChange *change)
{
    Member *member = g_hash_table_lookup(local->members, change->key);
    if (member && member->source != SOURCE_FILE) {
        log_info("%s: deregistered", change->key);
        member_remove(member);
    }
}

static bool prepare_expire(LocalServices *local, LocalChange *change, G_GNUC_UNUSED GError **error)
{
    Member *member = g_hash_table_lookup(local->members, change->key);
    change->writes = member && member_is_overdue(member);
    return true;
}

static void apply_expire(LocalServices *local, LocalChange *change)
{
    Member *member = g_hash_table_lookup(local->members, change->key);
    if (!change->writes || !member || member->source != SOURCE_API)
        return;
    if (!member_is_overdue(member)) {
        g_queue_push_head(&local->changes->waiting,
                          change_new(local->changes, &restoring, change->key, NULL, NULL));
        return;
    }
    g_autofree char *duration = duration_format(member->spec->deregister_after);
    log_warning("%s: deregistered, since it has failed for %s", change->key, duration);
    member_remove(member);
}

static bool prepare_discard(LocalServices *local, LocalChange *change, G_GNUC_UNUSED GError **error)
{
    const Member *member = g_hash_table_lookup(local->members, change->key);
    change->writes = !local->config->read_only && (!member || member->source != SOURCE_API);
    return true;
}

static bool prepare_drain(LocalServices *local, LocalChange *change, GError **error)
{
    if (!admission_check_length("reason", change->reason, error) ||
        !admission_check_writable(local, error))
        return false;
    const Member *member = member_find(local, change->key, error);
    if (!member)
        return false;
    const Drain *old = g_hash_table_lookup(local->drains, change->key);
    if (!old && g_hash_table_size(local->drains) >= MAX_DRAINS)
        return error_set(error, ERROR_LIMIT,
                         "this host has reached the limit of %d drains; undrain those that "
                         "/v1/local lists as unused",
                         MAX_DRAINS);
    if (store_is_unreadable(local->store, STORE_DRAIN, change->key))
        old = NULL;
    if (old && (!change->reason || g_str_equal(change->reason, old->reason)))
        change->drain = drain_new(old->key, old->name, old->reason, old->since);
    else
        change->drain =
            drain_new(change->key, member->spec->name, change->reason ? change->reason : "",
                      old ? old->since : loop_epoch_now());
    change->record = store_drain_record(change->drain);
    change->writes = true;
    return true;
}

static void apply_drain(LocalServices *local, LocalChange *change)
{
    const Drain *old = g_hash_table_lookup(local->drains, change->key);
    if (old && g_str_equal(old->reason, change->drain->reason))
        return;
    Drain *drain = g_steal_pointer(&change->drain);
    g_hash_table_replace(local->drains, drain->key, drain);
    Member *member = g_hash_table_lookup(local->members, change->key);
    if (member)
        member_refresh(member);
    local_publish(local, change->key);
}

static bool prepare_undrain(LocalServices *local, LocalChange *change, GError **error)
{
    change->writes = g_hash_table_contains(local->drains, change->key) ||
                     store_is_unreadable(local->store, STORE_DRAIN, change->key);
    return admission_check_writable(local, error) &&
           (change->writes || member_find(local, change->key, error));
}

static void apply_undrain(LocalServices *local, LocalChange *change)
{
    if (!g_hash_table_remove(local->drains, change->key))
        return;
    Member *member = g_hash_table_lookup(local->members, change->key);
    /* The program was probably replaced while it was drained, so its last pass proves nothing. */
    if (member && member->health) {
        health_restart(member->health);
        member->failing_since = 0;
    }
    if (member)
        member_configure(member);
    local_publish(local, change->key);
}

static const ChangeKind registering = { STORE_REGISTRATION, prepare_register, apply_register };
static const ChangeKind deregistering = { STORE_REGISTRATION, prepare_deregister,
                                          apply_deregister };
static const ChangeKind expiring = { STORE_REGISTRATION, prepare_expire, apply_expire };
static const ChangeKind discarding = { STORE_REGISTRATION, prepare_discard, NULL };
static const ChangeKind draining = { STORE_DRAIN, prepare_drain, apply_drain };
static const ChangeKind undraining = { STORE_DRAIN, prepare_undrain, apply_undrain };

static void report(LocalChange *change)
{
    if (change->done)
        change->done(change->error, change->data);
    g_clear_error(&change->error);
    g_clear_pointer(&change->spec, service_spec_unref);
    cJSON_Delete(change->record);
    drain_free(change->drain);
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
            session_store_progress(changes->local->session_store, change->revision);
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
    change->revision = session_store_flush(changes->local->session_store);
    g_queue_push_tail(&changes->saving, change);
    timer_ensure(changes->saved_timer, 0);
}

static void finish(LocalChange *change)
{
    Changes *changes = change->changes;
    SessionStore *session_store = changes->local->session_store;
    uint64_t before = session_store_revision(session_store);
    changes->writing = NULL;
    if (!change->error && change->kind->apply)
        change->kind->apply(changes->local, change);
    if (changes->waiting.length > 0)
        timer_ensure(changes->timer, 0);
    if (change->done && session_store_revision(session_store) != before)
        await_session_store(change);
    else
        report(change);
}

static void on_written(const GError *error, void *data)
{
    LocalChange *change = data;
    if (error) {
        static LogLimit limit;
        error_set(&change->error, ERROR_STORAGE,
                  "nothing was changed, as the state folder needs attention: %s", error->message);
        log_limited(&limit, LOG_LEVEL_ERROR, "%s: %s", change->key, change->error->message);
    }
    finish(change);
}

static void run_next(void *data)
{
    Changes *changes = data;
    LocalChange *change = changes->writing ? NULL : g_queue_pop_head(&changes->waiting);
    if (!change)
        return;
    if (change->kind->prepare(changes->local, change, &change->error) && change->writes) {
        changes->writing = change;
        store_write(changes->local->store, change->kind->record, change->key, change->record,
                    on_written, change);
    } else {
        finish(change);
    }
}

static LocalChange *submit(Changes *changes, const ChangeKind *kind, const char *key,
                           LocalDone done, void *data)
{
    LocalChange *change = change_new(changes, kind, key, done, data);
    g_queue_push_tail(&changes->waiting, change);
    timer_ensure(changes->timer, 0);
    return change;
}

Changes *changes_new(LocalServices *local)
{
    Changes *changes = g_new(Changes, 1);
    *changes = (Changes){
        .local = local,
        .timer = timer_new(run_next, changes),
        .saves = session_store_subscribe(local->session_store, on_session_saved, changes),
        .saved_timer = timer_new(report_saved, changes),
    };
    return changes;
}

static void fail_for_stop(void *data)
{
    LocalChange *change = data;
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

LocalChange *local_save_heartbeat(LocalServices *local, bool passed, LocalDone done, void *data)
{
    LocalChange *change = change_new(local->changes, NULL, NULL, done, data);
    change->must_be_saved = !passed;
    await_session_store(change);
    return change;
}

void changes_expire(Changes *changes, const char *key)
{
    submit(changes, &expiring, key, NULL, NULL);
}

void changes_discard(Changes *changes, const char *key)
{
    submit(changes, &discarding, key, NULL, NULL);
}

LocalChange *local_register(LocalServices *local, ServiceSpec *spec, LocalDone done, void *data)
{
    LocalChange *change = submit(local->changes, &registering, spec->key, done, data);
    change->spec = service_spec_ref(spec);
    return change;
}

LocalChange *local_deregister(LocalServices *local, const char *key, LocalDone done, void *data)
{
    return submit(local->changes, &deregistering, key, done, data);
}

LocalChange *local_drain(LocalServices *local, const char *key, const char *reason, LocalDone done,
                         void *data)
{
    LocalChange *change = submit(local->changes, &draining, key, done, data);
    change->reason = g_strdup(reason);
    return change;
}

LocalChange *local_undrain(LocalServices *local, const char *key, LocalDone done, void *data)
{
    return submit(local->changes, &undraining, key, done, data);
}

void local_change_abandon(LocalChange *change)
{
    change->done = NULL;
}
