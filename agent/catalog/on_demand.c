#include "on_demand.h"

#include <zkside/base/error.h>
#include <zkside/mirror_cache.h>

/* So that mistyped names do not use the limit up for long. */
#define UNKNOWN_NAME_IDLE_DIVISOR 10

struct OnDemand {
    MirrorCache *cache;
    const Notifier *notifier;
    ServiceTable *table;
    int64_t idle;
};

typedef struct {
    char *name;
    GHashTable *offered; /* the ids of this host's instances */
} WatchedName;

static WatchedName *watched_name_new(const char *name)
{
    WatchedName *watched = g_new(WatchedName, 1);
    watched->name = g_strdup(name);
    watched->offered = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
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
    const OnDemand *on_demand = data;
    /* What is let go during an outage could not be loaded again. */
    if (service_table_is_in_gap(on_demand->table) || g_hash_table_size(watched->offered) > 0 ||
        service_table_has_withdrawals(on_demand->table, watched->name) ||
        notifier_is_heard(on_demand->notifier, watched->name))
        return MIRROR_CACHE_IN_USE;
    bool known = service_table_find(on_demand->table, watched->name)->known;
    return known ? on_demand->idle : on_demand->idle / UNKNOWN_NAME_IDLE_DIVISOR;
}

static void on_evicted(void *value, void *data)
{
    const WatchedName *watched = value;
    const OnDemand *on_demand = data;
    service_table_unwatch(on_demand->table, watched->name);
}

OnDemand *on_demand_new(const Config *config, Mirror *mirror, const Notifier *notifier,
                        ServiceTable *table)
{
    MirrorCachePolicy policy = {
        .limit = CATALOG_MAX_ON_DEMAND,
        .sweep_interval = MAX(config->catalog.idle / UNKNOWN_NAME_IDLE_DIVISOR, 1),
        .keep_for = keep_for,
        .evicted = on_evicted,
        .free_value = watched_name_free,
    };
    OnDemand *on_demand = g_new(OnDemand, 1);
    *on_demand = (OnDemand){
        .cache = mirror_cache_new(mirror, &policy, on_demand),
        .notifier = notifier,
        .table = table,
        .idle = config->catalog.idle,
    };
    service_table_set_on_demand(table, mirror);
    return on_demand;
}

void on_demand_free(OnDemand *on_demand)
{
    mirror_cache_free(on_demand->cache);
    g_free(on_demand);
}

bool on_demand_ask(OnDemand *on_demand, const char *name, GError **error)
{
    if (mirror_cache_use(on_demand->cache, name))
        return true;
    if (!mirror_cache_make_room(on_demand->cache))
        return error_set(error, ERROR_LIMIT,
                         "%d services are watched on demand, which is the limit; lower "
                         "catalog.idle, or set catalog.watch to all",
                         CATALOG_MAX_ON_DEMAND);
    mirror_cache_add(on_demand->cache, name, watched_name_new(name));
    service_table_watch(on_demand->table, name);
    return true;
}

void on_demand_offer(OnDemand *on_demand, const char *name, const char *id)
{
    WatchedName *watched = mirror_cache_use(on_demand->cache, name);
    if (!watched) {
        watched = watched_name_new(name);
        mirror_cache_add_own(on_demand->cache, name, watched);
        service_table_watch(on_demand->table, name);
    }
    g_hash_table_add(watched->offered, g_strdup(id));
}

void on_demand_withdraw(OnDemand *on_demand, const char *name, const char *id)
{
    WatchedName *watched = mirror_cache_find(on_demand->cache, name);
    if (watched)
        g_hash_table_remove(watched->offered, id);
}
