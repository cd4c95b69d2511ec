/* The mirror's picture of a subtree: names, and what is known and wanted of each node. */
#pragma once

#include <zkside/base/loop.h>

typedef enum {
    NODE_FOLLOWED = 1 << 0,
    NODE_LOADED = 1 << 1,  /* followed, and read whole once */
    NODE_PRESENT = 1 << 2, /* the owner has been told of it */
    NODE_LISTED = 1 << 3,  /* its children are watched, or about to be listed again */
    NODE_EDITED = 1 << 4,  /* its data was changed after it was made */
    NODE_REFUSED = 1 << 5, /* unreadable, and so unwatched */

    NODE_WANTS_READ = 1 << 6,
    NODE_WANTS_LIST = 1 << 7,
    NODE_WANTS_STAT = 1 << 8,
    NODE_WANTS_REMOVAL = 1 << 9, /* its parent has gone */
    NODE_QUEUED = 1 << 10,
    NODE_BUSY = 1 << 11,    /* a call is out, or a list is being compared */
    NODE_READING = 1 << 12, /* that call is a read */
    NODE_COOLING = 1 << 13, /* listed a moment ago */
    NODE_BEHIND = 1 << 14,  /* its work is part of a load or of catching up after a gap */

    NODE_WANTS = NODE_WANTS_READ | NODE_WANTS_LIST | NODE_WANTS_STAT | NODE_WANTS_REMOVAL,
} NodeFlags;

typedef struct Node Node;

/* Only nodes that may have children pay for this. */
typedef struct {
    GHashTable *children;  /* a set of their `name` fields; NULL before the first */
    int64_t children_zxid; /* as of its last list */
    size_t behind;         /* descendants with NODE_BEHIND */
} Branch;

/* With a UUID for a name, this fills one 64-byte chunk of the heap. */
struct Node {
    Node *parent;
    Branch *branch;
    uint16_t flags;
    char name[];
};

Node *tree_new(void);
void tree_free(Node *root);

/* The node at a relative path, or NULL. */
Node *tree_find(Node *root, const char *path);
/* Likewise, making it and its ancestors if need be. */
Node *tree_reach(Node *root, const char *path);
/* Whether the node at `path`, or any on the way to it, has one of `flags`. */
bool tree_path_has(Node *root, const char *path, unsigned flags);

Branch *node_branch(Node *node);
/* Makes the child if need be. */
Node *node_child(Node *node, const char *name);
/* Appends "/a/b" for the node b under a; nothing for the root. */
void node_append_path(const Node *node, GString *path);
unsigned node_depth(const Node *node);
/* Whether it or an ancestor is followed. */
bool node_is_covered(const Node *node);

typedef void (*NodeVisitor)(Node *node, void *data);
/* `visit` may release the child that it is given, but add or remove no other. */
void node_each_child(Node *node, NodeVisitor visit, void *data);
/* Frees a node, other than the root, that has no flag and no child; true if it did. */
bool node_release(Node *node);

static inline bool node_has(const Node *node, unsigned flags)
{
    return (node->flags & flags) != 0;
}

static inline void node_set(Node *node, unsigned flags)
{
    node->flags |= (uint16_t)flags;
}

static inline void node_clear(Node *node, unsigned flags)
{
    node->flags &= (uint16_t)~flags;
}
