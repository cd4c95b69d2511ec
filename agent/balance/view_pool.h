/* Views by key, in bounded memory. */
#pragma once

#include "view.h"

typedef struct {
    GHashTable *views;
    GQueue by_age; /* least recently used first */
    GList *hand;   /* in `by_age`: where view_pool_weed() goes on */
    size_t max_views;
    size_t bytes;
} ViewPool;

void view_pool_init(ViewPool *pool, size_t max_views);
void view_pool_clear(ViewPool *pool);

typedef enum {
    VIEW_LASTING,
    /* A retry, or a look that moves no rotation. Its view is the first to be dropped, so any number
     * of them push out at most one other. */
    VIEW_PASSING,
} ViewUse;

/* Finds or adds the view. Other views may be unloaded, and the least recently used one dropped. */
View *view_pool_use(ViewPool *pool, const char *key, ViewUse use);
void view_pool_unload(ViewPool *pool);
/* Looks at the next few views, and drops those whose key is dead. Called after each view is added,
 * it keeps the dead ones in proportion to the others. */
void view_pool_weed(ViewPool *pool, bool (*is_dead)(const char *key, void *data), void *data);
