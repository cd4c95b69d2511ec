#include "store.h"

#include <string.h>
#include <zkside/base/error.h>
#include <zkside/base/state_file.h>
#include <zkside/base/text.h>

#define FOLDER "local"
#define HOST_DRAIN_FILE "host-drain"
#define VERSION 1

static const char *const prefixes[] = {
    [STORE_REGISTRATION] = "registration-",
    [STORE_DRAIN] = "drain-",
};

/* Counted by reference, since a write may outlast its owner. */
struct Store {
    char *dir;
    GHashTable *faults; /* a file's name, or FOLDER, to why it cannot be read */
    bool unlisted;      /* the folder may hold any file */
    bool closed;

    GMutex mutex;         /* held while using the disk and the members below */
    bool sync_failed;     /* so a file that reads right may not have reached the disk */
    GHashTable *payloads; /* a file's name to the GBytes that it should hold */
};

typedef struct {
    Store *store;
    char *name;
    GBytes *payload; /* NULL removes the file */
    bool staged;
    GError *error;
    Callback taken;
    LocalDone done;
    void *data;
} StoreWrite;

Drain *drain_new(const char *key, const char *name, const char *reason, int64_t since)
{
    Drain *drain = g_rc_box_new(Drain);
    *drain = (Drain){
        .key = g_strdup(key), .name = g_strdup(name), .reason = g_strdup(reason), .since = since
    };
    return drain;
}

Drain *drain_new_stand_in(const char *key, const char *name)
{
    return drain_new(key, name, "its stored drain cannot be read; see \"zkside status\"",
                     loop_epoch_now());
}

static void drain_clear(void *data)
{
    Drain *drain = data;
    g_free(drain->key);
    g_free(drain->name);
    g_free(drain->reason);
}

Drain *drain_ref(Drain *drain)
{
    return drain ? g_rc_box_acquire(drain) : NULL;
}

void drain_unref(Drain *drain)
{
    if (drain)
        g_rc_box_release_full(drain, drain_clear);
}

cJSON *store_service_record(const ServiceSpec *spec)
{
    cJSON *record = cJSON_CreateObject();
    json_add_string(record, "key", spec->key);
    cJSON_AddItemToObject(record, "service", service_spec_to_json(spec));
    return record;
}

cJSON *store_drain_record(const Drain *drain)
{
    cJSON *record = cJSON_CreateObject();
    json_add_string(record, "key", drain->key);
    json_add_string(record, "name", drain->name);
    json_add_string(record, "reason", drain->reason);
    json_add_int64(record, "since", drain->since);
    return record;
}

ServiceSpec *store_read_service(const cJSON *record, GError **error)
{
    const char *key = json_get_string(record, "key");
    const cJSON *service = json_get(record, "service");
    if (!key || !service) {
        error_set(error, ERROR_STORAGE, "it holds no service");
        return NULL;
    }
    g_autofree char *text = json_print(service);
    return service_spec_from_json(key, text, strlen(text), error);
}

static Drain *read_drain(const cJSON *record, GError **error)
{
    const char *key = json_get_string(record, "key");
    const char *name = json_get_string(record, "name");
    const char *reason = json_get_string(record, "reason");
    if (!key || !name || !reason) {
        error_set(error, ERROR_STORAGE, "it holds no drain");
        return NULL;
    }
    return drain_new(key, name, reason, json_get_integer(record, "since", 0));
}

/* A key may be too long for a file's name. */
static char *file_name(StoreKind kind, const char *key)
{
    if (kind == STORE_HOST_DRAIN)
        return g_strdup(HOST_DRAIN_FILE);
    g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA256, key, -1);
    return g_strdup_printf("%s%.32s", prefixes[kind], hash);
}

static GBytes *print_record(const cJSON *record)
{
    char *text = json_print(record);
    return g_bytes_new_take(text, strlen(text));
}

static void add_fault(Store *store, const char *name, const GError *error, const char *effect)
{
    log_error("%s. %s; put it right and restart the agent", error->message, effect);
    g_hash_table_insert(store->faults, g_strdup(name), g_strdup(error->message));
}

static void load_file(Store *store, const char *name, StoreKind kind, GPtrArray *into)
{
    static const char *const effects[] = {
        [STORE_REGISTRATION] = "Its service is missing until it is registered again",
        [STORE_DRAIN] = "Its service stays drained until it is undrained",
        [STORE_HOST_DRAIN] = "The host stays drained until it is undrained",
    };
    g_autoptr(GError) error = NULL;
    g_autoptr(cJSON) record = state_file_read_json(
        store->dir, &(StateFormat){ .kind = name, .version = VERSION }, &error);
    void *value = NULL;
    if (record) {
        value = kind == STORE_REGISTRATION ? (void *)store_read_service(record, &error)
                                           : (void *)read_drain(record, &error);
        g_prefix_error(&error, "cannot read %s/%s: ", store->dir, name);
    }
    if (!value) {
        add_fault(store, name, error, effects[kind]);
        return;
    }
    g_ptr_array_add(into, value);
    g_hash_table_insert(store->payloads, g_strdup(name), print_record(record));
}

