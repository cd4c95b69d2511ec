/* The HTTP server, on libmicrohttpd. Each file here calls only those after it:
 *
 *   server.c      libmicrohttpd's options and callbacks
 *   chunked.c     replies that are written piece by piece, and event streams
 *   pending.c     requests that are answered later, long polls among them
 *   reply.c, parameters.c   what handlers use to answer, and to read the query
 *   request.c     a request's way to its handler, and its reply's way back
 *   listener.c    accepting
 *   connection.c  deadlines and limits, with budget.c
 *   daemons.c     running libmicrohttpd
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
    HttpDaemons *daemons;
    ConnectionSet *connections;
    GPtrArray *listeners;
    GPtrArray *routers;
};

static void after_run(void *data)
{
    HttpServer *server = data;
    connection_set_close_slow_readers(server->connections);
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

static struct MHD_Daemon *start_daemon(void *server)
{
    /* clang-format off */
    return MHD_start_daemon(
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
}

HttpServer *http_server_new(GError **error)
{
    g_autoptr(HttpServer) server = g_new(HttpServer, 1);
    *server = (HttpServer){
        .daemons = daemons_new(start_daemon, after_run, server),
        .listeners = g_ptr_array_new_with_free_func((GDestroyNotify)listener_free),
        .routers = g_ptr_array_new_with_free_func((GDestroyNotify)router_free),
    };
    if (server->daemons)
        server->connections = connection_set_new(server->daemons, error);
    else
        error_set(error, ERROR_FAILED, "cannot start the HTTP server");
    return server->connections ? g_steal_pointer(&server) : NULL;
}

/* A caller whose connection we accepted cannot fall back on the next process, so it gets a moment
 * to finish asking. */
static void finish_answering(HttpServer *server)
{
    ConnectionSet *connections = server->connections;
    int64_t deadline = loop_now() + STOP_TIMEOUT_MS;
    bool busy;
    do {
        connection_set_stop(connections);
        busy = daemons_run(server->daemons, connection_set_has_requests(connections) ? 5 : 0);
    } while ((busy || connection_set_has_requests(connections)) && loop_now() < deadline);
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
    g_clear_pointer(&server->daemons, daemons_free);
    g_clear_pointer(&server->connections, connection_set_free);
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
