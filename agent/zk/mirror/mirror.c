/* Every node has a data watch, and every node that may get children has a child watch too. An event
 * marks what its node wants and puts the node in the work queue. A node has one call out at a time,
 * so a burst of events costs one call.
 *
 *   The node wants   Because                              The call, and what follows
 *   a read           it is new, changed, or differs       getData; `put`, and a first list
 *   a list           its children changed                 getChildren; a read of each new child
 *   a stat           it is followed and missing           exists; a read once it is there
 *                    the session has reconnected          exists; a list if its children changed
 *   removal          its parent has gone                  none; `removed`
 *
 * A node is removed when its watch says so, or when a call finds it missing. A child that a list
 * lacks is read first, since the list may be older than the child.
 *
 * A *gap* lasts from a lost connection until the watches that it held back have fired. What went
 * during a gap is reported as not `live`. The mirror is *synced* when there is no gap and its root
 * has settled (see work_queue.h). */
#include "audit.h"
#include "child_lists.h"
#include "work_queue.h"

#include <zkside/base/duration.h>
#include <zkside/mirror.h>

#define MAX_CALLS 256
#define MAX_DEPTH 100
#define REFUSED_RETRY_MS SECONDS(3)
#define REFUSED_RETRY_MS_EACH 10

struct Mirror {
    Zk *zk;
    MirrorHandlers handlers;
    void *data;
    Tree *tree;
    WorkQueue *queue;
    ChildLists *lists;
    Audit *audit;
    GQueue asked;        /* the nodes whose calls are out, oldest first */
    GHashTable *refused; /* the nodes with NODE_REFUSED */
    Timer *next_slice, *retry_refused;
    bool in_gap;
    bool synced_is_due; /* something has fallen behind since the owner was last told `synced` */
};

static uint64_t repairs;

static void advance(void *data);

static void end_step(Node *node, void *data)
{
    Mirror *mirror = data;
    work_queue_end_step(mirror->queue, node);
    advance(mirror);
}

static void on_settled(Node *node, void *data)
{
    Mirror *mirror = data;
    if (!node->parent)
        mirror->synced_is_due = true;
    bool first_load = node_has(node, NODE_FOLLOWED) && !node_has(node, NODE_LOADED);
    if (!first_load && !node_has(node, NODE_OPENING))
        return;
    if (first_load)
        node_set(node, NODE_LOADED);
    node_clear(node, NODE_LEAF | NODE_OPENING);
    if (mirror->handlers.loaded)
        mirror->handlers.loaded(tree_path(mirror->tree, node), mirror->data);
}

/* Refused nodes */

