#include "directory.h"
#include "outliers.h"
#include "suspects.h"
#include "view_pool.h"

#include <zkside/base/error.h>

#include <string.h>

#define MAX_PLAIN_VIEWS 16384
#define MAX_FILTERED_VIEWS 4096
#define MAX_KEY_BYTES 512
#define MAX_PASSED_OVER 3

struct Balancer {
    Catalog *catalog;
    const Rules *rules;
    Directory *directory;
    Suspects *suspects;
    Outliers *outliers;
    char *zone;
    bool prefer_zone;
    /* Apart, so that no flood of filters can cost an ordinary look-up its place in the rotation. */
    ViewPool plain, filtered;
    GString *key;
};

Balancer *balancer_new(Catalog *catalog, const Rules *rules, const Config *config)
{
    Balancer *balancer = g_new0(Balancer, 1);
    balancer->catalog = catalog;
    balancer->rules = rules;
    balancer->directory = directory_new(catalog, config->catalog.watch);
    balancer->suspects = suspects_new(catalog);
    balancer->outliers = outliers_new(catalog);
    balancer->key = g_string_new(NULL);
    view_pool_init(&balancer->plain, MAX_PLAIN_VIEWS);
    view_pool_init(&balancer->filtered, MAX_FILTERED_VIEWS);
    balancer_reload(balancer, config);
    return balancer;
}

void balancer_reload(Balancer *balancer, const Config *config)
{
    if (g_strcmp0(balancer->zone, config->zone) != 0 ||
        balancer->prefer_zone != config->prefer_zone)
        view_pool_unload(&balancer->plain);
    text_replace(&balancer->zone, g_strdup(config->zone));
    balancer->prefer_zone = config->prefer_zone;
    notifier_publish(catalog_changes(balancer->catalog), NULL);
}

