#include "recipe_path.h"

#define REFRESH_DELAY 500
/* A server drops a watch without an event if the node's ACL has been closed to us. So a path with
 * waiters is listed again after a silence, though all paths together only about twice a second. */
#define MIN_SILENCE SECONDS(5)
#define SILENCE_PER_PATH 500
/* So many of the paths that were used last are swept. */
#define MAX_USED_PATHS 4096

struct RecipePaths {
    Session *session;
    GHashTable *open;       /* PathKey to RecipePath */
    GHashTable *leases;     /* id to its link in RecipePath.leases */
    GQueue used;            /* PathKey, the latest last */
    GHashTable *used_links; /* PathKey to its link in `used` */
};

typedef struct {
    const RecipeKind *kind;
    char *name;
} PathKey;

struct RecipePath {
    RecipePaths *paths;
    PathKey key;
    void *state;
    GQueue leases;
    bool listing, watching;
    Timer *refresh; /* has a reference to the path while it runs */
    Timer *silence;
};

static unsigned key_hash(const void *key)
{
    return g_str_hash(((const PathKey *)key)->name);
}

static gboolean key_equal(const void *left, const void *right)
{
    const PathKey *a = left, *b = right;
    return a->kind == b->kind && g_str_equal(a->name, b->name);
}

static void key_free(void *data)
{
    PathKey *key = data;
    g_free(key->name);
    g_free(key);
}

static bool is_ready(const RecipePath *path)
{
    return session_is_ready(path->paths->session);
}

static void refresh(void *data)
{
    g_autoptr(RecipePath) path = recipe_path_ref(data);
    if (is_ready(path))
        path->key.kind->refresh(path->state);
}

static void on_refresh_due(void *data)
{
    g_autoptr(RecipePath) path = data;
    refresh(path);
}

RecipePath *recipe_path_obtain(RecipePaths *paths, const RecipeKind *kind, const char *name)
{
    RecipePath *path = g_hash_table_lookup(paths->open, &(PathKey){ kind, (char *)name });
    if (path)
        return recipe_path_ref(path);
    path = g_rc_box_new(RecipePath);
    *path = (RecipePath){
        .paths = paths,
        .key = { kind, g_strdup(name) },
        .refresh = timer_new(on_refresh_due, path),
        .silence = timer_new(refresh, path),
    };
    path->state = kind->open(path);
    g_hash_table_insert(paths->open, &path->key, path);
    return path;
}

RecipePath *recipe_path_ref(RecipePath *path)
{
    return g_rc_box_acquire(path);
}

static void recipe_path_clear(void *data)
{
    RecipePath *path = data;
    path->key.kind->close(path->state);
    g_hash_table_remove(path->paths->open, &path->key);
    timer_free(path->refresh);
    timer_free(path->silence);
    g_free(path->key.name);
}

void recipe_path_unref(RecipePath *path)
{
    g_rc_box_release_full(path, recipe_path_clear);
}

const char *recipe_path_name(const RecipePath *path)
{
    return path->key.name;
}

Session *recipe_path_session(const RecipePath *path)
{
    return path->paths->session;
}

void *recipe_path_state(const RecipePath *path)
{
    return path->state;
}

const GList *recipe_path_leases(const RecipePath *path)
{
    return path->leases.head;
}

/* Leases and paths are both counted boxes. */
static void *acquire(const void *box, G_GNUC_UNUSED void *data)
{
    return g_rc_box_acquire((void *)box);
}

GList *recipe_path_copy_leases(const RecipePath *path)
{
    return g_list_copy_deep(path->leases.head, acquire, NULL);
}

static GList *copy_paths(const RecipePaths *paths)
{
    g_autoptr(GList) open = g_hash_table_get_values(paths->open);
    return g_list_copy_deep(open, acquire, NULL);
}

void recipe_path_refresh_soon(RecipePath *path)
{
    if (!timer_is_running(path->refresh))
        timer_start(recipe_path_ref(path)->refresh, REFRESH_DELAY);
}

