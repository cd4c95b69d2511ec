/* Claims on the items of a SimpleDistributedQueue.
 *
 * The claim on qn-N is the ephemeral node taken-N beside it. Java consumers skip that name, and it
 * sorts after the items, so they rarely meet it. It also keeps the path from being reaped, after
 * which numbers would start again and an acknowledgement could delete a newer item. */
#include "lease.h"

#define CLAIM_PREFIX "taken-"
/* A listing serves one further claim per this many items. That keeps the cost of a claim level as
 * the queue grows; the price is that, in a long queue, a returned item is seen a little late. */
#define ITEMS_PER_USE 64

char *queue_item_name(int32_t item)
{
    return g_strdup_printf(QUEUE_ITEM_PREFIX "%010d", item);
}

static char *item_path(const Lease *lease)
{
    g_autofree char *name = queue_item_name(lease->item);
    return g_strconcat(lease->site->path, "/", name, NULL);
}

static bool parse_name(const char *name, const char *prefix, int32_t *item)
{
    return g_str_has_prefix(name, prefix) && sequence_parse(name + strlen(prefix), item);
}

static int newest_first(const void *left, const void *right)
{
    int32_t a = *(const int32_t *)left, b = *(const int32_t *)right;
    return (a < b) - (a > b);
}

static GArray *unclaimed_items(const Site *site, const ZkReply *reply)
{
    g_autoptr(GHashTable) claimed = g_hash_table_new(NULL, NULL);
    int32_t item;
    for (size_t i = 0; i < reply->child_count; i++)
        if (parse_name(reply->children[i], CLAIM_PREFIX, &item))
            g_hash_table_add(claimed, GINT_TO_POINTER(item));
    /* Our own claims that are still on their way. */
    for (const GList *link = site->leases.head; link; link = link->next) {
        const Lease *lease = link->data;
        if (lease->node)
            g_hash_table_add(claimed, GINT_TO_POINTER(lease->item));
    }

    GArray *items = g_array_new(false, false, sizeof item);
    for (size_t i = 0; i < reply->child_count; i++)
        if (parse_name(reply->children[i], QUEUE_ITEM_PREFIX, &item) &&
            !g_hash_table_contains(claimed, GINT_TO_POINTER(item)))
            g_array_append_val(items, item);
    g_array_sort(items, newest_first);
    return items;
}

static bool claim_oldest(Lease *lease)
{
    GArray *items = lease->site->backlog.items;
    if (items->len == 0)
        return false;
    lease->item = g_array_index(items, int32_t, items->len - 1);
    g_array_set_size(items, items->len - 1);
    g_autofree char *path =
        g_strdup_printf("%s/" CLAIM_PREFIX "%010d", lease->site->path, lease->item);
    lease_create_node(lease, path, 0);
    return true;
}

static void on_item_read(const ZkReply *reply, void *data)
{
    g_autoptr(Lease) lease = data;
    lease->calling = false;
    if (session_interrupted(lease_session(lease), reply))
        return;
    if (lease->state == LEASE_WAITING && reply->result == ZK_OK) {
        g_clear_pointer(&lease->content, g_bytes_unref);
        lease->content = g_bytes_new(reply->data, reply->length);
        lease_offer(lease);
        return;
    }
    /* Most likely someone took it between our listing and our claim. */
    lease->discard = true;
    lease->site->backlog.uses = 0;
    if (reply->result != ZK_OK && reply->result != ZK_NO_NODE) {
        g_autoptr(GError) error = reply_to_error(reply);
        lease_fail(lease, error);
    }
    lease_settle(lease);
}

static bool wants_item(const Lease *lease)
{
    return lease_needs_step(lease) && lease->node_state == NODE_NONE;
}

static void on_queue_awaited(const ZkReply *reply, void *data)
{
    g_autoptr(Site) site = data;
    if (session_interrupted(site->coord->owner, reply))
        return;
    if (reply->result != ZK_NO_NODE)
        site_advance(site);
}

static void list(Site *site, bool watch);

