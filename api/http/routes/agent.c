/* The agent itself: its status, liveness, readiness and reload. */
#include "routes.h"

#include <string.h>

#define MAX_UNREADABLE_SHOWN 100
#define RELOAD_TIMEOUT SECONDS(30)

static void add_seconds_since(cJSON *object, const char *name, int64_t since)
{
    json_add_count(object, name, (uint64_t)(loop_now() - since) / 1000);
}

static void describe_connection(cJSON *object, const ZkStatus *status)
{
    cJSON_AddBoolToObject(object, "connected", status->connected);
    add_seconds_since(object, "since_seconds", status->since);
    json_add_string(object, "server", status->server);
    json_add_string(object, "problem", status->problem);
    json_add_count(object, "session_timeout_ms", (uint64_t)status->session_timeout);
    json_add_count(object, "sessions", status->sessions);
}

static void describe_zookeeper(cJSON *object, Agent *agent)
{
    const ZooKeeperConfig *config = &agent->config->zookeeper;
    g_autofree char *connect = g_strconcat(config->connect, config->chroot, NULL);
    json_add_string(object, "connect", connect);
    json_add_string(object, "root", config->root);
    describe_connection(object, ensemble_status(agent->ensemble, PURPOSE_WATCHING));
    const EnsembleFault *fault = ensemble_fault(agent->ensemble);
    json_add_string(object, "fault", fault ? fault->detail : NULL);

    cJSON *connections = cJSON_AddObjectToObject(object, "connections");
    for (Purpose purpose = 0; purpose < PURPOSE_COUNT; purpose++) {
        const ZkStatus *status = ensemble_status(agent->ensemble, purpose);
        if (status)
            describe_connection(cJSON_AddObjectToObject(connections, purpose_name(purpose)),
                                status);
    }
}

static void describe_catalog(cJSON *object, Agent *agent)
{
    CatalogStatus status = catalog_status(agent->catalog);
    json_add_string(object, "watch", watch_mode_name(agent->config->catalog.watch));
    json_add_count(object, "services", status.services);
    json_add_count(object, "instances", status.instances);
    json_add_count(object, "healthy", status.healthy);
    json_add_count(object, "held", status.retained);
    json_add_count(object, "avoided", balancer_avoided_count(agent->balancer));
    json_add_count(object, "unreadable", status.unreadable);
    json_add_string(object, "snapshot_problem", status.snapshot_problem);

    cJSON *shown = cJSON_AddArrayToObject(object, "unreadable_nodes");
    g_autoptr(GArray) nodes = catalog_unreadable(agent->catalog, NULL);
    for (unsigned i = 0; i < MIN(nodes->len, MAX_UNREADABLE_SHOWN); i++) {
        const UnreadableNode *node = &g_array_index(nodes, UnreadableNode, i);
        cJSON *entry = json_append_object(shown);
        json_add_string(entry, "name", node->name);
        json_add_string(entry, "id", node->id);
        json_add_string(entry, "reason", node->reason);
    }
}

static void describe_local(cJSON *object, const LocalStatus *status, const LocalServices *local)
{
    g_autoptr(GPtrArray) faults = local_unreadable_files(local);
    cJSON *unreadable = cJSON_AddArrayToObject(object, "unreadable_files");
    for (unsigned i = 0; i < faults->len; i++)
        json_append_string(unreadable, faults->pdata[i]);
    json_add_count(object, "services", status->services);
    json_add_count(object, "registered", status->counts.registered);
    json_add_count(object, "repairs", status->repairs);
    if (status->connection)
        describe_connection(cJSON_AddObjectToObject(object, "connection"), status->connection);
    else
        cJSON_AddNullToObject(object, "connection");
}

static void describe_proxy(cJSON *object, const ProxyConfig *config)
{
    json_add_strings(object, "listen", (const char *const *)config->listen);
    json_add_strings(object, "pass_through",
                     (const char *const *)config->pass_through ?: (const char *[]){ NULL });
    cJSON *forwards = cJSON_AddArrayToObject(object, "forward");
    for (char **pair = config->forward; pair && *pair; pair += 2) {
        cJSON *forward = json_append_object(forwards);
        json_add_string(forward, "listen", pair[0]);
        json_add_string(forward, "service", pair[1]);
    }
}

static void get_status(Request *request, void *context)
{
    Agent *agent = context;
    const Config *config = agent->config;
    LocalStatus local = local_status(agent->local);
    int64_t staleness = catalog_staleness(agent->catalog, NULL);

    g_autoptr(cJSON) status = cJSON_CreateObject();
    json_add_string(status, "version", ZKSIDE_VERSION);
    add_seconds_since(status, "uptime_seconds", agent->started_at);
    cJSON_AddBoolToObject(status, "ready", catalog_is_ready(agent->catalog));
    cJSON_AddBoolToObject(status, "stale", staleness >= 0);
    json_add_count(status, "stale_seconds", (uint64_t)MAX(staleness, 0));
    cJSON_AddBoolToObject(status, "read_only", config->read_only);
    json_add_string(status, "address", local.address);
    json_add_string(status, "address_reason", local.address_reason);
    json_add_string(status, "zone", config->zone);
    json_add_count(status, "hold_ms", (uint64_t)config->hold);
    describe_zookeeper(cJSON_AddObjectToObject(status, "zookeeper"), agent);
    describe_catalog(cJSON_AddObjectToObject(status, "catalog"), agent);
    describe_local(cJSON_AddObjectToObject(status, "local"), &local, agent->local);
    ConnectionCounts counts = connection_set_counts(connection_set_of(request_connection(request)));
    describe_proxy(cJSON_AddObjectToObject(status, "proxy"), &config->proxy);
    cJSON *api = cJSON_AddObjectToObject(status, "api");
    json_add_count(api, "connections", counts.connections);
    json_add_count(api, "waiting", counts.waiting);
    reply_json(request, 200, status);
}

static void get_liveness(Request *request, G_GNUC_UNUSED void *context)
{
    reply_bytes(request, 200, MEDIA_TEXT, "ok\n", strlen("ok\n"));
}

static void get_readiness(Request *request, void *context)
{
    Agent *agent = context;
    g_autoptr(GError) error = NULL;
    if (!catalog_check_listable(agent->catalog, &error)) {
        reply_problem(request, ERROR_NOT_READY, "%s", error->message);
        return;
    }
    reply_staleness(request, catalog_staleness(agent->catalog, NULL));
    get_liveness(request, agent);
}

static void on_reloaded(const GError *error, const char *const *needs_restart, void *data)
{
    g_autoptr(Pending) pending = data;
    Request *request = pending_request(pending);
    if (request && error) {
        reply_error(request, error);
    } else if (request) {
        g_autoptr(cJSON) result = cJSON_CreateObject();
        json_add_strings(result, "needs_restart", needs_restart);
        reply_json(request, 200, result);
    }
}

static void post_reload(Request *request, void *agent)
{
    static const PendingKind kind = { 0 };
    /* The reload may replace the very token that asks for it. */
    request_answer_is_receipt(request);
    Pending *pending = pending_new(request, RELOAD_TIMEOUT, &kind);
    if (pending)
        agent_reload(agent, on_reloaded, pending_ref(pending));
}

const Route routes_agent[] = {
    { "GET", "/v1/status", ACCESS_READ, NULL, get_status },
    { "GET", "/healthz", ACCESS_MONITOR, NULL, get_liveness },
    { "GET", "/readyz", ACCESS_MONITOR, NULL, get_readiness },
    { "POST", "/v1/reload", ACCESS_TRUSTED, NULL, post_reload },
    { 0 },
};