static void set_refused(Mirror *mirror, Node *node, bool refused)
{
    if (refused) {
        node_set(node, NODE_REFUSED);
        g_hash_table_add(mirror->refused, node);
        timer_ensure(mirror->retry_refused, REFUSED_RETRY_MS);
    } else if (node_has(node, NODE_REFUSED)) {
        node_clear(node, NODE_REFUSED);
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
        work_queue_add(mirror->queue, node, NODE_WANTS_READ, false);
    timer_start(mirror->retry_refused, REFUSED_RETRY_MS + count * REFUSED_RETRY_MS_EACH);
    advance(mirror);
}

/* Removing nodes */

/* Drops what is known and wanted of a node. It is freed when its present step ends. */
static void forget(Mirror *mirror, Node *node)
{
    set_refused(mirror, node, false);
    node_clear(node, NODE_PRESENT | NODE_LISTED | NODE_LEAF | NODE_EDITED | NODE_WANTS);
}

typedef struct {
    WorkQueue *queue;
    bool live;
} SubtreeRemoval;

static void want_removal(Node *node, void *data)
{
    const SubtreeRemoval *removal = data;
    work_queue_add(removal->queue, node, NODE_WANTS_REMOVAL, !removal->live);
}

/* Its children follow on later turns. */
static void remove_node(Mirror *mirror, Node *node, bool live)
{
    node_each_child(node, want_removal, &(SubtreeRemoval){ mirror->queue, live });
    if (node_has(node, NODE_PRESENT))
        mirror->handlers.removed(tree_path(mirror->tree, node), live, mirror->data);
    forget(mirror, node);
    if (node_has(node, NODE_FOLLOWED))
        work_queue_add(mirror->queue, node, NODE_WANTS_STAT, !live);
}

static bool remove_if_wanted(Mirror *mirror, Node *node)
{
    bool wanted = node_has(node, NODE_WANTS_REMOVAL);
    if (wanted)
        remove_node(mirror, node, !node_has(node, NODE_BEHIND));
    return wanted;
}

/* Reading again */

/* Reads a subtree as if it had no watch. */
static void read_afresh(Node *node, void *data)
{
    Mirror *mirror = data;
    if (node_is_covered(node) && node->flags != 0) {
        node_clear(node, NODE_LISTED);
        work_queue_add(mirror->queue, node, NODE_WANTS_READ, true);
    }
    node_each_child(node, read_afresh, data);
}

/* For a node that has changed with no event. Reading it sets its watches again. */
static void repair(Mirror *mirror, Node *node)
{
    repairs++;
    node_clear(node, NODE_LISTED);
    work_queue_add(mirror->queue, node, NODE_WANTS_READ, false);
}

static void on_audit_difference(Node *node, void *mirror)
{
    repair(mirror, node);
    advance(mirror);
}

static bool is_in_use(const char *path, void *data)
{
    const Mirror *mirror = data;
    return mirror->handlers.is_in_use && mirror->handlers.is_in_use(path, mirror->data);
}

/* Lists of children */

static Node *on_child_listed(Node *parent, const char *name, void *data)
{
    Mirror *mirror = data;
    if (mirror->handlers.wants && !node_find_child(parent, name) &&
        !mirror->handlers.wants(tree_path(mirror->tree, parent), name, mirror->data))
        return NULL;
    Node *child = node_ensure_child(parent, name);
    remove_if_wanted(mirror, child); /* it has gone and come back */
    /* A child that was followed before its parent has yet to be reported as that parent's child. */
    bool behind = node_has(parent, NODE_BEHIND);
    if (!node_has(child, NODE_PRESENT | NODE_READING) || (behind && node_has(child, NODE_FOLLOWED)))
        work_queue_add(mirror->queue, child, NODE_WANTS_READ, behind);
    return child;
}

static void on_child_unlisted(Node *child, void *data)
{
    Mirror *mirror = data;
    if (!node_has(child, NODE_PRESENT) || node_has(child, NODE_WANTS | NODE_BUSY))
        return;
    if (!node_has(child, NODE_REFUSED))
        repair(mirror, child);
    work_queue_add(mirror->queue, child, NODE_WANTS_READ, node_has(child->parent, NODE_BEHIND));
}

/* Calls and their replies */

static void take_failure(Mirror *mirror, Node *node, unsigned work, const ZkReply *reply)
{
    if (reply->result == ZK_NO_NODE) {
        remove_node(mirror, node, !node_has(node, NODE_BEHIND));
        /* Only a stat leaves a watch on a missing node; the events that follow are newer. */
        if (work == NODE_WANTS_STAT)
            node_clear(node, NODE_WANTS_STAT);
    } else if (zk_result_is_unanswered(reply->result)) {
        work_queue_add(mirror->queue, node, work, zk_result_is_cut_off(reply->result));
    } else {
        set_refused(mirror, node, true);
        node_clear(node, NODE_LISTED | NODE_LEAF | NODE_WANTS_LIST);
        node_set(node, NODE_PRESENT);
        mirror->handlers.put(tree_path(mirror->tree, node), reply, mirror->data);
    }
}

/* The node that a reply is about. NULL if there is no more to do about the reply. */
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
    end_step(node, mirror);
    return NULL;
}

static bool stays_leaf(Mirror *mirror, const Node *node, const char *path, const ZkStat *stat)
{
    return !zk_stat_had_children(stat) && !node_has(node, NODE_FOLLOWED | NODE_OPENING) &&
           mirror->handlers.is_leaf && mirror->handlers.is_leaf(path, mirror->data);
}

static void on_read(const ZkReply *reply, void *data)
{
    Mirror *mirror = data;
    Node *node = take_reply(mirror, NODE_WANTS_READ, reply);
    if (!node)
        return;
    if (node_has(node, NODE_REFUSED)) {
        set_refused(mirror, node, false);
        node_set(node, NODE_OPENING);
        work_queue_add(mirror->queue, node, 0, true);
    }
    node_set(node, reply->stat.version != 0 ? NODE_PRESENT | NODE_EDITED : NODE_PRESENT);
    if (!node_has(node, NODE_OPENING))
        node_clear(node, NODE_LEAF);
    *node_modified_zxid(node) = reply->stat.modified_zxid;
    const char *path = tree_path(mirror->tree, node);
    mirror->handlers.put(path, reply, mirror->data);
    if (reply->stat.owner == 0 && !node_has(node, NODE_LISTED) && node_depth(node) < MAX_DEPTH)
        node_set(node, stays_leaf(mirror, node, path, &reply->stat)
                           ? NODE_LEAF
                           : NODE_LISTED | NODE_WANTS_LIST);
    end_step(node, mirror);
}

static void on_list(const ZkReply *reply, void *data)
{
    Mirror *mirror = data;
    Node *node = take_reply(mirror, NODE_WANTS_LIST, reply);
    if (!node)
        return;
    if (mirror->handlers.listed)
        mirror->handlers.listed(tree_path(mirror->tree, node), reply, mirror->data);
    child_lists_compare(mirror->lists, node, reply);
}

