/* A watch can be lost. Since ZOOKEEPER-4799, a server uses a watch up without sending its event if
 * the node's ACL does not let the session read it at that moment. A change of ACL fires no watch
 * either. So each mirrored node is read again now and then, with no watch, and its stat is
 * compared with what the mirror has.
 *
 * One timer serves all of the agent's mirrors, and makes one read at each tick. At that pace a
 * large registry takes hours, so the order matters:
 *
 * - A *parent* is a node whose children are watched, or a followed node that is missing. One read
 *   of it shows whether a child has come or gone. Every other node is a *leaf*.
 * - A *round* visits the parents, or the leaves, of one subtree in the tree's order. It
 *   remembers only the last path that it visited, so the tree may change under it.
 * - Each mirror has two rounds over its whole tree, and two over each subtree that is in use. Its
 *   root alone always counts as in use, since that is where a new name would show.
 * - Rounds of one sort wait in a *lane*. The lanes take turns, and those for what is in use get two
 *   turns in three. A lane with nothing due gives its turn away. */
#include "audit.h"

#include "work_queue.h"

#include <zkside/base/duration.h>

#define TICK_MS 600
/* The rest between two rounds, which keeps a small registry from being read at the full pace. */
#define REST_MS SECONDS(5)
/* A long round lets the next in its lane go on after this many reads. */
#define READS_IN_A_ROW 16
/* Bounds the work of a tick when many rounds have nothing to read. */
#define TRIES_PER_LANE 32
#define IN_USE_FOR MINUTES(15)

typedef enum {
    LANE_USED_PARENTS,
    LANE_USED_LEAVES,
    LANE_ALL_PARENTS,
    LANE_ALL_LEAVES,
    LANE_COUNT,
} AuditLane;

static const AuditLane turns[] = {
    LANE_USED_PARENTS, LANE_USED_LEAVES, LANE_ALL_PARENTS,
    LANE_USED_PARENTS, LANE_USED_LEAVES, LANE_ALL_LEAVES,
};

typedef struct AuditedSubtree AuditedSubtree;

typedef struct {
    GList link;
    AuditedSubtree *subtree;
    AuditLane lane;
    char *last; /* relative to the subtree; NULL before the first read */
    unsigned reads;
    int64_t not_before;
} AuditRound;

struct AuditedSubtree {
    Audit *audit;
    char *path;
    int64_t used_at;
    GList link; /* in `by_last_use` */
    AuditRound parents, leaves;
};

struct Audit {
    Zk *zk;
    Tree *tree;
    AuditHandlers handlers;
    void *data;
    AuditedSubtree *whole, *root_alone;
    GHashTable *used;   /* path to AuditedSubtree */
    GQueue by_last_use; /* the same, the latest first */
    bool reading;
};

static struct {
    GQueue lanes[LANE_COUNT];
    size_t turn;
    Timer *timer; /* NULL while there is no audit */
} schedule;

/* Finding a round's next node */

static bool is_audited(const Node *node, bool parents)
{
    /* The mirror tries a refused node again by itself. */
    if (!node_has(node, NODE_PRESENT | NODE_FOLLOWED) || node_has(node, NODE_REFUSED))
        return false;
    return parents == (node_has(node, NODE_LISTED) || !node_has(node, NODE_PRESENT));
}

/* The node to read after the one at `last`, a path relative to `top`. NULL at the round's end. */
static Node *next_node(Node *top, const char *last, bool parents)
{
    if (!last && is_audited(top, parents))
        return top;
    if (!top->has_branch)
        return NULL;
    g_auto(GStrv) parts = g_strsplit(last ? last : "", "/", 2);
    const char *after = parts[0] ? parts[0] : "";
    Node *current = node_find_child(top, after);
    Node *found = current ? next_node(current, parts[1] ? parts[1] : "", parents) : NULL;
    for (unsigned i = node_index_after(top, after); !found && i < node_child_count(top); i++)
        found = next_node(top->branch->children[i], NULL, parents);
    return found;
}

/* Comparing */

static bool differs(Node *node, const ZkReply *reply)
{
    if (reply->result == ZK_NO_NODE)
        return node_has(node, NODE_PRESENT);
    if (reply->result != ZK_OK)
        return reply->result == ZK_NOT_AUTHORISED;
    if (!node_has(node, NODE_PRESENT) || stamp_from_stat(&reply->stat) != *node_stamp(node))
        return true;
    if (node_has(node, NODE_LISTED))
        return reply->stat.children_zxid != node_branch(node)->children_zxid;
    return node_has(node, NODE_LEAF) && zk_stat_had_children(&reply->stat);
}

/* A server sends the event for a change before any reply that shows the change. So a node that has
 * no work by now has heard of everything that this reply shows, unless a watch was lost. */
static void on_read(const ZkReply *reply, void *data)
{
    Audit *audit = data;
    audit->reading = false;
    Node *node = tree_find_absolute(audit->tree, reply->path);
    if (node && node_has(node, NODE_PRESENT | NODE_FOLLOWED) && !node_lags(node) &&
        !node_has(node, NODE_WANTS | NODE_BUSY | NODE_REFUSED) && differs(node, reply))
        audit->handlers.differs(node, audit->data);
}

/* Taking turns */

