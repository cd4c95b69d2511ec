/* libmicrohttpd calls request_advance() when the head has arrived, again when the body has, and
 * then on every turn until a reply is queued, unless the connection is suspended.
 *
 *   Phase     What request_advance() does                              Next
 *   head      Finds the route. If a body is to come, decides whether   whole
 *             it is wanted.
 *   whole     Waits until the budget has room for a reply. Checks      handled
 *             access and the query, and runs the handler.
 *   handled   Queues the reply, or suspends a pending request until    handled
 *             it has one.
 */
#include "request.h"

#include <zkside/api_limits.h>
#include <zkside/base/turn.h>

#include <string.h>
#include <time.h>

/* Sending more than this at once would make a turn of about a millisecond. */
#define LONGEST_SEND_BYTES ((size_t)1536 * 1024)
#define NS_PER_MS 1000000

static const char body_too_large[] = "a request body may have at most 64 KiB";

typedef enum {
    REQUEST_HEAD,
    REQUEST_WHOLE,
    REQUEST_HANDLED,
} RequestPhase;

struct Request {
    Connection *connection;
    const HttpApi *api;
    RequestPhase phase;
    int64_t started_ns;

    RequestTarget target;
    GError *fault; /* what is wrong with the target, or NULL */
    RouteMatch match;
    bool is_head;
    size_t body_length;
    GString *body;   /* NULL if none is kept */
    GPtrArray *kept; /* from request_keep(), or NULL */

    RouteHandler handler;
    ErrorFormat format_error;
    GPtrArray *headers; /* of the reply: name, value, name, value; or NULL */
    bool unchanged, is_receipt, is_stream;
    unsigned status;
    struct MHD_Response *response; /* made and not yet queued */
};

const char *request_subject(const Request *request)
{
    return request->match.subject;
}

const char *request_header(const Request *request, const char *name)
{
    return MHD_lookup_connection_value(connection_handle(request->connection), MHD_HEADER_KIND,
                                       name);
}

const char *request_host(const Request *request)
{
    const char *authority = request->target.authority;
    return authority ? authority : request_header(request, MHD_HTTP_HEADER_HOST);
}

const char *request_body(const Request *request, size_t *length)
{
    *length = request->body ? request->body->len : 0;
    return request->body ? request->body->str : "";
}

ListenerKind request_listener(const Request *request)
{
    return connection_kind(request->connection);
}

void *request_context(const Request *request)
{
    return request->api->context;
}

bool request_check_access(const Request *request, GError **error)
{
    const Route *route = request->match.row->route;
    bool trusted;
    return request->api->check_access(request, route ? route->access : ACCESS_READ, &trusted,
                                      error);
}

bool request_is_trusted(const Request *request)
{
    bool trusted;
    request->api->check_access(request, ACCESS_READ, &trusted, NULL);
    return trusted;
}

bool request_is_stopping(const Request *request)
{
    return connection_set_is_stopping(connection_set_of(request->connection));
}

Connection *request_connection(const Request *request)
{
    return request->connection;
}

const RequestTarget *request_target(const Request *request)
{
    return &request->target;
}

bool request_is_head(const Request *request)
{
    return request->is_head;
}

unsigned request_status(const Request *request)
{
    return request->status;
}

void request_keep(Request *request, void *memory)
{
    if (!request->kept)
        request->kept = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(request->kept, memory);
}

void request_answer_is_receipt(Request *request)
{
    request->is_receipt = true;
}

void request_set_error_format(Request *request, ErrorFormat format)
{
    request->format_error = format;
}

void request_set_handler(Request *request, RouteHandler handler)
{
    request->handler = handler;
}

void reply_header(Request *request, const char *name, const char *value)
{
    if (!request->headers)
        request->headers = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(request->headers, g_strdup(name));
    g_ptr_array_add(request->headers, g_strdup(value));
}

void request_mark_unchanged(Request *request)
{
    request->unchanged = true;
}

