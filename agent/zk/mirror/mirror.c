/* Every node has a data watch, and every node that may get children a child watch. An event marks
 * what a node wants, and puts it on the agenda. The mirror is in sync when its root is settled. */
#include "mirror_private.h"

const char *mirror_absolute_path(Mirror *mirror, const Node *node)
{
    g_string_truncate(mirror->path, mirror->root_length);
    node_append_path(node, mirror->path);
    return mirror->path->len > 0 ? mirror->path->str : "/";
}

const char *mirror_relative_path(const Mirror *mirror, const char *path)
{
    if (strncmp(path, mirror->path->str, mirror->root_length) != 0)
        return NULL;
    path += mirror->root_length;
    if (*path == '/')
        return path + 1;
    return *path ? NULL : path;
}

const char *mirror_owner_path(Mirror *mirror, const Node *node)
{
    return mirror_relative_path(mirror, mirror_absolute_path(mirror, node));
}

/* An ensemble that was restored from a backup takes our session back once its zxid has passed ours,
 * and fires no watch for what went back in time. So parents are compared, and edited nodes read. */
static void verify(Node *node, void *data)
{
    Mirror *mirror = data;
    if (node_has(node, NODE_EDITED))
        agenda_want(&mirror->agenda, node, NODE_WANTS_READ, true);
    if (node_has(node, NODE_LISTED))
        agenda_want(&mirror->agenda, node, NODE_WANTS_STAT, true);
    if (node_has(node, NODE_WANTS | NODE_BUSY))
        agenda_fall_behind(&mirror->agenda, node);
    node_each_child(node, verify, data);
}

static void on_gap_closed(const ZkReply *reply, void *data)
{
    Mirror *mirror = data;
    if (reply->result == ZK_THROTTLED)
        zk_sync(mirror->zk, on_gap_closed, mirror);
    if (reply->result != ZK_OK)
        return;
    mirror->in_gap = !zk_status(mirror->zk)->connected;
    reader_advance(mirror);
}

static void take_watch(Mirror *mirror, ZkEvent event, const char *absolute)
{
    const char *path = mirror_relative_path(mirror, absolute);
    Node *node = path ? tree_find(mirror->root, path) : NULL;
    if (!node || !node_is_covered(node))
        return;
    if (event == ZK_EVENT_DELETED) {
        reader_remove(mirror, node, !mirror->in_gap);
        agenda_move_on(&mirror->agenda, node);
    } else if (event != ZK_EVENT_CHILDREN) {
        agenda_want(&mirror->agenda, node, NODE_WANTS_READ, mirror->in_gap);
    } else if (node_has(node, NODE_LISTED)) {
        agenda_want(&mirror->agenda, node, NODE_WANTS_LIST, mirror->in_gap);
    }
}

static void on_event(ZkEvent event, const char *path, void *data)
{
    Mirror *mirror = data;
    switch (event) {
    case ZK_EVENT_NEW_SESSION:
        mirror->in_gap = false;
        reader_read_afresh(mirror->root, mirror);
        break;
    case ZK_EVENT_RECONNECTED:
        zk_sync(mirror->zk, on_gap_closed, mirror);
        verify(mirror->root, mirror);
        break;
    case ZK_EVENT_DISCONNECTED:
    case ZK_EVENT_EXPIRED:
        mirror->in_gap = mirror->agenda.fell_behind = true;
        break;
    default:
        take_watch(mirror, event, path);
    }
    reader_advance(mirror);
}

static void on_loaded(Node *node, void *data)
{
    Mirror *mirror = data;
    if (mirror->handlers.loaded)
        mirror->handlers.loaded(mirror_owner_path(mirror, node), mirror->data);
}

Mirror *mirror_new(Zk *zk, const char *root, const MirrorHandlers *handlers, void *data)
{
    Mirror *mirror = g_new0(Mirror, 1);
    mirror->zk = zk;
    mirror->handlers = *handlers;
    mirror->data = data;
    mirror->root = tree_new();
    mirror->path = g_string_new(g_str_equal(root, "/") ? "" : root);
    mirror->root_length = mirror->path->len;
    mirror->agenda = (Agenda){ .fell_behind = true, .loaded = on_loaded, .data = mirror };
    mirror->in_gap = !zk_status(zk)->connected;
    reader_init(mirror);
    zk_listen(zk, on_event, mirror);
    return mirror;
}

void mirror_free(Mirror *mirror)
{
    if (!mirror)
        return;
    reader_clear(mirror);
    agenda_clear(&mirror->agenda);
    tree_free(mirror->root);
    g_string_free(mirror->path, true);
    g_free(mirror);
}

static void drop_descendant(Node *node, void *data);

static void drop_subtree(Node *node, Mirror *mirror)
{
    node_each_child(node, drop_descendant, mirror);
    if (node_has(node, NODE_PRESENT))
        zk_unwatch(mirror->zk, mirror_absolute_path(mirror, node));
    reader_forget(mirror, node);
}

static void drop_descendant(Node *node, void *data)
{
    if (node_has(node, NODE_FOLLOWED))
        return;
    drop_subtree(node, data);
    node_release(node);
}

void mirror_follow(Mirror *mirror, const char *path)
{
    Node *node = tree_reach(mirror->root, path);
    if (node_has(node, NODE_FOLLOWED))
        return;
    node_set(node, NODE_FOLLOWED);
    agenda_want(&mirror->agenda, node, NODE_WANTS_READ, true);
    timer_ensure(mirror->next_slice, 0);
}

void mirror_unfollow(Mirror *mirror, const char *path)
{
    Node *node = tree_find(mirror->root, path);
    if (!node || !node_has(node, NODE_FOLLOWED))
        return;
    node_clear(node, NODE_FOLLOWED | NODE_LOADED);
    if (!node_is_covered(node)) {
        if (!node_has(node, NODE_PRESENT))
            zk_unwatch(mirror->zk, mirror_absolute_path(mirror, node));
        drop_subtree(node, mirror);
    }
    agenda_move_on(&mirror->agenda, node);
    timer_ensure(mirror->next_slice, 0);
}

bool mirror_is_loaded(const Mirror *mirror, const char *path)
{
    return tree_path_has(mirror->root, path, NODE_LOADED);
}

bool mirror_covers(const Mirror *mirror, const char *path)
{
    return tree_path_has(mirror->root, path, NODE_FOLLOWED);
}
