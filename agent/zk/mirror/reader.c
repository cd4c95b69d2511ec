/* A node has one call out at a time, which coalesces bursts. A list only ever adds nodes: each one
 * leaves by its own watch, when reading it finds nothing, or after its parent. So a removal never
 * waits for a list, and a list can be compared in slices while other news arrives. */
#include "mirror_private.h"

#include <zkside/base/duration.h>

#define MAX_CALLS 256
#define MAX_DEPTH 100
/* A parent is listed again no sooner than 1 ms for this many children: 100 ms for 20,000. */
#define CHILDREN_PER_MS 200
#define REFUSED_RETRY_MS SECONDS(3)
#define REFUSED_RETRY_MS_EACH 10

/* A list of children: first compared in slices, then cooling down. */
typedef struct {
    GList link;
    Mirror *mirror;
    Node *node;
    Timer *timer;
    GBytes *storage;
    const char *const *names;
    size_t count, compared;
} Listing;

static void set_refused(Mirror *mirror, Node *node, bool refused)
{
    if (refused == node_has(node, NODE_REFUSED))
        return;
    node->flags ^= NODE_REFUSED;
    if (refused) {
        g_hash_table_add(mirror->refused, node);
        timer_ensure(mirror->retry_refused, REFUSED_RETRY_MS);
    } else {
        g_hash_table_remove(mirror->refused, node);
    }
}

static void retry_refused(void *data)
{
    Mirror *mirror = data;
    int64_t count = g_hash_table_size(mirror->refused);
    if (count == 0)
        return;
    GHashTableIter nodes;
    g_hash_table_iter_init(&nodes, mirror->refused);
    for (void *node; g_hash_table_iter_next(&nodes, &node, NULL);)
        agenda_want(&mirror->agenda, node, NODE_WANTS_READ, false);
    timer_start(mirror->retry_refused, REFUSED_RETRY_MS + count * REFUSED_RETRY_MS_EACH);
    reader_advance(mirror);
}

void reader_forget(Mirror *mirror, Node *node)
{
    set_refused(mirror, node, false);
    node_clear(node, NODE_PRESENT | NODE_LISTED | NODE_EDITED | NODE_WANTS);
}

typedef struct {
    Mirror *mirror;
    bool live;
} Removal;

static void want_removal(Node *node, void *data)
{
    const Removal *removal = data;
    agenda_want(&removal->mirror->agenda, node, NODE_WANTS_REMOVAL, !removal->live);
}

void reader_remove(Mirror *mirror, Node *node, bool live)
{
    node_each_child(node, want_removal, &(Removal){ mirror, live });
    if (node_has(node, NODE_PRESENT))
        mirror->handlers.removed(mirror_owner_path(mirror, node), live, mirror->data);
    reader_forget(mirror, node);
    if (node_has(node, NODE_FOLLOWED))
        agenda_want(&mirror->agenda, node, NODE_WANTS_STAT, !live);
}

static bool remove_if_wanted(Mirror *mirror, Node *node)
{
    bool wanted = node_has(node, NODE_WANTS_REMOVAL);
    if (wanted)
        reader_remove(mirror, node, !node_has(node, NODE_BEHIND));
    return wanted;
}

static void listing_free(Listing *listing)
{
    g_queue_unlink(&listing->mirror->listings, &listing->link);
    g_clear_pointer(&listing->storage, g_bytes_unref);
    timer_free(listing->timer);
    g_free(listing);
}

/* True when the whole list has been compared. */
static bool compare_slice(Listing *listing)
{
    Node *node = listing->node;
    int64_t end = loop_slice_end();
    while (listing->compared < listing->count && node_has(node, NODE_PRESENT)) {
        Mirror *mirror = listing->mirror;
        const char *name = listing->names[listing->compared++];
        if (mirror->handlers.wants && !tree_find(node, name) &&
            !mirror->handlers.wants(mirror_owner_path(mirror, node), name, mirror->data))
            continue;
        Node *child = node_child(node, name);
        remove_if_wanted(mirror, child); /* it has gone and come back */
        if (!node_has(child, NODE_PRESENT | NODE_READING))
            agenda_want(&mirror->agenda, child, NODE_WANTS_READ, node_has(node, NODE_BEHIND));
        if (listing->compared % 64 == 0 && loop_slice_is_over(end))
            return false;
    }
    return true;
}

