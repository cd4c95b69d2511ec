/* Every node has a data watch, and every node that may get children has a child watch too. An event
 * marks what its node wants and puts the node in the work queue. A node has one call out at a time,
 * so a burst of events costs one call.
 *
 *   The node wants   Because                              The call, and what follows
 *   a read           it is new, changed, or differs       getData; `put`, and a first list
 *   a check          it has lost its watch                exists; a read if its stamp differs
 *   a list           its children changed                 getChildren; a read of each new child
 *   a stat           it is followed and missing           exists; a read once it is there
 *                    the session has reconnected          exists; a list if its children changed
 *   removal          its parent has gone                  none; `removed`
 *
 * A node is removed when its watch says so, or when a call finds it missing. A child that a list
 * lacks is read first, since the list may be older than the child.
 *
 * A new session has no watches, so everything is read again, from the top down: a node *doubts* its
 * children until its own list has come, and only then are they given work. So no turn of the loop
 * walks the whole tree, and no check, which would leave a watch, is made of a node known to be
 * gone.
 *
 * A *gap* lasts from a lost connection until the watches that it held back have fired. What went
 * during a gap is reported as not `live`. The mirror is *synced* when there is no gap and its root
 * has settled (see work_queue.h). One subtree is *current* when there is no gap, it has settled,
 * and none of its ancestors is behind. */
#include "audit.h"
#include "child_lists.h"
#include "work_queue.h"

#include <zkside/base/duration.h>
#include <zkside/mirror.h>

#define MAX_CALLS 256
/* Replies come in order, so each urgent call waits for all that are out. */
#define MAX_CALLS_BESIDE_URGENT 32
/* How many of the subtrees in use are urgent after a gap, without being asked for again. */
#define MAX_HURRIED_AFTER_GAP 128
#define MAX_CHANGE_SCORE 16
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
    GHashTable *failed;  /* the nodes whose last call ended with ZK_FAILED */
    Timer *next_slice, *retry_refused;
    unsigned until_urgent; /* the replies to come, up to that of the last urgent call */
    /* Up for each doubted node that had changed, down for each that had not. Above 0, a check would
     * most likely be wasted, so the read is made at once. */
    int change_score;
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

static bool is_current(const Mirror *mirror, Node *node)
{
    return !mirror->in_gap && node_is_settled(node) && !node_lags(node);
}

static void report_current(Mirror *mirror, const Node *node)
{
    if (mirror->handlers.current && !mirror->in_gap)
        mirror->handlers.current(node ? tree_path(mirror->tree, node) : NULL, mirror->data);
}

static void note_settled(Mirror *mirror, Node *node)
{
    if (!node->parent)
        mirror->synced_is_due = true;
    bool first_load = node_has(node, NODE_FOLLOWED) && !node_has(node, NODE_LOADED);
    if (first_load || node_has(node, NODE_OPENING)) {
        if (first_load)
            node_set(node, NODE_LOADED);
        node_clear(node, NODE_LEAF | NODE_OPENING);
        if (mirror->handlers.loaded)
            mirror->handlers.loaded(tree_path(mirror->tree, node), mirror->data);
    }
    if ((node->has_branch || node_has(node, NODE_ASKED | NODE_FOLLOWED)) &&
        is_current(mirror, node))
        report_current(mirror, node);
    node_clear(node, NODE_ASKED | NODE_LEADS);
}

