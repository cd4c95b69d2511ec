#include "tree.h"

#include <zkside/base/text.h>

#include <stddef.h>

#define ALL_FLAGS 0x1ffffu

struct Tree {
    Node *root;
    GString *path; /* the root's, then that of the node last asked about */
    size_t root_length;
};

static Node *node_from_name(void *name)
{
    return name ? (Node *)((char *)name - offsetof(Node, name)) : NULL;
}

static Node *node_new(Node *parent, const char *name)
{
    size_t size = strlen(name) + 1;
    Node *node = g_malloc0(MAX(sizeof(Node), offsetof(Node, name) + size));
    node->parent = parent;
    memcpy(node->name, name, size);
    return node;
}

static void node_free(void *name)
{
    Node *node = node_from_name(name);
    if (node->has_branch) {
        g_clear_pointer(&node->branch->children, g_hash_table_unref);
        g_free(node->branch);
    }
    g_free(node);
}

static GHashTable *node_children(const Node *node)
{
    return node->has_branch ? node->branch->children : NULL;
}

Tree *tree_new(const char *root)
{
    Tree *tree = g_new(Tree, 1);
    tree->root = node_new(NULL, "");
    tree->path = g_string_new(g_str_equal(root, "/") ? "" : root);
    tree->root_length = tree->path->len;
    return tree;
}

void tree_free(Tree *tree)
{
    node_free(tree->root->name);
    g_string_free(tree->path, true);
    g_free(tree);
}

Node *tree_root(const Tree *tree)
{
    return tree->root;
}

/* Goes down `path` for as long as `step` finds a child. `*whole` is whether it got to the end. */
static Node *descend(Node *node, const char *path, Node *(*step)(Node *, const char *), bool *whole)
{
    g_autofree char *copy = g_strdup(path);
    *whole = false;
    for (char *rest = *copy ? copy : NULL; rest;) {
        Node *child = step(node, strsep(&rest, "/"));
        if (!child)
            return node;
        node = child;
    }
    *whole = true;
    return node;
}

Node *tree_find(const Tree *tree, const char *path)
{
    bool whole;
    Node *node = descend(tree->root, path, node_find_child, &whole);
    return whole ? node : NULL;
}

Node *tree_find_absolute(const Tree *tree, const char *path)
{
    if (strncmp(path, tree->path->str, tree->root_length) != 0)
        return NULL;
    path += tree->root_length;
    if (*path == '/')
        return tree_find(tree, path + 1);
    return *path ? NULL : tree->root;
}

Node *tree_find_nearest(const Tree *tree, const char *path)
{
    return descend(tree->root, path, node_find_child, &(bool){ false });
}

Node *tree_ensure(Tree *tree, const char *path)
{
    return descend(tree->root, path, node_ensure_child, &(bool){ false });
}

const char *tree_absolute_path(Tree *tree, const Node *node)
{
    g_string_truncate(tree->path, tree->root_length);
    for (; node->parent; node = node->parent) {
        g_string_insert(tree->path, (gssize)tree->root_length, node->name);
        g_string_insert_c(tree->path, (gssize)tree->root_length, '/');
    }
    return tree->path->len > 0 ? tree->path->str : "/";
}

const char *tree_path(Tree *tree, const Node *node)
{
    return node->parent ? tree_absolute_path(tree, node) + tree->root_length + 1 : "";
}

Branch *node_branch(Node *node)
{
    if (!node->has_branch) {
        Branch *branch = g_new0(Branch, 1);
        branch->modified_zxid = node->modified_zxid;
        node->branch = branch;
        node->has_branch = true;
    }
    return node->branch;
}

int64_t *node_modified_zxid(Node *node)
{
    return node->has_branch ? &node->branch->modified_zxid : &node->modified_zxid;
}

Node *node_find_child(Node *node, const char *name)
{
    GHashTable *children = node_children(node);
    return children ? node_from_name(g_hash_table_lookup(children, name)) : NULL;
}

static unsigned hash_name(const void *name)
{
    return (unsigned)text_hash(name, strlen(name), 0);
}

Node *node_ensure_child(Node *node, const char *name)
{
    Node *child = node_find_child(node, name);
    if (child)
        return child;
    Branch *branch = node_branch(node);
    if (!branch->children)
        branch->children = g_hash_table_new_full(hash_name, g_str_equal, node_free, NULL);
    child = node_new(node, name);
    child->list_mark = branch->list_mark;
    g_hash_table_add(branch->children, child->name);
    return child;
}

unsigned node_child_count(const Node *node)
{
    return node_children(node) ? g_hash_table_size(node_children(node)) : 0;
}

unsigned node_depth(const Node *node)
{
    unsigned depth = 0;
    while ((node = node->parent))
        depth++;
    return depth;
}

Node *node_find_above(Node *node, unsigned flags)
{
    while (node && !node_has(node, flags))
        node = node->parent;
    return node;
}

void node_each_child(Node *node, NodeVisitor visit, void *data)
{
    if (!node_children(node))
        return;
    unsigned count = 0;
    g_autofree void **names = g_hash_table_get_keys_as_array(node_children(node), &count);
    for (unsigned i = 0; i < count; i++)
        visit(node_from_name(names[i]), data);
}

bool node_release(Node *node)
{
    if (!node->parent || node->flags != 0 || node_child_count(node) > 0)
        return false;
    return g_hash_table_remove(node_children(node->parent), node->name);
}

void node_set(Node *node, unsigned flags)
{
    node->flags = (node->flags | flags) & ALL_FLAGS;
}

void node_clear(Node *node, unsigned flags)
{
    node->flags = node->flags & ~flags & ALL_FLAGS;
}
