#include "config_tree.h"

#include "contexts.h"

#include <zkside/base/path.h>
#include <zkside/mirror_cache.h>

/* Longer than any long poll, so that a branch with callers waiting is never evicted. */
#define KEEP_FOR MINUTES(11)
#define OVERSIZE_RETRY SECONDS(10)
/* Lets a tool finish writing a few nodes before those who wait are told. */
#define NOTICE_DELAY 20
#define MAX_MERGES 64

/* Its paths are relative to the configuration root. */
typedef struct {
    GTree *values;      /* path to ConfigValue */
    GHashTable *denied; /* the paths that may not be read */
    size_t bytes;
    int64_t oversize_at; /* 0: within the limits */
} ConfigBranch;

struct ConfigTree {
    Session *session;
    const char *root;
    Notifier *changes;
    Timer *notice;
    GHashTable *merges;  /* a query, as text, to its Merge; emptied by any change */
    GPtrArray *oversize; /* names of branches that the mirror has yet to stop following */

    /* NULL until first used. */
    Mirror *mirror;
    MirrorCache *branches;
    Freshness *freshness;
};

static void branch_free(void *data)
{
    ConfigBranch *branch = data;
    g_tree_unref(branch->values);
    g_hash_table_unref(branch->denied);
    g_free(branch);
}

/* The caller frees it. */
static char *branch_name(const char *path)
{
    return g_strndup(path, strcspn(path, "/"));
}

static ConfigBranch *branch_of(const ConfigTree *tree, const char *path)
{
    g_autofree char *name = branch_name(path);
    ConfigBranch *branch = tree->branches ? mirror_cache_find(tree->branches, name) : NULL;
    return branch && !branch->oversize_at ? branch : NULL;
}

static GHashTable *no_merges(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)merge_unref);
}

/* Freeing them costs as much as they have properties, so a worker does it. */
static void drop_merges(ConfigTree *tree)
{
    if (g_hash_table_size(tree->merges) == 0)
        return;
    loop_work((Callback)g_hash_table_unref, NULL, tree->merges);
    tree->merges = no_merges();
}

static void note_change(ConfigTree *tree)
{
    drop_merges(tree);
    timer_ensure(tree->notice, NOTICE_DELAY);
}

static size_t value_size(const ConfigValue *value)
{
    return strlen(strchr(value->path, '/') + 1) + g_ref_string_length(value->text);
}

static void remove_value(ConfigBranch *branch, const char *path)
{
    const ConfigValue *value = g_tree_lookup(branch->values, path);
    if (value)
        branch->bytes -= value_size(value);
    g_tree_remove(branch->values, path);
}

static void on_removed(const char *path, G_GNUC_UNUSED bool live, void *data)
{
    ConfigBranch *branch = branch_of(data, path);
    if (!branch)
        return;
    g_hash_table_remove(branch->denied, path);
    remove_value(branch, path);
    note_change(data);
}

static void on_put(const char *path, const ZkReply *reply, void *data)
{
    ConfigTree *tree = data;
    ConfigBranch *branch = branch_of(tree, path);
    if (!branch)
        return;
    /* A new session reads every node again. */
    const ConfigValue *known = g_tree_lookup(branch->values, path);
    if (known && reply->result == ZK_OK && known->zxid == reply->stat.modified_zxid &&
        reply->length == g_ref_string_length(known->text) &&
        (reply->length == 0 || memcmp(reply->data, known->text, reply->length) == 0))
        return;
    remove_value(branch, path);
    note_change(tree);
    if (reply->result != ZK_OK) {
        g_hash_table_add(branch->denied, g_strdup(path));
    } else if (strchr(path, '/')) {
        g_autofree char *text = g_utf8_make_valid(reply->data, (gssize)reply->length);
        branch->bytes +=
            value_size(config_values_put(branch->values, path, text, reply->stat.modified_zxid));
    }
    if (branch->bytes > COORD_MAX_CONTEXT_BYTES ||
        (unsigned)g_tree_nnodes(branch->values) + g_hash_table_size(branch->denied) >
            COORD_MAX_CONTEXT_NODES) {
        branch->oversize_at = loop_now();
        g_tree_remove_all(branch->values);
        g_hash_table_remove_all(branch->denied);
        g_ptr_array_add(tree->oversize, branch_name(path));
    }
}

/* A node that is readable again counts as denied until the nodes below it have been read too. */
static void on_loaded(const char *path, void *data)
{
    const ConfigTree *tree = data;
    ConfigBranch *branch = branch_of(tree, path);
    if (branch && !mirror_is_refused(tree->mirror, path))
        g_hash_table_remove(branch->denied, path);
    notifier_publish(tree->changes, NULL);
}

static void on_synced(void *data)
{
    const ConfigTree *tree = data;
    freshness_catch_up(tree->freshness);
}

static void on_notice_due(void *data)
{
    ConfigTree *tree = data;
    /* Here, because the mirror may not be changed from inside its own handlers. */
    for (unsigned i = 0; i < tree->oversize->len; i++)
        if (!branch_of(tree, tree->oversize->pdata[i]))
            mirror_unfollow(tree->mirror, tree->oversize->pdata[i]);
    g_ptr_array_set_size(tree->oversize, 0);
    notifier_publish(tree->changes, NULL);
}

static int64_t keep_for(G_GNUC_UNUSED void *branch, G_GNUC_UNUSED void *data)
{
    return KEEP_FOR;
}

static void on_evicted(G_GNUC_UNUSED void *branch, void *data)
{
    drop_merges(data);
}