static void on_caught_up(Node *node, void *data)
{
    Mirror *mirror = data;
    /* This can make current what had settled below it, and every path that its list lacks. */
    if (!node->parent || node_has(node, NODE_LEADS))
        report_current(mirror, NULL);
    for (; node && node_is_settled(node); node = node->parent)
        note_settled(mirror, node);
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
    g_hash_table_remove(mirror->failed, node);
    node_clear(node,
               NODE_PRESENT | NODE_LISTED | NODE_LEAF | NODE_EDITED | NODE_WANTS | NODE_DOUBTS);
    /* Otherwise they go when it settles, and those who wait are told. */
    if (node_is_settled(node))
        node_clear(node, NODE_ASKED | NODE_LEADS);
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

/* Reads a subtree as if it had no watch, starting with `work` for its top. */
static void doubt(Mirror *mirror, Node *node, unsigned work)
{
    if (!node_is_covered(node)) {
        for (unsigned i = 0; i < node_child_count(node); i++)
            doubt(mirror, node->branch->children[i], NODE_WANTS_READ);
        return;
    }
    node_clear(node, NODE_LISTED);
    if (node_child_count(node) > 0)
        node_set(node, NODE_DOUBTS);
    work_queue_add(mirror->queue, node, work, true);
}

/* For a node that will have no list to say which of its children are still there. */
static void doubt_unlisted_children(Mirror *mirror, Node *node)
{
    if (!node_has(node, NODE_DOUBTS))
        return;
    node_clear(node, NODE_DOUBTS);
    for (unsigned i = 0; i < node_child_count(node); i++)
        doubt(mirror, node->branch->children[i], NODE_WANTS_READ);
}

static bool can_be_checked(const Mirror *mirror, const Node *node)
{
    return mirror->handlers.unchanged && node_has(node, NODE_PRESENT) && !node->has_branch &&
           !node_has(node, NODE_FOLLOWED | NODE_OPENING | NODE_REFUSED);
}

static void score_change(Mirror *mirror, bool changed)
{
    int score = mirror->change_score + (changed ? 1 : -1);
    mirror->change_score = CLAMP(score, -MAX_CHANGE_SCORE, MAX_CHANGE_SCORE);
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

static Node *on_child_listed(Node *parent, const char *name, bool doubted, void *data)
{
    Mirror *mirror = data;
    if (mirror->handlers.wants && !node_find_child(parent, name) &&
        !mirror->handlers.wants(tree_path(mirror->tree, parent), name, mirror->data))
        return NULL;
    Node *child = node_ensure_child(parent, name);
    remove_if_wanted(mirror, child); /* it has gone and come back */
    if (doubted) {
        doubt(mirror, child, can_be_checked(mirror, child) ? NODE_WANTS_CHECK : NODE_WANTS_READ);
        return child;
    }
    /* A child that was followed before its parent has yet to be reported as that parent's child. */
    bool behind = node_has(parent, NODE_BEHIND);
    if (!node_has(child, NODE_PRESENT | NODE_READING) || (behind && node_has(child, NODE_FOLLOWED)))
        work_queue_add(mirror->queue, child, NODE_WANTS_READ, behind);
    return child;
}

static void on_child_unlisted(Node *child, bool doubted, void *data)
{
    Mirror *mirror = data;
    if (doubted)
        doubt(mirror, child, NODE_WANTS_READ);
    if (!node_has(child, NODE_PRESENT) || node_has(child, NODE_WANTS | NODE_BUSY))
        return;
    if (!node_has(child, NODE_REFUSED))
        repair(mirror, child);
    work_queue_add(mirror->queue, child, NODE_WANTS_READ, node_has(child->parent, NODE_BEHIND));
}

/* A change that came after the list is live, or a busy parent would never catch up. */
static void on_list_compared(Node *node, void *data)
{
    Mirror *mirror = data;
    if (!node_has(node, NODE_WANTS & ~NODE_WANTS_LIST))
        work_queue_catch_up(mirror->queue, node);
}

/* Calls and their replies */

static void take_failure(Mirror *mirror, Node *node, unsigned work, const ZkReply *reply)
{
    if (reply->result == ZK_NO_NODE) {
        /* Its watch would wait for ever. */
        if (work == NODE_WANTS_CHECK && !node_has(node, NODE_FOLLOWED))
            zk_unwatch(mirror->zk, reply->path);
        remove_node(mirror, node, !node_lags(node));
        /* A stat leaves a watch on a missing node; the events that follow are newer. */
        if (work == NODE_WANTS_STAT)
            node_clear(node, NODE_WANTS_STAT);
    } else if (zk_result_is_unanswered(reply->result) ||
               (reply->result == ZK_FAILED && g_hash_table_add(mirror->failed, node))) {
        /* A fault in the server or the library counts as a refusal only if it comes twice. */
        work_queue_add(mirror->queue, node, work, zk_result_is_cut_off(reply->result));
    } else {
        set_refused(mirror, node, true);
        node_clear(node, NODE_LISTED | NODE_LEAF | NODE_WANTS_LIST);
        node_set(node, NODE_PRESENT);
        *node_stamp(node) = 0;
        mirror->handlers.put(tree_path(mirror->tree, node), reply, mirror->data);
        doubt_unlisted_children(mirror, node);
    }
}

/* The node that a reply is about. NULL if there is no more to do about the reply. */
static Node *take_reply(Mirror *mirror, unsigned work, const ZkReply *reply)
{
    Node *node = g_queue_pop_head(&mirror->asked);
    if (mirror->until_urgent > 0)
        mirror->until_urgent--;
    if (reply->result == ZK_CLOSED)
        return NULL;
    node_clear(node, NODE_BUSY | NODE_READING);
    if (node_is_covered(node)) {
        if (reply->result == ZK_OK) {
            g_hash_table_remove(mirror->failed, node);
            return node;
        }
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
    uint64_t stamp = stamp_from_stat(&reply->stat);
    if (node_has(node, NODE_BEHIND) && can_be_checked(mirror, node))
        score_change(mirror, stamp != *node_stamp(node));
    if (node_has(node, NODE_REFUSED)) {
        set_refused(mirror, node, false);
        node_set(node, NODE_OPENING);
        work_queue_add(mirror->queue, node, 0, true);
    }
    node_set(node, reply->stat.version != 0 ? NODE_PRESENT | NODE_EDITED : NODE_PRESENT);
    if (!node_has(node, NODE_OPENING))
        node_clear(node, NODE_LEAF);
    *node_stamp(node) = stamp;
    if (!node_has(node, NODE_LISTED) && node->has_branch)
        node->branch->creations = 0;
    const char *path = tree_path(mirror->tree, node);
    mirror->handlers.put(path, reply, mirror->data);
    if (reply->stat.owner == 0 && !node_has(node, NODE_LISTED) && node_depth(node) < MAX_DEPTH)
        node_set(node, stays_leaf(mirror, node, path, &reply->stat)
                           ? NODE_LEAF
                           : NODE_LISTED | NODE_WANTS_LIST);
    if (!node_has(node, NODE_LISTED))
        doubt_unlisted_children(mirror, node);
    end_step(node, mirror);
}

static void on_check(const ZkReply *reply, void *data)
{
    Mirror *mirror = data;
    Node *node = take_reply(mirror, NODE_WANTS_CHECK, reply);
    if (!node)
        return;
    const ZkStat *stat = &reply->stat;
    if (can_be_checked(mirror, node) && stamp_from_stat(stat) == *node_stamp(node) &&
        !zk_stat_had_children(stat) &&
        mirror->handlers.unchanged(tree_path(mirror->tree, node), mirror->data)) {
        score_change(mirror, false);
        node_set(node, (stat->version != 0 ? NODE_EDITED : 0) | (stat->owner == 0 ? NODE_LEAF : 0));
    } else {
        node_set(node, NODE_WANTS_READ);
    }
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
    child_lists_compare(mirror->lists, node, reply, !mirror->handlers.wants);
}

static void on_stat(const ZkReply *reply, void *data)
{
    Mirror *mirror = data;
    Node *node = take_reply(mirror, NODE_WANTS_STAT, reply);
    if (!node)
        return;
    if (!node_has(node, NODE_PRESENT) || stamp_from_stat(&reply->stat) != *node_stamp(node))
        node_set(node, NODE_WANTS_READ);
    if (node_has(node, NODE_LISTED) && node->has_branch) {
        if (reply->stat.children_zxid < node->branch->children_zxid)
            doubt(mirror, node, NODE_WANTS_READ);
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
    if (node_is_urgent(node))
        mirror->until_urgent = mirror->asked.length;
    if (node_has(node, NODE_WANTS_READ | (mirror->change_score > 0 ? NODE_WANTS_CHECK : 0))) {
        node_clear(node, NODE_WANTS_READ | NODE_WANTS_CHECK);
        node_set(node, NODE_READING);
        zk_get(mirror->zk, path, true, on_read, mirror);
    } else if (node_has(node, NODE_WANTS_CHECK)) {
        node_clear(node, NODE_WANTS_CHECK);
        zk_exists(mirror->zk, path, true, on_check, mirror);
    } else if (node_has(node, NODE_WANTS_LIST) && !node_has(node, NODE_COOLING)) {
        node_clear(node, NODE_WANTS_LIST);
        zk_children(mirror->zk, path, true, on_list, mirror);
    } else {
        node_clear(node, NODE_WANTS_STAT);
        zk_exists(mirror->zk, path, node_has(node, NODE_FOLLOWED), on_stat, mirror);
    }
}

static Node *next_node(Mirror *mirror)
{
    /* The root's list is on the way to everything. */
    bool hurries = mirror->until_urgent > 0 || node_has(tree_root(mirror->tree), NODE_BUSY);
    unsigned out = mirror->asked.length;
    return out < MAX_CALLS
               ? work_queue_next(mirror->queue, hurries && out >= MAX_CALLS_BESIDE_URGENT)
               : NULL;
}

/* Does a slice of the work that is due, and comes back for the rest. */
static void advance(void *data)
{
    Mirror *mirror = data;
    if (!zk_status(mirror->zk)->connected)
        return;
    int64_t end = loop_slice_end();
    for (Node *node; (node = next_node(mirror));) {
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

static void hurry_those_in_use(Mirror *mirror)
{
    const char *paths[MAX_HURRIED_AFTER_GAP];
    size_t count = audit_last_used(mirror->audit, paths, G_N_ELEMENTS(paths));
    for (size_t i = 0; i < count; i++)
        mirror_hurry(mirror, paths[i]);
}

static void on_gap_closed(const ZkReply *reply, void *data)
{
    Mirror *mirror = data;
    if (reply->result == ZK_THROTTLED)
        zk_sync(mirror->zk, on_gap_closed, mirror);
    if (reply->result != ZK_OK)
        return;
    mirror->in_gap = !zk_status(mirror->zk)->connected;
    report_current(mirror, NULL);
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
        mirror->change_score = 0;
        doubt(mirror, tree_root(mirror->tree), NODE_WANTS_READ);
        hurry_those_in_use(mirror);
        break;
    case ZK_EVENT_RECONNECTED:
        zk_sync(mirror->zk, on_gap_closed, mirror);
        verify(tree_root(mirror->tree), mirror);
        hurry_those_in_use(mirror);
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
        .compared = on_list_compared,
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
        .queue = work_queue_new(on_caught_up, mirror),
        .lists = child_lists_new(&list_handlers, mirror),
        .refused = g_hash_table_new(NULL, NULL),
        .failed = g_hash_table_new(NULL, NULL),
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
    g_hash_table_unref(mirror->failed);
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
    if (!node_has(node, NODE_FOLLOWED)) {
        drop_subtree(data, node);
        node_release(node);
    } else if (node_lags(node->parent)) {
        /* It may be waiting for a list of its parent's, which will not come. */
        doubt(data, node, NODE_WANTS_READ);
    }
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

void mirror_hurry(Mirror *mirror, const char *path)
{
    Node *node = tree_find(mirror->tree, path);
    unsigned flag = node ? NODE_ASKED : NODE_LEADS;
    if (!node)
        node = tree_find_nearest(mirror->tree, path);
    if (node_has(node, flag) || (!node_lags(node) && (flag == NODE_LEADS || node_is_settled(node))))
        return;
    for (; node && node_is_covered(node); node = node->parent, flag = NODE_LEADS)
        work_queue_hurry(mirror->queue, node, flag);
    timer_ensure(mirror->next_slice, 0);
}

uint64_t mirror_stamp(const Mirror *mirror, const char *parent, const char *child)
{
    Node *node = tree_find(mirror->tree, parent);
    node = node ? node_find_child(node, child) : NULL;
    return node && node_has(node, NODE_PRESENT) ? *node_stamp(node) : 0;
}

void mirror_remember(Mirror *mirror, const char *parent, const char *child, uint64_t stamp)
{
    Node *node = node_ensure_child(tree_ensure(mirror->tree, parent), child);
    node_set(node, NODE_PRESENT);
    *node_stamp(node) = stamp;
}

void mirror_each_child(const Mirror *mirror, const char *path,
                       void (*visit)(const char *name, void *data), void *data)
{
    const Node *node = tree_find(mirror->tree, path);
    for (unsigned i = 0; node && i < node_child_count(node); i++)
        visit(tree_name(mirror->tree, node->branch->children[i]), data);
}

bool mirror_is_current(const Mirror *mirror, const char *path)
{
    Node *node = tree_find(mirror->tree, path);
    if (node)
        return node_is_covered(node) && is_current(mirror, node);
    node = tree_find_nearest(mirror->tree, path);
    return !mirror->in_gap && node_is_covered(node) && !node_lags(node);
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