static void store_reply(Request *request, Reply reply)
{
    struct MHD_Response *response = reply.response;
    if (!response)
        g_error("out of memory for a reply");
    if (reply.media_type)
        MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, reply.media_type);
    for (unsigned i = 0; request->headers && i < request->headers->len; i += 2)
        MHD_add_response_header(response, request->headers->pdata[i],
                                request->headers->pdata[i + 1]);
    if (request_is_stopping(request))
        MHD_add_response_header(response, MHD_HTTP_HEADER_CONNECTION, "close");

    /* libmicrohttpd gives a 304 the Content-Length of its body, and sends no body. The only length
     * that RFC 9110 allows there is that of the 200. */
    bool is_unchanged = request->unchanged && reply.status == MHD_HTTP_OK;
    request->status = is_unchanged ? MHD_HTTP_NOT_MODIFIED : reply.status;
    request->response = response;
    request->is_stream = reply.is_stream;
    size_t shared = reply.shared_bytes ? g_bytes_get_size(reply.shared_bytes) : 0;
    if (reply.is_stream || reply.own_bytes + shared > LONGEST_SEND_BYTES)
        connection_limit_sends(request->connection);
    connection_charge(request->connection, reply.own_bytes, reply.shared_bytes);
    connection_resume(request->connection);
}

void request_fail(Request *request, ErrorCode code, const char *detail)
{
    if (request->status != 0)
        return;
    if (code == ERROR_UNAUTHENTICATED)
        reply_header(request, MHD_HTTP_HEADER_WWW_AUTHENTICATE, "Bearer");
    if (request->match.allow && code == ERROR_METHOD_NOT_ALLOWED)
        reply_header(request, MHD_HTTP_HEADER_ALLOW, request->match.allow);
    g_autoptr(GString) body = g_string_new(NULL);
    ErrorHead head = request->format_error(body, code, detail);
    store_reply(request, (Reply){ .status = head.status,
                                  .media_type = head.media_type,
                                  .response = MHD_create_response_from_buffer(
                                      body->len, body->str, MHD_RESPMEM_MUST_COPY),
                                  .own_bytes = body->len });
}

static bool refuse(Request *request, const GError *error)
{
    request_fail(request, error_code(error), error->message);
    return false;
}

/* Answers the request if the caller has no access. */
static bool require_access(Request *request)
{
    g_autoptr(GError) error = NULL;
    if (request_check_access(request, &error))
        return true;
    /* These belong to an answer that it must not see. */
    g_clear_pointer(&request->headers, g_ptr_array_unref);
    return refuse(request, error);
}

void request_answer(Request *request, Reply reply)
{
    bool must_check = connection_waiter(request->connection) && !request->is_receipt;
    if (request->status == 0 && (!must_check || require_access(request)))
        store_reply(request, reply);
    else
        MHD_destroy_response(reply.response);
}

void request_run_handler(Request *request)
{
    if (request->status != 0)
        return;
    g_clear_pointer(&request->kept, g_ptr_array_unref);
    g_clear_pointer(&request->headers, g_ptr_array_unref);
    if (require_access(request))
        request->handler(request, request->api->context);
}

/* Answers the request if it cannot go to its handler. Access comes first, so that a caller without
 * it learns nothing of the routes. */
static bool admit(Request *request)
{
    g_autoptr(GError) error = NULL;
    if (!require_access(request))
        return false;
    if (request->fault)
        return refuse(request, request->fault);
    if (!target_check_parameters(&request->target, request->match.row->route->parameters, &error))
        return refuse(request, error);
    return true;
}

static int64_t clock_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 * NS_PER_MS + now.tv_nsec;
}

Request *request_new(Connection *connection)
{
    Request *request = g_new(Request, 1);
    *request = (Request){ .connection = connection };
    return request;
}

void request_free(Request *request)
{
    connection_free(request->connection);
    g_free(request);
}