static void on_listed(const ZkReply *reply, void *data)
{
    g_autoptr(RecipePath) path = data;
    path->listing = false;
    if (session_interrupted(path->paths->session, reply) || !is_ready(path))
        return;
    if (reply->result == ZK_THROTTLED) {
        recipe_path_list(path, path->watching);
        return;
    }
    int64_t count = g_hash_table_size(path->paths->open);
    timer_start(path->silence, MAX(MIN_SILENCE, count * SILENCE_PER_PATH));
    bool listed = reply->result == ZK_OK || reply->result == ZK_NO_NODE;
    g_autoptr(GError) error = listed ? NULL : reply_to_error(reply);
    path->key.kind->listed(path->state, reply, error);
}

void recipe_path_list(RecipePath *path, bool watch)
{
    if (path->listing)
        return;
    path->listing = true;
    path->watching = watch;
    zk_children(session_zk(path->paths->session), path->key.name, watch, on_listed,
                recipe_path_ref(path));
}

bool recipe_path_is_listing(const RecipePath *path)
{
    return path->listing;
}

/* The sweep. If one of its calls is put off, the session becomes ready anew, which repeats it. */

static void on_stray_deleted(const ZkReply *reply, void *session)
{
    session_put_off(session, reply);
}

static void on_sweep_checked(const ZkReply *reply, void *data)
{
    g_autoptr(RecipePath) path = data;
    Session *session = path->paths->session;
    if (session_put_off(session, reply) || reply->result != ZK_OK)
        return;
    Zk *zk = session_zk(session);
    if (!path->key.kind->names_are_unique && reply->stat.owner != zk_session(zk).id)
        return;
    for (const GList *link = path->leases.head; link; link = link->next)
        if (lease_may_own(link->data, reply))
            return;
    log_info("deleting %s, which no lease accounts for", reply->path);
    zk_delete(zk, reply->path, reply->stat.version, on_stray_deleted, session);
}

static void on_sweep_listed(const ZkReply *reply, void *data)
{
    g_autoptr(RecipePath) path = data;
    Session *session = path->paths->session;
    if (session_put_off(session, reply))
        return;
    for (size_t i = 0; i < reply->child_count; i++) {
        if (!path->key.kind->may_be_ours(reply->children[i]))
            continue;
        g_autofree char *child = g_strconcat(path->key.name, "/", reply->children[i], NULL);
        zk_exists(session_zk(session), child, false, on_sweep_checked, recipe_path_ref(path));
    }
}

void recipe_path_sweep(RecipePath *path)
{
    zk_children(session_zk(path->paths->session), path->key.name, false, on_sweep_listed,
                recipe_path_ref(path));
}

static void note_use(const RecipePath *path)
{
    RecipePaths *paths = path->paths;
    GList *link = g_hash_table_lookup(paths->used_links, &path->key);
    if (link) {
        g_queue_unlink(&paths->used, link);
        g_queue_push_tail_link(&paths->used, link);
        return;
    }
    if (paths->used.length == MAX_USED_PATHS)
        g_hash_table_remove(paths->used_links, g_queue_pop_head(&paths->used));
    PathKey *key = g_new(PathKey, 1);
    *key = (PathKey){ path->key.kind, g_strdup(path->key.name) };
    g_queue_push_tail(&paths->used, key);
    g_hash_table_insert(paths->used_links, key, paths->used.tail);
}

/* All paths */

RecipePaths *recipe_paths_new(Session *session)
{
    RecipePaths *paths = g_new(RecipePaths, 1);
    *paths = (RecipePaths){
        .session = session,
        .open = g_hash_table_new(key_hash, key_equal),
        .leases = g_hash_table_new(g_str_hash, g_str_equal),
        .used_links = g_hash_table_new_full(key_hash, key_equal, key_free, NULL),
    };
    return paths;
}

static void drop_path(RecipePath *path, const GError *error)
{
    g_autolist(Lease) leases = recipe_path_copy_leases(path);
    for (GList *link = leases; link; link = link->next) {
        lease_fail(link->data, error);
        lease_lose(link->data);
    }
    if (timer_is_running(path->refresh)) {
        timer_stop(path->refresh);
        recipe_path_unref(path);
    }
}

