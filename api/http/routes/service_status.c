/* What this agent alone knows about services: why instances get no traffic, and what its proxy has
 * carried. A list cannot hold that, since a list's index is the same on every host. The answers can
 * be long and the status page asks every second, so they are written straight as text. */
#include "routes.h"

#include <zkside/diagnosis.h>

#include <inttypes.h>

/* Goes before each element of an array. */
static void append_comma(GString *out)
{
    if (out->str[out->len - 1] != '[')
        g_string_append_c(out, ',');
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

static void append_conditions(GString *out, const GArray *conditions)
{
    for (unsigned i = 0; i < conditions->len; i++) {
        const Condition *condition = &g_array_index(conditions, Condition, i);
        const ConditionText *text = &condition_texts[condition->kind];
        append_comma(out);
        append_text(out, "{\"id\":", condition->instance->id);
        append_text(out, ",\"condition\":", text->name);
        append_text(out, ",\"detail\":", condition->detail ? condition->detail : text->meaning);
        g_string_append_c(out, '}');
    }
}

static void append_tries(GString *out, const ProxyTraffic *traffic, const Service *service)
{
    for (size_t i = 0; traffic && i < service->count; i++) {
        TryCount count = proxy_traffic_recent_tries(traffic, service->instances[i]);
        if (count.tries == 0)
            continue;
        append_comma(out);
        append_text(out, "{\"id\":", service->instances[i]->id);
        g_string_append_printf(out, ",\"tries\":%u,\"errors\":%u}", count.tries, count.errors);
    }
}

static void get_service_status(Request *request, void *context)
{
    Agent *agent = context;
    Query query = { .name = lookup_name(request, request_subject(request)), .only_looks = true };
    const Selection *selection = query.name ? lookup_select(request, agent, &query) : NULL;
    if (!selection)
        return;
    const Service *service = selection->service;
    g_auto(ServiceStatus) status = service_status_of(agent, selection);

    GString *out = g_string_new(NULL);
    g_string_printf(out, "{\"known\":%s,\"rules\":[", service->known ? "true" : "false");
    for (char **rule = status.rules; *rule; rule++) {
        append_comma(out);
        json_append_quoted(out, *rule);
    }
    append_text(out, "],\"rules_problem\":", status.rules_problem);
    g_string_append(out, ",\"conditions\":[");
    append_conditions(out, status.conditions);
    g_string_append(out, "],\"proxied\":[");
    append_tries(out, agent->proxy_traffic, service);
    g_string_append(out, "]}\n");
    reply_staleness(request, catalog_staleness(agent->catalog, service));
    reply_string(request, 200, MEDIA_JSON, out);
}

/* A latency of 0 stands for none. */
static void append_latency(GString *out, int64_t latency_us)
{
    if (latency_us > 0)
        g_string_append_printf(out, "%" PRId64, latency_us);
    else
        g_string_append(out, "null");
}

static void append_history(GString *out, const ProxyTraffic *traffic, const ServiceTraffic *row)
{
    if (proxy_traffic_sum(traffic, row, 0, TRAFFIC_PERIODS).is_idle)
        return;
    TrafficSum recent = proxy_traffic_sum(traffic, row, 0, TRAFFIC_RECENT_PERIODS);
    append_comma(out);
    append_text(out, "{\"name\":", *row->name ? row->name : NULL);
    g_string_append_printf(
        out, ",\"recent\":{\"requests\":%" PRIu64 ",\"errors\":%" PRIu64 ",\"mean_us\":",
        recent.requests, recent.errors);
    append_latency(out, recent.mean_us);
    g_string_append(out, ",\"p99_within_us\":");
    append_latency(out, recent.p99_within_us);
    g_string_append(out, "},\"periods\":[");
    for (unsigned age = (unsigned)MIN(traffic->periods, TRAFFIC_PERIODS); age-- > 0;) {
        TrafficSum period = proxy_traffic_sum(traffic, row, age, 1);
        append_comma(out);
        g_string_append_printf(out, "[%" PRIu64 ",%" PRIu64 ",", period.requests, period.errors);
        append_latency(out, period.mean_us);
        g_string_append_c(out, ']');
    }
    g_string_append(out, "]}");
}

static void get_traffic(Request *request, void *context)
{
    const Agent *agent = context;
    const ProxyTraffic *traffic = agent->proxy_traffic;
    /* The answer changes only when a period ends. */
    int64_t state[] = { agent->started_at, traffic ? (int64_t)traffic->periods : 0 };
    Index index = index_from_bytes(state, sizeof state);
    bool is_unchanged = reply_etag(request, index.text);

    GString *out = g_string_new(NULL);
    g_string_printf(out,
                    "{\"index\":\"%s\",\"proxy\":%s,\"period_seconds\":%d,\"kept_periods\":%d,"
                    "\"recent_seconds\":%d,\"services\":[",
                    index.text, traffic ? "true" : "false", TRAFFIC_PERIOD_SECONDS, TRAFFIC_PERIODS,
                    (int)MIN(state[1], TRAFFIC_RECENT_PERIODS) * TRAFFIC_PERIOD_SECONDS);
    for (unsigned i = 0; traffic && !is_unchanged && i < traffic->services->len; i++)
        append_history(out, traffic, traffic->services->pdata[i]);
    reply_string(request, 200, MEDIA_JSON, g_string_append(out, "]}\n"));
}

const Route routes_service_status[] = {
    { "GET", "/v1/status/{name}", ACCESS_READ, NULL, get_service_status },
    { "GET", "/v1/traffic", ACCESS_READ, NULL, get_traffic },
    { 0 },
};
