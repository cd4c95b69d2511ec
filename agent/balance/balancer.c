#include "suspects.h"
#include "view_pool.h"

#include <zkside/base/error.h>

#include <string.h>

/* Each kind of query has a pool of its own, so that no flood of filters or retries can cost an
 * ordinary look-up its place in the rotation. */
typedef enum {
    POOL_PLAIN,
    POOL_FILTERED,
    POOL_EXCLUDING,
    POOL_LOOKING,
    POOL_UNKNOWN,
    POOL_COUNT
} PoolKind;

static const size_t pool_sizes[POOL_COUNT] = {
    [POOL_PLAIN] = 16384,  [POOL_FILTERED] = 4096, [POOL_EXCLUDING] = 256,
    [POOL_LOOKING] = 4096, [POOL_UNKNOWN] = 1,
};

struct Balancer {
    Catalog *catalog;
    Suspects *suspects;
    char *zone;
    bool prefer_zone;
    ViewPool pools[POOL_COUNT];
    GString *key;
};

Balancer *balancer_new(Catalog *catalog, const Config *config)
{
    Balancer *balancer = g_new0(Balancer, 1);
    balancer->catalog = catalog;
    balancer->suspects = suspects_new(catalog);
    balancer->key = g_string_new(NULL);
    for (size_t i = 0; i < POOL_COUNT; i++)
        view_pool_init(&balancer->pools[i], pool_sizes[i]);
    balancer_reload(balancer, config);
    return balancer;
}

void balancer_reload(Balancer *balancer, const Config *config)
{
    g_free(balancer->zone);
    balancer->zone = g_strdup(config->zone);
    balancer->prefer_zone = config->prefer_zone;
    view_pool_unload(&balancer->pools[POOL_PLAIN]);
    notifier_publish(catalog_changes(balancer->catalog), NULL);
}

void balancer_free(Balancer *balancer)
{
    if (!balancer)
        return;
    for (size_t i = 0; i < POOL_COUNT; i++)
        view_pool_clear(&balancer->pools[i]);
    suspects_free(balancer->suspects);
    g_string_free(balancer->key, true);
    g_free(balancer->zone);
    g_free(balancer);
}

static const char *default_zone(const Balancer *balancer)
{
    return balancer->prefer_zone ? balancer->zone : NULL;
}

/* Leaves in `query` a zone's name, or NULL for none. */
static bool resolve_zone(const Balancer *balancer, Query *query, GError **error)
{
    if (!query->zone) {
        query->zone = default_zone(balancer);
    } else if (strcmp(query->zone, "any") == 0) {
        query->zone = NULL;
    } else if (strcmp(query->zone, "local") == 0) {
        query->zone = balancer->zone;
        if (!query->zone)
            return error_set(error, ERROR_INVALID,
                             "zone=local needs this host's zone: set `zone` in the agent's "
                             "configuration, or name a zone");
    }
    return true;
}

/* The bytes from 0xf8 up occur in no UTF-8, so they keep the parts of a key apart. */
static void append_part(GString *key, char tag, const char *text)
{
    g_string_append(g_string_append_c(key, tag), text);
}

static int compare_pairs(const void *a, const void *b)
{
    const char *const *left = a, *const *right = b;
    int order = strcmp(left[0], right[0]);
    return order != 0 ? order : strcmp(left[1], right[1]);
}

/* Filters in any order are one query, with one rotation. */
static void append_metadata(GString *key, const char *const *metadata)
{
    size_t count = g_strv_length((char **)metadata);
    g_autofree const char **sorted = g_memdup2(metadata, count * sizeof *metadata);
    if (count > 2)
        qsort(sorted, count / 2, 2 * sizeof *sorted, compare_pairs);
    for (size_t i = 0; i < count; i++)
        append_part(key, '\xf8', sorted[i]);
}

static bool is_of_departed_service(const char *key, void *catalog)
{
    g_autofree char *name = g_strndup(key, strcspn(key, "\xf8\xf9\xfa\xfb"));
    return !catalog_knows(catalog, name);
}

/* Where names come and go, the pools would otherwise fill up with views that nobody can ask for. */
static View *use_view(Balancer *balancer, PoolKind kind, const char *key)
{
    ViewPool *pool = &balancer->pools[kind];
    unsigned before = pool->by_age.length;
    View *view = view_pool_use(pool, key);
    if (pool->by_age.length > before)
        view_pool_weed(pool, is_of_departed_service, balancer->catalog);
    return view;
}

static View *find_view(Balancer *balancer, const Service *service, const Query *query)
{
    if (!service->known)
        return view_pool_use(&balancer->pools[POOL_UNKNOWN], "");
    bool excludes = query->excluded && *query->excluded;
    if (!excludes && !query->metadata && !query->all &&
        g_strcmp0(query->zone, default_zone(balancer)) == 0)
        return use_view(balancer, POOL_PLAIN, service->name);

    GString *key = g_string_assign(balancer->key, service->name);
    if (query->metadata)
        append_metadata(key, query->metadata);
    if (query->zone)
        append_part(key, '\xf9', query->zone);
    if (query->all)
        append_part(key, '\xfa', "");
    for (const char *const *text = query->excluded; text && *text; text++)
        append_part(key, '\xfb', *text);
    PoolKind kind = excludes ? POOL_EXCLUDING : POOL_FILTERED;
    return use_view(balancer, query->only_looks ? POOL_LOOKING : kind, key->str);
}

static bool is_avoided(const Instance *instance, const void *suspects)
{
    return suspects_avoid(suspects, instance);
}

Selection *balancer_select(Balancer *balancer, const Query *query, GError **error)
{
    Query resolved = *query;
    if (!resolve_zone(balancer, &resolved, error))
        return NULL;
    const Service *service = catalog_find(balancer->catalog, query->name, error);
    if (!service)
        return NULL;

    Suspects *suspects = balancer->suspects;
    View *view = find_view(balancer, service, &resolved);
    if (!view->loaded || view->service_version != service->version ||
        view->suspects_version != suspects_version(suspects)) {
        view_load(view, service, &resolved, suspects_avoided_count(suspects) ? is_avoided : NULL,
                  suspects);
        view->suspects_version = suspects_version(suspects);
        suspects_watch_retained(suspects, service);
    }
    view->selection.service = service;
    view->selection.settling =
        service->retained_count > 0 && suspects_are_settling(suspects, service->name);
    return &view->selection;
}

void balancer_report_failure(Balancer *balancer, const char *name, const char *instance)
{
    const Service *service = catalog_find(balancer->catalog, name, NULL);
    g_auto(Mention) mention = mention_parse(instance);
    for (size_t i = 0; service && i < service->count; i++) {
        if (mention_matches(&mention, service->instances[i]))
            suspects_report(balancer->suspects, service->instances[i]);
    }
}

bool balancer_is_avoiding(const Balancer *balancer, const Instance *instance)
{
    return suspects_avoid(balancer->suspects, instance);
}

size_t balancer_avoided_count(const Balancer *balancer)
{
    return suspects_avoided_count(balancer->suspects);
}
