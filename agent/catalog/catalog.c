/* The catalog's answers. What feeds it is in intake.c, demand.c and keeper.c. */
#include "demand.h"
#include "keeper.h"

#include <zkside/base/error.h>

static void forget_strangers(void *data)
{
    Catalog *catalog = data;
    g_ptr_array_set_size(catalog->strangers, 0);
}

static void on_freshness_changed(void *data)
{
    Catalog *catalog = data;
    notifier_publish(catalog->notifier, NULL);
}

Catalog *catalog_new(const Config *config, Ensemble *ensemble)
{
    Catalog *catalog = g_new(Catalog, 1);
    *catalog = (Catalog){
        .ensemble = ensemble,
        .zk = ensemble_session(ensemble, PURPOSE_WATCHING),
        .notifier = notifier_new(),
        .root = g_strdup(config->zookeeper.root),
        .grace = config->catalog.grace,
        .entries = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)entry_free),
        .refused = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
        .strangers = g_ptr_array_new_with_free_func((GDestroyNotify)entry_free),
        .next_turn = timer_new(forget_strangers, catalog),
    };
    catalog->freshness = freshness_new(catalog->zk, on_freshness_changed, catalog);
    catalog->keeper = keeper_new(catalog, config);
    /* Before the mirror starts listening, so that the names arrive before it is in sync. */
    if (config->catalog.watch == WATCH_ON_DEMAND)
        catalog->demand = demand_new(catalog, config->catalog.idle);
    intake_start(catalog);
    if (!catalog->demand)
        mirror_follow(catalog->mirror, "");
    keeper_restore(catalog->keeper);
    return catalog;
}

void catalog_free(Catalog *catalog)
{
    if (!catalog)
        return;
    keeper_free(catalog->keeper);
    ensemble_close(catalog->ensemble, PURPOSE_WATCHING, ZK_CLOSE_SESSION);
    freshness_free(catalog->freshness);
    mirror_free(catalog->mirror);
    g_clear_pointer(&catalog->demand, demand_free);
    g_hash_table_unref(catalog->entries);
    g_hash_table_unref(catalog->refused);
    g_ptr_array_unref(catalog->strangers);
    timer_free(catalog->next_turn);
    notifier_free(catalog->notifier);
    g_free(catalog->root);
    g_free(catalog);
}

static void explain_not_ready(const Catalog *catalog, const char *what, GError **error)
{
    const char *problem = zk_status(catalog->zk)->problem;
    error_set(error, ERROR_NOT_READY, "%s has not been loaded from ZooKeeper yet (%s); try again",
              what, problem ? problem : "still reading");
}

static void explain_refusal(const Catalog *catalog, const char *path, GError **error)
{
    error_set(error, ERROR_NOT_AUTHORISED,
              "not authorised to read %s%s%s in ZooKeeper; give zookeeper.digest_file an identity "
              "that the ACL accepts",
              catalog->root, *path ? "/" : "", path);
}

static Entry *add_stranger(Catalog *catalog, const char *name)
{
    Entry *entry = entry_new(catalog, name);
    g_ptr_array_add(catalog->strangers, entry);
    timer_ensure(catalog->next_turn, 0);
    return entry;
}

const Service *catalog_find(Catalog *catalog, const char *name, GError **error)
{
    Entry *entry =
        catalog->demand ? demand_ask(catalog->demand, name, error) : entries_find(catalog, name);
    if (!entry && catalog->demand)
        return NULL;
    if (strchr(name, '/') && mirror_open_leaf(catalog->mirror, name)) {
        explain_not_ready(catalog, name, error);
        return NULL;
    }
    if (entry)
        mirror_note_use(catalog->mirror, name);
    else
        entry = add_stranger(catalog, name);
    if (entry->service.counted && entry->has_node)
        return &entry->service;

    const char *refused = entry_refused_path(entry);
    if (refused)
        explain_refusal(catalog, refused, error);
    else if (!entry->service.counted)
        explain_not_ready(catalog, name, error);
    else
        return &entry->service;
    return NULL;
}

