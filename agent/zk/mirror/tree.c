#include "tree.h"

#include <zkside/base/text.h>

#include <stddef.h>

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
    if (node->branch)
        g_clear_pointer(&node->branch->children, g_hash_table_unref);
    g_free(node->branch);
    g_free(node);
}

static GHashTable *node_children(const Node *node)
{
    return node->branch ? node->branch->children : NULL;
}

static Node *node_find_child(Node *node, const char *name)
{
    GHashTable *children = node_children(node);
    return children ? node_from_name(g_hash_table_lookup(children, name)) : NULL;
}

Node *tree_new(void)
{
    Node *root = node_new(NULL, "");
    node_branch(root);
    return root;
}

void tree_free(Node *root)
{
    node_free(root->name);
}

/* Gathers the flags of the nodes passed in `*flags`. */
static Node *descend(Node *node, const char *path, Node *(*step)(Node *, const char *),
                     unsigned *flags)
{
    g_autofree char *copy = g_strdup(path);
    char *rest = *copy ? copy : NULL;
    while (node) {
        *flags |= node->flags;
        if (!rest)
            break;
        node = step(node, strsep(&rest, "/"));
    }
    return node;
}

Node *tree_find(Node *root, const char *path)
{
    return descend(root, path, node_find_child, &(unsigned){ 0 });
}

Node *tree_reach(Node *root, const char *path)
{
    return descend(root, path, node_child, &(unsigned){ 0 });
}

bool tree_path_has(Node *root, const char *path, unsigned flags)
{
    unsigned passed = root->flags;
    if (!(passed & flags))
        descend(root, path, node_find_child, &passed);
    return (passed & flags) != 0;
}

Branch *node_branch(Node *node)
{
    if (!node->branch)
        node->branch = g_new0(Branch, 1);
    return node->branch;
}

static unsigned hash_name(const void *name)
{
    return (unsigned)text_hash(name, strlen(name), 0);
}

Node *node_child(Node *node, const char *name)
{
    Node *child = node_find_child(node, name);
    if (child)
        return child;
    Branch *branch = node_branch(node);
    if (!branch->children)
        branch->children = g_hash_table_new_full(hash_name, g_str_equal, node_free, NULL);
    child = node_new(node, name);
    g_hash_table_add(branch->children, child->name);
    return child;
}

void node_append_path(const Node *node, GString *path)
{
    size_t start = path->len;
    for (; node->parent; node = node->parent) {
        g_string_insert(path, (gssize)start, node->name);
        g_string_insert_c(path, (gssize)start, '/');
    }
}

unsigned node_depth(const Node *node)
{
    unsigned depth = 0;
    while ((node = node->parent))
        depth++;
    return depth;
}

bool node_is_covered(const Node *node)
{
    while (node && !node_has(node, NODE_FOLLOWED))
        node = node->parent;
    return node != NULL;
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
    GHashTable *children = node_children(node);
    if (!node->parent || node->flags != 0 || (children && g_hash_table_size(children) > 0))
        return false;
    return g_hash_table_remove(node_children(node->parent), node->name);
}
