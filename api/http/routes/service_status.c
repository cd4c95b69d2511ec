/* What this agent alone knows about services: why instances get no traffic, and what its proxy has
 * carried. A list cannot hold that, since a list's index is the same on every host. The answers can
 * be long and the status page asks every second, so they are written straight as text, a piece
 * at a time. */
#include "routes.h"

#include <zkside/diagnosis.h>

#include <inttypes.h>

#define INSTANCES_PER_PIECE 32

/* Goes before each element of an array. A piece may begin in the middle of one. */
static void append_comma(GString *out, bool *has_element)
{
    if (*has_element)
        g_string_append_c(out, ',');
    *has_element = true;
}

/* `before` is the JSON that leads up to the text, which may be NULL. */
static void append_text(GString *out, const char *before, const char *text)
{
    g_string_append(out, before);
    if (text)
        json_append_quoted(out, text);
    else
        g_string_append(out, "null");
}

/* It walks the service's instances twice: for their conditions, and then for their tries. */
typedef struct {
    Request *request;
    Agent *agent;
    const char *name;
    enum {
        STATUS_RULES,
        STATUS_CONDITIONS,
        STATUS_TRIES
    } part;
    char *id; /* the last so far in this walk, or NULL */
    bool has_element;
} StatusReply;

static void append_rules(GString *out, const Agent *agent, const Selection *selection)
{
    g_auto(ServiceStatus) status = service_status_of(agent, selection);
    g_string_append_printf(out, "{\"known\":%s,\"rules\":[",
                           selection->service->known ? "true" : "false");
    for (char **rule = status.rules; *rule; rule++)
        append_text(out, rule == status.rules ? "" : ",", *rule);
    append_text(out, "],\"rules_problem\":", status.rules_problem);
}

static void append_conditions(GString *out, StatusReply *reply, const Selection *selection,
                              size_t from, size_t to)
{
    g_autoptr(GArray) conditions = service_conditions(reply->agent, selection, from, to);
    for (unsigned i = 0; i < conditions->len; i++) {
        const Condition *condition = &g_array_index(conditions, Condition, i);
        const ConditionText *text = &condition_texts[condition->kind];
        append_comma(out, &reply->has_element);
        append_text(out, "{\"id\":", condition->instance->id);
        append_text(out, ",\"condition\":", text->name);
        append_text(out, ",\"detail\":", condition->detail ? condition->detail : text->meaning);
        g_string_append_c(out, '}');
    }
}

static void append_tries(GString *out, StatusReply *reply, const Service *service, size_t from,
                         size_t to)
{
    for (size_t i = from; i < to; i++) {
        TryCount count =
            proxy_traffic_recent_tries(reply->agent->proxy_traffic, service->instances[i]);
        if (count.tries == 0)
            continue;
        append_comma(out, &reply->has_element);
        append_text(out, "{\"id\":", service->instances[i]->id);
        g_string_append_printf(out, ",\"tries\":%u,\"errors\":%u}", count.tries, count.errors);
    }
}

static bool status_reply_write(GString *out, void *data)
{
    StatusReply *reply = data;
    Query query = { .name = reply->name, .only_looks = true };
    const Selection *selection = balancer_select(reply->agent->balancer, &query, NULL);
    if (!selection)
        return request_break_off(reply->request);
    if (reply->part == STATUS_RULES) {
        append_rules(out, reply->agent, selection);
        g_string_append(out, ",\"conditions\":[");
        reply->part = STATUS_CONDITIONS;
    }
    const Service *service = selection->service;
    size_t from = instances_first_after(service->instances, service->count, reply->id ?: "");
    size_t to = MIN(from + INSTANCES_PER_PIECE, service->count);
    if (reply->part == STATUS_CONDITIONS)
        append_conditions(out, reply, selection, from, to);
    else
        append_tries(out, reply, service, from, to);
    text_replace(&reply->id, to < service->count ? g_strdup(service->instances[to - 1]->id) : NULL);
    if (reply->id)
        return true;

    bool has_more = reply->part == STATUS_CONDITIONS && reply->agent->proxy_traffic;
    if (reply->part == STATUS_CONDITIONS)
        g_string_append(out, "],\"proxied\":[");
    if (!has_more)
        g_string_append(out, "]}\n");
    reply->part = STATUS_TRIES;
    reply->has_element = false;
    return has_more;
}

static void status_reply_free(void *data)
{
    StatusReply *reply = data;
    g_free(reply->id);
    g_free(reply);
}

