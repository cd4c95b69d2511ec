#include "changes.h"

#include "admission.h"
#include "store.h"

#include <zkside/base/duration.h>
#include <zkside/base/error.h>

/* Every service may be drained, with as many drains again left by services that have gone. */
#define MAX_DRAINS (2 * CONFIG_MAX_SERVICES)
#define EXPIRY_RETRY_MS SECONDS(5)

typedef struct {
    StoreKind record;
    /* Fails the change, or says whether it has anything to write. */
    bool (*prepare)(LocalServices *local, LocalChange *change, GError **error);
    /* The table may have been reloaded since. May be NULL. */
    void (*apply)(LocalServices *local, LocalChange *change);
} ChangeKind;

struct LocalChange {
    const ChangeKind *kind;
    Changes *changes; /* NULL if that was freed while the change was being written */
    char *state_dir, *key;
    ServiceSpec *spec;
    char *reason;
    Drain *drain;

    bool writes;
    cJSON *record; /* NULL removes it */
    GError *error;
    LocalDone done;
    void *data;
};

struct Changes {
    LocalServices *local;
    GQueue waiting;
    LocalChange *writing;
    Timer *timer;
};

static bool prepare_register(LocalServices *local, LocalChange *change, GError **error)
{
    if (!admission_check_service(local, change->spec, SOURCE_API, error))
        return false;
    const Member *member = g_hash_table_lookup(local->members, change->key);
    change->writes = !member || !service_spec_equal(member->spec, change->spec);
    if (change->writes)
        change->record = store_service_record(change->spec);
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
    if (!g_hash_table_contains(local->members, change->key) &&
        writer_has_remains(local->writer, change->key))
        return true;
    const Member *member = member_find(local, change->key, error);
    if (!member || !admission_check_not_from_file(member, error))
        return false;
    change->writes = member->source == SOURCE_API;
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
    if (change->writes)
        timer_start(member->expiry, EXPIRY_RETRY_MS);
    return true;
}

static void apply_expire(LocalServices *local, LocalChange *change)
{
    Member *member = g_hash_table_lookup(local->members, change->key);
    if (!change->writes || !member || member->source != SOURCE_API)
        return;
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
    if (old && (!change->reason || g_str_equal(change->reason, old->reason)))
        return true;
    change->drain = drain_new(change->key, member->spec->name, change->reason ? change->reason : "",
                              old ? old->since : loop_epoch_now());
    change->record = store_drain_record(change->drain);
    change->writes = true;
    return true;
}

static void apply_drain(LocalServices *local, LocalChange *change)
{
    if (!change->writes)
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
    change->writes = g_hash_table_contains(local->drains, change->key);
    return admission_check_writable(local, error) &&
           (change->writes || member_find(local, change->key, error));
}

static void apply_undrain(LocalServices *local, LocalChange *change)
{
    if (!g_hash_table_remove(local->drains, change->key))
        return;
    Member *member = g_hash_table_lookup(local->members, change->key);
    /* The program was probably replaced while it was drained, so its last pass proves nothing. */
    if (member && member->health)
        health_restart(member->health);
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

static void finish(LocalChange *change)
{
    Changes *changes = change->changes;
    if (changes) {
        changes->writing = NULL;
        if (!change->error && change->kind->apply)
            change->kind->apply(changes->local, change);
        if (changes->waiting.length > 0)
            timer_ensure(changes->timer, 0);
    }
    if (change->done)
        change->done(change->error, change->data);

    g_clear_error(&change->error);
    g_clear_pointer(&change->spec, service_spec_unref);
    cJSON_Delete(change->record);
    drain_free(change->drain);
    g_free(change->reason);
    g_free(change->key);
    g_free(change->state_dir);
    g_free(change);
}

static void write_change(void *data)
{
    LocalChange *change = data;
    store_write(change->state_dir, change->kind->record, change->key, change->record,
                &change->error);
}

static void on_written(void *data)
{
    LocalChange *change = data;
    if (change->error) {
        static LogLimit limit;
        g_prefix_error(&change->error,
                       "nothing was changed, as the state folder needs attention: ");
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
        loop_work(write_change, on_written, change);
    } else {
        finish(change);
    }
}

static LocalChange *submit(Changes *changes, const ChangeKind *kind, const char *key,
                           LocalDone done, void *data)
{
    LocalChange *change = g_new(LocalChange, 1);
    *change = (LocalChange){
        .kind = kind,
        .changes = changes,
        .state_dir = g_strdup(changes->local->config->state_dir),
        .key = g_strdup(key),
        .done = done,
        .data = data,
    };
    g_queue_push_tail(&changes->waiting, change);
    timer_ensure(changes->timer, 0);
    return change;
}

Changes *changes_new(LocalServices *local)
{
    Changes *changes = g_new(Changes, 1);
    *changes = (Changes){ .local = local, .timer = timer_new(run_next, changes) };
    return changes;
}

void changes_free(Changes *changes)
{
    if (changes->writing)
        changes->writing->changes = NULL;
    for (LocalChange *change; (change = g_queue_pop_head(&changes->waiting));) {
        change->changes = NULL;
        error_set(&change->error, ERROR_UNAVAILABLE, "the agent is stopping");
        finish(change);
    }
    timer_free(changes->timer);
    g_free(changes);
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
