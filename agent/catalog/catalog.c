/* Puts the catalog together. The mirror feeds the service table, the table answers callers, and the
 * snapshot store saves the table. On demand, look-ups also decide what the mirror follows. */
#include "catalog_mirror.h"
#include "snapshot_store.h"

#include <zkside/base/error.h>
#include <zkside/mirror_cache.h>

/* So that mistyped names do not use the limit up for long. */
#define UNKNOWN_NAME_IDLE_DIVISOR 10

struct Catalog {
    Ensemble *ensemble;
    Zk *zk;
    Freshness *freshness;
    Notifier *notifier;
    ServiceTable *table;
    CatalogMirror *mirror;
    MirrorCache *on_demand; /* of WatchedName; NULL when everything is watched */
    int64_t idle;
    SnapshotStore *store;
    Timer *first_wait; /* wakes those who wait for the first connection, if it does not come */
    bool restoring;
};

/* With `catalog.watch: on-demand`, a service is watched only if it was asked for lately, is waited
 * on, or has an instance on this host. */

typedef struct {
    char *name;
    GHashTable *offered; /* the ids of this host's instances */
} WatchedName;

/* `add` is one of the cache's two ways to add a subtree. */
static WatchedName *watch(Catalog *catalog, const char *name,
                          void (*add)(MirrorCache *cache, const char *path, void *value))
{
    WatchedName *watched = g_new(WatchedName, 1);
    watched->name = g_strdup(name);
    watched->offered = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    add(catalog->on_demand, name, watched);
    service_table_watch(catalog->table, name);
    return watched;
}

static void watched_name_free(void *data)
{
    WatchedName *watched = data;
    g_hash_table_unref(watched->offered);
    g_free(watched->name);
    g_free(watched);
}

static int64_t keep_for(void *value, void *data)
{
    const WatchedName *watched = value;
    const Catalog *catalog = data;
    /* What is let go during an outage could not be loaded again. */
    if (catalog_mirror_is_in_gap(catalog->mirror) || g_hash_table_size(watched->offered) > 0 ||
        service_table_has_withdrawals(catalog->table, watched->name) ||
        notifier_is_heard(catalog->notifier, watched->name))
        return MIRROR_CACHE_IN_USE;
    bool known = service_table_find(catalog->table, watched->name)->known;
    return known ? catalog->idle : catalog->idle / UNKNOWN_NAME_IDLE_DIVISOR;
}

static void on_evicted(void *value, void *data)
{
    const WatchedName *watched = value;
    const Catalog *catalog = data;
    service_table_unwatch(catalog->table, watched->name);
}

static void start_on_demand(Catalog *catalog, int64_t idle)
{
    MirrorCachePolicy policy = {
        .limit = CATALOG_MAX_ON_DEMAND,
        .sweep_interval = MAX(idle / UNKNOWN_NAME_IDLE_DIVISOR, 1),
        .keep_for = keep_for,
        .evicted = on_evicted,
        .free_value = watched_name_free,
    };
    Mirror *mirror = catalog_mirror_services(catalog->mirror);
    catalog->idle = idle;
    catalog->on_demand = mirror_cache_new(mirror, &policy, catalog);
}

/* Starts or prolongs the watch on a name for a caller. Fails at the limit. */
static bool demand(Catalog *catalog, const char *name, GError **error)
{
    if (!catalog->on_demand || mirror_cache_use(catalog->on_demand, name))
        return true;
    if (!mirror_cache_make_room(catalog->on_demand, 0))
        return error_set(error, ERROR_LIMIT,
                         "%d services are watched on demand, which is the limit; lower "
                         "catalog.idle, or set catalog.watch to all",
                         CATALOG_MAX_ON_DEMAND);
    watch(catalog, name, mirror_cache_add);
    return true;
}

/* The catalog as a whole */

static void publish_all(void *data)
{
    Catalog *catalog = data;
    notifier_publish(catalog->notifier, NULL);
}

static void on_table_changed(void *data)
{
    Catalog *catalog = data;
    if (!catalog->restoring)
        snapshot_store_note_change(catalog->store);
}

