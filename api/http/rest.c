/* The REST API as the server sees it: its routes, who may call them, and its listeners. */
#include <zkside/rest.h>

#include "routes/routes.h"

#include <string.h>

static bool is_loopback_authority(const char *authority)
{
    /* Callers keep sending the same one. */
    static char last_accepted[64] = "localhost";
    if (strcmp(authority, last_accepted) == 0)
        return true;
    g_autofree char *host = NULL;
    uint16_t port;
    if (!net_split(authority, 80, &host, &port) || !net_is_loopback_host(host))
        return false;
    if (strlen(authority) < sizeof last_accepted)
        g_strlcpy(last_accepted, authority, sizeof last_accepted);
    return true;
}

/* A web page can make its visitor's browser call loopback, directly or by pointing its own name
 * there. The browser then names that page in Origin or Host. */
static bool check_local_caller(const Request *request, GError **error)
{
    const char *host = request_host(request);
    const char *origin = request_header(request, "Origin");
    if (host && !is_loopback_authority(host))
        return error_set(error, ERROR_FORBIDDEN,
                         "the Host \"%s\" is not loopback; call localhost or 127.0.0.1", host);
    if (origin && !net_is_loopback_origin(origin))
        return error_set(error, ERROR_FORBIDDEN,
                         "the Origin \"%s\" is not loopback; other sites may not call this API",
                         origin);
    return true;
}

static const char *bearer_token(const Request *request)
{
    static const char scheme[] = "Bearer ";
    const char *authorization = request_header(request, "Authorization");
    if (!authorization || g_ascii_strncasecmp(authorization, scheme, strlen(scheme)) != 0)
        return NULL;
    const char *token = authorization + strlen(scheme);
    return token + strspn(token, " ");
}

/* Takes as long whichever byte differs. */
static bool is_token(const char *given, const char *token)
{
    if (!given || !token)
        return false;
    size_t length = strlen(token);
    if (strlen(given) != length)
        return false;
    volatile unsigned difference = 0;
    for (size_t i = 0; i < length; i++)
        difference |= (unsigned char)(given[i] ^ token[i]);
    return difference == 0;
}

bool rest_check_access(const Request *request, const Config *config, const char *token,
                       const char *socket, Access needed, bool *trusted, GError **error)
{
    ListenerKind listener = request_listener(request);
    *trusted = listener.is_socket;
    if (listener.is_socket)
        return true;
    if (listener.is_loopback && !check_local_caller(request, error))
        return false;
    if (listener.is_monitor)
        return true;

    const char *given = token ? token : bearer_token(request);
    *trusted = is_token(given, config->api.token);
    bool may_read = is_token(given, config->api.read_token);
    if (*trusted || (needed != ACCESS_TRUSTED && (may_read || listener.is_loopback)))
        return true;

    g_autofree char *or_socket =
        socket && listener.is_loopback
            ? g_strdup_printf(", or use the Unix socket (curl --unix-socket %s)", socket)
            : g_strdup("");
    if (may_read)
        return error_set(error, ERROR_FORBIDDEN,
                         "this token grants reads only; send the one in api.token_file%s",
                         or_socket);
    if (needed == ACCESS_TRUSTED && !config->api.token && listener.is_loopback)
        return error_set(error, ERROR_FORBIDDEN,
                         "this route needs a token; set api.token_file and send that token%s",
                         or_socket);
    bool is_wrong = token || request_header(request, "Authorization");
    return error_set(
        error, ERROR_UNAUTHENTICATED,
        "the token is %s; send \"Authorization: Bearer\" with the one in api.token_file%s",
        is_wrong ? "wrong" : "missing", or_socket);
}

static bool check_access(const Request *request, Access needed, bool *trusted, GError **error)
{
    const Agent *agent = request_context(request);
    return rest_check_access(request, agent->config, NULL, agent->config->api.socket, needed,
                             trusted, error);
}

static bool listen_on(HttpServer *server, Router *router, char **endpoints, bool is_monitor,
                      GError **error)
{
    for (char **endpoint = endpoints; *endpoint; endpoint++) {
        if (!http_server_listen(server, router, *endpoint, is_monitor, error))
            return false;
        log_info("serving %s on http://%s", is_monitor ? "metrics and health" : "the API",
                 *endpoint);
    }
    return true;
}

/* The busiest come first. */
static const Route *const route_tables[] = {
    routes_lookup, routes_service_status, routes_agent,   routes_local,
    routes_events, routes_explain,        routes_metrics, routes_prometheus,
    routes_coord,  routes_config,         routes_rules,   routes_files,
    NULL,
};

bool rest_api_serve(HttpServer *server, Agent *agent, GError **error)
{
    HttpApi api = {
        .tables = route_tables,
        .route_help = "/v1/openapi.yaml lists them all",
        .check_access = check_access,
        .format_error = problem_format,
        .context = agent,
    };
    Router *router = http_server_add_api(server, &api);
    const Config *config = agent->config;
    if (!listen_on(server, router, config->api.listen, false, error) ||
        !listen_on(server, router, config->monitor_listen, true, error) ||
        !http_server_listen_unix(server, router, config->api.socket, error))
        return false;
    log_info("serving the API on the socket %s", config->api.socket);
    return true;
}
