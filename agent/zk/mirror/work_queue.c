#include "work_queue.h"

/* Holds no memory once it is empty, and a third of what a GQueue would during a load. */
typedef struct {
    GPtrArray *nodes;
    unsigned next;
} NodeQueue;

/* A node whose work turns pressing is not looked for in `later`: it waits in both. It may lie there
 * until the load ends, which must not hold up its live changes. */
struct WorkQueue {
    NodeQueue live, urgent, later;
    NodeVisitor caught_up;
    void *data;
};

static void push(NodeQueue *waiting, Node *node)
{
    if (!waiting->nodes)
        waiting->nodes = g_ptr_array_new();
    g_ptr_array_add(waiting->nodes, node);
}

static Node *pop_oldest(NodeQueue *waiting)
{
    Node *node = waiting->nodes->pdata[waiting->next++];
    if (waiting->next * 2 >= waiting->nodes->len) {
        g_ptr_array_remove_range(waiting->nodes, 0, waiting->next);
        waiting->next = 0;
    }
    return node;
}

static Node *pop_newest(NodeQueue *waiting)
{
    return g_ptr_array_steal_index(waiting->nodes, waiting->nodes->len - 1);
}

WorkQueue *work_queue_new(NodeVisitor caught_up, void *data)
{
    WorkQueue *queue = g_new(WorkQueue, 1);
    *queue = (WorkQueue){ .caught_up = caught_up, .data = data };
    return queue;
}

void work_queue_free(WorkQueue *queue)
{
    g_clear_pointer(&queue->live.nodes, g_ptr_array_unref);
    g_clear_pointer(&queue->urgent.nodes, g_ptr_array_unref);
    g_clear_pointer(&queue->later.nodes, g_ptr_array_unref);
    g_free(queue);
}

bool node_is_settled(const Node *node)
{
    return !node_has(node, NODE_BEHIND) && (!node->has_branch || node->branch->behind == 0);
}

bool node_lags(Node *node)
{
    return node_find_above(node, NODE_BEHIND) != NULL;
}

bool node_is_urgent(Node *node)
{
    return node_has(node, NODE_BEHIND) &&
           (!node->parent || node_has(node, NODE_LEADS) || node_find_above(node, NODE_ASKED));
}

bool node_can_start(const Node *node)
{
    unsigned startable = node_has(node, NODE_COOLING) ? NODE_WANTS & ~NODE_WANTS_LIST : NODE_WANTS;
    return node_has(node, startable) && !node_has(node, NODE_BUSY);
}

static void fall_behind(Node *node)
{
    if (node_has(node, NODE_BEHIND))
        return;
    node_set(node, NODE_BEHIND);
    while ((node = node->parent))
        node->branch->behind++;
}

void work_queue_catch_up(WorkQueue *queue, Node *node)
{
    if (!node_has(node, NODE_BEHIND))
        return;
    node_clear(node, NODE_BEHIND);
    for (Node *above = node->parent; above; above = above->parent)
        above->branch->behind--;
    queue->caught_up(node, queue->data);
}

static void enqueue(Node *node, void *data)
{
    WorkQueue *queue = data;
    if (!node_can_start(node))
        return;
    NodeQueue *waiting = !node_has(node, NODE_BEHIND) ? &queue->live
                         : node_is_urgent(node)       ? &queue->urgent
                                                      : &queue->later;
    unsigned flag = waiting == &queue->later ? NODE_QUEUED_LATER : NODE_QUEUED_PRESSING;
    if (!node_has(node, flag))
        push(waiting, node);
    node_set(node, flag);
}

void work_queue_add(WorkQueue *queue, Node *node, unsigned work, bool behind)
{
    node_set(node, work);
    if (behind)
        fall_behind(node);
    enqueue(node, queue);
}

void work_queue_hurry(WorkQueue *queue, Node *node, unsigned flag)
{
    node_set(node, flag);
    enqueue(node, queue);
    if (flag == NODE_ASKED && !node_is_settled(node))
        node_each_child(node, enqueue, queue);
}

Node *work_queue_next(WorkQueue *queue, bool only_pressing)
{
    NodeQueue *waiting = queue->live.nodes     ? &queue->live
                         : queue->urgent.nodes ? &queue->urgent
                                               : &queue->later;
    if (!waiting->nodes || (waiting == &queue->later && only_pressing))
        return NULL;
    Node *node = waiting == &queue->later ? pop_newest(waiting) : pop_oldest(waiting);
    node_clear(node, waiting == &queue->later ? NODE_QUEUED_LATER : NODE_QUEUED_PRESSING);
    if (waiting->nodes->len == 0)
        g_clear_pointer(&waiting->nodes, g_ptr_array_unref);
    return node;
}

void work_queue_end_step(WorkQueue *queue, Node *node)
{
    enqueue(node, queue);
    if (!node_has(node, NODE_WANTS | NODE_BUSY))
        work_queue_catch_up(queue, node);
    for (Node *parent = node->parent; node_release(node); parent = node->parent)
        node = parent;
}
