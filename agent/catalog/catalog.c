/* Puts the catalog together. The mirror feeds the service table, the table answers callers, and the
 * snapshot store saves the table. On demand, look-ups also decide what the mirror follows. */
#include "catalog_mirror.h"
#include "on_demand.h"
#include "snapshot_store.h"

#include <zkside/base/error.h>

struct Catalog {
    Ensemble *ensemble;
    Zk *zk;
    Freshness *freshness;
    Notifier *notifier;
    ServiceTable *table;
    CatalogMirror *mirror;
    OnDemand *on_demand; /* NULL when everything is watched */
    SnapshotStore *store;
    bool restoring;
};

static void on_freshness_changed(void *data)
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
    catalog->restoring = true;
    for (unsigned i = 0; catalog->on_demand && i < snapshot->services->len; i++) {
        const SnapshotService *service = &g_array_index(snapshot->services, SnapshotService, i);
        if (service->instances)
            on_demand_ask(catalog->on_demand, service->name, NULL);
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
    catalog->freshness = freshness_new(catalog->zk, on_freshness_changed, catalog);
    catalog->notifier = notifier_new();
    catalog->table =
        service_table_new(config, catalog->freshness, catalog->notifier, on_table_changed, catalog);
    catalog->store = snapshot_store_new(config, catalog->zk, catalog->freshness, catalog->table);
    catalog->mirror = catalog_mirror_new(config, catalog->zk, catalog->freshness, catalog->notifier,
                                         catalog->table);
    if (config->catalog.watch == WATCH_ON_DEMAND)
        catalog->on_demand = on_demand_new(config, catalog_mirror_services(catalog->mirror),
                                           catalog->notifier, catalog->table);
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
    g_clear_pointer(&catalog->on_demand, on_demand_free);
    catalog_mirror_free(catalog->mirror);
    service_table_free(catalog->table);
    freshness_free(catalog->freshness);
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

const Service *catalog_find(Catalog *catalog, const char *name, GError **error)
{
    if (catalog->on_demand && !on_demand_ask(catalog->on_demand, name, error))
        return NULL;
    /* A nested name may lie under a persistent instance, whose children are not watched yet. */
    Mirror *mirror = catalog_mirror_services(catalog->mirror);
    bool opening = strchr(name, '/') && mirror_open_leaf(mirror, name);
    const Service *service = opening ? NULL : service_table_look_up(catalog->table, name, error);
    if (!service)
        explain_not_ready(catalog, name, error);
    else if (service->known && !catalog->on_demand)
        mirror_note_use(mirror, name);
    return service;
}

bool catalog_knows(const Catalog *catalog, const char *name)
{
    const Service *service = service_table_find(catalog->table, name);
    return service && service->known;
}

bool catalog_is_loading(const Catalog *catalog)
{
    const ZkStatus *status = zk_status(catalog->zk);
    return status->connected ||
           (status->sessions == 0 && loop_now() - status->since < CATALOG_LOAD_WAIT_MS);
}

GPtrArray *catalog_list(Catalog *catalog, GError **error)
{
    GPtrArray *services = service_table_list(catalog->table, error);
    if (!services)
        explain_not_ready(catalog, "the catalog", error);
    return services;
}

uint64_t catalog_version(const Catalog *catalog)
{
    return service_table_status(catalog->table).changes;
}

int64_t catalog_staleness(const Catalog *catalog, const Service *service)
{
    if (service && service->retained_count > 0)
        return (loop_now() - service->retained_since) / 1000;
    return freshness_stale_seconds(catalog->freshness);
}

Notifier *catalog_changes(Catalog *catalog)
{
    return catalog->notifier;
}

void catalog_withdraw(Catalog *catalog, const char *name, const char *id)
{
    if (catalog->on_demand)
        on_demand_withdraw(catalog->on_demand, name, id);
    service_table_withdraw(catalog->table, name, id);
}

void catalog_offer(Catalog *catalog, const char *name, const char *id)
{
    if (catalog->on_demand)
        on_demand_offer(catalog->on_demand, name, id);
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
