/* Each new stream begins with the *whole state*: an event for every service, then "synced". That
 * state is gathered aside and compared with what was last reported, so that a reconnection shows
 * only real changes. */
#include "feed.h"

#include "api/cli/output.h"

#include <zkside/base/duration.h>
#include <zkside/base/error.h>
#include <zkside/base/loop.h>
#include <zkside/base/text.h>
#include <zkside/instance_json.h>

/* The agent sends a comment well within this. */
#define LONGEST_SILENCE SECONDS(45)

struct WatchFeed {
    Client *client;
    char *target;
    FeedHandlers handlers;
    void *data;
    PendingCall *pending;
    Timer *reopen;
    RetryState retry; /* since the last whole state */
    unsigned stale_count;
    bool waits_for_agent, has_synced;
    int64_t started_at;
    GTree *services;        /* name to WatchedService, as reported */
    GHashTable *unreadable; /* names that this stream has reported a problem with */
    GTree *incoming; /* likewise, while a new stream has not yet sent its whole state; else NULL */
};

static WatchedService *watched_service_new(const char *name)
{
    WatchedService *service = g_new0(WatchedService, 1);
    service->name = g_strdup(name);
    service->instances = g_ptr_array_new_with_free_func((GDestroyNotify)instance_unref);
    return service;
}