/* True if it made a read. */
static bool advance_round(AuditRound *round)
{
    const AuditedSubtree *subtree = round->subtree;
    Audit *audit = subtree->audit;
    if (loop_now() < round->not_before || audit->reading || !zk_status(audit->zk)->connected)
        return false;
    Node *top = tree_find(audit->tree, subtree->path);
    bool parents = round == &subtree->parents;
    Node *node = NULL;
    if (subtree == audit->root_alone)
        node = !round->last && is_audited(top, parents) ? top : NULL;
    else if (top)
        node = next_node(top, round->last, parents);
    g_clear_pointer(&round->last, g_free);
    if (!node) {
        round->not_before = loop_now() + REST_MS;
        return false;
    }
    const char *below = tree_path(audit->tree, node) + strlen(subtree->path);
    round->last = g_strdup(*below == '/' ? below + 1 : below);
    audit->reading = true;
    zk_get(audit->zk, tree_absolute_path(audit->tree, node), false, on_read, audit);
    return true;
}

static void drop_if_unused(AuditedSubtree *subtree)
{
    Audit *audit = subtree->audit;
    if (subtree == audit->whole || subtree == audit->root_alone)
        return;
    if (!tree_find(audit->tree, subtree->path) ||
        (loop_now() - subtree->used_at > IN_USE_FOR &&
         !audit->handlers.is_in_use(subtree->path, audit->data)))
        g_hash_table_remove(audit->used, subtree->path);
}

static bool advance_lane(GQueue *lane)
{
    for (unsigned tries = MIN(lane->length, TRIES_PER_LANE); tries > 0; tries--) {
        AuditRound *round = lane->head->data;
        bool read = advance_round(round);
        if (!read || ++round->reads % READS_IN_A_ROW == 0)
            g_queue_push_tail_link(lane, g_queue_pop_head_link(lane));
        if (read)
            return true;
        drop_if_unused(round->subtree);
    }
    return false;
}

static void tick(G_GNUC_UNUSED void *data)
{
    timer_start(schedule.timer, TICK_MS);
    for (size_t i = 0; i < G_N_ELEMENTS(turns); i++)
        if (advance_lane(&schedule.lanes[turns[schedule.turn++ % G_N_ELEMENTS(turns)]]))
            return;
}

static void round_init(AuditRound *round, AuditedSubtree *subtree, AuditLane lane)
{
    *round = (AuditRound){
        .link.data = round, .subtree = subtree, .lane = lane, .not_before = loop_now() + REST_MS
    };
    g_queue_push_tail_link(&schedule.lanes[lane], &round->link);
}

static void round_clear(AuditRound *round)
{
    g_queue_unlink(&schedule.lanes[round->lane], &round->link);
    g_free(round->last);
}

static AuditedSubtree *subtree_new(Audit *audit, const char *path, AuditLane parents,
                                   AuditLane leaves)
{
    AuditedSubtree *subtree = g_new(AuditedSubtree, 1);
    *subtree = (AuditedSubtree){ .audit = audit, .path = g_strdup(path), .link.data = subtree };
    round_init(&subtree->parents, subtree, parents);
    round_init(&subtree->leaves, subtree, leaves);
    return subtree;
}

static void subtree_free(void *data)
{
    AuditedSubtree *subtree = data;
    round_clear(&subtree->parents);
    round_clear(&subtree->leaves);
    g_free(subtree->path);
    g_free(subtree);
}

static void used_subtree_free(void *data)
{
    AuditedSubtree *subtree = data;
    g_queue_unlink(&subtree->audit->by_last_use, &subtree->link);
    subtree_free(subtree);
}

Audit *audit_new(Zk *zk, Tree *tree, const AuditHandlers *handlers, void *data)
{
    Audit *audit = g_new(Audit, 1);
    *audit = (Audit){
        .zk = zk,
        .tree = tree,
        .handlers = *handlers,
        .data = data,
        .whole = subtree_new(audit, "", LANE_ALL_PARENTS, LANE_ALL_LEAVES),
        .root_alone = subtree_new(audit, "", LANE_USED_PARENTS, LANE_USED_LEAVES),
        .used = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, used_subtree_free),
    };
    if (!schedule.timer)
        schedule.timer = timer_new(tick, NULL);
    timer_ensure(schedule.timer, TICK_MS);
    return audit;
}

void audit_free(Audit *audit)
{
    g_hash_table_unref(audit->used);
    subtree_free(audit->whole);
    subtree_free(audit->root_alone);
    g_free(audit);
    if (g_queue_is_empty(&schedule.lanes[LANE_ALL_PARENTS]))
        g_clear_pointer(&schedule.timer, timer_free);
}

void audit_note_use(Audit *audit, const char *path)
{
    AuditedSubtree *subtree = g_hash_table_lookup(audit->used, path);
    if (subtree) {
        g_queue_unlink(&audit->by_last_use, &subtree->link);
    } else {
        subtree = subtree_new(audit, path, LANE_USED_PARENTS, LANE_USED_LEAVES);
        g_hash_table_insert(audit->used, subtree->path, subtree);
    }
    g_queue_push_head_link(&audit->by_last_use, &subtree->link);
    subtree->used_at = loop_now();
}

size_t audit_last_used(const Audit *audit, const char **paths, size_t limit)
{
    size_t count = 0;
    for (GList *link = audit->by_last_use.head; link && count < limit; link = link->next)
        paths[count++] = ((const AuditedSubtree *)link->data)->path;
    return count;
}

void audit_forget_use(Audit *audit, const char *path)
{
    g_hash_table_remove(audit->used, path);
}