static void restore(Catalog *catalog, const Snapshot *snapshot)
{
    Mirror *mirror = catalog_mirror_services(catalog->mirror);
    catalog->restoring = true;
    const GArray *stamps = snapshot->stamps;
    for (unsigned i = 0, next = 0; i < snapshot->services->len; i++) {
        const SnapshotService *service = &g_array_index(snapshot->services, SnapshotService, i);
        if (!service->instances)
            continue;
        bool is_followed = demand(catalog, service->name, NULL);
        for (unsigned n = 0; n < service->instances->len && next < stamps->len; n++) {
            const Instance *instance = service->instances->pdata[n];
            uint64_t stamp = g_array_index(stamps, uint64_t, next++);
            if (is_followed && stamp != 0)
                mirror_remember(mirror, service->name, instance->id, stamp);
        }
    }
    service_table_restore(catalog->table, snapshot);
    catalog->restoring = false;
    log_info("answering from the snapshot of %u services until ZooKeeper has been read",
             snapshot->services->len);
}

Catalog *catalog_new(const Config *config, Ensemble *ensemble)
{
    Catalog *catalog = g_new0(Catalog, 1);
    catalog->ensemble = ensemble;
    catalog->zk = ensemble_session(ensemble, PURPOSE_WATCHING);
    catalog->freshness = freshness_new(catalog->zk, publish_all, catalog);
    catalog->notifier = notifier_new();
    catalog->first_wait = timer_new(publish_all, catalog);
    timer_start(catalog->first_wait, CATALOG_LOAD_WAIT_MS);
    catalog->table = service_table_new(config, catalog->notifier, on_table_changed, catalog);
    catalog->mirror = catalog_mirror_new(config, catalog->zk, catalog->freshness, catalog->notifier,
                                         catalog->table);
    catalog->store = snapshot_store_new(config, catalog->zk, catalog->table, catalog->mirror);
    if (config->catalog.watch == WATCH_ON_DEMAND)
        start_on_demand(catalog, config->catalog.idle);
    g_autoptr(Snapshot) snapshot = snapshot_store_load(catalog->store);
    if (snapshot)
        restore(catalog, snapshot);
    return catalog;
}

void catalog_free(Catalog *catalog)
{
    if (!catalog)
        return;
    snapshot_store_free(catalog->store);
    ensemble_close(catalog->ensemble, PURPOSE_WATCHING, ZK_CLOSE_SESSION);
    g_clear_pointer(&catalog->on_demand, mirror_cache_free);
    catalog_mirror_free(catalog->mirror);
    service_table_free(catalog->table);
    freshness_free(catalog->freshness);
    timer_free(catalog->first_wait);
    notifier_free(catalog->notifier);
    g_free(catalog);
}

/* Unless the table has given a reason of its own. */
static void explain_not_ready(const Catalog *catalog, const char *what, GError **error)
{
    const char *problem = zk_status(catalog->zk)->problem;
    if (error && !*error)
        error_set(error, ERROR_NOT_READY,
                  "%s has not been loaded from ZooKeeper yet (%s); try again", what,
                  problem ? problem : "still reading");
}

const Service *catalog_peek(Catalog *catalog, const char *name, GError **error)
{
    /* A nested name may lie under a persistent instance, whose children are not watched yet. */
    Mirror *mirror = catalog_mirror_services(catalog->mirror);
    bool opening = strchr(name, '/') && mirror_open_leaf(mirror, name);
    const Service *service = opening ? NULL : service_table_look_up(catalog->table, name, error);
    if (!service)
        explain_not_ready(catalog, name, error);
    return service;
}

const Service *catalog_find(Catalog *catalog, const char *name, GError **error)
{
    if (!demand(catalog, name, error))
        return NULL;
    const Service *service = catalog_peek(catalog, name, error);
    Mirror *mirror = catalog_mirror_services(catalog->mirror);
    if (service && service->known && !catalog->on_demand)
        mirror_note_use(mirror, name);
    if ((!service || service->in_gap) && zk_status(catalog->zk)->connected)
        mirror_hurry(mirror, name);
    return service;
}

const Service *catalog_find_certain(Catalog *catalog, const char *name, GError **error)
{
    const Service *service = catalog_find(catalog, name, error);
    if (service && (service->known || !catalog_is_reading(catalog, service)))
        return service;
    explain_not_ready(catalog, name, error);
    return NULL;
}

typedef struct {
    const char *parent; /* with its slash, or "" */
    const char *rest;   /* what the parent leaves of the host name */
    GPtrArray *names;
} Spelling;

/* Adds the child's name if it spells the rest of the host name, or its first labels. */
static void add_if_spelt(const char *child, void *data)
{
    const Spelling *spelling = data;
    size_t length = strlen(child);
    if (g_ascii_strncasecmp(child, spelling->rest, length) == 0 &&
        strchr(".", spelling->rest[length]))
        g_ptr_array_add(spelling->names, g_strconcat(spelling->parent, child, NULL));
}