static void await_items(Site *site, const ZkReply *listing)
{
    Session *session = site->coord->owner;
    if (zk_is_watching(session_zk(session), site->path))
        return;
    if (!zk_can_watch(session_zk(session), site->path))
        site_revisit(site);
    else if (listing->result == ZK_NO_NODE)
        zk_exists(session_zk(session), site->path, true, on_queue_awaited, site_ref(site));
    else
        list(site, true);
}

static void on_listed(const ZkReply *reply, void *data)
{
    g_autoptr(Site) site = data;
    g_autoptr(GError) error = NULL;
    if (!site_take_listing(site, reply, &error))
        return;
    g_clear_pointer(&site->backlog.items, g_array_unref);
    site->backlog.items = unclaimed_items(site, reply);

    bool waiting = false;
    g_autoptr(GPtrArray) leases = site_leases(site);
    for (unsigned i = 0; i < leases->len; i++) {
        Lease *lease = leases->pdata[i];
        if (wants_item(lease) && error)
            lease_fail(lease, error);
        else if (wants_item(lease) && !claim_oldest(lease))
            waiting |= lease_block(lease);
    }
    site->backlog.uses = site->backlog.items->len / ITEMS_PER_USE;
    if (site->backlog.uses > 0)
        site_revisit(site);
    if (waiting)
        await_items(site, reply);
}

static void list(Site *site, bool watch)
{
    site->listing = true;
    zk_children(session_zk(site->coord->owner), site->path, watch, on_listed, site_ref(site));
}

static void queue_advance(Site *site)
{
    bool wanted = false;
    for (GList *link = site->leases.head; link; link = link->next) {
        Lease *lease = link->data;
        if (lease_needs_step(lease) && lease->node_state == NODE_MADE) {
            g_autofree char *path = item_path(lease);
            lease->calling = true;
            zk_get(session_zk(site->coord->owner), path, false, on_item_read, lease_ref(lease));
        } else if (wants_item(lease) && site->backlog.uses > 0 && claim_oldest(lease)) {
            site->backlog.uses--;
        } else {
            wanted |= wants_item(lease);
        }
    }
    if (wanted && !site->listing)
        list(site, false);
}

const SiteKind queue_kind = { .advance = queue_advance };

typedef struct {
    Lease *lease;
    Caller caller;
    int64_t deadline;
} Acknowledgement;

static void acknowledgement_free(Acknowledgement *ack)
{
    lease_unref(ack->lease);
    g_free(ack);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Acknowledgement, acknowledgement_free)

static void delete_item(const GError *error, void *data);

static void on_item_deleted(const ZkReply *reply, void *data)
{
    g_autoptr(Acknowledgement) ack = data;
    Session *session = lease_session(ack->lease);
    if (session_interrupted(session, reply)) {
        int64_t deadline = ack->deadline;
        session_when_ready(session, deadline, delete_item, g_steal_pointer(&ack));
    } else if (reply->result == ZK_OK || reply->result == ZK_NO_NODE) {
        lease_end(ack->lease);
        caller_answer(&ack->caller, &(CoordReply){ 0 });
    } else {
        caller_fail_with(&ack->caller, reply);
    }
}

static void delete_item(const GError *error, void *data)
{
    g_autoptr(Acknowledgement) ack = data;
    Lease *lease = ack->lease;
    if (!lease_find_held(lease->site->coord, lease->id.text, &ack->caller))
        return;
    if (error) {
        caller_refuse(&ack->caller, error);
        return;
    }
    g_autofree char *path = item_path(lease);
    zk_delete(session_zk(lease_session(lease)), path, ZK_ANY_VERSION, on_item_deleted,
              g_steal_pointer(&ack));
}

void coord_acknowledge(Coord *coord, const char *id, CoordDone done, void *data)
{
    Caller caller = { done, data };
    Lease *lease = lease_find_held(coord, id, &caller);
    if (!lease)
        return;
    if (lease->recipe != RECIPE_CLAIM) {
        caller_fail(&caller, ERROR_INVALID, "the lease is no claim on a queue item; release it");
        return;
    }
    lease_extend(lease);
    Acknowledgement *ack = g_new(Acknowledgement, 1);
    *ack = (Acknowledgement){ lease_ref(lease), caller, session_deadline(coord->owner) };
    session_when_ready(coord->owner, ack->deadline, delete_item, ack);
}
