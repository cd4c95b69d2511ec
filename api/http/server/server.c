/* One libmicrohttpd daemon, driven by the loop through its epoll descriptor. Each file here calls
 * only those after it:
 *
 *   server.c      the daemon and its callbacks
 *   chunked.c     replies that are written piece by piece, and event streams
 *   pending.c     requests that are answered later, long polls among them
 *   reply.c, parameters.c   what handlers use to answer, and to read the query
 *   request.c     a request's way to its handler, and its reply's way back
 *   listener.c    accepting
 *   connection.c  deadlines and limits, with budget.c
 *   router.c, target.c      from a target to a route
 */
#include "listener.h"
#include "request.h"

/* Bounds a request's head, and is the most that a connection costs in libmicrohttpd. A browser
 * sends the cookies of every program on localhost, whatever its port: this has room for 8 KiB. */
#define CONNECTION_MEMORY ((size_t)12 * 1024)
/* The reply's head is made in that memory too, and each header of the request has a record there.
 */
#define REPLY_HEAD_MEMORY 1280
#define HEADER_RECORD_MEMORY 64
/* How long a stopping server goes on answering. */
#define STOP_TIMEOUT_MS 250
/* libmicrohttpd 1.0's MHD_USE_NO_THREAD_SAFETY. Without it, MHD_add_connection() only queues the
 * connection, and connection.c needs it to start at once. Version 0.9.75 ignores the flag and has
 * no name for it, but a program that was built with that version may be run with the newer one. */
#define SINGLE_THREADED (1U << 19)

struct HttpServer {
    struct MHD_Daemon *daemon;
    Poller *poller;
    Timer *run_timer;
    ConnectionSet *connections;
    GPtrArray *listeners;
    GPtrArray *routers;
};

/* libmicrohttpd keeps no timeouts for us, so it asks for one only when it has work left. */
static bool daemon_has_work(const HttpServer *server)
{
    MHD_UNSIGNED_LONG_LONG delay;
    return MHD_get_timeout(server->daemon, &delay) == MHD_YES;
}

static void run_daemon(void *data)
{
    HttpServer *server = data;
    MHD_run(server->daemon);
    connection_set_close_slow_readers(server->connections);
    if (daemon_has_work(server))
        timer_ensure(server->run_timer, 0);
}

static void on_activity(G_GNUC_UNUSED unsigned events, void *server)
{
    run_daemon(server);
}

/* A connection serves one request at a time, so it keeps one Request for all of them. */
static void on_connection(void *data, struct MHD_Connection *handle, void **request,
                          enum MHD_ConnectionNotificationCode code)
{
    HttpServer *server = data;
    if (code == MHD_CONNECTION_NOTIFY_STARTED)
        *request = request_new(connection_new(server->connections, handle));
    else
        request_free(*request);
}

/* libmicrohttpd goes on to copy the query's parameters and the cookies into the connection's
 * memory. We use neither copy, and when one does not fit, version 0.9.75 sends its 431 twice or
 * never. It has no option to skip them, so it is shown an empty query and an empty first Cookie. */
static void hide_query_and_cookies(struct MHD_Connection *handle, const char *target)
{
    /* Version 1.0 reuses the memory after the last header's value, so that must be in the head. */
    const char *empty = target + strlen(target);
    char *query = strchr(target, '?');
    if (query)
        query[1] = '\0';
    MHD_set_connection_value(handle, MHD_HEADER_KIND, MHD_HTTP_HEADER_COOKIE, empty);
}

