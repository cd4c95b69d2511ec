#include "suspects.h"
#include "view_pool.h"

#include <zkside/base/error.h>

#include <string.h>

#define MAX_PLAIN_VIEWS 16384
#define MAX_FILTERED_VIEWS 4096
#define MAX_KEY_BYTES 512

struct Balancer {
    Catalog *catalog;
    Suspects *suspects;
    char *zone;
    bool prefer_zone;
    /* Apart, so that no flood of filters can cost an ordinary look-up its place in the rotation. */
    ViewPool plain, filtered;
    GString *key;
};

Balancer *balancer_new(Catalog *catalog, const Config *config)
{
    Balancer *balancer = g_new0(Balancer, 1);
    balancer->catalog = catalog;
    balancer->suspects = suspects_new(catalog);
    balancer->key = g_string_new(NULL);
    view_pool_init(&balancer->plain, MAX_PLAIN_VIEWS);
    view_pool_init(&balancer->filtered, MAX_FILTERED_VIEWS);
    balancer_reload(balancer, config);
    return balancer;
}

void balancer_reload(Balancer *balancer, const Config *config)
{
    g_free(balancer->zone);
    balancer->zone = g_strdup(config->zone);
    balancer->prefer_zone = config->prefer_zone;
    view_pool_unload(&balancer->plain);
    notifier_publish(catalog_changes(balancer->catalog), NULL);
}

void balancer_free(Balancer *balancer)
{
    if (!balancer)
        return;
    view_pool_clear(&balancer->plain);
    view_pool_clear(&balancer->filtered);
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
    g_autofree char *name = g_strndup(key, strcspn(key, "\xf8\xf9\xfa\xfb\xfc"));
    return !catalog_knows(catalog, name);
}

/* Where names come and go, the pools would otherwise fill up with views that nobody can ask for. */
static View *use_view(Balancer *balancer, ViewPool *pool, const char *key, ViewUse use)
{
    unsigned before = pool->by_age.length;
    View *view = view_pool_use(pool, key, use);
    if (pool->by_age.length > before)
        view_pool_weed(pool, is_of_departed_service, balancer->catalog);
    return view;
}

static View *find_view(Balancer *balancer, const Service *service, const Query *query)
{
    if (!service->known)
        return view_pool_use(&balancer->filtered, "", VIEW_PASSING);
    bool excludes = query->excluded && *query->excluded;
    if (!excludes && !query->metadata && !query->all &&
        g_strcmp0(query->zone, default_zone(balancer)) == 0)
        return use_view(balancer, &balancer->plain, service->name, VIEW_LASTING);

    GString *key = g_string_assign(balancer->key, service->name);
    if (query->metadata)
        append_metadata(key, query->metadata);
    if (query->zone)
        append_part(key, '\xf9', query->zone);
    if (query->all)
        append_part(key, '\xfa', "");
    for (const char *const *text = query->excluded; text && *text; text++)
        append_part(key, '\xfb', *text);
    /* A caller chooses the filters, so their length must not decide what the pool costs. */
    if (key->len > MAX_KEY_BYTES) {
        g_autofree char *digest = g_compute_checksum_for_string(G_CHECKSUM_SHA256, key->str, -1);
        append_part(g_string_assign(key, service->name), '\xfc', digest);
    }
    return use_view(balancer, &balancer->filtered, key->str,
                    excludes || query->only_looks ? VIEW_PASSING : VIEW_LASTING);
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
