/* One libmicrohttpd daemon, driven by the loop through its epoll descriptor. It has no listening
 * socket: listener.c accepts, so that a caller past a limit is refused instead of left hanging. */
#include "server_private.h"
#include "waiting.h"

#include <sys/resource.h>

/* Bounds a request's head, and is what each connection costs in memory. */
#define CONNECTION_MEMORY ((size_t)8 * 1024)
/* For look-ups and heartbeats, beyond the callers that wait. */
#define SPARE_CONNECTIONS 2000
/* For ZooKeeper, state files, DNS and one probe per local service. */
#define RESERVED_DESCRIPTORS 3000
#define FAREWELL_MS 250

static void pump(void *data)
{
    HttpServer *server = data;
    MHD_run(server->daemon);
    /* libmicrohttpd keeps no timeouts for us, so it asks for one only when it has work left. */
    MHD_UNSIGNED_LONG_LONG delay;
    if (MHD_get_timeout(server->daemon, &delay) == MHD_YES)
        server_pump_soon(server);
}

static void on_activity(G_GNUC_UNUSED unsigned events, void *server)
{
    pump(server);
}

void server_pump_soon(HttpServer *server)
{
    timer_ensure(server->pump_timer, 0);
}

/* target.c does the decoding. */
static size_t leave_encoded(G_GNUC_UNUSED void *data, G_GNUC_UNUSED struct MHD_Connection *handle,
                            char *text)
{
    return strlen(text);
}

static void set_limits(HttpServer *server)
{
    struct rlimit descriptors = { 0 };
    getrlimit(RLIMIT_NOFILE, &descriptors);
    size_t available = descriptors.rlim_cur - MIN(descriptors.rlim_cur / 2, RESERVED_DESCRIPTORS);
    server->max_connections = MIN(available, WAITING_MAX_CALLERS + SPARE_CONNECTIONS);
    server->max_waiting =
        server->max_connections * WAITING_MAX_CALLERS / (WAITING_MAX_CALLERS + SPARE_CONNECTIONS);
    if (server->max_waiting < WAITING_MAX_CALLERS)
        log_warning(
            "the limit of %ju open files allows only %zu waiting callers; %d would allow %d",
            (uintmax_t)descriptors.rlim_cur, server->max_waiting,
            WAITING_MAX_CALLERS + SPARE_CONNECTIONS + RESERVED_DESCRIPTORS, WAITING_MAX_CALLERS);
}

static bool start_daemon(HttpServer *server, GError **error)
{
    /* clang-format off */
    server->daemon = MHD_start_daemon(
        MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET | MHD_ALLOW_SUSPEND_RESUME | MHD_USE_TURBO,
        0, NULL, NULL, dispatch_step, server,
        MHD_OPTION_URI_LOG_CALLBACK, dispatch_begin, server,
        MHD_OPTION_NOTIFY_COMPLETED, dispatch_end, server,
        MHD_OPTION_NOTIFY_CONNECTION, connection_notify, server,
        MHD_OPTION_UNESCAPE_CALLBACK, leave_encoded, NULL,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, CONNECTION_MEMORY,
        MHD_OPTION_CONNECTION_LIMIT, UINT_MAX,
        MHD_OPTION_SIGPIPE_HANDLED_BY_APP, 1,
        MHD_OPTION_END);
    /* clang-format on */
    if (!server->daemon)
        return error_set(error, ERROR_FAILED, "cannot start the HTTP server");
    int fd = MHD_get_daemon_info(server->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    server->poller = poller_new(fd, POLLER_READ, on_activity, server);
    return true;
}

static bool add_listener(HttpServer *server, Listener *listener)
{
    if (listener)
        g_ptr_array_add(server->listeners, listener);
    return listener != NULL;
}

static bool start_listeners(HttpServer *server, GError **error)
{
    const Config *config = server->agent->config;
    for (char **endpoint = config->api.listen; *endpoint; endpoint++) {
        if (!add_listener(server, listener_new_tcp(server, *endpoint, false, error)))
            return false;
    }
    for (char **endpoint = config->monitor_listen; *endpoint; endpoint++) {
        if (!add_listener(server, listener_new_tcp(server, *endpoint, true, error)))
            return false;
    }
    return add_listener(server, listener_new_unix(server, config->api.socket, error));
}

HttpServer *http_server_new(Agent *agent, GError **error)
{
    g_autoptr(HttpServer) server = g_new(HttpServer, 1);
    *server = (HttpServer){
        .agent = agent,
        .pump_timer = timer_new(pump, server),
        .sweep_timer = timer_new(connections_sweep, server),
        .listeners = g_ptr_array_new_with_free_func((GDestroyNotify)listener_free),
        .traffic = router_traffic_new(),
        .hang_ups = -1,
    };
    set_limits(server);
    if (!waiting_open(server, error) || !start_daemon(server, error) ||
        !start_listeners(server, error))
        return NULL;
    return g_steal_pointer(&server);
}

/* A caller whose connection we accepted cannot fall back on the next process, so it gets a moment
 * to finish asking. */
static void finish_answering(HttpServer *server)
{
    server->stopping = true;
    int64_t deadline = loop_now() + FAREWELL_MS;
    bool busy;
    do {
        waiting_answer_all(server);
        MHD_run_wait(server->daemon, server->arriving.length > 0 ? 5 : 0);
        MHD_UNSIGNED_LONG_LONG delay;
        busy = MHD_get_timeout(server->daemon, &delay) == MHD_YES || server->arriving.length > 0 ||
               server->waiting.length > 0;
    } while (busy && loop_now() < deadline);
    /* Stopping with a connection suspended would abort the process. */
    waiting_answer_all(server);
}

void http_server_free(HttpServer *server)
{
    if (!server)
        return;
    g_ptr_array_unref(server->listeners);
    if (server->daemon) {
        finish_answering(server);
        poller_free(server->poller);
        MHD_stop_daemon(server->daemon);
    }
    waiting_close(server);
    timer_free(server->pump_timer);
    timer_free(server->sweep_timer);
    g_free(server->traffic.routes);
    g_free(server);
}