static void *on_request_line(G_GNUC_UNUSED void *server, const char *target,
                             struct MHD_Connection *handle)
{
    Request *request =
        MHD_get_connection_info(handle, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    target = target ? target : "";
    request_begin(request, target);
    hide_query_and_cookies(handle, target);
    return request;
}

/* Without that room, libmicrohttpd would let the request be carried out and then close in silence.
 */
static bool has_room_for_reply(struct MHD_Connection *handle)
{
    size_t head =
        MHD_get_connection_info(handle, MHD_CONNECTION_INFO_REQUEST_HEADER_SIZE)->header_size;
    size_t headers = (size_t)MHD_get_connection_values(handle, MHD_HEADER_KIND, NULL, NULL);
    return head + headers * HEADER_RECORD_MEMORY + REPLY_HEAD_MEMORY <= CONNECTION_MEMORY;
}

static enum MHD_Result on_request(G_GNUC_UNUSED void *server, struct MHD_Connection *handle,
                                  G_GNUC_UNUSED const char *url, const char *method,
                                  G_GNUC_UNUSED const char *version, const char *upload,
                                  size_t *upload_size, void **request)
{
    if (!has_room_for_reply(handle))
        connection_refuse(request_connection(*request), ERROR_HEAD_TOO_LARGE,
                          "a request's line and headers may have about 10 KiB");
    if (*upload_size == 0)
        return request_advance(*request, method) ? MHD_YES : MHD_NO;
    request_take_body(*request, upload, *upload_size);
    *upload_size = 0;
    return MHD_YES;
}

static void on_request_over(G_GNUC_UNUSED void *server, G_GNUC_UNUSED struct MHD_Connection *handle,
                            void **request, G_GNUC_UNUSED enum MHD_RequestTerminationCode code)
{
    if (*request)
        request_end(g_steal_pointer(request));
}

/* target.c does the decoding. */
static size_t leave_encoded(G_GNUC_UNUSED void *data, G_GNUC_UNUSED struct MHD_Connection *handle,
                            char *text)
{
    return strlen(text);
}

static bool start_daemon(HttpServer *server, GError **error)
{
    /* clang-format off */
    server->daemon = MHD_start_daemon(
        MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET | MHD_ALLOW_SUSPEND_RESUME | MHD_USE_TURBO |
            SINGLE_THREADED,
        0, NULL, NULL, on_request, server,
        MHD_OPTION_URI_LOG_CALLBACK, on_request_line, server,
        MHD_OPTION_NOTIFY_COMPLETED, on_request_over, server,
        MHD_OPTION_NOTIFY_CONNECTION, on_connection, server,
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

HttpServer *http_server_new(GError **error)
{
    g_autoptr(HttpServer) server = g_new(HttpServer, 1);
    *server = (HttpServer){
        .run_timer = timer_new(run_daemon, server),
        .listeners = g_ptr_array_new_with_free_func((GDestroyNotify)listener_free),
        .routers = g_ptr_array_new_with_free_func((GDestroyNotify)router_free),
    };
    if (!start_daemon(server, error))
        return NULL;
    server->connections = connection_set_new(server->daemon, server->run_timer, error);
    return server->connections ? g_steal_pointer(&server) : NULL;
}

/* A caller whose connection we accepted cannot fall back on the next process, so it gets a moment
 * to finish asking. */
static void finish_answering(HttpServer *server)
{
    ConnectionSet *connections = server->connections;
    int64_t deadline = loop_now() + STOP_TIMEOUT_MS;
    do {
        connection_set_stop(connections);
        MHD_run_wait(server->daemon, connection_set_has_requests(connections) ? 5 : 0);
        connection_set_close_slow_readers(connections);
    } while ((daemon_has_work(server) || connection_set_has_requests(connections)) &&
             loop_now() < deadline);
    /* Stopping the daemon with a connection suspended would abort the process. */
    connection_set_abandon_waits(connections);
}

void http_server_free(HttpServer *server)
{
    if (!server)
        return;
    g_ptr_array_unref(server->listeners);
    if (server->connections)
        finish_answering(server);
    poller_free(server->poller);
    g_clear_pointer(&server->daemon, MHD_stop_daemon);
    g_clear_pointer(&server->connections, connection_set_free);
    timer_free(server->run_timer);
    g_ptr_array_unref(server->routers);
    g_free(server);
}

Router *http_server_add_api(HttpServer *server, const HttpApi *api)
{
    Router *router = router_new(api);
    g_ptr_array_add(server->routers, router);
    return router;
}

static bool add_listener(HttpServer *server, HttpListener *listener)
{
    if (listener)
        g_ptr_array_add(server->listeners, listener);
    return listener != NULL;
}

bool http_server_listen(HttpServer *server, Router *router, const char *endpoint, bool is_monitor,
                        GError **error)
{
    return add_listener(server,
                        listener_new_tcp(server->connections, router, endpoint, is_monitor, error));
}

bool http_server_listen_unix(HttpServer *server, Router *router, const char *path, GError **error)
{
    return add_listener(server, listener_new_unix(server->connections, router, path, error));
}