static void on_stat(const ZkReply *reply, void *data)
{
    Mirror *mirror = data;
    Node *node = take_reply(mirror, NODE_WANTS_STAT, reply);
    if (!node)
        return;
    if (!node_has(node, NODE_PRESENT) || reply->stat.modified_zxid != *node_modified_zxid(node))
        node_set(node, NODE_WANTS_READ);
    if (node_has(node, NODE_LISTED) && node->has_branch) {
        if (reply->stat.children_zxid < node->branch->children_zxid)
            read_afresh(node, mirror);
        else if (reply->stat.children_zxid > node->branch->children_zxid)
            node_set(node, NODE_WANTS_LIST);
    }
    end_step(node, mirror);
}

static void start_call(Mirror *mirror, Node *node)
{
    const char *path = tree_absolute_path(mirror->tree, node);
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

/* Does a slice of the work that is due, and comes back for the rest. */
static void advance(void *data)
{
    Mirror *mirror = data;
    if (!zk_status(mirror->zk)->connected)
        return;
    int64_t end = loop_slice_end();
    for (Node *node; mirror->asked.length < MAX_CALLS && (node = work_queue_next(mirror->queue));) {
        if (!remove_if_wanted(mirror, node) && node_can_start(node))
            start_call(mirror, node);
        else
            work_queue_end_step(mirror->queue, node);
        if (loop_slice_is_over(end)) {
            timer_ensure(mirror->next_slice, 0);
            break;
        }
    }
    if (mirror->synced_is_due && mirror_is_synced(mirror)) {
        mirror->synced_is_due = false;
        if (mirror->handlers.synced)
            mirror->handlers.synced(mirror->data);
    }
}

/* Events */

/* An ensemble that was restored from a backup takes our session back once its zxid has passed ours,
 * and fires no watch for what went back in time. So parents are compared, and edited nodes read. */
static void verify(Node *node, void *data)
{
    Mirror *mirror = data;
    if (node_has(node, NODE_EDITED))
        node_set(node, NODE_WANTS_READ);
    if (node_has(node, NODE_LISTED))
        node_set(node, NODE_WANTS_STAT);
    if (node_has(node, NODE_WANTS | NODE_BUSY))
        work_queue_add(mirror->queue, node, 0, true);
    node_each_child(node, verify, data);
}

static void on_gap_closed(const ZkReply *reply, void *data)
{
    Mirror *mirror = data;
    if (reply->result == ZK_THROTTLED)
        zk_sync(mirror->zk, on_gap_closed, mirror);
    if (reply->result != ZK_OK)
        return;
    mirror->in_gap = !zk_status(mirror->zk)->connected;
    advance(mirror);
}

static void take_watch(Mirror *mirror, ZkEvent event, const char *path)
{
    Node *node = tree_find_absolute(mirror->tree, path);
    if (!node || !node_is_covered(node))
        return;
    if (event == ZK_EVENT_DELETED) {
        remove_node(mirror, node, !mirror->in_gap);
        work_queue_end_step(mirror->queue, node);
    } else if (event != ZK_EVENT_CHILDREN) {
        work_queue_add(mirror->queue, node, NODE_WANTS_READ, mirror->in_gap);
    } else if (node_has(node, NODE_LISTED)) {
        work_queue_add(mirror->queue, node, NODE_WANTS_LIST, mirror->in_gap);
    }
}

static void on_event(ZkEvent event, const char *path, void *data)
{
    Mirror *mirror = data;
    switch (event) {
    case ZK_EVENT_NEW_SESSION:
        mirror->in_gap = false;
        read_afresh(tree_root(mirror->tree), mirror);
        break;
    case ZK_EVENT_RECONNECTED:
        zk_sync(mirror->zk, on_gap_closed, mirror);
        verify(tree_root(mirror->tree), mirror);
        break;
    case ZK_EVENT_DISCONNECTED:
    case ZK_EVENT_EXPIRED:
        mirror->in_gap = mirror->synced_is_due = true;
        break;
    default:
        take_watch(mirror, event, path);
    }
    advance(mirror);
}

/* The owner's calls */

Mirror *mirror_new(Zk *zk, const char *root, const MirrorHandlers *handlers, void *data)
{
    static const ChildListHandlers list_handlers = {
        .listed = on_child_listed,
        .unlisted = on_child_unlisted,
        .step_ended = end_step,
        .yielded = advance,
    };
    static const AuditHandlers audit_handlers = { .differs = on_audit_difference,
                                                  .is_in_use = is_in_use };
    Mirror *mirror = g_new(Mirror, 1);
    *mirror = (Mirror){
        .zk = zk,
        .handlers = *handlers,
        .data = data,
        .tree = tree_new(root),
        .queue = work_queue_new(on_settled, mirror),
        .lists = child_lists_new(&list_handlers, mirror),
        .refused = g_hash_table_new(NULL, NULL),
        .next_slice = timer_new(advance, mirror),
        .retry_refused = timer_new(retry_refused, mirror),
        .in_gap = !zk_status(zk)->connected,
        .synced_is_due = true,
    };
    mirror->audit = audit_new(zk, mirror->tree, &audit_handlers, mirror);
    zk_listen(zk, on_event, mirror);
    return mirror;
}

void mirror_free(Mirror *mirror)
{
    if (!mirror)
        return;
    audit_free(mirror->audit);
    child_lists_free(mirror->lists);
    work_queue_free(mirror->queue);
    tree_free(mirror->tree);
    g_hash_table_unref(mirror->refused);
    timer_free(mirror->next_slice);
    timer_free(mirror->retry_refused);
    g_free(mirror);
}

void mirror_follow(Mirror *mirror, const char *path)
{
    Node *node = tree_ensure(mirror->tree, path);
    if (node_has(node, NODE_FOLLOWED))
        return;
    node_set(node, node_has(node, NODE_LEAF) ? NODE_FOLLOWED | NODE_OPENING : NODE_FOLLOWED);
    /* An owner that picks children has to be shown the list, and asked about it, again. */
    if (mirror->handlers.wants)
        node_clear(node, NODE_LISTED);
    work_queue_add(mirror->queue, node, NODE_WANTS_READ, true);
    timer_ensure(mirror->next_slice, 0);
}

static void drop_descendant(Node *node, void *data);

static void drop_subtree(Mirror *mirror, Node *node)
{
    node_each_child(node, drop_descendant, mirror);
    if (node_has(node, NODE_PRESENT))
        zk_unwatch(mirror->zk, tree_absolute_path(mirror->tree, node));
    forget(mirror, node);
}

static void drop_descendant(Node *node, void *data)
{
    if (node_has(node, NODE_FOLLOWED))
        return;
    drop_subtree(data, node);
    node_release(node);
}

void mirror_unfollow(Mirror *mirror, const char *path)
{
    Node *node = tree_find(mirror->tree, path);
    if (!node || !node_has(node, NODE_FOLLOWED))
        return;
    node_clear(node, NODE_FOLLOWED | NODE_LOADED);
    audit_forget_use(mirror->audit, path);
    if (!node_has(node, NODE_PRESENT))
        zk_unwatch(mirror->zk, tree_absolute_path(mirror->tree, node));
    /* If the owner picks children, a followed ancestor need not want this one. Its list asks. */
    if (!node_is_covered(node) || mirror->handlers.wants) {
        drop_subtree(mirror, node);
        if (node->parent && node_has(node->parent, NODE_LISTED))
            work_queue_add(mirror->queue, node->parent, NODE_WANTS_LIST, false);
    }
    work_queue_end_step(mirror->queue, node);
    timer_ensure(mirror->next_slice, 0);
}

bool mirror_open_leaf(Mirror *mirror, const char *path)
{
    Node *node = node_find_above(tree_find_nearest(mirror->tree, path), NODE_LEAF);
    if (node && !node_has(node, NODE_OPENING)) {
        node_set(node, NODE_OPENING | NODE_LISTED);
        work_queue_add(mirror->queue, node, NODE_WANTS_LIST, true);
        timer_ensure(mirror->next_slice, 0);
    }
    return node != NULL;
}

void mirror_note_use(Mirror *mirror, const char *path)
{
    audit_note_use(mirror->audit, path);
}

bool mirror_is_loaded(const Mirror *mirror, const char *path)
{
    /* If the owner picks children, a loaded ancestor says nothing of what lies below it. */
    const Node *node =
        mirror->handlers.wants
            ? tree_find(mirror->tree, path)
            : node_find_above(tree_find_nearest(mirror->tree, path), NODE_LOADED | NODE_OPENING);
    return node && node_has(node, NODE_LOADED) && !node_has(node, NODE_OPENING);
}

bool mirror_is_refused(const Mirror *mirror, const char *path)
{
    const Node *node = tree_find(mirror->tree, path);
    return node && node_has(node, NODE_REFUSED);
}

bool mirror_is_synced(const Mirror *mirror)
{
    return !mirror->in_gap && node_is_settled(tree_root(mirror->tree));
}

bool mirror_covers(const Mirror *mirror, const char *path)
{
    return node_has(tree_root(mirror->tree), NODE_FOLLOWED) ||
           node_is_covered(tree_find_nearest(mirror->tree, path));
}

uint64_t mirror_repair_count(void)
{
    return repairs;
}
