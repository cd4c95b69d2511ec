/* The configuration contexts that callers have asked about, mirrored in memory. */
#include "agent/coord/parts.h"
#include "properties.h"

#include <zkside/mirror.h>

/* Longer than any long poll, so that a context with callers waiting is never given up. */
#define IDLE_AFTER MINUTES(11)
#define OVERSIZE_RETRY SECONDS(10)
/* Lets a tool finish writing a few nodes before those who wait are told. */
#define NOTICE_DELAY 20
#define MAX_VIEWS 64

typedef struct {
    char *name;
    GHashTable *values; /* path below the context to GRefString */
    GHashTable *zxids;  /* the same paths to the zxid of their last write */
    GHashTable *denied; /* paths that may not be read */
    size_t bytes;
    int64_t used_at;
    int64_t oversize_at; /* 0: within the limits */
} Context;

struct ConfigTree {
    Coord *coord;
    Mirror *mirror;       /* NULL until first used */
    GHashTable *contexts; /* name to Context */
    GHashTable *views;    /* context names, joined, to Properties; emptied by any change */
    Notifier *changes;
    Timer *notice;
    Freshness *freshness; /* made with the mirror */
};

static void context_free(void *data)
{
    Context *context = data;
    g_hash_table_unref(context->values);
    g_hash_table_unref(context->zxids);
    g_hash_table_unref(context->denied);
    g_free(context->name);
    g_free(context);
}

/* `*below` is NULL for the context's own node. */
static Context *context_of(const ConfigTree *tree, const char *path, const char **below)
{
    size_t length = strcspn(path, "/");
    *below = path[length] ? path + length + 1 : NULL;
    g_autofree char *name = g_strndup(path, length);
    Context *context = g_hash_table_lookup(tree->contexts, name);
    return context && !context->oversize_at ? context : NULL;
}

static void note_change(ConfigTree *tree)
{
    g_hash_table_remove_all(tree->views);
    timer_ensure(tree->notice, NOTICE_DELAY);
}

static void context_remove(Context *context, const char *below)
{
    char *value = g_hash_table_lookup(context->values, below);
    if (!value)
        return;
    context->bytes -= strlen(below) + g_ref_string_length(value);
    g_hash_table_remove(context->values, below);
    g_hash_table_remove(context->zxids, below);
}

static void on_removed(const char *path, G_GNUC_UNUSED bool live, void *data)
{
    const char *below;
    Context *context = context_of(data, path, &below);
    if (!context)
        return;
    g_hash_table_remove(context->denied, path);
    if (below)
        context_remove(context, below);
    note_change(data);
}

static void on_put(const char *path, const ZkReply *reply, void *data)
{
    on_removed(path, true, data);
    const char *below;
    Context *context = context_of(data, path, &below);
    if (!context)
        return;
    if (reply->result != ZK_OK) {
        g_hash_table_add(context->denied, g_strdup(path));
    } else if (below) {
        g_autofree char *text = g_utf8_make_valid(reply->data, (gssize)reply->length);
        context->bytes += strlen(below) + strlen(text);
        g_hash_table_insert(context->values, g_strdup(below), g_ref_string_new(text));
        g_hash_table_insert(context->zxids, g_strdup(below),
                            g_memdup2(&reply->stat.modified_zxid, sizeof(int64_t)));
    }
    if (context->bytes > COORD_MAX_CONTEXT_BYTES ||
        g_hash_table_size(context->values) + g_hash_table_size(context->denied) >
            COORD_MAX_CONTEXT_NODES)
        context->oversize_at = loop_now();
}

static void on_synced(void *data)
{
    ConfigTree *tree = data;
    freshness_catch_up(tree->freshness);
}

static void on_loaded(G_GNUC_UNUSED const char *path, void *data)
{
    const ConfigTree *tree = data;
    notifier_publish(tree->changes, NULL);
}

static void on_notice_due(void *data)
{
    ConfigTree *tree = data;
    /* Here, because the mirror may not be changed from inside its own handlers. */
    Context *context;
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, tree->contexts);
    while (g_hash_table_iter_next(&iterator, NULL, (void **)&context)) {
        if (context->oversize_at) {
            mirror_unfollow(tree->mirror, context->name);
            g_hash_table_remove_all(context->values);
            g_hash_table_remove_all(context->zxids);
            context->bytes = 0;
        }
    }
    notifier_publish(tree->changes, NULL);
}

ConfigTree *config_tree_new(Coord *coord)
{
    ConfigTree *tree = g_new(ConfigTree, 1);
    *tree = (ConfigTree){
        .coord = coord,
        .contexts = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, context_free),
        .views =
            g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)properties_free),
        .changes = notifier_new(),
        .notice = timer_new(on_notice_due, tree),
    };
    return tree;
}

void config_tree_free(ConfigTree *tree)
{
    g_clear_pointer(&tree->mirror, mirror_free);
    g_clear_pointer(&tree->freshness, freshness_free);
    g_hash_table_unref(tree->views);
    g_hash_table_unref(tree->contexts);
    notifier_free(tree->changes);
    timer_free(tree->notice);
    g_free(tree);
}