static void watched_service_free(WatchedService *service)
{
    g_free(service->name);
    g_ptr_array_unref(service->instances);
    g_free(service);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(WatchedService, watched_service_free)

static Instance *parse_instance(const char *name, const cJSON *json)
{
    g_autoptr(GPtrArray) metadata = g_ptr_array_new();
    const cJSON *members = json_get(json, "metadata"), *member = NULL;
    cJSON_ArrayForEach(member, members) {
        if (member->string && cJSON_IsString(member)) {
            g_ptr_array_add(metadata, member->string);
            g_ptr_array_add(metadata, member->valuestring);
        }
    }
    g_ptr_array_add(metadata, NULL);
    int64_t port = json_get_integer(json, "port", 0);
    InstanceFields fields = { .id = json_get_string(json, "id"),
                              .name = name,
                              .host = json_get_string(json, "host"),
                              .port = (uint16_t)port,
                              .secure = json_get_bool(json, "secure"),
                              .healthy = json_get_bool(json, "healthy"),
                              .uri = json_get_string(json, "uri"),
                              .metadata = (const char *const *)metadata->pdata };
    return fields.id && fields.host && port > 0 && port <= UINT16_MAX ? instance_new(&fields)
                                                                      : NULL;
}

/* Reads the data of a "service" event; NULL if it is not a service. */
static WatchedService *watched_service_parse(const cJSON *json)
{
    const char *name = json_get_string(json, "name");
    const cJSON *instances = json_get(json, "instances"), *item = NULL;
    if (!name || !cJSON_IsArray(instances))
        return NULL;
    g_autoptr(WatchedService) service = watched_service_new(name);
    service->stale = json_get_bool(json, "stale");
    cJSON_ArrayForEach(item, instances) {
        Instance *instance = parse_instance(name, item);
        if (!instance)
            return NULL;
        g_ptr_array_add(service->instances, instance);
    }
    return g_steal_pointer(&service);
}

char *watched_service_json(const WatchedService *service)
{
    GString *out = g_string_new("{\"name\":");
    json_append_quoted(out, service->name);
    g_string_append(out, ",\"instances\":[");
    for (size_t i = 0; i < service->instances->len; i++) {
        if (i > 0)
            g_string_append_c(out, ',');
        g_string_append(out, instance_json(service->instances->pdata[i]));
    }
    g_string_append(out, "]}");
    return g_string_free(out, false);
}

static bool watched_service_same_instances(const WatchedService *a, const WatchedService *b)
{
    if (a->instances->len != b->instances->len)
        return false;
    for (size_t i = 0; i < a->instances->len; i++) {
        const Instance *left = a->instances->pdata[i], *right = b->instances->pdata[i];
        if (left->content_hash != right->content_hash)
            return false;
    }
    return true;
}

static GTree *service_tree_new(void)
{
    return text_tree_new(NULL, (GDestroyNotify)watched_service_free);
}

static void count_staleness(WatchFeed *feed, bool was_stale, bool is_stale)
{
    if (is_stale && !was_stale && feed->stale_count++ == 0)
        output_warning("the agent's lists are not confirmed by ZooKeeper, and may be stale");
    if (was_stale && !is_stale && --feed->stale_count == 0)
        output_note("the agent's lists are fresh again");
}

/* Takes `after`. */
static void report(WatchFeed *feed, WatchedService *after)
{
    WatchedService *before = g_tree_lookup(feed->services, after->name);
    count_staleness(feed, before && before->stale, after->stale);
    if (before && watched_service_same_instances(before, after)) {
        before->stale = after->stale;
        watched_service_free(after);
        return;
    }
    feed->handlers.changed(before, after, feed->data);
    g_tree_replace(feed->services, after->name, after);
}

static void take_whole_state(WatchFeed *feed)
{
    g_autoptr(GTree) incoming = g_steal_pointer(&feed->incoming);
    /* A stream of all services does not mention those that went while we were away. */
    for (GTreeNode *node = g_tree_node_first(feed->services); node; node = g_tree_node_next(node)) {
        if (!g_tree_lookup(incoming, g_tree_node_key(node)) &&
            !g_hash_table_contains(feed->unreadable, g_tree_node_key(node))) {
            WatchedService *gone = watched_service_new(g_tree_node_key(node));
            g_tree_insert(incoming, gone->name, gone);
        }
    }
    if (feed->retry.failures > 0)
        output_note("following the agent at %s", client_place(feed->client));
    feed->retry = (RetryState){ 0 };
    while (g_tree_nnodes(incoming) > 0) {
        WatchedService *service = g_tree_node_value(g_tree_node_first(incoming));
        g_tree_steal(incoming, service->name);
        report(feed, service);
    }
    if (!feed->has_synced) {
        feed->has_synced = true;
        feed->handlers.synced(feed->data);
    }
}

/* Time mends a missing or loading agent, but not a request that it refuses. */
static bool is_worth_retrying(const WatchFeed *feed, const GError *error)
{
    if (feed->has_synced)
        return true;
    if (g_error_matches(error, ERROR_DOMAIN, ERROR_NOT_READY))
        return feed->waits_for_agent || loop_now() - feed->started_at < CLIENT_TIMEOUT_MS;
    return feed->waits_for_agent &&
           (client_error_is_outage(error) || error_code(error) == ERROR_LIMIT);
}

static void on_stream_end(G_GNUC_UNUSED const Answer *answer, const GError *error, void *data)
{
    WatchFeed *feed = data;
    feed->pending = NULL;
    g_clear_pointer(&feed->incoming, g_tree_unref);
    if (!is_worth_retrying(feed, error)) {
        feed->handlers.failed(error, feed->data);
        return;
    }
    timer_start(feed->reopen, retry_after(&feed->retry, RETRY_RELAXED,
                                          "trying again, and changing nothing meanwhile", error));
}

/* A service that cannot be read is not an empty one, so its last list stands. */
static void take_problem(WatchFeed *feed, const cJSON *problem)
{
    const char *name = json_get_string(problem, "name");
    const char *detail = json_get_string(problem, "detail");
    if (detail && (!name || g_hash_table_add(feed->unreadable, g_strdup(name))))
        output_warning("%s", detail);
}

static void on_event(const char *name, const cJSON *json, void *data)
{
    WatchFeed *feed = data;
    if (g_str_equal(name, "synced") && feed->incoming)
        take_whole_state(feed);
    if (g_str_equal(name, "problem"))
        take_problem(feed, json);
    if (!g_str_equal(name, "service"))
        return;

    WatchedService *service = watched_service_parse(json);
    if (!service) {
        g_autoptr(GError) error = NULL;
        error_set(&error, ERROR_FAILED, "the agent sent an event that is not a list of instances");
        pending_call_cancel(feed->pending);
        on_stream_end(NULL, error, feed);
    } else if (feed->incoming) {
        g_tree_replace(feed->incoming, service->name, service);
    } else {
        report(feed, service);
    }
}

static void open_stream(void *data)
{
    WatchFeed *feed = data;
    feed->incoming = service_tree_new();
    g_hash_table_remove_all(feed->unreadable);
    Call call = { .target = feed->target, .wait = LONGEST_SILENCE };
    feed->pending = client_stream(feed->client, &call, on_event, on_stream_end, feed);
}

WatchFeed *watch_feed_new(Client *client, const char *target, bool waits_for_agent,
                          const FeedHandlers *handlers, void *data)
{
    WatchFeed *feed = g_new(WatchFeed, 1);
    *feed = (WatchFeed){ .client = client,
                         .target = g_strdup(target),
                         .handlers = *handlers,
                         .data = data,
                         .reopen = timer_new(open_stream, feed),
                         .waits_for_agent = waits_for_agent,
                         .started_at = loop_now(),
                         .unreadable = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
                         .services = service_tree_new() };
    open_stream(feed);
    return feed;
}

void watch_feed_free(WatchFeed *feed)
{
    if (feed->pending)
        pending_call_cancel(feed->pending);
    timer_free(feed->reopen);
    g_clear_pointer(&feed->incoming, g_tree_unref);
    g_tree_unref(feed->services);
    g_hash_table_unref(feed->unreadable);
    g_free(feed->target);
    g_free(feed);
}