void balancer_free(Balancer *balancer)
{
    if (!balancer)
        return;
    view_pool_clear(&balancer->plain);
    view_pool_clear(&balancer->filtered);
    outliers_free(balancer->outliers);
    suspects_free(balancer->suspects);
    directory_free(balancer->directory);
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
    g_autofree char *name = g_strndup(key, strcspn(key, "\xf8\xf9\xfa\xfb\xfc\xfd"));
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
    bool is_plain = !excludes && !query->metadata && !query->all &&
                    g_strcmp0(query->zone, default_zone(balancer)) == 0;
    if (is_plain && !query->needs_http)
        return use_view(balancer, &balancer->plain, service->name, VIEW_LASTING);

    GString *key = g_string_assign(balancer->key, service->name);
    if (query->needs_http)
        g_string_append_c(key, '\xfd');
    if (is_plain)
        return use_view(balancer, &balancer->plain, key->str, VIEW_LASTING);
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

const char *balancer_why_avoided(const Balancer *balancer, const Instance *instance)
{
    if (suspects_avoid(balancer->suspects, instance))
        return "this agent cannot connect to it";
    return outliers_ejection(balancer->outliers, instance);
}

size_t balancer_avoided_count(const Balancer *balancer)
{
    g_autoptr(GPtrArray) ejected = outliers_ejected(balancer->outliers);
    size_t count = suspects_avoided_count(balancer->suspects);
    for (unsigned i = 0; i < ejected->len; i++) {
        if (!suspects_avoid(balancer->suspects, ejected->pdata[i]))
            count++;
    }
    return count;
}

static bool is_avoided(const Instance *instance, const void *balancer)
{
    return balancer_why_avoided(balancer, instance) != NULL;
}

/* Of all that decides a selection besides the service. Each count only rises, so their sum changes
 * whenever one does. */
static uint64_t policy_version(const Balancer *balancer)
{
    return suspects_version(balancer->suspects) + outliers_version(balancer->outliers) +
           rules_version(balancer->rules);
}

Selection *balancer_select(Balancer *balancer, const Query *query, GError **error)
{
    Query resolved = *query;
    if (!resolve_zone(balancer, &resolved, error))
        return NULL;
    const Service *service = query->walks_all ? catalog_peek(balancer->catalog, query->name, error)
                                              : catalog_find(balancer->catalog, query->name, error);
    if (!service)
        return NULL;

    Suspects *suspects = balancer->suspects;
    View *view = find_view(balancer, service, &resolved);
    if (!view->loaded || view->service_version != service->version ||
        view->policy_version != policy_version(balancer)) {
        if (rules_are_loading(balancer->rules)) {
            error_set(error, ERROR_NOT_READY,
                      "the traffic rules have not been loaded from ZooKeeper yet; try again");
            return NULL;
        }
        outliers_keep_half(balancer->outliers, service);
        bool avoids_any =
            suspects_avoided_count(suspects) > 0 || outliers_eject_any(balancer->outliers);
        view_load(view, service, rules_find(balancer->rules, service->name), &resolved,
                  avoids_any ? is_avoided : NULL, balancer);
        view->policy_version = policy_version(balancer);
        suspects_watch_retained(suspects, service);
    }
    view->selection.service = service;
    view->selection.settling =
        service->known
            ? service->retained_count > 0 && suspects_are_settling(suspects, service->name)
            : !query->walks_all && catalog_is_reading(balancer->catalog, service);
    return &view->selection;
}

void balancer_report_failures(Balancer *balancer, const Query *query, const char *const *failed)
{
    /* Every caller reports the same instance while it is down, so the search is the view's. */
    View *view = (View *)balancer_select(balancer, query, NULL);
    if (!view || view->selection.service->count == 0)
        return;
    const GPtrArray *excluded = view_excluded(view, query);
    g_autofree Instance **named = g_memdup2(excluded->pdata, excluded->len * sizeof(Instance *));
    size_t count = filter_named(named, excluded->len, failed);
    for (size_t i = 0; i < count; i++)
        suspects_report(balancer->suspects, named[i]);
}

bool selection_is_worth_waiting_for(const Selection *selection, const GError *error,
                                    const Catalog *catalog)
{
    return selection ? selection->settling
                     : error_code(error) == ERROR_NOT_READY && catalog_is_loading(catalog);
}

const Service *balancer_find_by_host(Balancer *balancer, const char *host, GError **error)
{
    return directory_find(balancer->directory, host, error);
}

bool balancer_has_host_ending(const Balancer *balancer, const char *ending)
{
    return directory_has_ending(balancer->directory, ending);
}

/* A retry may leave the canary, by the same odds as any request. It never moves to the canary while
 * the stable side has another instance, which would take the canary past its share. */
static SplitSide side_for_request(const Balancer *balancer, const Query *query, View *view,
                                  const char *key)
{
    if (view->is_split && query->excluded && *query->excluded) {
        const Instance *first =
            catalog_find_instance(balancer->catalog, query->name, *query->excluded);
        const SplitRule *split = rules_find(balancer->rules, query->name)->split;
        if (first && !instance_has_metadata(first, (const char *const *)split->metadata))
            return SIDE_STABLE;
    }
    return view_choose_side(view, key);
}

const Instance *balancer_pick_for_request(Balancer *balancer, const Query *query,
                                          Selection *selection, const char *key)
{
    View *view = (View *)selection;
    SplitSide side = side_for_request(balancer, query, view, key);
    const Instance *picked = view_pick(view, side, key);
    g_autoptr(GPtrArray) excluded = NULL;
    for (int passed = 0;
         passed < MAX_PASSED_OVER &&
         outliers_pass_over(balancer->outliers, picked, view_side(view, side), key != NULL);
         passed++) {
        if (!excluded) {
            excluded = g_ptr_array_new_null_terminated(MAX_PASSED_OVER, NULL, true);
            for (const char *const *text = query->excluded; text && *text; text++)
                g_ptr_array_add(excluded, (char *)*text);
        }
        g_ptr_array_add(excluded, (char *)picked->id);
        Query narrower = *query;
        narrower.excluded = (const char *const *)excluded->pdata;
        selection = balancer_select(balancer, &narrower, NULL);
        if (!selection || selection->count == 0)
            return picked;
        view = (View *)selection;
        picked = view_pick(view, side, key);
    }
    /* Its own side had nothing better, so that side is as good as gone. */
    SplitSide other = side == SIDE_CANARY ? SIDE_STABLE : SIDE_CANARY;
    if (view->is_split &&
        outliers_is_frozen_beside(balancer->outliers, picked, view_side(view, other)))
        return view_pick(view, other, key);
    return picked;
}

ProxyTry balancer_begin_try(Balancer *balancer, const Instance *instance)
{
    return outliers_begin(balancer->outliers, instance);
}

void balancer_end_try(Balancer *balancer, Instance *instance, const ProxyTry *try,
                      TryOutcome outcome)
{
    outliers_end(balancer->outliers, try, outcome);
    if (outcome == TRY_UNREACHABLE)
        suspects_report(balancer->suspects, instance);
}
