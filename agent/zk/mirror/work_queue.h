/* Which of a mirror's nodes have work to be done, and in what order.
 *
 * A node is *behind* while its work belongs to a load, or to catching up after a gap. Work that it
 * uncovers, such as reading its children, is behind too. A subtree is *settled* when nothing in it
 * is behind. Live changes do not count, so a subtree settles however busy the tree is.
 *
 * Work is done in this order:
 *
 * 1. Live changes, so that they never wait for a long load.
 * 2. *Urgent* work: what is behind in a subtree that a caller has asked for, or on the way to one.
 * 3. The rest of what is behind, the newest first. That finishes one subtree before it starts the
 *    next, and keeps the queue short.
 *
 * The first two are *pressing*. */
#pragma once

#include "tree.h"

typedef struct WorkQueue WorkQueue;

/* `caught_up` is called for each node that has just stopped being behind. */
WorkQueue *work_queue_new(NodeVisitor caught_up, void *data);
void work_queue_free(WorkQueue *queue);

/* `work` is some of NODE_WANTS, or none to mark the work that it already has as behind. */
void work_queue_add(WorkQueue *queue, Node *node, unsigned work, bool behind);
/* Sets NODE_ASKED or NODE_LEADS, and moves forward the work that this makes urgent. */
void work_queue_hurry(WorkQueue *queue, Node *node, unsigned flag);
/* The next node, or NULL; with `only_pressing`, one whose work is pressing. Its work may have
 * been done or called off since it was queued. */
Node *work_queue_next(WorkQueue *queue, bool only_pressing);
/* From here on, the work that the node still wants is live. */
void work_queue_catch_up(WorkQueue *queue, Node *node);
/* Ends a step of a node's work, and queues it again if there is more. The node and its ancestors
 * may be freed. */
void work_queue_end_step(WorkQueue *queue, Node *node);

bool node_is_settled(const Node *node);
/* Whether it is behind, or lies below a node that is, and so may be about to fall behind. */
bool node_lags(Node *node);
bool node_is_urgent(Node *node);
bool node_can_start(const Node *node);
