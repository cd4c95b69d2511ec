/* The mirror's picture of a subtree: names, and what is known and wanted of each node. */
#pragma once

#include <zkside/base/loop.h>
#include <zkside/zk.h>

typedef enum {
    /* What is known. */
    NODE_FOLLOWED = 1 << 0,
    NODE_LOADED = 1 << 1,  /* followed, and read whole once */
    NODE_PRESENT = 1 << 2, /* the owner has been told of it */
    NODE_LISTED = 1 << 3,  /* its children are watched, or about to be listed again */
    NODE_LEAF = 1 << 4,    /* it could get children, but the owner chose not to watch for them */
    NODE_OPENING = 1 << 5, /* a leaf or refused node whose children are being read after all */
    NODE_EDITED = 1 << 6,  /* its data was changed after it was made */
    NODE_REFUSED = 1 << 7, /* unreadable, and so unwatched */

    /* What is to be done. */
    NODE_WANTS_READ = 1 << 8,
    NODE_WANTS_CHECK = 1 << 9, /* a read, unless its stamp is the same */
    NODE_WANTS_LIST = 1 << 10,
    NODE_WANTS_STAT = 1 << 11,
    NODE_WANTS_REMOVAL = 1 << 12, /* its parent has gone */
    NODE_WANTS =
        NODE_WANTS_READ | NODE_WANTS_CHECK | NODE_WANTS_LIST | NODE_WANTS_STAT | NODE_WANTS_REMOVAL,
    NODE_DOUBTS = 1 << 13, /* its children have no watches, and are to be read again after it */

    /* How far that work has got. */
    NODE_QUEUED_PRESSING = 1 << 14,
    NODE_QUEUED_LATER = 1 << 15,
    NODE_BUSY = 1 << 16,    /* a call is out, or a list is being compared */
    NODE_READING = 1 << 17, /* that call is a read */
    NODE_COOLING = 1 << 18, /* listed a moment ago */
    NODE_BEHIND = 1 << 19,  /* its work is part of a load or of catching up after a gap */

    /* Who waits for that work. */
    NODE_ASKED = 1 << 20, /* a caller wants its subtree */
    NODE_LEADS = 1 << 21, /* a caller wants something below it */
} NodeFlags;

typedef struct Tree Tree;
typedef struct Node Node;

/* Only nodes that may have children pay for this. */
typedef struct {
    Node **children; /* sorted by key */
    unsigned count, capacity;
    uint64_t stamp;
    int64_t children_zxid; /* as of its last list */
    unsigned creations;    /* likewise, and changes when a child is made; 0 before a first list */
    unsigned behind;       /* descendants with NODE_BEHIND */
    bool list_mark;        /* flips with each list */
} Branch;

/* There is one for each instance, so it is packed: with a UUID for a name, it fills one 48-byte
 * chunk of the heap. */
struct Node {
    Node *parent;
    union { /* read through node_branch() and node_stamp() */
        Branch *branch;
        uint64_t stamp;
    };
    unsigned flags : 22;
    bool has_branch : 1;
    bool list_mark : 1; /* differs from the parent's until it is found in the parent's list */
    char key[];         /* its name, packed; see tree.c */
};

/* `root` is absolute. All other paths are relative to it, unless named otherwise. */
Tree *tree_new(const char *root);
void tree_free(Tree *tree);

Node *tree_root(const Tree *tree);
/* NULL if the tree has no such node. */
Node *tree_find(const Tree *tree, const char *path);
/* Likewise, and NULL for a path outside the root. */
Node *tree_find_absolute(const Tree *tree, const char *path);
/* The node, or else its nearest ancestor. */
Node *tree_find_nearest(const Tree *tree, const char *path);
/* Makes the node and its ancestors if need be. */
Node *tree_ensure(Tree *tree, const char *path);
/* Each is valid until the next call of either. */
const char *tree_path(Tree *tree, const Node *node);
const char *tree_absolute_path(Tree *tree, const Node *node);

/* Makes the branch if need be. */
Branch *node_branch(Node *node);
/* Where the stamp of its last read is kept. */
uint64_t *node_stamp(Node *node);
/* A hash of all in a stat that tells one state of a node's data and ACL from another; never 0. The
 * zxids alone would not do, since an ensemble that is rebuilt or restored uses them again. */
uint64_t stamp_from_stat(const ZkStat *stat);
Node *node_find_child(Node *node, const char *name);
Node *node_ensure_child(Node *node, const char *name);
unsigned node_child_count(const Node *node);
/* The index in `children` of the first that comes after this name, which need not exist. */
unsigned node_index_after(const Node *node, const char *name);
/* Valid until the tree is next asked for a name or a path. */
const char *tree_name(Tree *tree, const Node *node);
unsigned node_depth(const Node *node);
/* The node itself or its nearest ancestor that has one of `flags`, or NULL. */
Node *node_find_above(Node *node, unsigned flags);

typedef void (*NodeVisitor)(Node *node, void *data);
/* `visit` may release the child that it is given, but add or remove no other. */
void node_each_child(Node *node, NodeVisitor visit, void *data);
/* Frees a node, other than the root, that has no flag and no child; true if it did. */
bool node_release(Node *node);

static inline bool node_has(const Node *node, unsigned flags)
{
    return (node->flags & flags) != 0;
}

/* Whether it lies in a followed subtree. */
static inline bool node_is_covered(Node *node)
{
    return node_find_above(node, NODE_FOLLOWED) != NULL;
}

void node_set(Node *node, unsigned flags);
void node_clear(Node *node, unsigned flags);
