#include "demand.h"

#include "keeper.h"

#include <zkside/base/duration.h>
#include <zkside/base/error.h>

#define NAMES_RETRY_MS SECONDS(3)
/* So that mistyped names do not use the limit up for long. */
#define UNKNOWN_NAME_IDLE_DIVISOR 10

struct Demand {
    Catalog *catalog;
    int64_t idle;
    size_t demanded;
    Timer *sweep, *list_names;
};

/* The top-level names */

static void forget_if_unnamed(Entry *entry, void *names)
{
    if (!entry->named || g_hash_table_contains(names, entry->service.name))
        return;
    entry->named = false;
    entry_settle(entry, false);
}

static void take_names(Catalog *catalog, const ZkReply *reply)
{
    g_autoptr(GHashTable) names = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t i = 0; i < reply->child_count; i++) {
        g_hash_table_add(names, (char *)reply->children[i]);
        Entry *entry = entries_reach(catalog, reply->children[i]);
        if (!entry->named) {
            entry->named = true;
            entry_show(entry, false);
        }
    }
    entries_each(catalog, forget_if_unnamed, names);

    bool news = reply->result == ZK_NOT_AUTHORISED
                    ? g_hash_table_add(catalog->refused, g_strdup(""))
                    : g_hash_table_remove(catalog->refused, "");
    if (news || !catalog->loaded) {
        catalog->loaded = true;
        notifier_publish(catalog->notifier, NULL);
        keeper_note_change(catalog->keeper);
    }
}

static void on_root_found(const ZkReply *reply, void *data)
{
    Demand *demand = data;
    if (reply->result != ZK_NO_NODE && reply->result != ZK_CLOSED)
        timer_ensure(demand->list_names, 0);
}

static void on_names(const ZkReply *reply, void *data)
{
    Demand *demand = data;
    Catalog *catalog = demand->catalog;
    if (reply->result == ZK_CLOSED)
        return;
    if (reply->result == ZK_NO_NODE)
        zk_exists(catalog->zk, catalog->root, true, on_root_found, demand);
    else if (reply->result != ZK_OK)
        timer_ensure(demand->list_names, NAMES_RETRY_MS);
    if (reply->result == ZK_OK || reply->result == ZK_NO_NODE || reply->result == ZK_NOT_AUTHORISED)
        take_names(catalog, reply);
}

static void list_names(void *data)
{
    Demand *demand = data;
    timer_stop(demand->list_names);
    if (zk_status(demand->catalog->zk)->connected)
        zk_children(demand->catalog->zk, demand->catalog->root, true, on_names, demand);
}

static void on_event(ZkEvent event, const char *path, void *data)
{
    Demand *demand = data;
    if (event == ZK_EVENT_NEW_SESSION || event == ZK_EVENT_RECONNECTED ||
        g_strcmp0(path, demand->catalog->root) == 0)
        list_names(demand);
}

/* Watching and letting go */

static void watch(Entry *entry)
{
    Demand *demand = entry->catalog->demand;
    entry->asked_at = loop_now();
    if (entry->watched)
        return;
    entry->watched = true;
    mirror_follow(entry->catalog->mirror, entry->service.name);
    entry_show(entry, false);
    timer_ensure(demand->sweep, demand->idle / UNKNOWN_NAME_IDLE_DIVISOR);
}

static gboolean is_uncovered_path(void *path, G_GNUC_UNUSED void *value, void *mirror)
{
    return *(char *)path && !mirror_covers(mirror, path);
}

static void empty_if_uncovered(Entry *entry)
{
    if (!entry->has_node && entry->roster.instances->len == 0 && !entry->service.counted)
        return;
    if (mirror_covers(entry->catalog->mirror, entry->service.name))
        return;
    roster_clear(&entry->roster);
    roster_init(&entry->roster);
    g_clear_pointer(&entry->unreadable, g_hash_table_unref);
    entry->refused_count = 0;
    entry->has_node = false;
    entry_show(entry, true);
}

static void let_go_if_idle(Entry *entry, void *data)
{
    Demand *demand = data;
    Catalog *catalog = demand->catalog;
    if (!entry->watched)
        return;
    if (notifier_is_heard(catalog->notifier, entry->service.name))
        entry->asked_at = loop_now();
    int64_t idle = demand->idle / (entry->service.known ? 1 : UNKNOWN_NAME_IDLE_DIVISOR);
    if (entry->offered || entry->roster.withdrawn || loop_now() - entry->asked_at < idle)
        return;
    demand->demanded -= entry->demanded;
    entry->watched = entry->demanded = false;
    mirror_unfollow(catalog->mirror, entry->service.name);
}

static void tidy(Entry *entry, G_GNUC_UNUSED void *data)
{
    if (entry->watched)
        return;
    empty_if_uncovered(entry);
    entry_settle(entry, false);
}

static void sweep(void *data)
{
    Demand *demand = data;
    Catalog *catalog = demand->catalog;
    timer_start(demand->sweep, demand->idle / UNKNOWN_NAME_IDLE_DIVISOR);
    /* What is let go during an outage could not be loaded again. */
    if (!catalog->in_sync)
        return;
    entries_each(catalog, let_go_if_idle, demand);
    g_hash_table_foreach_remove(catalog->refused, is_uncovered_path, catalog->mirror);
    entries_each(catalog, tidy, NULL);
}

Demand *demand_new(Catalog *catalog, int64_t idle)
{
    Demand *demand = g_new0(Demand, 1);
    demand->catalog = catalog;
    demand->idle = idle;
    demand->sweep = timer_new(sweep, demand);
    demand->list_names = timer_new(list_names, demand);
    zk_listen(catalog->zk, on_event, demand);
    return demand;
}

void demand_free(Demand *demand)
{
    timer_free(demand->sweep);
    timer_free(demand->list_names);
    g_free(demand);
}

Entry *demand_ask(Demand *demand, const char *name, GError **error)
{
    Entry *entry = entries_find(demand->catalog, name);
    if (!entry || !entry->watched) {
        if (demand->demanded >= CATALOG_MAX_ON_DEMAND) {
            error_set(error, ERROR_LIMIT,
                      "%d services are watched on demand, which is the limit; lower catalog.idle, "
                      "or set catalog.watch to all",
                      CATALOG_MAX_ON_DEMAND);
            return NULL;
        }
        entry = entries_reach(demand->catalog, name);
        entry->demanded = true;
        demand->demanded++;
    }
    watch(entry);
    return entry;
}

void demand_set_offered(Entry *entry, const char *id, bool offered)
{
    if (offered) {
        if (!entry->offered)
            entry->offered = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
        g_hash_table_add(entry->offered, g_strdup(id));
        watch(entry);
    } else if (entry->offered && g_hash_table_remove(entry->offered, id) &&
               g_hash_table_size(entry->offered) == 0) {
        g_clear_pointer(&entry->offered, g_hash_table_unref);
    }
}