/* Whether the mirror has what ZooKeeper has at and below this name, or is as near as it can get. */
static bool check_read(Catalog *catalog, const char *name, GError **error)
{
    const Service *service = catalog_find(catalog, name, error);
    if (service && !catalog_is_reading(catalog, service))
        return true;
    explain_not_ready(catalog, name, error);
    return false;
}

GPtrArray *catalog_find_spellings(Catalog *catalog, const char *host, GError **error)
{
    /* Any answer for a top-level name shows that the root has been listed. */
    if (!check_read(catalog, host, error))
        return NULL;
    const Mirror *mirror = catalog_mirror_services(catalog->mirror);
    g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
    mirror_each_child(mirror, "", add_if_spelt, &(Spelling){ "", host, names });
    for (unsigned i = 0; i < names->len;) {
        if (!check_read(catalog, names->pdata[i], error))
            return NULL;
        size_t length = strlen(names->pdata[i]);
        if (host[length] == '\0') {
            i++;
            continue;
        }
        g_autofree char *name = g_ptr_array_steal_index(names, i);
        g_autofree char *parent = g_strconcat(name, "/", NULL);
        mirror_each_child(mirror, name, add_if_spelt,
                          &(Spelling){ parent, host + length + 1, names });
    }
    return g_steal_pointer(&names);
}

bool catalog_knows(const Catalog *catalog, const char *name)
{
    const Service *service = service_table_find(catalog->table, name);
    return service && service->known;
}

bool catalog_is_loading(const Catalog *catalog)
{
    const ZkStatus *status = zk_status(catalog->zk);
    return status->connected || (status->sessions == 0 && timer_is_running(catalog->first_wait));
}

bool catalog_is_reading(const Catalog *catalog, const Service *service)
{
    return (service ? service->in_gap : catalog_mirror_is_in_gap(catalog->mirror)) &&
           catalog_is_loading(catalog);
}

bool catalog_check_listable(const Catalog *catalog, GError **error)
{
    if (service_table_check_listable(catalog->table, error))
        return true;
    explain_not_ready(catalog, "the catalog", error);
    return false;
}

const Service *catalog_next(const Catalog *catalog, const char *after)
{
    return service_table_next(catalog->table, after);
}

void catalog_observe_names(Catalog *catalog, NameObserver observer, void *data)
{
    service_table_observe_names(catalog->table, observer, data);
}

uint64_t catalog_version(const Catalog *catalog)
{
    return service_table_status(catalog->table).changes;
}

int64_t catalog_staleness(const Catalog *catalog, const Service *service)
{
    if (service && service->retained_count > 0)
        return (loop_now() - service->retained_since) / 1000;
    if (service && service->in_gap)
        return (loop_now() - service->gap_start) / 1000;
    if (!service && catalog_mirror_is_in_gap(catalog->mirror))
        return (loop_now() - catalog_mirror_confirmed_at(catalog->mirror)) / 1000;
    return freshness_stale_seconds(catalog->freshness);
}

void catalog_note_rules_read(Catalog *catalog)
{
    catalog_mirror_note_rules_read(catalog->mirror);
}

Notifier *catalog_changes(Catalog *catalog)
{
    return catalog->notifier;
}

void catalog_withdraw(Catalog *catalog, const char *name, const char *id)
{
    WatchedName *watched = catalog->on_demand ? mirror_cache_find(catalog->on_demand, name) : NULL;
    if (watched)
        g_hash_table_remove(watched->offered, id);
    service_table_withdraw(catalog->table, name, id);
}

void catalog_offer(Catalog *catalog, const char *name, const char *id)
{
    if (catalog->on_demand) {
        WatchedName *watched = mirror_cache_use(catalog->on_demand, name);
        if (!watched)
            watched = watch(catalog, name, mirror_cache_add_own);
        g_hash_table_add(watched->offered, g_strdup(id));
    }
    service_table_offer(catalog->table, name, id);
}

const Instance *catalog_find_instance(Catalog *catalog, const char *name, const char *id)
{
    return service_table_find_instance(catalog->table, name, id);
}

GArray *catalog_unreadable(Catalog *catalog, const char *name)
{
    return service_table_unreadable(catalog->table, name);
}

bool catalog_is_ready(const Catalog *catalog)
{
    return service_table_status(catalog->table).ready;
}

CatalogStatus catalog_status(const Catalog *catalog)
{
    CatalogStatus status = service_table_status(catalog->table);
    status.snapshot_problem = snapshot_store_problem(catalog->store);
    return status;
}