static void get_service_status(Request *request, void *context)
{
    static const ChunkSource source = { .write = status_reply_write, .free = status_reply_free };
    Agent *agent = context;
    Query query = { .name = lookup_name(request, request_subject(request)), .only_looks = true };
    const Selection *selection = query.name ? lookup_select(request, agent, &query) : NULL;
    if (!selection)
        return;
    reply_staleness(request, catalog_staleness(agent->catalog, selection->service));
    StatusReply *reply = g_new(StatusReply, 1);
    *reply = (StatusReply){ request, agent, query.name };
    reply_chunked(request, MEDIA_JSON, &source, reply);
}

/* A latency of 0 stands for none. */
static void append_latency(GString *out, int64_t latency_us)
{
    if (latency_us > 0)
        g_string_append_printf(out, "%" PRId64, latency_us);
    else
        g_string_append(out, "null");
}

typedef struct {
    const ProxyTraffic *traffic; /* NULL while the proxy is off */
    Index index;
    unsigned position, count; /* of rows, which are only ever appended */
    bool has_element;
} TrafficReply;

static void append_history(GString *out, TrafficReply *reply, const ServiceTraffic *row)
{
    const ProxyTraffic *traffic = reply->traffic;
    if (proxy_traffic_sum(traffic, row, 0, TRAFFIC_PERIODS).is_idle)
        return;
    TrafficSum recent = proxy_traffic_sum(traffic, row, 0, TRAFFIC_RECENT_PERIODS);
    append_comma(out, &reply->has_element);
    append_text(out, "{\"name\":", *row->name ? row->name : NULL);
    g_string_append_printf(
        out, ",\"recent\":{\"requests\":%" PRIu64 ",\"errors\":%" PRIu64 ",\"mean_us\":",
        recent.requests, recent.errors);
    append_latency(out, recent.mean_us);
    g_string_append(out, ",\"p99_within_us\":");
    append_latency(out, recent.p99_within_us);
    g_string_append(out, "},\"periods\":[");
    bool has_period = false;
    for (unsigned age = (unsigned)MIN(traffic->periods, TRAFFIC_PERIODS); age-- > 0;) {
        TrafficSum period = proxy_traffic_sum(traffic, row, age, 1);
        append_comma(out, &has_period);
        g_string_append_printf(out, "[%" PRIu64 ",%" PRIu64 ",", period.requests, period.errors);
        append_latency(out, period.mean_us);
        g_string_append_c(out, ']');
    }
    g_string_append(out, "]}");
}

static bool traffic_reply_write(GString *out, void *data)
{
    TrafficReply *reply = data;
    const ProxyTraffic *traffic = reply->traffic;
    if (reply->position == 0)
        g_string_append_printf(
            out,
            "{\"index\":\"%s\",\"proxy\":%s,\"period_seconds\":%d,\"kept_periods\":%d,"
            "\"recent_seconds\":%d,\"services\":[",
            reply->index.text, traffic ? "true" : "false", TRAFFIC_PERIOD_SECONDS, TRAFFIC_PERIODS,
            traffic ? (int)MIN(traffic->periods, TRAFFIC_RECENT_PERIODS) * TRAFFIC_PERIOD_SECONDS
                    : 0);
    if (!traffic || reply->position == reply->count) {
        g_string_append(out, "]}\n");
        return false;
    }
    append_history(out, reply, traffic->services->pdata[reply->position++]);
    return true;
}

static void get_traffic(Request *request, void *context)
{
    static const ChunkSource source = { .write = traffic_reply_write, .free = g_free };
    const Agent *agent = context;
    const ProxyTraffic *traffic = agent->proxy_traffic;
    /* The answer changes only when a period ends. */
    int64_t state[] = { agent->started_at, traffic ? (int64_t)traffic->periods : 0 };
    Index index = index_from_bytes(state, sizeof state);
    bool is_unchanged = reply_etag(request, index.text);
    TrafficReply *reply = g_new(TrafficReply, 1);
    *reply = (TrafficReply){ traffic, index,
                             .count = traffic && !is_unchanged ? traffic->services->len : 0 };
    reply_chunked(request, MEDIA_JSON, &source, reply);
}

const Route routes_service_status[] = {
    { "GET", "/v1/status/{name}", ACCESS_READ, NULL, get_service_status },
    { "GET", "/v1/traffic", ACCESS_READ, NULL, get_traffic },
    { 0 },
};
