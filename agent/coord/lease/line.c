/* Locks and elections: a line of sequential nodes, named as Curator names them.
 *
 * Every step follows from a listing of the path. Replies come in order, so a listing shows every
 * node whose creation was answered before it; and a watch on a node that has gone meanwhile fails,
 * which asks for another. So one listing at a time serves all of the path's leases. */
#include "lease.h"

/* Curator begins a name with "_c_" and a UUID. Half of ours is the same throughout a process. */
#define MARK_LENGTH 18
/* Of the lines that we have stood in, so many are remembered for lines_sweep(). */
#define MAX_JOINED 1024

char *line_mark_new(void)
{
    g_autofree char *uuid = g_uuid_string_random();
    return g_strdup_printf("_c_%.*s", MARK_LENGTH, uuid);
}

static void on_watch_set(const ZkReply *reply, void *data)
{
    g_autoptr(Site) site = data;
    Session *session = site->coord->owner;
    if (reply->result == ZK_OK)
        return;
    if (reply->result == ZK_NO_NODE)
        site_advance(site);
    else if (!session_interrupted(session, reply))
        site_revisit(site);
}

static void watch_blocker(Site *site, const char *name)
{
    Session *session = site->coord->owner;
    g_autofree char *path = g_strconcat(site->path, "/", name, NULL);
    if (zk_is_watching(session_zk(session), path))
        return;
    if (!zk_can_watch(session_zk(session), path)) {
        site_revisit(site);
        return;
    }
    /* Not zk_exists(), whose watch would stay for ever if the node has gone. */
    zk_get(session_zk(session), path, true, on_watch_set, site_ref(site));
}

static void join(Lease *lease)
{
    Coord *coord = lease->site->coord;
    if (g_hash_table_size(coord->joined) >= MAX_JOINED)
        g_hash_table_remove_all(coord->joined);
    g_hash_table_add(coord->joined, g_strdup(lease->site->path));

    g_autofree char *uuid = g_uuid_string_random();
    g_free(lease->prefix);
    lease->prefix =
        g_strconcat(coord->mark, uuid + MARK_LENGTH, "-", rule_for(lease->recipe)->marker, NULL);
    g_autofree char *path = g_strconcat(lease->site->path, "/", lease->prefix, NULL);
    lease_create_node(lease, path, ZK_SEQUENTIAL | ZK_WITH_PARENTS);
}

static bool is_searching(const Lease *lease)
{
    return lease->node_state == NODE_UNSURE && !lease->node;
}

/* The reply to its creation was lost: the node is ours if it is there. */
static void adopt(Lease *lease, const ZkReply *reply)
{
    lease_forget_node(lease);
    for (size_t i = 0; i < reply->child_count && !lease->node; i++) {
        if (g_str_has_prefix(reply->children[i], lease->prefix)) {
            lease->node = g_strconcat(lease->site->path, "/", reply->children[i], NULL);
            lease->node_state = NODE_MADE;
        }
    }
    lease_settle(lease);
}

/* True if the lease has yet to join the line. */
static bool take_step(Lease *lease, const Lineup *lineup)
{
    Site *site = lease->site;
    const Rule *rule = rule_for(lease->recipe);
    g_autoptr(GError) error = NULL;
    if (!lineup_admits(lineup, rule, &error)) {
        g_prefix_error(&error, "%s: ", site->path);
        lease_fail(lease, error);
        return false;
    }
    const Place *place = lease->node ? lineup_find(lineup, strrchr(lease->node, '/') + 1) : NULL;
    if (!place) {
        /* Two families that find the path empty both join, and the next listing refuses both. */
        lease_forget_node(lease);
        site->vetted = rule->family;
        join(lease);
        return true;
    }
    if (!place->blocker)
        lease_offer(lease);
    else if (lease_block(lease))
        watch_blocker(site, place->blocker->name);
    return false;
}

/* A restored backup can bring back a node that we deleted, and its session with it. Nobody else
 * would ever remove it. */
static void remove_strays(const Site *site, const ZkReply *listing)
{
    g_autoptr(GHashTable) known = g_hash_table_new(g_str_hash, g_str_equal);
    for (const GList *link = site->leases.head; link; link = link->next) {
        const Lease *lease = link->data;
        if (lease->node)
            g_hash_table_add(known, strrchr(lease->node, '/') + 1);
    }
    for (size_t i = 0; i < listing->child_count; i++) {
        const char *name = listing->children[i];
        if (!g_str_has_prefix(name, site->coord->mark) || g_hash_table_contains(known, name))
            continue;
        g_autofree char *path = g_strconcat(site->path, "/", name, NULL);
        zk_delete(session_zk(site->coord->owner), path, ZK_ANY_VERSION, NULL, NULL);
    }
}

static void on_listed(const ZkReply *reply, void *data)
{
    g_autoptr(Site) site = data;
    g_autoptr(GError) error = NULL;
    if (!site_take_listing(site, reply, &error))
        return;
    bool listed = !error;
    g_autoptr(Lineup) lineup =
        listed ? lineup_new(reply->children, reply->child_count, &error) : NULL;
    if (listed && !lineup)
        g_prefix_error(&error, "%s: ", site->path);
    site->vetted = lineup && lineup->count ? lineup->places[0].rule->family : FAMILY_NONE;

    bool joined = false;
    g_autoptr(GPtrArray) leases = site_leases(site);
    for (unsigned i = 0; i < leases->len; i++) {
        Lease *lease = leases->pdata[i];
        if (is_searching(lease) && listed)
            adopt(lease, reply);
        else if (is_searching(lease))
            site_revisit(site);
        if (!lease_needs_step(lease))
            continue;
        if (lineup)
            joined |= take_step(lease, lineup);
        else
            lease_fail(lease, error);
    }
    remove_strays(site, reply);
    if (joined)
        site_advance(site);
}

static void list(Site *site)
{
    if (site->listing)
        return;
    site->listing = true;
    zk_children(session_zk(site->coord->owner), site->path, false, on_listed, site_ref(site));
}

void lines_sweep(Coord *coord)
{
    const char *path;
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, coord->joined);
    while (g_hash_table_iter_next(&iterator, (void **)&path, NULL)) {
        g_autoptr(Site) site = site_obtain(coord, &line_kind, path);
        list(site);
    }
}

static void line_advance(Site *site)
{
    bool wanted = false;
    for (GList *link = site->leases.head; link; link = link->next) {
        Lease *lease = link->data;
        /* An unknown path is listed first: even a moment's node could upset its other users. */
        if (lease_needs_step(lease) && lease->node_state == NODE_NONE &&
            site->vetted == rule_for(lease->recipe)->family)
            join(lease);
        wanted |= lease->state == LEASE_WAITING || is_searching(lease);
    }
    if (wanted)
        list(site);
}

const SiteKind line_kind = { .advance = line_advance };
