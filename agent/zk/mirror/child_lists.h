/* Compares lists of children with the tree. A list can have 20,000 names, so it is compared in
 * slices, during which its node is NODE_BUSY. After a long list the node is NODE_COOLING for a
 * moment, so that a burst of changes shares the next one. */
#pragma once

#include "tree.h"

#include <zkside/zk.h>

typedef struct ChildLists ChildLists;

typedef struct {
    /* The list has this name. Returns the child, or NULL if the tree is not to have it. The child
     * is `doubted` if its parent had NODE_DOUBTS when the list came. */
    Node *(*listed)(Node *parent, const char *name, bool doubted, void *data);
    /* The tree has this child, and the list lacks it. */
    void (*unlisted)(Node *child, bool doubted, void *data);
    /* The whole list has been compared; `step_ended` follows. */
    NodeVisitor compared;
    /* The node has stopped being busy, or cooling. */
    NodeVisitor step_ended;
    /* A slice has ended with more to come. */
    Callback yielded;
} ChildListHandlers;

ChildLists *child_lists_new(const ChildListHandlers *handlers, void *data);
void child_lists_free(ChildLists *lists);

/* The first slice, which is all of a short list, is done before it returns. `keeps_all` is
 * whether `listed` has returned a child for every name so far. */
void child_lists_compare(ChildLists *lists, Node *node, const ZkReply *reply, bool keeps_all);
