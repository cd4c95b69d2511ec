#include "snapshot_store.h"

#include <zkside/base/duration.h>
#include <zkside/base/error.h>
#include <zkside/base/loop.h>
#include <zkside/base/state_file.h>
#include <zkside/base/text.h>

/* A busy registry is saved every second when small, and every 11 s at 100,000 instances. */
#define SAVE_INTERVAL_MS SECONDS(1)
#define INSTANCES_PER_EXTRA_MS 10
#define SAVE_RETRY_MS SECONDS(5)

struct SnapshotStore {
    const Zk *zk;
    Freshness *freshness;
    ServiceTable *table;
    char *dir, *source, *problem;
    StateWriter *writer;
    Timer *timer;
    int64_t not_before;
};

static int64_t epoch_offset(void)
{
    return loop_epoch_now() - loop_now();
}

static void *capture(void *owner)
{
    SnapshotStore *store = owner;
    int64_t confirmed_at = freshness_confirmed_at(store->freshness);
    Snapshot *snapshot = snapshot_new(store->source, MAX(confirmed_at + epoch_offset(), 0));
    service_table_capture(store->table, snapshot);
    size_t instances = service_table_status(store->table).instances;
    store->not_before =
        loop_now() + SAVE_INTERVAL_MS + (int64_t)(instances / INSTANCES_PER_EXTRA_MS);
    return snapshot;
}

static const StateFormat format = { .kind = "catalog",
                                    .version = SNAPSHOT_VERSION,
                                    .oldest_version = 1 };

static bool write_snapshot(const char *dir, void *snapshot, GError **error)
{
    return state_file_write(dir, &format, snapshot_render(snapshot), error);
}

static void on_saved(void *owner, void *snapshot, const GError *error)
{
    SnapshotStore *store = owner;
    snapshot_free(snapshot);
    text_replace(&store->problem, error ? g_strdup(error->message) : NULL);
    if (error)
        timer_start(store->timer, SAVE_RETRY_MS);
}

/* Not behind a refused root, which would be saved as an empty registry, nor halfway through reading
 * everything again, which would save half of a new service. */
static bool is_worth_saving(const SnapshotStore *store)
{
    return service_table_status(store->table).ready &&
           (!service_table_is_in_gap(store->table) || !zk_status(store->zk)->connected);
}

static void save(void *data)
{
    SnapshotStore *store = data;
    if (is_worth_saving(store))
        state_writer_save_now(store->writer);
}

static char *describe_source(const Config *config)
{
    g_auto(GStrv) servers = g_strsplit(config->zookeeper.connect, ",", -1);
    qsort(servers, g_strv_length(servers), sizeof *servers, text_compare_elements);
    g_autofree char *ensemble = g_strjoinv(",", servers);
    return g_strdup_printf("ensemble %s%s, root %s, watch %s", ensemble, config->zookeeper.chroot,
                           config->zookeeper.root, watch_mode_name(config->catalog.watch));
}

SnapshotStore *snapshot_store_new(const Config *config, const Zk *zk, Freshness *freshness,
                                  ServiceTable *table)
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
    store->freshness = freshness;
    store->table = table;
    store->dir = g_strdup(config->state_dir);
    store->source = describe_source(config);
    store->writer = state_writer_new(config->state_dir, &handlers, store);
    store->timer = timer_new(save, store);
    return store;
}

void snapshot_store_free(SnapshotStore *store)
{
    /* Even with no change, since the snapshot's age counts from here. */
    if (is_worth_saving(store) &&
        (!service_table_is_in_gap(store->table) || timer_is_running(store->timer)))
        state_writer_save(store->writer);
    state_writer_free(store->writer);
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
    return g_steal_pointer(&snapshot);
}

Snapshot *snapshot_store_load(SnapshotStore *store)
{
    g_autoptr(GError) error = NULL;
    Snapshot *snapshot = read_snapshot(store, &error);
    if (snapshot) {
        freshness_restore(store->freshness,
                          MIN(snapshot->confirmed_at - epoch_offset(), loop_now()));
    } else if (error_code(error) != ERROR_NOT_FOUND) {
        store->problem = g_strdup_printf("ignoring the catalog's snapshot: %s", error->message);
        log_warning("%s; look-ups wait for ZooKeeper", store->problem);
    }
    return snapshot;
}

void snapshot_store_note_change(SnapshotStore *store)
{
    if (!timer_is_running(store->timer) && is_worth_saving(store))
        timer_start_at(store->timer, store->not_before);
}

const char *snapshot_store_problem(const SnapshotStore *store)
{
    return store->problem;
}
