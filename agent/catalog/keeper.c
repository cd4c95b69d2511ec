#include "keeper.h"

#include "demand.h"
#include "snapshot.h"

#include <zkside/base/duration.h>
#include <zkside/base/error.h>
#include <zkside/base/loop.h>
#include <zkside/base/state_file.h>
#include <zkside/base/text.h>

/* A busy registry is saved every second when small, and every 11 s at 100,000 instances. */
#define SAVE_INTERVAL_MS SECONDS(1)
#define INSTANCES_PER_EXTRA_MS 10
#define SAVE_RETRY_MS SECONDS(5)

struct Keeper {
    Catalog *catalog;
    char *dir, *source, *problem;
    StateWriter *writer;
    Timer *timer;
    int64_t not_before;
    bool restoring;
};

static int64_t epoch_offset(void)
{
    return loop_epoch_now() - loop_now();
}

static void *reference_instance(const void *instance, G_GNUC_UNUSED void *data)
{
    return instance_ref((Instance *)instance);
}

static void *capture(void *owner)
{
    Keeper *keeper = owner;
    Catalog *catalog = keeper->catalog;
    int64_t confirmed_at = freshness_confirmed_at(catalog->freshness);
    Snapshot *snapshot = snapshot_new(keeper->source, MAX(confirmed_at + epoch_offset(), 0));

    size_t instances = 0;
    GHashTableIter entries;
    g_hash_table_iter_init(&entries, catalog->entries);
    for (Entry *entry; g_hash_table_iter_next(&entries, NULL, (void **)&entry);) {
        if (!entry->service.known)
            continue;
        if (entry->service.counted && !entry->saved)
            entry->saved = g_ptr_array_copy(entry->roster.instances, reference_instance, NULL);
        snapshot_add(snapshot, entry->service.name, entry->service.counted ? entry->saved : NULL);
        instances += entry->service.count;
    }
    keeper->not_before =
        loop_now() + SAVE_INTERVAL_MS + (int64_t)(instances / INSTANCES_PER_EXTRA_MS);
    return snapshot;
}

static GBytes *render(const void *snapshot)
{
    return snapshot_render(snapshot);
}

static const StateFormat format = {
    .kind = "catalog",
    .version = SNAPSHOT_VERSION,
    .oldest_version = 1,
    .min_interval = SAVE_RETRY_MS,
    .capture = capture,
    .render = render,
    .release = (GDestroyNotify)snapshot_free,
};

static void on_saved(const GError *error, void *data)
{
    Keeper *keeper = data;
    text_replace(&keeper->problem, error ? g_strdup(error->message) : NULL);
    if (error)
        timer_start(keeper->timer, SAVE_RETRY_MS);
}

/* Not behind a refused root, which would be saved as an empty registry, nor halfway through reading
 * everything again, which would save half of a new service. */
static bool is_worth_saving(const Keeper *keeper)
{
    const Catalog *catalog = keeper->catalog;
    return catalog_is_ready(catalog) && !keeper->restoring &&
           (catalog->in_sync || !zk_status(catalog->zk)->connected);
}

static void save(void *data)
{
    Keeper *keeper = data;
    if (is_worth_saving(keeper))
        state_writer_save(keeper->writer, on_saved, keeper);
}

static char *describe_source(const Config *config)
{
    g_auto(GStrv) servers = g_strsplit(config->zookeeper.connect, ",", -1);
    qsort(servers, g_strv_length(servers), sizeof *servers, text_compare_elements);
    g_autofree char *ensemble = g_strjoinv(",", servers);
    return g_strdup_printf("ensemble %s%s, root %s, watch %s", ensemble, config->zookeeper.chroot,
                           config->zookeeper.root, watch_mode_name(config->catalog.watch));
}

Keeper *keeper_new(Catalog *catalog, const Config *config)
{
    Keeper *keeper = g_new0(Keeper, 1);
    keeper->catalog = catalog;
    keeper->dir = g_strdup(config->state_dir);
    keeper->source = describe_source(config);
    keeper->writer = state_writer_new(config->state_dir, &format, keeper);
    keeper->timer = timer_new(save, keeper);
    return keeper;
}

void keeper_free(Keeper *keeper)
{
    /* Even with no change, since the snapshot's age counts from here. */
    if (is_worth_saving(keeper) && (keeper->catalog->in_sync || timer_is_running(keeper->timer)))
        state_writer_save(keeper->writer, NULL, NULL);
    state_writer_free(keeper->writer);
    timer_free(keeper->timer);
    g_free(keeper->dir);
    g_free(keeper->source);
    g_free(keeper->problem);
    g_free(keeper);
}

static Snapshot *load(const Keeper *keeper, GError **error)
{
    g_autoptr(GBytes) payload = state_file_read(keeper->dir, &format, error);
    g_autoptr(Snapshot) snapshot = payload ? snapshot_parse(payload, error) : NULL;
    if (snapshot && !g_str_equal(snapshot->source, keeper->source)) {
        error_set(error, ERROR_STORAGE, "it is of another registry (%s), not of this one (%s)",
                  snapshot->source, keeper->source);
        return NULL;
    }
    return g_steal_pointer(&snapshot);
}

static void restore_service(Catalog *catalog, const SnapshotService *service)
{
    Entry *entry = entries_reach(catalog, service->name);
    entry->remembered = true;
    if (service->instances &&
        (!catalog->demand || demand_ask(catalog->demand, service->name, NULL))) {
        entry->restored = true;
        roster_restore(&entry->roster, service->instances,
                       freshness_confirmed_at(catalog->freshness));
    }
    entry_show(entry, true);
}

void keeper_restore(Keeper *keeper)
{
    Catalog *catalog = keeper->catalog;
    g_autoptr(GError) error = NULL;
    g_autoptr(Snapshot) snapshot = load(keeper, &error);
    if (!snapshot) {
        if (error_code(error) != ERROR_NOT_FOUND) {
            keeper->problem =
                g_strdup_printf("ignoring the catalog's snapshot: %s", error->message);
            log_warning("%s; look-ups wait for ZooKeeper", keeper->problem);
        }
        return;
    }
    catalog->loaded = true;
    freshness_restore(catalog->freshness, MIN(snapshot->confirmed_at - epoch_offset(), loop_now()));
    keeper->restoring = true;
    for (unsigned i = 0; i < snapshot->services->len; i++)
        restore_service(catalog, &g_array_index(snapshot->services, SnapshotService, i));
    keeper->restoring = false;
    log_info("answering from the snapshot of %u services until ZooKeeper has been read",
             snapshot->services->len);
}

void keeper_note_change(Keeper *keeper)
{
    if (!timer_is_running(keeper->timer) && is_worth_saving(keeper))
        timer_start_at(keeper->timer, keeper->not_before);
}

const char *keeper_problem(const Keeper *keeper)
{
    return keeper->problem;
}
