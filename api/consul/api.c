/* Consul's API as the server sees it: who may call it, its errors, and what it leaves out. */
#include "routes.h"

#include <string.h>

/* These parameters name some other place than this registry, so none may be ignored. */
static bool check_scope(const Request *request, const Config *config, GError **error)
{
    const char *const scopes[][2] = {
        { "dc", config->consul.datacenter },
        { "ns", "default" },
        { "partition", "default" },
        { "peer", "" },
        { "sameness-group", "" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(scopes); i++) {
        const char *given = request_parameter(request, scopes[i][0]);
        if (given && *given && strcmp(given, scopes[i][1]) != 0)
            return error_set(error, ERROR_INVALID,
                             "%s: got \"%s\", but zkside has one datacenter, \"%s\" (see "
                             "consul.datacenter), and no namespaces, partitions or peers",
                             scopes[i][0], given, config->consul.datacenter);
    }
    return true;
}

static bool check_access(const Request *request, Access needed, bool *trusted, GError **error)
{
    const ConsulApi *api = request_context(request);
    const char *token = request_header(request, "X-Consul-Token");
    if (!token || !*token)
        token = request_parameter(request, "token");
    return rest_check_access(request, api->agent->config, token && *token ? token : NULL, NULL,
                             needed, trusted, error) &&
           check_scope(request, api->agent->config, error);
}

/* Consul's clients take a 401 to mean that the server has no access rules at all. */
static ErrorHead format_error(GString *body, ErrorCode code, const char *detail)
{
    g_string_append_printf(body, "%s\n", detail);
    return (ErrorHead){ code == ERROR_UNAUTHENTICATED ? 403 : problem_status(code), MEDIA_TEXT };
}

static void get_nothing(Request *request, G_GNUC_UNUSED void *api)
{
    reply_header(request, "X-Consul-LastContact", "0");
    reply_line(request, MEDIA_JSON, "[]");
}

/* Never a 404, which clients take to mean that a key or a session does not exist. */
static void refuse_unsupported(Request *request, G_GNUC_UNUSED void *api)
{
    static const char *const advice[][2] = {
        { "kv", "has no key/value store; use `zkside config`, or /v1/config on api.listen" },
        { "txn", "has no transactions; use `zkside config`, or /v1/config on api.listen" },
        { "session", "has no sessions; use `zkside lock` or `zkside elect`" },
        { "acl", "has no ACLs; its tokens are in api.token_file and api.read_token_file" },
        { "*connect", "has no service mesh; its proxy (proxy.listen) carries calls to services" },
        { "catalog/*register", "registers through the host's agent: /v1/agent/service/register" },
        { "agent/check/*register", "takes checks with their service: /v1/agent/service/register" },
        { "", "answers Consul's routes for discovery and registration only; see docs/consul.md" },
    };
    const char *path = request_subject(request);
    for (size_t i = 0; i < G_N_ELEMENTS(advice); i++) {
        g_autofree char *pattern = g_strconcat(advice[i][0], "*", NULL);
        if (!g_pattern_match_simple(pattern, path))
            continue;
        g_autofree char *text =
            g_strdup_printf("/v1/%s is not supported: zkside %s\n", path, advice[i][1]);
        reply_bytes(request, 501, MEDIA_TEXT, text, strlen(text));
        return;
    }
}

static const Route other_routes[] = {
    READ("coordinate/nodes", get_nothing),
    READ("coordinate/datacenters", get_nothing),
    READ("{path}", refuse_unsupported),
    ROUTE("PUT", "{path}", ACCESS_READ, refuse_unsupported),
    ROUTE("POST", "{path}", ACCESS_READ, refuse_unsupported),
    ROUTE("DELETE", "{path}", ACCESS_READ, refuse_unsupported),
    { 0 },
};

ConsulApi *consul_api_new(Agent *agent)
{
    ConsulApi *api = g_new0(ConsulApi, 1);
    api->agent = agent;
    return api;
}

bool consul_api_serve(ConsulApi *api, HttpServer *server, GError **error)
{
    static const Route *const tables[] = { consul_routes_catalog, consul_routes_agent, other_routes,
                                           NULL };
    Agent *agent = api->agent;
    if (!agent->config->consul.listen[0])
        return true;
    api->answers = answers_new(agent->catalog);
    api->local_instances = local_instances_new(agent->local, catalog_changes(agent->catalog));
    HttpApi http = {
        .tables = tables,
        .route_help = "this listener has Consul's API, and zkside's own is on api.listen",
        .check_access = check_access,
        .format_error = format_error,
        .context = api,
    };
    Router *router = http_server_add_api(server, &http);
    agent->consul_router = router;
    for (char **endpoint = agent->config->consul.listen; *endpoint; endpoint++) {
        if (!http_server_listen(server, router, *endpoint, false, error))
            return false;
        log_info("serving Consul's API on http://%s", *endpoint);
    }
    return true;
}

void consul_api_free(ConsulApi *api)
{
    g_clear_pointer(&api->answers, answers_free);
    g_clear_pointer(&api->local_instances, local_instances_free);
    g_free(api);
}
