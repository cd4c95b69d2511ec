#include "view_pool.h"

#define MAX_LOADED_BYTES ((size_t)16 * 1024 * 1024)
#define VIEWS_PER_WEEDING 4

void view_pool_init(ViewPool *pool, size_t max_views)
{
    *pool = (ViewPool){
        .views = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, (GDestroyNotify)view_free),
        .max_views = max_views,
    };
}

void view_pool_clear(ViewPool *pool)
{
    g_clear_pointer(&pool->views, g_hash_table_unref);
}

void view_pool_unload(ViewPool *pool)
{
    for (GList *link = pool->by_age.head; link; link = link->next)
        view_unload(link->data);
}

static void unlink_view(ViewPool *pool, View *view)
{
    if (pool->hand == &view->age_link)
        pool->hand = pool->hand->next;
    g_queue_unlink(&pool->by_age, &view->age_link);
}

static void drop_view(ViewPool *pool, View *view)
{
    unlink_view(pool, view);
    g_hash_table_remove(pool->views, view->key);
}

void view_pool_weed(ViewPool *pool, bool (*is_dead)(const char *key, void *data), void *data)
{
    for (int i = 0; i < VIEWS_PER_WEEDING && pool->by_age.head; i++) {
        View *view = (pool->hand ? pool->hand : pool->by_age.head)->data;
        pool->hand = view->age_link.next;
        if (is_dead(view->key, data))
            drop_view(pool, view);
    }
}

View *view_pool_use(ViewPool *pool, const char *key, ViewUse use)
{
    View *view = g_hash_table_lookup(pool->views, key);
    if (!view) {
        if (pool->by_age.length == pool->max_views)
            drop_view(pool, pool->by_age.head->data);
        view = view_new(key, &pool->bytes);
        g_hash_table_insert(pool->views, view->key, view);
        g_queue_push_head_link(&pool->by_age, &view->age_link);
    }
    if (use == VIEW_LASTING) {
        unlink_view(pool, view);
        g_queue_push_tail_link(&pool->by_age, &view->age_link);
    }
    /* Unloading costs no rotation its place, only the work of loading again. */
    if (pool->bytes - view_memory(view) > MAX_LOADED_BYTES)
        view_pool_unload(pool);
    return view;
}