void recipe_paths_free(RecipePaths *paths)
{
    g_autoptr(GError) error = session_problem(paths->session);
    GList *open = copy_paths(paths);
    for (GList *link = open; link; link = link->next)
        drop_path(link->data, error);
    g_list_free_full(open, (GDestroyNotify)recipe_path_unref);
    g_hash_table_unref(paths->open);
    g_hash_table_unref(paths->leases);
    g_queue_clear(&paths->used);
    g_hash_table_unref(paths->used_links);
    g_free(paths);
}

static void on_lease_event(Lease *lease, LeaseEvent event, void *data)
{
    g_autoptr(RecipePath) path = recipe_path_ref(data);
    g_autoptr(Lease) finished = NULL;
    if (event == LEASE_FINISHED) {
        GHashTable *leases = path->paths->leases;
        g_queue_delete_link(&path->leases, g_hash_table_lookup(leases, lease_id(lease)->text));
        g_hash_table_remove(leases, lease_id(lease)->text);
        finished = lease;
        recipe_path_unref(path);
    }
    if (event == LEASE_FINISHED || event == LEASE_DISCARDING)
        note_use(path);
    if (is_ready(path))
        path->key.kind->lease_event(path->state, lease, event);
}

LeaseId recipe_paths_add_lease(RecipePaths *paths, const RecipeKind *kind, const LeaseAsk *ask,
                               Caller caller)
{
    if (g_hash_table_size(paths->leases) >= COORD_MAX_LEASES) {
        caller_fail(&caller, ERROR_LIMIT,
                    "this agent has its limit of %d leases held or waited for; release some",
                    COORD_MAX_LEASES);
        return (LeaseId){ "" };
    }
    /* LEASE_FINISHED drops both of these references. */
    RecipePath *path = recipe_path_obtain(paths, kind, ask->path);
    Lease *lease = lease_new(paths->session, ask, caller, on_lease_event, path);
    g_queue_push_tail(&path->leases, lease);
    g_hash_table_insert(paths->leases, (char *)lease_id(lease)->text, path->leases.tail);
    LeaseId id = *lease_id(lease);
    on_lease_event(lease, LEASE_CHANGED, path);
    return id;
}

Lease *recipe_paths_find_lease(const RecipePaths *paths, const char *id)
{
    const GList *link = g_hash_table_lookup(paths->leases, id);
    return link ? link->data : NULL;
}

bool recipe_paths_have_valid_lease(const RecipePaths *paths)
{
    g_autoptr(GList) links = g_hash_table_get_values(paths->leases);
    for (const GList *each = links; each; each = each->next)
        if (lease_is_valid(((const GList *)each->data)->data))
            return true;
    return false;
}

void recipe_paths_wake(RecipePaths *paths, const RecipeKind *kind, const char *name)
{
    RecipePath *open = g_hash_table_lookup(paths->open, &(PathKey){ kind, (char *)name });
    if (!open || !is_ready(open))
        return;
    g_autoptr(RecipePath) path = recipe_path_ref(open);
    kind->woken(path->state);
}

static void for_each_lease(const RecipePaths *paths, void (*visit)(Lease *lease))
{
    g_autolist(RecipePath) open = copy_paths(paths);
    for (GList *path = open; path; path = path->next) {
        g_autolist(Lease) leases = recipe_path_copy_leases(path->data);
        for (GList *lease = leases; lease; lease = lease->next)
            visit(lease->data);
    }
}

void recipe_paths_expire(RecipePaths *paths)
{
    for_each_lease(paths, lease_expire);
}

void recipe_paths_resume(RecipePaths *paths)
{
    for_each_lease(paths, lease_resume);
    g_autolist(RecipePath) open = copy_paths(paths);
    for (GList *link = open; link; link = link->next)
        refresh(link->data);
    for (const GList *link = paths->used.head; link; link = link->next) {
        const PathKey *key = link->data;
        g_autoptr(RecipePath) path = recipe_path_obtain(paths, key->kind, key->name);
        recipe_path_sweep(path);
    }
}