static void load(Store *store, GPtrArray *specs, GPtrArray *drains)
{
    state_dir_sweep(store->dir, "");
    g_autoptr(GError) error = NULL;
    g_autoptr(GDir) listing = g_dir_open(store->dir, 0, &error);
    if (error && error->code != G_FILE_ERROR_NOENT) {
        store->unlisted = error->code != G_FILE_ERROR_NOTDIR;
        add_fault(store, FOLDER, error,
                  store->unlisted ? "It may hold a drain for any service, so all stay out"
                                  : "Nothing can be stored in it");
    }
    for (const char *name; listing && (name = g_dir_read_name(listing));) {
        /* A dot marks the temporary file of a write that was cut short, and never acknowledged. */
        if (strchr(name, '.'))
            continue;
        if (g_str_has_prefix(name, prefixes[STORE_REGISTRATION]))
            load_file(store, name, STORE_REGISTRATION, specs);
        else if (g_str_has_prefix(name, prefixes[STORE_DRAIN]))
            load_file(store, name, STORE_DRAIN, drains);
        else if (g_str_equal(name, HOST_DRAIN_FILE))
            load_file(store, name, STORE_HOST_DRAIN, drains);
    }
}

Store *store_new(const char *state_dir, GPtrArray *specs, GPtrArray *drains)
{
    Store *store = g_rc_box_new0(Store);
    store->dir = g_build_filename(state_dir, FOLDER, NULL);
    store->faults = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    store->payloads =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)g_bytes_unref);
    g_mutex_init(&store->mutex);
    load(store, specs, drains);
    return store;
}

GPtrArray *store_faults(const Store *store)
{
    GPtrArray *faults = g_ptr_array_new();
    GHashTableIter all;
    g_hash_table_iter_init(&all, store->faults);
    for (void *fault; g_hash_table_iter_next(&all, NULL, &fault);)
        g_ptr_array_add(faults, fault);
    g_ptr_array_sort(faults, text_compare_elements);
    return faults;
}

bool store_is_unreadable(const Store *store, StoreKind kind, const char *key)
{
    g_autofree char *name = file_name(kind, key);
    return store->unlisted || g_hash_table_contains(store->faults, name);
}

static bool restore_deleted(const Store *store, GError **error)
{
    GHashTableIter all;
    g_hash_table_iter_init(&all, store->payloads);
    for (void *name, *payload; g_hash_table_iter_next(&all, &name, &payload);) {
        if (state_file_is_missing(store->dir, name) &&
            !state_file_write(store->dir, &(StateFormat){ .kind = name, .version = VERSION },
                              g_bytes_ref(payload), error))
            return false;
    }
    return true;
}

static void stage_on_worker(void *data)
{
    StoreWrite *write = data;
    Store *store = write->store;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&store->mutex);
    /* If this file or the folder has been deleted, then others probably have too. */
    bool known = g_hash_table_contains(store->payloads, write->name);
    if (state_file_is_missing(store->dir, known ? write->name : ".") &&
        !restore_deleted(store, &write->error))
        return;
    if (!write->payload) {
        if (state_file_remove(store->dir, write->name, &write->error))
            g_hash_table_remove(store->payloads, write->name);
        return;
    }
    const StateFormat format = { .kind = write->name, .version = VERSION };
    g_autoptr(GBytes) found = state_file_read(store->dir, &format, NULL);
    if (store->sync_failed || !found || !g_bytes_equal(found, write->payload))
        write->staged =
            state_file_stage(store->dir, &format, g_bytes_ref(write->payload), &write->error);
    if (!write->error)
        g_hash_table_insert(store->payloads, g_strdup(write->name), g_bytes_ref(write->payload));
}

static void commit_on_worker(void *data)
{
    StoreWrite *write = data;
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&write->store->mutex);
    if (!state_file_commit(write->store->dir, write->name, &write->error))
        write->store->sync_failed = true;
}

static void clear_store(void *data)
{
    Store *store = data;
    g_mutex_clear(&store->mutex);
    g_hash_table_unref(store->payloads);
    g_hash_table_unref(store->faults);
    g_free(store->dir);
}

static void finish_write(void *data)
{
    StoreWrite *write = data;
    Store *store = write->store;
    if (!write->error)
        g_hash_table_remove(store->faults, write->name);
    if (!store->closed)
        write->done(write->error, write->data);
    g_rc_box_release_full(store, clear_store);
    g_clear_error(&write->error);
    g_clear_pointer(&write->payload, g_bytes_unref);
    g_free(write->name);
    g_free(write);
}

static void on_staged(void *data)
{
    StoreWrite *write = data;
    bool staged = write->staged, taken = !write->error && !write->store->closed;
    if (staged)
        loop_work(commit_on_worker, finish_write, write);
    if (taken)
        write->taken(write->data);
    if (!staged)
        finish_write(write);
}

void store_write(Store *store, StoreKind kind, const char *key, const cJSON *record, Callback taken,
                 LocalDone done, void *data)
{
    StoreWrite *write = g_new(StoreWrite, 1);
    *write = (StoreWrite){
        .store = g_rc_box_acquire(store),
        .name = file_name(kind, key),
        .payload = record ? print_record(record) : NULL,
        .taken = taken,
        .done = done,
        .data = data,
    };
    loop_work(stage_on_worker, on_staged, write);
}

void store_free(Store *store)
{
    g_autoptr(GError) error = NULL;
    g_mutex_lock(&store->mutex);
    if (!restore_deleted(store, &error))
        log_error("registrations or drains were deleted from the disk, and are lost: %s",
                  error->message);
    g_mutex_unlock(&store->mutex);
    store->closed = true;
    g_rc_box_release_full(store, clear_store);
}