static void start_mirror(ConfigTree *tree)
{
    static const MirrorHandlers handlers = {
        .put = on_put, .removed = on_removed, .synced = on_synced, .loaded = on_loaded
    };
    /* Branches are evicted only to make room, since an outage is served from what is kept. */
    static const MirrorCachePolicy policy = {
        .limit = COORD_MAX_CONTEXTS,
        .keep_for = keep_for,
        .evicted = on_evicted,
        .free_value = branch_free,
    };
    Zk *zk = session_zk(tree->session);
    tree->freshness = freshness_new(zk, NULL, NULL);
    tree->mirror = mirror_new(zk, tree->root, &handlers, tree);
    tree->branches = mirror_cache_new(tree->mirror, &policy, tree);
}

ConfigTree *config_tree_new(Session *session, const char *root)
{
    ConfigTree *tree = g_new(ConfigTree, 1);
    *tree = (ConfigTree){
        .session = session,
        .root = root,
        .changes = notifier_new(),
        .notice = timer_new(on_notice_due, tree),
        .merges = no_merges(),
        .oversize = g_ptr_array_new_with_free_func(g_free),
    };
    return tree;
}

void config_tree_free(ConfigTree *tree)
{
    g_clear_pointer(&tree->branches, mirror_cache_free);
    g_clear_pointer(&tree->mirror, mirror_free);
    g_clear_pointer(&tree->freshness, freshness_free);
    g_ptr_array_unref(tree->oversize);
    g_hash_table_unref(tree->merges);
    notifier_free(tree->changes);
    timer_free(tree->notice);
    g_free(tree);
}

Notifier *config_tree_changes(const ConfigTree *tree)
{
    return tree->changes;
}

static bool follow(ConfigTree *tree, const char *context, GError **error)
{
    g_autofree char *name = branch_name(context);
    ConfigBranch *branch = mirror_cache_use(tree->branches, name);
    if (branch && (!branch->oversize_at || loop_now() - branch->oversize_at < OVERSIZE_RETRY))
        return true;
    mirror_cache_evict(tree->branches, name);
    if (!mirror_cache_make_room(tree->branches, 0))
        return error_set(error, ERROR_LIMIT,
                         "this agent follows its limit of %d configuration contexts; ask for fewer "
                         "applications and profiles",
                         COORD_MAX_CONTEXTS);
    branch = g_new(ConfigBranch, 1);
    *branch = (ConfigBranch){
        .values = config_values_new(),
        .denied = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
    };
    mirror_cache_add(tree->branches, name, branch);
    return true;
}

static bool check_context(const ConfigTree *tree, const char *context, GError **error)
{
    g_autofree char *name = branch_name(context);
    const ConfigBranch *branch = branch_of(tree, name);
    if (!branch)
        return error_set(error, ERROR_LIMIT,
                         "%s/%s is past the limit of %d nodes or %d MiB for a context; trim it",
                         tree->root, name, COORD_MAX_CONTEXT_NODES, COORD_MAX_CONTEXT_BYTES >> 20);
    if (!mirror_is_loaded(tree->mirror, name))
        return error_set(error, ERROR_NOT_READY,
                         "%s/%s has not been read from ZooKeeper yet; try again, and see zkside "
                         "status",
                         tree->root, context);
    /* Leaving a key out would let a value of lower precedence pass for the real one. */
    const char *denied;
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, branch->denied);
    while (g_hash_table_iter_next(&iterator, (void **)&denied, NULL))
        if (path_is_under(denied, context) || path_is_under(context, denied))
            return error_set(error, ERROR_NOT_AUTHORISED,
                             "ZooKeeper denies reading %s/%s; check its ACL and " ZK_IDENTITY_KEYS,
                             tree->root, denied);
    return true;
}

static GTree *values_of(const char *context, void *data)
{
    const ConfigBranch *branch = branch_of(data, context);
    return branch->values;
}

Merge *config_tree_properties(ConfigTree *tree, const PropertiesQuery *query,
                              int64_t *stale_seconds, GError **error)
{
    /* This order has every context that another has, and the warning compares them all. */
    PropertiesQuery widest = *query;
    widest.order = ORDER_PROFILE_FIRST;
    if (!properties_check_query(query, error))
        return NULL;
    if (!tree->mirror)
        start_mirror(tree);
    g_auto(GStrv) contexts = properties_contexts(&widest);
    for (char **context = contexts; *context; context++)
        if (!follow(tree, *context, error))
            return NULL;
    for (char **context = contexts; *context; context++)
        if (!check_context(tree, *context, error))
            return NULL;
    *stale_seconds = freshness_stale_seconds(tree->freshness);

    g_autofree char *key =
        g_strdup_printf("%d %d %s,%s", query->order, query->as_variables, query->application,
                        query->profiles ? query->profiles : "");
    Merge *merge = g_hash_table_lookup(tree->merges, key);
    if (!merge) {
        if (g_hash_table_size(tree->merges) >= MAX_MERGES)
            drop_merges(tree);
        merge = merge_new(query, values_of, tree);
        g_hash_table_insert(tree->merges, g_steal_pointer(&key), merge);
    }
    return merge;
}

bool config_tree_shows(const ConfigTree *tree, const char *path, int64_t zxid)
{
    const ConfigBranch *branch = branch_of(tree, path);
    if (!branch || !strchr(path, '/'))
        return true;
    const ConfigValue *value = g_tree_lookup(branch->values, path);
    return zxid ? value && value->zxid >= zxid : !value;
}