void request_begin(Request *request, const char *target)
{
    const HttpApi *api = router_api(connection_router(request->connection));
    *request = (Request){
        .connection = request->connection,
        .api = api,
        .format_error = api->format_error,
        .started_ns = clock_ns(),
    };
    target_parse(&request->target, target, &request->fault);
    connection_mark_arriving(request->connection, request->started_ns / NS_PER_MS);
}

static void find_route(Request *request, const char *method)
{
    GError *unrouted = NULL;
    request->is_head = strcmp(method, MHD_HTTP_METHOD_HEAD) == 0;
    if (router_match(connection_router(request->connection), method, request->target.path,
                     request_listener(request).is_monitor, &request->match, &unrouted)) {
        request->handler = request->match.row->route->handle;
    } else {
        g_clear_error(&request->fault);
        request->fault = unrouted;
    }
}

/* False if the request has been refused, and its body should not even be sent. Answering this early
 * closes the connection, so any other refused body is read and dropped. */
static bool prepare_for_body(Request *request)
{
    const char *length = request_header(request, MHD_HTTP_HEADER_CONTENT_LENGTH);
    if (!length && !request_header(request, MHD_HTTP_HEADER_TRANSFER_ENCODING))
        return true;
    if (!admit(request))
        return !request_header(request, MHD_HTTP_HEADER_EXPECT);
    if (length && g_ascii_strtoull(length, NULL, 10) > API_MAX_BODY) {
        request_fail(request, ERROR_TOO_LARGE, body_too_large);
        return false;
    }
    if (request_is_trusted(request))
        request->body = g_string_new(NULL);
    return true;
}

void request_take_body(Request *request, const char *bytes, size_t length)
{
    request->body_length += length;
    if (request->body_length > API_MAX_BODY)
        connection_refuse(request->connection, ERROR_TOO_LARGE, body_too_large);
    else if (request->body)
        g_string_append_len(request->body, bytes, (gssize)length);
}

static bool queue_reply(Request *request)
{
    Connection *connection = request->connection;
    if (connection_waiter(connection) && !request->is_stream) {
        connection_check_caller(connection);
        connection_end_wait(connection, WAIT_ANSWERED);
    }
    if (!request->response || connection_is_closing(connection))
        return false;
    request->match.row->by_class[request->status / 100]++;
    enum MHD_Result queued =
        MHD_queue_response(connection_handle(connection), request->status, request->response);
    g_clear_pointer(&request->response, MHD_destroy_response);
    return queued == MHD_YES;
}

bool request_advance(Request *request, const char *method)
{
    Connection *connection = request->connection;
    if (connection_is_closing(connection))
        return false;
    if (request->phase == REQUEST_HEAD) {
        request->phase = REQUEST_WHOLE;
        find_route(request, method);
        if (prepare_for_body(request))
            return true;
    }
    if (request->phase == REQUEST_WHOLE) {
        connection_mark_arrived(connection, request->started_ns / NS_PER_MS);
        if (request->status == 0 && !connection_set_has_room(connection_set_of(connection)))
            return true;
        request->phase = REQUEST_HANDLED;
        turn_enter(request->handler);
        if (request->status == 0 && admit(request))
            request->handler(request, request->api->context);
        route_traffic_add_latency(request->match.row, clock_ns() - request->started_ns);
    }
    if (request->status != 0 || !connection_waiter(connection))
        return queue_reply(request);
    connection_suspend(connection);
    return true;
}

void request_end(Request *request)
{
    connection_end_wait(request->connection, WAIT_ABANDONED);
    connection_release_charge(request->connection);
    g_clear_pointer(&request->response, MHD_destroy_response);
    target_clear(&request->target);
    g_clear_error(&request->fault);
    g_free(request->match.subject);
    g_free(request->match.allow);
    if (request->body)
        g_string_free(request->body, true);
    g_clear_pointer(&request->kept, g_ptr_array_unref);
    g_clear_pointer(&request->headers, g_ptr_array_unref);
}
