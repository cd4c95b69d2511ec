/* Which of a mirror's nodes have work to be done, and in what order.
 *
 * A node is *behind* while its work belongs to a load, or to catching up after a gap. Work that it
 * uncovers, such as reading its children, is behind too. A subtree is *settled* when nothing in it
 * is behind. Live changes do not count, so a subtree settles however busy the tree is, and they go
 * first, so they never wait for a long load. */
#pragma once

#include "tree.h"

typedef struct WorkQueue WorkQueue;

/* `settled` is called for each node whose subtree has just settled, deepest first. */
WorkQueue *work_queue_new(NodeVisitor settled, void *data);
void work_queue_free(WorkQueue *queue);

/* `work` is some of NODE_WANTS, or none to mark the work that it already has as behind. */
void work_queue_add(WorkQueue *queue, Node *node, unsigned work, bool behind);
/* The next node, or NULL. Its work may have been called off since it was queued. */
Node *work_queue_next(WorkQueue *queue);
/* Ends a step of a node's work, and queues it again if there is more. The node and its ancestors
 * may be freed. */
void work_queue_end_step(WorkQueue *queue, Node *node);

bool node_is_settled(const Node *node);
bool node_can_start(const Node *node);