bool catalog_knows(const Catalog *catalog, const char *name)
{
    const Entry *entry = entries_find(catalog, name);
    return entry && entry->service.known;
}

bool catalog_is_loading(const Catalog *catalog)
{
    const ZkStatus *status = zk_status(catalog->zk);
    return status->connected ||
           (status->sessions == 0 && loop_now() - status->since < CATALOG_LOAD_WAIT_MS);
}

static int compare_services(const void *a, const void *b)
{
    return strcmp((*(const Service *const *)a)->name, (*(const Service *const *)b)->name);
}

static void add_if_known(Entry *entry, void *services)
{
    if (entry->service.known)
        g_ptr_array_add(services, &entry->service);
}

GPtrArray *catalog_list(Catalog *catalog, GError **error)
{
    if (g_hash_table_contains(catalog->refused, "")) {
        explain_refusal(catalog, "", error);
        return NULL;
    }
    if (!catalog->loaded) {
        explain_not_ready(catalog, "the catalog", error);
        return NULL;
    }
    GPtrArray *services = g_ptr_array_sized_new(g_hash_table_size(catalog->entries));
    entries_each(catalog, add_if_known, services);
    g_ptr_array_sort(services, compare_services);
    return services;
}

uint64_t catalog_version(const Catalog *catalog)
{
    return catalog->changes;
}

int64_t catalog_staleness(const Catalog *catalog, const Service *service)
{
    if (service && service->retained_count > 0)
        return (loop_now() - ((const Entry *)service)->roster.stale_since) / 1000;
    return freshness_stale_seconds(catalog->freshness);
}

Notifier *catalog_changes(Catalog *catalog)
{
    return catalog->notifier;
}

void catalog_withdraw(Catalog *catalog, const char *name, const char *id)
{
    Entry *entry = entries_reach(catalog, name);
    if (catalog->demand)
        demand_set_offered(entry, id, false);
    entry_show(entry, roster_withdraw(&entry->roster, id, loop_now()));
}

void catalog_offer(Catalog *catalog, const char *name, const char *id)
{
    Entry *entry = catalog->demand ? entries_reach(catalog, name) : entries_find(catalog, name);
    if (catalog->demand)
        demand_set_offered(entry, id, true);
    if (entry)
        entry_show(entry, roster_offer(&entry->roster, id));
}

const Instance *catalog_find_instance(Catalog *catalog, const char *name, const char *id)
{
    const Entry *entry = entries_find(catalog, name);
    return entry && entry->service.counted ? roster_find_confirmed(&entry->roster, id) : NULL;
}

static void add_unreadable(Entry *entry, void *data)
{
    GArray *nodes = data;
    if (!entry || !entry->unreadable)
        return;
    GHashTableIter faults;
    g_hash_table_iter_init(&faults, entry->unreadable);
    for (void *id, *reason; g_hash_table_iter_next(&faults, &id, &reason);) {
        UnreadableNode node = { entry->service.name, id, reason };
        g_array_append_val(nodes, node);
    }
}

static int compare_unreadable(const void *first, const void *second)
{
    const UnreadableNode *a = first, *b = second;
    int order = strcmp(a->name, b->name);
    return order != 0 ? order : strcmp(a->id, b->id);
}

GArray *catalog_unreadable(Catalog *catalog, const char *name)
{
    GArray *nodes = g_array_new(false, false, sizeof(UnreadableNode));
    if (name)
        add_unreadable(entries_find(catalog, name), nodes);
    else if (catalog->totals.unreadable > 0)
        entries_each(catalog, add_unreadable, nodes);
    g_array_sort(nodes, compare_unreadable);
    return nodes;
}

bool catalog_is_ready(const Catalog *catalog)
{
    return catalog->loaded && !g_hash_table_contains(catalog->refused, "");
}

CatalogStatus catalog_status(const Catalog *catalog)
{
    CatalogStatus status = catalog->totals;
    status.ready = catalog_is_ready(catalog);
    status.changes = catalog->changes;
    status.snapshot_problem = keeper_problem(catalog->keeper);
    return status;
}
