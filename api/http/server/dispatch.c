/* A request's way from libmicrohttpd's callbacks to its route's handler, and back. */
#include "reply.h"
#include "server_private.h"

#include <string.h>
#include <time.h>

const int64_t traffic_bounds_us[TRAFFIC_BUCKETS] = { 10, 25, 100, 250, 1000, 5000, 25000, 100000 };

static const char body_too_large[] = "a request body may have at most 64 KiB";

static int64_t read_clock(HttpServer *server)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return server->now_ns = now.tv_sec * 1000000000 + now.tv_nsec;
}

void *dispatch_begin(void *data, const char *target, struct MHD_Connection *handle)
{
    HttpServer *server = data;
    Connection *connection =
        MHD_get_connection_info(handle, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
    Request *request = &connection->request;
    *request = (Request){ .connection = connection, .started_ns = read_clock(server) };
    target_parse(&request->target, target ? target : "", &request->target_error);
    if (connection->queue != &server->arriving)
        connection_enqueue(connection, &server->arriving);
    return request;
}

static bool check_declared_length(const Request *request, GError **error)
{
    const char *length = request_header(request, MHD_HTTP_HEADER_CONTENT_LENGTH);
    if (length && g_ascii_strtoull(length, NULL, 10) > API_MAX_BODY)
        return error_set(error, ERROR_TOO_LARGE, body_too_large);
    return true;
}

static bool admit(Request *request, const char *method, GError **error)
{
    const Connection *connection = request->connection;
    const HttpServer *server = connection->server;
    g_autoptr(GError) unrouted = NULL;
    router_match(&server->traffic, method, request->target.path, connection->entrance.is_monitor,
                 &request->match, &unrouted);
    const Route *route = request->match.row->route;

    if (!request_check_access(request, error))
        return false;
    if (!route || request->target_error) {
        g_propagate_error(error, g_error_copy(route ? request->target_error : unrouted));
        return false;
    }
    return target_check_parameters(&request->target, route->parameters, error) &&
           check_declared_length(request, error);
}

static void refuse(Request *request, const GError *error)
{
    if (error_code(error) == ERROR_UNAUTHENTICATED)
        reply_header(request, MHD_HTTP_HEADER_WWW_AUTHENTICATE, "Bearer");
    if (error_code(error) == ERROR_METHOD_NOT_ALLOWED)
        reply_header(request, MHD_HTTP_HEADER_ALLOW, request->match.allow);
    reply_error(request, error);
}

/* Only trusted callers can make us keep a body; any other is read and dropped. */
static void take_body(Request *request, const char *bytes, size_t length)
{
    request->body_length += length;
    if (request->body_length > API_MAX_BODY) {
        connection_refuse(request->connection, ERROR_TOO_LARGE, body_too_large);
    } else if (!request->answered && request->trusted) {
        if (!request->body)
            request->body = g_string_new(NULL);
        g_string_append_len(request->body, bytes, (gssize)length);
    }
}

static void count_latency(Request *request)
{
    int64_t elapsed = read_clock(request->connection->server) - request->started_ns;
    size_t bucket = 0;
    while (bucket < TRAFFIC_BUCKETS && elapsed > traffic_bounds_us[bucket] * 1000)
        bucket++;
    request->match.row->latency[bucket]++;
    request->match.row->latency_sum_ns += (uint64_t)elapsed;
}

static void run_handler(Request *request)
{
    request->match.row->route->handle(request, request->connection->server->agent);
}

void dispatch_again(Request *request)
{
    g_autoptr(GError) error = NULL;
    if (request_check_access(request, &error))
        run_handler(request);
    else
        refuse(request, error);
}

static enum MHD_Result queue_answer(Request *request)
{
    Connection *connection = request->connection;
    if (request->waiting) {
        read_clock(connection->server);
        if (!waiting_deliver(request))
            return MHD_NO;
    }
    if (!request->response)
        return MHD_NO;
    /* A stream is still waiting, and has no deadline. */
    connection_enqueue(connection, request->waiting ? NULL : &connection->server->idle);
    request->match.row->by_class[request->status / 100]++;
    enum MHD_Result queued =
        MHD_queue_response(connection->handle, request->status, request->response);
    g_clear_pointer(&request->response, MHD_destroy_response);
    return queued;
}

enum MHD_Result dispatch_step(G_GNUC_UNUSED void *server,
                              G_GNUC_UNUSED struct MHD_Connection *handle,
                              G_GNUC_UNUSED const char *url, const char *method,
                              G_GNUC_UNUSED const char *version, const char *upload,
                              size_t *upload_size, void **context)
{
    Request *request = *context;
    if (!request->started) {
        request->started = true;
        g_autoptr(GError) error = NULL;
        if (admit(request, method, &error))
            return MHD_YES;
        refuse(request, error);
        /* An answer at this first call closes the connection: worth it only to spare an upload. */
        if (error_code(error) != ERROR_TOO_LARGE &&
            !request_header(request, MHD_HTTP_HEADER_EXPECT))
            return MHD_YES;
    } else if (*upload_size > 0) {
        take_body(request, upload, *upload_size);
        *upload_size = 0;
        return MHD_YES;
    }
    if (request->connection->refused)
        return MHD_NO;

    if (!request->dispatched) {
        request->dispatched = true;
        if (!request->answered)
            run_handler(request);
        count_latency(request);
        if (!request->answered && request->waiting) {
            waiting_suspend(request);
            return MHD_YES;
        }
    }
    return queue_answer(request);
}

void dispatch_end(G_GNUC_UNUSED void *server, G_GNUC_UNUSED struct MHD_Connection *handle,
                  void **context, G_GNUC_UNUSED enum MHD_RequestTerminationCode code)
{
    Request *request = g_steal_pointer(context);
    if (!request)
        return;
    Connection *connection = request->connection;
    if (request->waiting) {
        waiting_end(request, false);
        read_clock(connection->server);
        connection_enqueue(connection, &connection->server->idle);
    }
    target_clear(&request->target);
    g_clear_error(&request->target_error);
    g_free(request->match.subject);
    g_free(request->match.allow);
    if (request->body)
        g_string_free(request->body, true);
    g_clear_pointer(&request->lists, g_ptr_array_unref);
    g_clear_pointer(&request->headers, g_ptr_array_unref);
    g_clear_pointer(&request->response, MHD_destroy_response);
}
