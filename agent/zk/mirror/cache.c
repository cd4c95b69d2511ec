#include <zkside/base/loop.h>
#include <zkside/mirror_cache.h>

struct MirrorCache {
    Mirror *mirror;
    MirrorCachePolicy policy;
    void *data;
    GHashTable *subtrees; /* path to CachedSubtree */
    unsigned room_taken;
    Timer *sweep;
};

typedef struct {
    MirrorCache *cache;
    char *path;
    void *value;
    int64_t used_at;
    bool takes_room;
} CachedSubtree;

static void subtree_free(void *data)
{
    CachedSubtree *subtree = data;
    if (subtree->cache->policy.free_value)
        subtree->cache->policy.free_value(subtree->value);
    g_free(subtree->path);
    g_free(subtree);
}

static void note_use(CachedSubtree *subtree)
{
    subtree->used_at = loop_now();
    mirror_note_use(subtree->cache->mirror, subtree->path);
}

static bool may_evict(CachedSubtree *subtree)
{
    const MirrorCache *cache = subtree->cache;
    int64_t keep_for = cache->policy.keep_for(subtree->value, cache->data);
    if (keep_for == MIRROR_CACHE_IN_USE)
        note_use(subtree);
    return loop_now() - subtree->used_at >= keep_for;
}

static void evict(CachedSubtree *subtree)
{
    MirrorCache *cache = subtree->cache;
    g_hash_table_steal(cache->subtrees, subtree->path);
    if (subtree->takes_room)
        cache->room_taken--;
    mirror_unfollow(cache->mirror, subtree->path);
    if (cache->policy.evicted)
        cache->policy.evicted(subtree->value, cache->data);
    subtree_free(subtree);
}

static void sweep(void *data)
{
    MirrorCache *cache = data;
    g_autoptr(GList) subtrees = g_hash_table_get_values(cache->subtrees);
    for (GList *link = subtrees; link; link = link->next)
        if (may_evict(link->data))
            evict(link->data);
    if (g_hash_table_size(cache->subtrees) > 0)
        timer_start(cache->sweep, cache->policy.sweep_interval);
}

MirrorCache *mirror_cache_new(Mirror *mirror, const MirrorCachePolicy *policy, void *data)
{
    MirrorCache *cache = g_new(MirrorCache, 1);
    *cache = (MirrorCache){
        .mirror = mirror,
        .policy = *policy,
        .data = data,
        .subtrees = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, subtree_free),
        .sweep = timer_new(sweep, cache),
    };
    return cache;
}

void mirror_cache_free(MirrorCache *cache)
{
    if (!cache)
        return;
    g_hash_table_unref(cache->subtrees);
    timer_free(cache->sweep);
    g_free(cache);
}

void *mirror_cache_find(const MirrorCache *cache, const char *path)
{
    const CachedSubtree *subtree = g_hash_table_lookup(cache->subtrees, path);
    return subtree ? subtree->value : NULL;
}

void *mirror_cache_use(MirrorCache *cache, const char *path)
{
    CachedSubtree *subtree = g_hash_table_lookup(cache->subtrees, path);
    if (!subtree)
        return NULL;
    note_use(subtree);
    return subtree->value;
}

static bool evict_oldest(MirrorCache *cache)
{
    CachedSubtree *subtree, *oldest = NULL;
    GHashTableIter subtrees;
    g_hash_table_iter_init(&subtrees, cache->subtrees);
    while (g_hash_table_iter_next(&subtrees, NULL, (void **)&subtree))
        if (subtree->takes_room && (!oldest || subtree->used_at < oldest->used_at) &&
            may_evict(subtree))
            oldest = subtree;
    if (oldest)
        evict(oldest);
    return oldest != NULL;
}

bool mirror_cache_make_room(MirrorCache *cache, unsigned reserve)
{
    while (cache->room_taken >= cache->policy.limit + reserve)
        if (cache->policy.sweep_interval > 0 || !evict_oldest(cache))
            return false;
    return true;
}

static CachedSubtree *add(MirrorCache *cache, const char *path, void *value)
{
    CachedSubtree *subtree = g_new(CachedSubtree, 1);
    *subtree = (CachedSubtree){ .cache = cache, .path = g_strdup(path), .value = value };
    g_hash_table_insert(cache->subtrees, subtree->path, subtree);
    mirror_follow(cache->mirror, path);
    note_use(subtree);
    if (cache->policy.sweep_interval > 0)
        timer_ensure(cache->sweep, cache->policy.sweep_interval);
    return subtree;
}

void mirror_cache_add(MirrorCache *cache, const char *path, void *value)
{
    add(cache, path, value)->takes_room = true;
    cache->room_taken++;
}

void mirror_cache_add_own(MirrorCache *cache, const char *path, void *value)
{
    add(cache, path, value);
}

void mirror_cache_evict(MirrorCache *cache, const char *path)
{
    CachedSubtree *subtree = g_hash_table_lookup(cache->subtrees, path);
    if (subtree)
        evict(subtree);
}
