/* The bytes are made on the loop, in slices, and only written on a worker: an instance and its
 * stamp must be taken at the same moment. The catalog may change between two slices, so each goes
 * on from a service's name and an instance's id. What was there throughout is in the snapshot. */
#include "snapshot_store.h"

#include <zkside/base/duration.h>
#include <zkside/base/error.h>
#include <zkside/base/loop.h>
#include <zkside/base/state_file.h>
#include <zkside/base/text.h>

/* A busy registry is saved every second when small, and every 11 s at 100,000 instances. */
#define SAVE_INTERVAL_MS SECONDS(1)
#define INSTANCES_PER_EXTRA_MS 10
#define INSTANCES_PER_STEP 64
#define SAVE_RETRY_MS SECONDS(5)

struct SnapshotStore {
    const Zk *zk;
    ServiceTable *table;
    CatalogMirror *mirror;
    char *dir, *source, *reader, *problem;
    StateWriter *writer;
    Timer *timer;
    int64_t not_before;
    bool changed; /* since the last snapshot was begun */

    SnapshotWriter *draft;     /* NULL between snapshots */
    char *last_name, *last_id; /* in it so far; the id only if more of that service may follow */
    GBytes *unsaved;           /* the last whole snapshot, until it is on disk */
};

static int64_t epoch_offset(void)
{
    return loop_epoch_now() - loop_now();
}

static void begin_draft(SnapshotStore *store)
{
    int64_t confirmed_at = catalog_mirror_confirmed_at(store->mirror) + epoch_offset();
    store->draft = snapshot_writer_new(store->source, store->reader, MAX(confirmed_at, 0));
    store->changed = false;
    size_t instances = service_table_status(store->table).instances;
    store->not_before =
        loop_now() + SAVE_INTERVAL_MS + (int64_t)(instances / INSTANCES_PER_EXTRA_MS);
}

static GBytes *end_draft(SnapshotStore *store)
{
    g_clear_pointer(&store->last_name, g_free);
    g_clear_pointer(&store->last_id, g_free);
    return snapshot_writer_finish(g_steal_pointer(&store->draft));
}

/* Adds the next service's name, or some of its instances. False if there is nothing left. */
static bool extend_draft(SnapshotStore *store)
{
    g_autofree char *last_id = g_steal_pointer(&store->last_id);
    const Service *service = last_id ? service_table_find(store->table, store->last_name)
                                     : service_table_next(store->table, store->last_name);
    if (!service)
        return last_id != NULL;
    if (!last_id) {
        text_replace(&store->last_name, g_strdup(service->name));
        snapshot_writer_add_service(store->draft, service->name, service->counted);
    }
    const Mirror *mirror = catalog_mirror_services(store->mirror);
    size_t first = last_id ? instances_first_after(service->instances, service->count, last_id) : 0;
    size_t end = MIN(first + INSTANCES_PER_STEP, service->count);
    for (size_t i = first; i < end; i++) {
        const Instance *instance = service->instances[i];
        snapshot_writer_add_instance(store->draft, instance,
                                     mirror_stamp(mirror, service->name, instance->id));
    }
    if (end < service->count)
        store->last_id = g_strdup(service->instances[end - 1]->id);
    return true;
}

static void hand_over_draft(SnapshotStore *store)
{
    g_clear_pointer(&store->unsaved, g_bytes_unref);
    store->unsaved = end_draft(store);
    state_writer_save_now(store->writer);
}

static void *capture(void *owner)
{
    const SnapshotStore *store = owner;
    return g_bytes_ref(store->unsaved);
}

static const StateFormat format = { .kind = "catalog",
                                    .version = SNAPSHOT_VERSION,
                                    .oldest_version = 1 };

static bool write_snapshot(const char *dir, void *payload, GError **error)
{
    return state_file_write(dir, &format, g_bytes_ref(payload), error);
}

/* After an error the state writer tries again. */
static void on_saved(void *owner, void *payload, const GError *error)
{
    SnapshotStore *store = owner;
    if (!error && payload == store->unsaved)
        g_clear_pointer(&store->unsaved, g_bytes_unref);
    /* Giving megabytes back to the kernel takes too long for the loop. */
    loop_work((Callback)g_bytes_unref, NULL, payload);
    text_replace(&store->problem, error ? g_strdup(error->message) : NULL);
}

/* Not behind a refused root, which would be saved as an empty registry, nor halfway through reading
 * everything again, which is about to change it. */
static bool is_worth_saving(const SnapshotStore *store)
{
    return service_table_status(store->table).ready &&
           (!catalog_mirror_is_in_gap(store->mirror) || !zk_status(store->zk)->connected);
}