static void forget(ConfigTree *tree, Context *context)
{
    mirror_unfollow(tree->mirror, context->name);
    g_hash_table_remove_all(tree->views);
    g_hash_table_remove(tree->contexts, context->name);
}

/* Contexts are given up only to make room, since an outage is served from what is kept. */
static bool make_room(ConfigTree *tree)
{
    Context *context;
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, tree->contexts);
    while (g_hash_table_iter_next(&iterator, NULL, (void **)&context)) {
        if (loop_now() - context->used_at > IDLE_AFTER) {
            forget(tree, context);
            return true;
        }
    }
    return false;
}

static Context *follow(ConfigTree *tree, const char *name, GError **error)
{
    Context *context = g_hash_table_lookup(tree->contexts, name);
    if (context && (!context->oversize_at || loop_now() - context->oversize_at < OVERSIZE_RETRY))
        return context;
    if (context)
        forget(tree, context);
    if (g_hash_table_size(tree->contexts) >= COORD_MAX_CONTEXTS && !make_room(tree)) {
        error_set(error, ERROR_LIMIT,
                  "this agent follows its limit of %d configuration contexts; ask for fewer "
                  "applications and profiles",
                  COORD_MAX_CONTEXTS);
        return NULL;
    }
    if (!tree->mirror) {
        static const MirrorHandlers handlers = {
            .put = on_put, .removed = on_removed, .synced = on_synced, .loaded = on_loaded
        };
        Zk *zk = session_zk(tree->coord->observer);
        tree->freshness = freshness_new(zk, NULL, NULL);
        tree->mirror = mirror_new(zk, tree->coord->config->zookeeper.config_root, &handlers, tree);
    }
    context = g_new(Context, 1);
    *context = (Context){
        .name = g_strdup(name),
        .values = g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
                                        (GDestroyNotify)g_ref_string_release),
        .zxids = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
        .denied = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
    };
    g_hash_table_insert(tree->contexts, context->name, context);
    mirror_follow(tree->mirror, name);
    return context;
}

static bool check_context(const ConfigTree *tree, const Context *context, GError **error)
{
    const char *root = tree->coord->config->zookeeper.config_root;
    if (context->oversize_at)
        return error_set(error, ERROR_LIMIT,
                         "%s/%s is past the limit of %d nodes or %d MiB for a context; trim it",
                         root, context->name, COORD_MAX_CONTEXT_NODES,
                         COORD_MAX_CONTEXT_BYTES >> 20);
    if (!mirror_is_loaded(tree->mirror, context->name))
        return error_set(error, ERROR_NOT_READY,
                         "%s/%s has not been read from ZooKeeper yet; try again, and see zkside "
                         "status",
                         root, context->name);
    /* Leaving the key out would let a value of lower precedence pass for the real one. */
    g_autoptr(GList) denied = g_hash_table_get_keys(context->denied);
    return !denied ||
           error_set(error, ERROR_NOT_AUTHORISED,
                     "ZooKeeper denies reading %s/%s; check its ACL and zookeeper.digest_file",
                     root, (const char *)denied->data);
}

const Properties *coord_properties(Coord *coord, const char *application, const char *profiles,
                                   int64_t *stale_seconds, GError **error)
{
    ConfigTree *tree = coord->config_tree;
    g_auto(GStrv) names = properties_contexts(application, profiles, error);
    if (!names)
        return NULL;
    Context *contexts[2 * (COORD_MAX_PROFILES + 1)];
    size_t count = 0;
    for (; names[count]; count++) {
        contexts[count] = follow(tree, names[count], error);
        if (!contexts[count])
            return NULL;
        contexts[count]->used_at = loop_now();
    }
    GHashTable *layers[G_N_ELEMENTS(contexts)];
    for (size_t i = 0; i < count; i++) {
        if (!check_context(tree, contexts[i], error))
            return NULL;
        layers[i] = contexts[i]->values;
    }
    *stale_seconds = freshness_stale_seconds(tree->freshness);

    g_autofree char *key = g_strjoinv("/", names);
    Properties *properties = g_hash_table_lookup(tree->views, key);
    if (!properties) {
        if (g_hash_table_size(tree->views) >= MAX_VIEWS)
            g_hash_table_remove_all(tree->views);
        properties = properties_merge(layers, count);
        g_hash_table_insert(tree->views, g_steal_pointer(&key), properties);
    }
    return properties;
}

Notifier *coord_config_changes(Coord *coord)
{
    return coord->config_tree->changes;
}

bool config_tree_shows(const ConfigTree *tree, const char *path, int64_t zxid)
{
    const char *below;
    const Context *context = context_of(tree, path, &below);
    if (!context || !below)
        return true;
    const int64_t *known = g_hash_table_lookup(context->zxids, below);
    return zxid ? known && *known >= zxid : !known;
}
