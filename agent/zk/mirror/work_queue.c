#include "work_queue.h"

/* Holds no memory once it is empty, and a third of what a GQueue would during a load. */
typedef struct {
    GPtrArray *nodes;
    unsigned next;
} NodeQueue;

struct WorkQueue {
    NodeQueue live, behind;
    NodeVisitor settled;
    void *data;
};

WorkQueue *work_queue_new(NodeVisitor settled, void *data)
{
    WorkQueue *queue = g_new(WorkQueue, 1);
    *queue = (WorkQueue){ .settled = settled, .data = data };
    return queue;
}

void work_queue_free(WorkQueue *queue)
{
    g_clear_pointer(&queue->live.nodes, g_ptr_array_unref);
    g_clear_pointer(&queue->behind.nodes, g_ptr_array_unref);
    g_free(queue);
}

bool node_is_settled(const Node *node)
{
    return !node_has(node, NODE_BEHIND) && (!node->has_branch || node->branch->behind == 0);
}

bool node_can_start(const Node *node)
{
    return node_has(node, NODE_WANTS_READ | NODE_WANTS_STAT | NODE_WANTS_REMOVAL) ||
           (node_has(node, NODE_WANTS_LIST) && !node_has(node, NODE_COOLING));
}

static void fall_behind(Node *node)
{
    if (node_has(node, NODE_BEHIND))
        return;
    node_set(node, NODE_BEHIND);
    while ((node = node->parent))
        node->branch->behind++;
}

static void catch_up(WorkQueue *queue, Node *node)
{
    node_clear(node, NODE_BEHIND);
    for (Node *above = node->parent; above; above = above->parent)
        above->branch->behind--;
    for (; node && node_is_settled(node); node = node->parent)
        queue->settled(node, queue->data);
}

static void enqueue(WorkQueue *queue, Node *node)
{
    if (node_has(node, NODE_QUEUED | NODE_BUSY) || !node_can_start(node))
        return;
    NodeQueue *waiting = node_has(node, NODE_BEHIND) ? &queue->behind : &queue->live;
    node_set(node, NODE_QUEUED);
    if (!waiting->nodes)
        waiting->nodes = g_ptr_array_new();
    g_ptr_array_add(waiting->nodes, node);
}

void work_queue_add(WorkQueue *queue, Node *node, unsigned work, bool behind)
{
    node_set(node, work);
    if (behind)
        fall_behind(node);
    enqueue(queue, node);
}

Node *work_queue_next(WorkQueue *queue)
{
    NodeQueue *waiting = queue->live.nodes ? &queue->live : &queue->behind;
    if (!waiting->nodes)
        return NULL;
    Node *node = waiting->nodes->pdata[waiting->next++];
    node_clear(node, NODE_QUEUED);
    if (waiting->next * 2 >= waiting->nodes->len) {
        g_ptr_array_remove_range(waiting->nodes, 0, waiting->next);
        waiting->next = 0;
    }
    if (waiting->nodes->len == 0)
        g_clear_pointer(&waiting->nodes, g_ptr_array_unref);
    return node;
}

void work_queue_end_step(WorkQueue *queue, Node *node)
{
    enqueue(queue, node);
    if (node_has(node, NODE_BEHIND) && !node_has(node, NODE_WANTS | NODE_BUSY))
        catch_up(queue, node);
    for (Node *parent = node->parent; node_release(node); parent = node->parent)
        node = parent;
}
