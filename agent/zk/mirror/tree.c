/* Most names are UUIDs, so a node keeps its name as a *key*: a UUID in lower case becomes the byte
 * PACKED, which ZooKeeper allows in no name, and then its 128 bits, seven to a byte so that none is
 * NUL. Any other name is its own key.
 *
 * Children are a sorted array. That takes a third of the memory of a hash table, is never rehashed,
 * and lets a walk go on from a name. */
#include "tree.h"

#include <zkside/base/sorted.h>
#include <zkside/base/text.h>

#include <stddef.h>

#define ALL_FLAGS 0x3fffffu
#define PACKED '\1'
#define PACKED_SIZE 21

static const char uuid_shape[] = "........-....-....-....-............";

struct Tree {
    Node *root;
    GString *path; /* the root's, then that of the node last asked about */
    size_t root_length;
    char uuid[sizeof uuid_shape];
};

/* Returns the name itself, or `packed`. */
static const char *key_from_name(const char *name, char packed[PACKED_SIZE])
{
    char *out = packed;
    *out++ = PACKED;
    unsigned bits = 0, bit_count = 0;
    for (size_t i = 0; i < sizeof uuid_shape; i++) {
        char letter = name[i];
        if (uuid_shape[i] != '.') {
            if (letter != uuid_shape[i])
                return name;
            continue;
        }
        if (!g_ascii_isxdigit(letter) || g_ascii_isupper(letter))
            return name;
        bits = bits << 4 | (unsigned)((letter & 15) + (letter >> 6) * 9);
        bit_count += 4;
        if (bit_count >= 7) {
            bit_count -= 7;
            *out++ = (char)(0x80 | bits >> bit_count);
        }
    }
    *out++ = (char)(0x80 | bits << (7 - bit_count));
    *out = '\0';
    return packed;
}

const char *tree_name(Tree *tree, const Node *node)
{
    const char *in = node->key;
    if (*in++ != PACKED || strlen(in) != PACKED_SIZE - 2)
        return node->key;
    unsigned bits = 0, bit_count = 0;
    for (size_t i = 0; i < sizeof uuid_shape; i++) {
        tree->uuid[i] = uuid_shape[i];
        if (uuid_shape[i] != '.')
            continue;
        if (bit_count < 4) {
            bits = bits << 7 | (*in++ & 0x7f);
            bit_count += 7;
        }
        bit_count -= 4;
        tree->uuid[i] = "0123456789abcdef"[bits >> bit_count & 15];
    }
    return tree->uuid;
}

static Node *node_new(Node *parent, const char *key)
{
    size_t size = strlen(key) + 1;
    Node *node = g_malloc0(MAX(sizeof(Node), offsetof(Node, key) + size));
    node->parent = parent;
    memcpy(node->key, key, size);
    return node;
}

static void node_free(Node *node)
{
    if (node->has_branch) {
        for (unsigned i = 0; i < node->branch->count; i++)
            node_free(node->branch->children[i]);
        g_free(node->branch->children);
        g_free(node->branch);
    }
    g_free(node);
}

/* `*index` is where the key is among the children, or belongs. */
static Node *search(const Node *node, const char *key, unsigned *index)
{
    void *const *children = node->has_branch ? (void *const *)node->branch->children : NULL;
    return sorted_find(children, node_child_count(node), offsetof(Node, key), key, index);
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
    node_free(tree->root);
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
        g_string_insert(tree->path, (gssize)tree->root_length, tree_name(tree, node));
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
        branch->stamp = node->stamp;
        node->branch = branch;
        node->has_branch = true;
    }
    return node->branch;
}

uint64_t *node_stamp(Node *node)
{
    return node->has_branch ? &node->branch->stamp : &node->stamp;
}

uint64_t stamp_from_stat(const ZkStat *stat)
{
    const int64_t parts[] = {
        stat->created_zxid, stat->modified_zxid, stat->created_at,  stat->modified_at,
        stat->owner,        stat->version,       stat->acl_version, stat->data_length,
    };
    return text_hash(parts, sizeof parts, 0) | 1;
}

Node *node_find_child(Node *node, const char *name)
{
    char packed[PACKED_SIZE];
    return search(node, key_from_name(name, packed), &(unsigned){ 0 });
}

Node *node_ensure_child(Node *node, const char *name)
{
    char packed[PACKED_SIZE];
    const char *key = key_from_name(name, packed);
    unsigned index;
    Node *child = search(node, key, &index);
    if (child)
        return child;
    Branch *branch = node_branch(node);
    if (branch->count == branch->capacity) {
        branch->capacity += 7 + branch->capacity / 8;
        branch->children = g_renew(Node *, branch->children, branch->capacity);
    }
    Node **place = &branch->children[index];
    memmove(place + 1, place, (branch->count++ - index) * sizeof(Node *));
    child = *place = node_new(node, key);
    child->list_mark = branch->list_mark;
    return child;
}

unsigned node_child_count(const Node *node)
{
    return node->has_branch ? node->branch->count : 0;
}

unsigned node_index_after(const Node *node, const char *name)
{
    char packed[PACKED_SIZE];
    unsigned index;
    return search(node, key_from_name(name, packed), &index) ? index + 1 : index;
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
    for (unsigned i = node_child_count(node); i-- > 0;)
        visit(node->branch->children[i], data);
}

bool node_release(Node *node)
{
    if (!node->parent || node->flags != 0 || node_child_count(node) > 0)
        return false;
    Branch *branch = node->parent->branch;
    unsigned index;
    search(node->parent, node->key, &index);
    Node **place = &branch->children[index];
    memmove(place, place + 1, (--branch->count - index) * sizeof(Node *));
    node_free(node);
    return true;
}

void node_set(Node *node, unsigned flags)
{
    node->flags = (node->flags | flags) & ALL_FLAGS;
}

void node_clear(Node *node, unsigned flags)
{
    node->flags = node->flags & ~flags & ALL_FLAGS;
}