static void save_slice(void *data)
{
    SnapshotStore *store = data;
    if (!store->draft) {
        if (!is_worth_saving(store))
            return;
        begin_draft(store);
    }
    for (int64_t end = loop_slice_end(); extend_draft(store);) {
        if (loop_slice_is_over(end)) {
            timer_start(store->timer, 0);
            return;
        }
    }
    if (service_table_status(store->table).ready)
        hand_over_draft(store);
    else
        g_bytes_unref(end_draft(store));
    if (store->changed)
        timer_start_at(store->timer, store->not_before);
}

/* Another version may read the same data otherwise, and another identity may not be allowed to read
 * it. Sixteen bits of a hash tell two passwords apart without giving either away. */
static char *describe_reader(const ZooKeeperConfig *config)
{
    const char *digest = config->digest ?: "";
    return g_strdup_printf("zkside %s, digest %04x, SASL user %s, certificate %s", ZKSIDE_VERSION,
                           (uint16_t)text_hash(digest, strlen(digest), 0), config->sasl_user ?: "",
                           config->cert_file ?: "");
}

static char *describe_source(const Config *config)
{
    g_auto(GStrv) servers = g_strsplit(config->zookeeper.connect, ",", -1);
    qsort(servers, g_strv_length(servers), sizeof *servers, text_compare_elements);
    g_autofree char *ensemble = g_strjoinv(",", servers);
    return g_strdup_printf("ensemble %s%s, root %s, watch %s", ensemble, config->zookeeper.chroot,
                           config->zookeeper.root, watch_mode_name(config->catalog.watch));
}

SnapshotStore *snapshot_store_new(const Config *config, const Zk *zk, ServiceTable *table,
                                  CatalogMirror *mirror)
{
    static const StateWriterHandlers handlers = {
        .name = "catalog",
        .min_interval = SAVE_RETRY_MS,
        .capture = capture,
        .write = write_snapshot,
        .finish = on_saved,
    };
    SnapshotStore *store = g_new0(SnapshotStore, 1);
    store->zk = zk;
    store->table = table;
    store->mirror = mirror;
    store->reader = describe_reader(&config->zookeeper);
    store->dir = g_strdup(config->state_dir);
    store->source = describe_source(config);
    store->writer = state_writer_new(config->state_dir, &handlers, store);
    store->timer = timer_new(save_slice, store);
    return store;
}

void snapshot_store_free(SnapshotStore *store)
{
    if (store->draft)
        g_bytes_unref(end_draft(store));
    /* Even with no change, since the snapshot's age counts from here. */
    if (is_worth_saving(store) &&
        (!catalog_mirror_is_in_gap(store->mirror) || timer_is_running(store->timer))) {
        for (begin_draft(store); extend_draft(store);)
            continue;
        hand_over_draft(store);
    }
    state_writer_free(store->writer);
    g_clear_pointer(&store->unsaved, g_bytes_unref);
    g_free(store->reader);
    timer_free(store->timer);
    g_free(store->dir);
    g_free(store->source);
    g_free(store->problem);
    g_free(store);
}

static Snapshot *read_snapshot(const SnapshotStore *store, GError **error)
{
    g_autoptr(GBytes) payload = state_file_read(store->dir, &format, error);
    g_autoptr(Snapshot) snapshot = payload ? snapshot_parse(payload, error) : NULL;
    if (snapshot && !g_str_equal(snapshot->source, store->source)) {
        error_set(error, ERROR_STORAGE, "it is of another registry (%s), not of this one (%s)",
                  snapshot->source, store->source);
        return NULL;
    }
    if (snapshot && g_strcmp0(snapshot->reader, store->reader) != 0)
        g_array_set_size(snapshot->stamps, 0);
    return g_steal_pointer(&snapshot);
}

Snapshot *snapshot_store_load(SnapshotStore *store)
{
    g_autoptr(GError) error = NULL;
    Snapshot *snapshot = read_snapshot(store, &error);
    if (snapshot) {
        catalog_mirror_restore(store->mirror,
                               MIN(snapshot->confirmed_at - epoch_offset(), loop_now()));
    } else if (error_code(error) != ERROR_NOT_FOUND) {
        store->problem = g_strdup_printf("ignoring the catalog's snapshot: %s", error->message);
        log_warning("%s; look-ups wait for ZooKeeper", store->problem);
    }
    return snapshot;
}

void snapshot_store_note_change(SnapshotStore *store)
{
    store->changed = true;
    if (!timer_is_running(store->timer) && is_worth_saving(store))
        timer_start_at(store->timer, store->not_before);
}

const char *snapshot_store_problem(const SnapshotStore *store)
{
    return store->problem;
}
