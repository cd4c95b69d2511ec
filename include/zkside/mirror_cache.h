/* The subtrees that a mirror follows because callers asked for them. A subtree is followed from its
 * first use, and evicted once it has gone unused for long enough. Each has a value, in which the
 * owner keeps what it makes of the subtree. Nothing here but mirror_cache_find() may be called from
 * one of the mirror's handlers. */
#pragma once

#include <zkside/mirror.h>

#define MIRROR_CACHE_IN_USE INT64_MAX

typedef struct MirrorCache MirrorCache;

typedef struct {
    unsigned limit;
    /* How often to evict everything that may go. With 0, a subtree is evicted only to make room at
     * the limit, the least recently used first. */
    int64_t sweep_interval;
    /* How long after its last use a subtree must be kept. MIRROR_CACHE_IN_USE, as while a caller
     * waits on it, keeps it and counts as a use. */
    int64_t (*keep_for)(void *value, void *data);
    /* Optional: the mirror has stopped following a subtree. `free_value` comes next. */
    void (*evicted)(void *value, void *data);
    GDestroyNotify free_value; /* optional */
} MirrorCachePolicy;

MirrorCache *mirror_cache_new(Mirror *mirror, const MirrorCachePolicy *policy, void *data);
/* Frees the values, and leaves the mirror alone. */
void mirror_cache_free(MirrorCache *cache);

/* The value of a followed subtree, or NULL. */
void *mirror_cache_find(const MirrorCache *cache, const char *path);
/* Likewise, for a caller: it counts as a use. */
void *mirror_cache_use(MirrorCache *cache, const char *path);

/* Evicts subtrees if that is needed and allowed. This caller may go past the limit by `reserve`.
 * False: refuse the caller. */
bool mirror_cache_make_room(MirrorCache *cache, unsigned reserve);
/* Follows a subtree that the cache does not have, after mirror_cache_make_room(). Takes `value`. */
void mirror_cache_add(MirrorCache *cache, const char *path, void *value);
/* Likewise for one that the agent itself needs, which takes up no room. */
void mirror_cache_add_own(MirrorCache *cache, const char *path, void *value);
/* Evicts a subtree at once, if the cache has it. */
void mirror_cache_evict(MirrorCache *cache, const char *path);
