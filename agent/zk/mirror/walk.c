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
    GQueue unread; /* names of children */
} WalkFolder;

/* Takes `name`. */
static void add_folder(Walk *walk, char *name)
{
    WalkFolder *folder = g_rc_box_new0(WalkFolder);
    folder->walk = walk;
    folder->name = name;
    folder->readable = true;
    g_queue_push_tail(&walk->unlisted, folder);
}

static void leave_folder(void *data)
{
    WalkFolder *folder = data;
    const Walk *walk = folder->walk;
    if (walk->result == ZK_OK && walk->handlers->leave)
        walk->handlers->leave(folder->name, folder->readable, walk->data);
    g_queue_clear_full(&folder->unread, g_free);
    g_free(folder->name);
}

static void folder_unref(void *folder)
{
    g_rc_box_release_full(folder, leave_folder);
}

static void on_listed(const ZkReply *reply, void *data);
static void on_read(const ZkReply *reply, void *data);

/* Reads go before lists, so that few lists are in memory at a time. */
static bool send_next(Walk *walk)
{
    WalkFolder *folder = g_queue_peek_head(&walk->listed);
    if (folder) {
        g_autofree char *child = g_queue_pop_head(&folder->unread);
        g_autofree char *path = g_build_path("/", "/", walk->root, folder->name, child, NULL);
        bool last = g_queue_is_empty(&folder->unread);
        zk_get(walk->zk, path, false, on_read,
               last ? g_queue_pop_head(&walk->listed) : g_rc_box_acquire(folder));
        return true;
    }
    folder = g_queue_pop_head(&walk->unlisted);
    if (folder) {
        g_autofree char *path = g_build_path("/", "/", walk->root, folder->name, NULL);
        zk_children(walk->zk, path, false, on_listed, folder);
    }
    return folder != NULL;
}

static void send_calls(Walk *walk)
{
    while (walk->result == ZK_OK && walk->calls < MAX_CALLS && send_next(walk))
        walk->calls++;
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
    for (size_t i = 0; reply->result == ZK_OK && walk->result == ZK_OK && i < reply->child_count;
         i++) {
        const char *child = reply->children[i];
        WalkStep step = walk->handlers->choose(folder->name, child, walk->data);
        if (step == WALK_ENTER)
            add_folder(walk, g_build_path("/", folder->name, child, NULL));
        else if (step == WALK_READ)
            g_queue_push_tail(&folder->unread, g_strdup(child));
    }
    if (g_queue_is_empty(&folder->unread))
        folder_unref(folder);
    else
        g_queue_push_tail(&walk->listed, folder);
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
        add_folder(walk, g_build_path("/", folder->name, child, NULL));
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
    add_folder(walk, g_strdup(top));
    if (handlers->sync_first) {
        walk->calls++;
        zk_sync(zk, on_synced, walk);
    } else {
        send_calls(walk);
    }
}
