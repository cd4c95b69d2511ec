/* Turns the mirror's nodes into services and instances. A node can be both: a child of the root is
 * a service, and so is any deeper node that has had children; any deeper node whose data reads as
 * an instance is one. */
#include "entries.h"
#include "keeper.h"

#include <zkside/base/duration.h>
#include <zkside/base/path.h>

#include <malloc.h>

static const char refusal[] = "not authorised: its ACL does not let this agent read it";

/* The name of the service that a node would be an instance of, or NULL. The caller frees it. */
static char *parent_name(const Catalog *catalog, const char *path, const char **id)
{
    const char *slash = strrchr(path, '/');
    if (!slash)
        return NULL;
    *id = slash + 1;
    g_autofree char *name = g_strndup(path, (size_t)(slash - path));
    return mirror_covers(catalog->mirror, name) ? g_steal_pointer(&name) : NULL;
}

/* `reason` is NULL for a node that is sound or gone. True if that is news. */
static bool set_fault(Entry *entry, const char *id, const char *reason)
{
    const char *old = entry->unreadable ? g_hash_table_lookup(entry->unreadable, id) : NULL;
    if (g_strcmp0(old, reason) == 0)
        return false;
    entry->refused_count -= g_strcmp0(old, refusal) == 0;
    entry->refused_count += reason == refusal;
    if (!entry->unreadable)
        entry->unreadable = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    if (reason)
        g_hash_table_insert(entry->unreadable, g_strdup(id), g_strdup(reason));
    else
        g_hash_table_remove(entry->unreadable, id);
    return true;
}

static void settle_if_under(Entry *entry, void *top)
{
    if (!*(const char *)top || path_is_under(entry->service.name, top))
        entry_settle(entry, false);
}

static void set_refused(Catalog *catalog, const char *path, bool refused)
{
    if (refused ? !g_hash_table_add(catalog->refused, g_strdup(path))
                : g_hash_table_size(catalog->refused) == 0 ||
                      !g_hash_table_remove(catalog->refused, path))
        return;
    if (refused)
        log_limited(&catalog->fault_log, LOG_LEVEL_WARNING,
                    "not authorised to read %s/%s; check its ACL and zookeeper.digest_file",
                    catalog->root, path);
    /* A node that is no service has no service below it. */
    if (!*path || entries_find(catalog, path)) {
        entries_each(catalog, settle_if_under, (char *)path);
        notifier_publish(catalog->notifier, NULL);
    }
}

static Entry *note_service(Catalog *catalog, const char *name)
{
    Entry *entry = entries_reach(catalog, name);
    if (entry->has_node)
        return entry;
    entry->has_node = true;
    entry_show(entry, false);

    const char *id;
    g_autofree char *above = parent_name(catalog, name, &id);
    Entry *parent = above ? entries_find(catalog, above) : NULL;
    if (parent && set_fault(parent, id, NULL))
        entry_show(parent, false);
    return entry;
}

static void take_fault(Entry *entry, const char *path, const char *id, const ZkReply *reply,
                       const char *reason)
{
    Catalog *catalog = entry->catalog;
    const Entry *nested = entries_find(catalog, path);
    bool news = set_fault(entry, id, nested && nested->has_node ? NULL : reason);
    /* An empty lasting node is most likely a nested name that is about to get its first child. */
    bool expected = reply->length == 0 && reply->stat.owner == 0;
    if (news && !nested && !expected)
        log_limited(&catalog->fault_log, LOG_LEVEL_WARNING, "skipping %s/%s: %s", catalog->root,
                    path, reason);
    entry_show(entry, roster_discard(&entry->roster, id));
}

static void on_put(const char *path, const ZkReply *reply, void *data)
{
    Catalog *catalog = data;
    bool refused = reply->result != ZK_OK;
    const char *id;
    g_autofree char *name = parent_name(catalog, path, &id);
    bool had_children = !refused && zk_stat_had_children(&reply->stat);
    if (*path && (!name || had_children))
        note_service(catalog, path);
    /* A refusal lasts until on_loaded(), or the service would show only some of its instances. */
    if (refused)
        set_refused(catalog, path, true);
    catalog->last_put_was_instance = false;
    if (!name)
        return;

    Entry *entry = note_service(catalog, name);
    g_autoptr(GError) error = NULL;
    Instance *instance =
        refused ? NULL : instance_parse(name, id, reply->data, reply->length, &error);
    if (!instance) {
        take_fault(entry, path, id, reply, refused ? refusal : error->message);
        return;
    }
    catalog->last_put_was_instance = true;
    set_fault(entry, id, NULL);
    /* This host may be waiting to see its own node, though callers see no difference. */
    bool confirms = (entry->roster.missing->len > 0 || entry->roster.linger_until != 0) &&
                    !roster_find_confirmed(&entry->roster, id);
    entry_show(entry, roster_put(&entry->roster, instance));
    if (confirms)
        notifier_publish(catalog->notifier, name);
}