static void continue_listing(void *data)
{
    Listing *listing = data;
    Mirror *mirror = listing->mirror;
    Node *node = listing->node;
    bool comparing = listing->storage != NULL;
    if (comparing && !compare_slice(listing)) {
        timer_start(listing->timer, 0);
    } else if (comparing && listing->count >= CHILDREN_PER_MS) {
        g_clear_pointer(&listing->storage, g_bytes_unref);
        timer_start(listing->timer, (int64_t)(listing->count / CHILDREN_PER_MS));
        node_set(node, NODE_COOLING);
        node_clear(node, NODE_BUSY);
        agenda_move_on(&mirror->agenda, node);
    } else {
        listing_free(listing);
        node_clear(node, comparing ? NODE_BUSY : NODE_COOLING);
        agenda_move_on(&mirror->agenda, node);
    }
    reader_advance(mirror);
}

/* The node stays busy until its list has been compared. */
static void start_listing(Mirror *mirror, Node *node, const ZkReply *reply)
{
    Listing *listing = g_new(Listing, 1);
    *listing = (Listing){
        .link.data = listing,
        .mirror = mirror,
        .node = node,
        .timer = timer_new(continue_listing, listing),
        .storage = g_bytes_ref(reply->storage),
        .names = reply->children,
        .count = reply->child_count,
    };
    g_queue_push_tail_link(&mirror->listings, &listing->link);
    node_set(node, NODE_BUSY);
    continue_listing(listing);
}

static void take_failure(Mirror *mirror, Node *node, unsigned work, const ZkReply *reply)
{
    if (reply->result == ZK_NO_NODE) {
        reader_remove(mirror, node, !node_has(node, NODE_BEHIND));
        /* Only a stat leaves a watch on a missing node; the events that follow are newer. */
        if (work == NODE_WANTS_STAT)
            node_clear(node, NODE_WANTS_STAT);
    } else if (zk_result_is_unanswered(reply->result)) {
        agenda_want(&mirror->agenda, node, work, zk_result_is_cut_off(reply->result));
    } else {
        set_refused(mirror, node, true);
        node_clear(node, NODE_LISTED | NODE_WANTS_LIST);
        if (reply->result == ZK_NOT_AUTHORISED) {
            node_set(node, NODE_PRESENT);
            mirror->handlers.put(mirror_relative_path(mirror, reply->path), reply, mirror->data);
        }
    }
}

/* Takes the oldest call off the wire. NULL if there is no more to do about its reply. */
static Node *take_reply(Mirror *mirror, unsigned work, const ZkReply *reply)
{
    Node *node = g_queue_pop_head(&mirror->asked);
    if (reply->result == ZK_CLOSED)
        return NULL;
    node_clear(node, NODE_BUSY | NODE_READING);
    if (node_is_covered(node)) {
        if (reply->result == ZK_OK)
            return node;
        take_failure(mirror, node, work, reply);
    }
    agenda_move_on(&mirror->agenda, node);
    reader_advance(mirror);
    return NULL;
}

static bool needs_list(Mirror *mirror, const Node *node, const char *path, const ZkStat *stat)
{
    if (stat->owner != 0 || node_has(node, NODE_LISTED) || node_depth(node) >= MAX_DEPTH)
        return false;
    return stat->child_count > 0 || !mirror->handlers.is_leaf ||
           !mirror->handlers.is_leaf(path, mirror->data);
}

static void on_read(const ZkReply *reply, void *data)
{
    Mirror *mirror = data;
    Node *node = take_reply(mirror, NODE_WANTS_READ, reply);
    if (!node)
        return;
    set_refused(mirror, node, false);
    node_set(node, NODE_PRESENT | (reply->stat.version != 0 ? NODE_EDITED : 0));
    const char *path = mirror_relative_path(mirror, reply->path);
    mirror->handlers.put(path, reply, mirror->data);
    if (needs_list(mirror, node, path, &reply->stat))
        node_set(node, NODE_LISTED | NODE_WANTS_LIST);
    agenda_move_on(&mirror->agenda, node);
    reader_advance(mirror);
}

