#include <zkside/walk.h>

/* Small, so that a mirror's reads on the same connection never wait long behind ours. */
#define MAX_CALLS 64

typedef struct {
    Zk *zk;
    char *root;
    const WalkHandlers *handlers;
    void *data;
    GQueue unlisted; /* WalkFolder: its children have not been asked for */
    GQueue listed;   /* WalkFolder: some of its children have not been read */
    unsigned calls;
    ZkResult result;
} Walk;

/* Its queue and each call in flight hold a reference. */
typedef struct {
    Walk *walk;
    char *name;
    bool readable;
    /* The children that have yet to be chosen from. */
    const char *const *children;
    size_t left;
    GBytes *storage; /* of their names, or NULL */
} WalkFolder;

/* Takes `name`. */
static WalkFolder *folder_new(Walk *walk, char *name)
{
    WalkFolder *folder = g_rc_box_new0(WalkFolder);
    folder->walk = walk;
    folder->name = name;
    folder->readable = true;
    return folder;
}

static void leave_folder(void *data)
{
    WalkFolder *folder = data;
    const Walk *walk = folder->walk;
    if (walk->result == ZK_OK && walk->handlers->leave)
        walk->handlers->leave(folder->name, folder->readable, walk->data);
    g_clear_pointer(&folder->storage, g_bytes_unref);
    g_free(folder->name);
}

static void folder_unref(void *folder)
{
    g_rc_box_release_full(folder, leave_folder);
}

static void on_listed(const ZkReply *reply, void *data);
static void on_read(const ZkReply *reply, void *data);

static void list_folder(Walk *walk, WalkFolder *folder)
{
    g_autofree char *path = g_build_path("/", "/", walk->root, folder->name, NULL);
    walk->calls++;
    zk_children(walk->zk, path, false, on_listed, folder);
}

/* A child is chosen only when a call can be sent for it, so a long list is no long turn. */
static void take_child(Walk *walk, WalkFolder *folder)
{
    const char *child = *folder->children++;
    WalkStep step = walk->handlers->choose(folder->name, child, walk->data);
    if (step == WALK_ENTER) {
        list_folder(walk, folder_new(walk, g_build_path("/", folder->name, child, NULL)));
    } else if (step == WALK_READ) {
        g_autofree char *path = g_build_path("/", "/", walk->root, folder->name, child, NULL);
        walk->calls++;
        zk_get(walk->zk, path, false, on_read, g_rc_box_acquire(folder));
    }
    if (--folder->left == 0)
        folder_unref(g_queue_pop_head(&walk->listed));
}

/* The latest list goes first, so that few lists are in memory at a time. */
static void send_calls(Walk *walk)
{
    while (walk->result == ZK_OK && walk->calls < MAX_CALLS) {
        if (walk->listed.length > 0)
            take_child(walk, g_queue_peek_head(&walk->listed));
        else if (walk->unlisted.length > 0)
            list_folder(walk, g_queue_pop_head(&walk->unlisted));
        else
            break;
    }
}

static void end_call(Walk *walk)
{
    walk->calls--;
    send_calls(walk);
    if (walk->calls > 0)
        return;
    g_queue_clear_full(&walk->unlisted, folder_unref);
    g_queue_clear_full(&walk->listed, folder_unref);
    walk->handlers->done(walk->result, walk->data);
    g_free(walk->root);
    g_free(walk);
}

static void note_failure(Walk *walk, ZkResult result)
{
    bool harmless = result == ZK_OK || result == ZK_NO_NODE || result == ZK_NOT_AUTHORISED;
    if (result == ZK_CLOSED || (!harmless && walk->result == ZK_OK))
        walk->result = result;
}

static void on_listed(const ZkReply *reply, void *data)
{
    WalkFolder *folder = data;
    Walk *walk = folder->walk;
    note_failure(walk, reply->result);
    folder->readable = reply->result != ZK_NOT_AUTHORISED;
    if (reply->result == ZK_OK && reply->child_count > 0) {
        folder->children = reply->children;
        folder->left = reply->child_count;
        folder->storage = g_bytes_ref(reply->storage);
        g_queue_push_head(&walk->listed, folder);
    } else {
        folder_unref(folder);
    }
    end_call(walk);
}

static void on_read(const ZkReply *reply, void *data)
{
    WalkFolder *folder = data;
    Walk *walk = folder->walk;
    note_failure(walk, reply->result);
    const char *child = strrchr(reply->path, '/') + 1;
    if (walk->result == ZK_OK && reply->result != ZK_NO_NODE &&
        walk->handlers->visit(folder->name, child, reply, walk->data))
        g_queue_push_tail(&walk->unlisted,
                          folder_new(walk, g_build_path("/", folder->name, child, NULL)));
    folder_unref(folder);
    end_call(walk);
}

static void on_synced(const ZkReply *reply, void *walk)
{
    note_failure(walk, reply->result);
    end_call(walk);
}

void walk_start(Zk *zk, const char *root, const char *top, const WalkHandlers *handlers, void *data)
{
    Walk *walk = g_new(Walk, 1);
    *walk = (Walk){ .zk = zk, .root = g_strdup(root), .handlers = handlers, .data = data };
    g_queue_push_tail(&walk->unlisted, folder_new(walk, g_strdup(top)));
    if (handlers->sync_first) {
        walk->calls++;
        zk_sync(zk, on_synced, walk);
    } else {
        send_calls(walk);
    }
}
