#include "lease.h"

#define REVISIT_DELAY 500

static GHashTable *table_of(const Coord *coord, const SiteKind *kind)
{
    return kind == &queue_kind ? coord->queues : coord->lines;
}

static void on_revisit(void *data)
{
    g_autoptr(Site) site = data;
    site->revisit_due = false;
    site->backlog.uses = 0;
    site_advance(site);
}

Site *site_obtain(Coord *coord, const SiteKind *kind, const char *path)
{
    Site *site = g_hash_table_lookup(table_of(coord, kind), path);
    if (site)
        return site_ref(site);
    site = g_rc_box_new0(Site);
    site->coord = coord;
    site->kind = kind;
    site->path = g_strdup(path);
    site->revisit = timer_new(on_revisit, site);
    g_hash_table_insert(table_of(coord, kind), site->path, site);
    return site;
}

Site *site_ref(Site *site)
{
    return g_rc_box_acquire(site);
}

static void site_clear(void *data)
{
    Site *site = data;
    /* A watch on a queue that nobody adds to would otherwise count against the limit for ever. */
    Session *session = site->coord->owner;
    if (site->kind == &queue_kind && session_is_ready(session) &&
        zk_is_watching(session_zk(session), site->path)) {
        zk_unwatch(session_zk(session), site->path);
    }
    g_hash_table_remove(table_of(site->coord, site->kind), site->path);
    g_clear_pointer(&site->backlog.items, g_array_unref);
    timer_free(site->revisit);
    g_free(site->path);
}

void site_unref(Site *site)
{
    g_rc_box_release_full(site, site_clear);
}

void site_advance(Site *site)
{
    g_autoptr(Site) kept = site_ref(site);
    if (session_is_ready(kept->coord->owner))
        kept->kind->advance(kept);
}

bool site_take_listing(Site *site, const ZkReply *reply, GError **error)
{
    site->listing = false;
    if (session_interrupted(site->coord->owner, reply) || !session_is_ready(site->coord->owner))
        return false;
    if (reply->result != ZK_OK && reply->result != ZK_NO_NODE)
        g_propagate_error(error, reply_to_error(reply));
    return true;
}

void site_revisit(Site *site)
{
    if (site->revisit_due)
        return;
    site->revisit_due = true;
    timer_start(site_ref(site)->revisit, REVISIT_DELAY);
}

GPtrArray *site_leases(const Site *site)
{
    GPtrArray *leases = g_ptr_array_new_full(site->leases.length, (GDestroyNotify)lease_unref);
    for (const GList *link = site->leases.head; link; link = link->next)
        g_ptr_array_add(leases, lease_ref(link->data));
    return leases;
}

static void collect_site(G_GNUC_UNUSED void *path, void *site, void *sites)
{
    g_ptr_array_add(sites, site_ref(site));
}

static GPtrArray *all_sites(const Coord *coord)
{
    GPtrArray *sites = g_ptr_array_new_with_free_func((GDestroyNotify)site_unref);
    g_hash_table_foreach(coord->lines, collect_site, sites);
    g_hash_table_foreach(coord->queues, collect_site, sites);
    return sites;
}

void sites_advance(Coord *coord)
{
    g_autoptr(GPtrArray) sites = all_sites(coord);
    for (unsigned i = 0; i < sites->len; i++)
        site_advance(sites->pdata[i]);
}

void sites_wake(Coord *coord, const char *path)
{
    /* A queue watches its own path, and a line its children. */
    Site *queue = g_hash_table_lookup(coord->queues, path);
    if (queue)
        site_advance(queue);
    g_autofree char *parent = g_path_get_dirname(path);
    Site *line = g_hash_table_lookup(coord->lines, parent);
    if (line)
        site_advance(line);
}

void sites_cancel_revisits(Coord *coord)
{
    g_autoptr(GPtrArray) sites = all_sites(coord);
    for (unsigned i = 0; i < sites->len; i++) {
        Site *site = sites->pdata[i];
        if (site->revisit_due) {
            site->revisit_due = false;
            timer_stop(site->revisit);
            site_unref(site);
        }
    }
}