static void on_list(const ZkReply *reply, void *data)
{
    Mirror *mirror = data;
    Node *node = take_reply(mirror, NODE_WANTS_LIST, reply);
    if (!node)
        return;
    node_branch(node)->children_zxid = reply->stat.children_zxid;
    if (mirror->handlers.listed)
        mirror->handlers.listed(mirror_relative_path(mirror, reply->path), reply, mirror->data);
    if (reply->child_count > 0) {
        start_listing(mirror, node, reply);
        return;
    }
    agenda_move_on(&mirror->agenda, node);
    reader_advance(mirror);
}

void reader_read_afresh(Node *node, void *data)
{
    Mirror *mirror = data;
    if (node_is_covered(node) && node->flags != 0) {
        node_clear(node, NODE_LISTED);
        agenda_want(&mirror->agenda, node, NODE_WANTS_READ, true);
    }
    node_each_child(node, reader_read_afresh, data);
}

static void on_stat(const ZkReply *reply, void *data)
{
    Mirror *mirror = data;
    Node *node = take_reply(mirror, NODE_WANTS_STAT, reply);
    if (!node)
        return;
    if (!node_has(node, NODE_PRESENT))
        node_set(node, NODE_WANTS_READ);
    if (node_has(node, NODE_LISTED) && node->branch) {
        if (reply->stat.children_zxid < node->branch->children_zxid)
            reader_read_afresh(node, mirror);
        else if (reply->stat.children_zxid > node->branch->children_zxid)
            node_set(node, NODE_WANTS_LIST);
    }
    agenda_move_on(&mirror->agenda, node);
    reader_advance(mirror);
}

static void start_call(Mirror *mirror, Node *node)
{
    const char *path = mirror_absolute_path(mirror, node);
    node_set(node, NODE_BUSY);
    g_queue_push_tail(&mirror->asked, node);
    if (node_has(node, NODE_WANTS_READ)) {
        node_clear(node, NODE_WANTS_READ);
        node_set(node, NODE_READING);
        zk_get(mirror->zk, path, true, on_read, mirror);
    } else if (node_has(node, NODE_WANTS_LIST) && !node_has(node, NODE_COOLING)) {
        node_clear(node, NODE_WANTS_LIST);
        zk_children(mirror->zk, path, true, on_list, mirror);
    } else {
        node_clear(node, NODE_WANTS_STAT);
        zk_exists(mirror->zk, path, node_has(node, NODE_FOLLOWED), on_stat, mirror);
    }
}

void reader_advance(void *data)
{
    Mirror *mirror = data;
    if (!zk_status(mirror->zk)->connected)
        return;
    int64_t end = loop_slice_end();
    for (Node *node; mirror->asked.length < MAX_CALLS && (node = agenda_next(&mirror->agenda));) {
        if (!remove_if_wanted(mirror, node) && node_can_start(node))
            start_call(mirror, node);
        else
            agenda_move_on(&mirror->agenda, node);
        if (loop_slice_is_over(end)) {
            timer_ensure(mirror->next_slice, 0);
            break;
        }
    }
    if (mirror->agenda.fell_behind && !mirror->in_gap && node_is_settled(mirror->root)) {
        mirror->agenda.fell_behind = false;
        if (mirror->handlers.synced)
            mirror->handlers.synced(mirror->data);
    }
}

void reader_init(Mirror *mirror)
{
    mirror->refused = g_hash_table_new(NULL, NULL);
    mirror->next_slice = timer_new(reader_advance, mirror);
    mirror->retry_refused = timer_new(retry_refused, mirror);
}

void reader_clear(Mirror *mirror)
{
    while (mirror->listings.head)
        listing_free(mirror->listings.head->data);
    timer_free(mirror->next_slice);
    timer_free(mirror->retry_refused);
    g_hash_table_unref(mirror->refused);
}