/* A STATIC or PERMANENT instance costs one read and one watch, like an ephemeral one. */
static bool is_leaf(G_GNUC_UNUSED const char *path, void *data)
{
    const Catalog *catalog = data;
    return catalog->last_put_was_instance;
}

static void on_removed(const char *path, bool live, void *data)
{
    Catalog *catalog = data;
    set_refused(catalog, path, false);
    Entry *entry = entries_find(catalog, path);
    if (entry) {
        entry->has_node = false;
        entry_settle(entry, false);
    }

    const char *id;
    g_autofree char *name = parent_name(catalog, path, &id);
    Entry *parent = name ? entries_find(catalog, name) : NULL;
    if (!parent)
        return;
    set_fault(parent, id, NULL);
    Roster *roster = &parent->roster;
    entry_settle(parent, live ? roster_remove(roster, id, loop_now()) : roster_miss(roster, id));
}

static void on_loaded(const char *path, void *data)
{
    Catalog *catalog = data;
    if (!mirror_is_refused(catalog->mirror, path))
        set_refused(catalog, path, false);
    if (catalog->demand)
        entries_each(catalog, settle_if_under, (char *)path);
    /* Also when all that was learnt is that we may not read it. */
    notifier_publish(catalog->notifier, path);
}

static void end_gap(Entry *entry, G_GNUC_UNUSED void *data)
{
    Catalog *catalog = entry->catalog;
    Roster *roster = &entry->roster;
    entry->remembered = entry->restored = false;
    bool changed = roster_end_gap(roster, loop_now(), catalog->grace);
    if (changed && roster->holding) {
        g_autofree char *grace = duration_format(catalog->grace);
        log_limited(&catalog->hold_log, LOG_LEVEL_WARNING,
                    "%s came back with %u of its %zu instances; holding the others for up to %s",
                    entry->service.name, roster->instances->len - roster->missing->len, roster->had,
                    grace);
    }
    entry_settle(entry, changed);
}

/* Reading everything leaves the heap strewn with freed replies, which glibc would keep. */
static void return_memory(G_GNUC_UNUSED void *data)
{
    malloc_trim(0);
}

static void on_synced(void *data)
{
    Catalog *catalog = data;
    if (catalog->in_sync)
        return;
    catalog->in_sync = true;
    freshness_catch_up(catalog->freshness);
    catalog->loaded |= !catalog->demand;
    entries_each(catalog, end_gap, NULL);
    notifier_publish(catalog->notifier, NULL);
    keeper_note_change(catalog->keeper);
    loop_work(return_memory, NULL, NULL);
}

static void begin_gap(Entry *entry, G_GNUC_UNUSED void *data)
{
    roster_begin_gap(&entry->roster, freshness_confirmed_at(entry->catalog->freshness));
}

static void on_event(ZkEvent event, G_GNUC_UNUSED const char *path, void *data)
{
    Catalog *catalog = data;
    if (event != ZK_EVENT_DISCONNECTED || !catalog->in_sync)
        return;
    catalog->in_sync = false;
    entries_each(catalog, begin_gap, NULL);
    keeper_note_change(catalog->keeper);
}

static bool is_in_use(const char *path, void *data)
{
    const Catalog *catalog = data;
    return notifier_is_heard(catalog->notifier, path);
}

void intake_start(Catalog *catalog)
{
    static const MirrorHandlers handlers = {
        .put = on_put,
        .removed = on_removed,
        .synced = on_synced,
        .loaded = on_loaded,
        .is_leaf = is_leaf,
        .is_in_use = is_in_use,
    };
    zk_listen(catalog->zk, on_event, catalog);
    catalog->mirror = mirror_new(catalog->zk, catalog->root, &handlers, catalog);
}
