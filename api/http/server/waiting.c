#include "reply.h"
#include "waiting_private.h"

#include <errno.h>
#include <poll.h>
#include <sys/epoll.h>
#include <unistd.h>

#define HANG_UPS_PER_TURN 64

static void on_time_up(void *data)
{
    Waiting *waiting = data;
    Request *request = waiting->request;
    bool stopping = request->connection->server->stopping;
    if (request->answered && !waiting->is_stream)
        return;
    if (waiting->handlers->timed_out)
        waiting->handlers->timed_out(request, waiting->data);
    /* A handler that goes on waiting has started the timer again. */
    if (!request->answered && (stopping || !timer_is_running(waiting->timer)))
        reply_problem(request, ERROR_UNAVAILABLE, "%s; try again",
                      stopping ? "the agent is stopping" : "there was no answer in time");
}

static bool start_waiting(Request *request)
{
    HttpServer *server = request->connection->server;
    /* Trusted callers have room of their own, so that readers cannot keep a drain or a lease out.
     */
    size_t limit = server->max_waiting;
    if (request->match.row->route->access == ACCESS_TRUSTED)
        limit += (server->max_connections - limit) / 2;
    if (server->waiting.length >= limit) {
        reply_header(request, MHD_HTTP_HEADER_RETRY_AFTER, "1");
        reply_problem(
            request, ERROR_LIMIT,
            "the agent is at its limit of %zu waiting callers; try again, or ask without waiting",
            server->max_waiting);
        return false;
    }
    Waiting *waiting = request->waiting = g_new(Waiting, 1);
    *waiting = (Waiting){
        .request = request,
        .timer = timer_new(on_time_up, waiting),
        .link.data = waiting,
    };
    g_queue_push_tail_link(&server->waiting, &waiting->link);
    server->traffic.waiting = server->waiting.length;
    return true;
}

bool request_park(Request *request, int64_t timeout, const ParkHandlers *handlers, void *data)
{
    if (request->connection->server->stopping) {
        reply_problem(request, ERROR_UNAVAILABLE, "the agent is stopping; try again");
        return false;
    }
    /* The Waiting itself stays: this may be running inside its own timer, or a walk of the list. */
    if (request->waiting) {
        g_assert(request_is_retried(request));
        request->waiting->handlers->ended(true, request->waiting->data);
    } else if (!start_waiting(request)) {
        return false;
    }
    request->waiting->handlers = handlers;
    request->waiting->data = data;
    timer_start(request->waiting->timer, timeout);
    return true;
}

void waiting_suspend(Request *request)
{
    Connection *connection = request->connection;
    connection_enqueue(connection, NULL);
    MHD_suspend_connection(connection->handle);
    request->waiting->suspended = true;
    epoll_ctl(connection->server->hang_ups, EPOLL_CTL_ADD, connection->fd,
              &(struct epoll_event){ .events = EPOLLRDHUP, .data.ptr = request });
}

void waiting_resume(Request *request)
{
    Connection *connection = request->connection;
    /* Resuming one that is not suspended would cancel its next suspension. */
    if (!request->waiting->suspended)
        return;
    request->waiting->suspended = false;
    epoll_ctl(connection->server->hang_ups, EPOLL_CTL_DEL, connection->fd, NULL);
    MHD_resume_connection(connection->handle);
    server_pump_soon(connection->server);
}

void waiting_end(Request *request, bool answered)
{
    HttpServer *server = request->connection->server;
    waiting_resume(request);
    g_autofree Waiting *waiting = g_steal_pointer(&request->waiting);
    g_queue_unlink(&server->waiting, &waiting->link);
    server->traffic.waiting = server->waiting.length;
    timer_free(waiting->timer);
    request->answered = true;
    if (!answered)
        g_clear_pointer(&request->response, MHD_destroy_response);
    if (waiting->handlers->ended)
        waiting->handlers->ended(answered, waiting->data);
}

bool waiting_deliver(Request *request)
{
    if (request->waiting->is_stream)
        return true;
    struct pollfd caller = { .fd = request->connection->fd, .events = POLLRDHUP };
    bool present = poll(&caller, 1, 0) <= 0;
    waiting_end(request, present);
    return present;
}

static void on_hang_ups(G_GNUC_UNUSED unsigned events, void *data)
{
    HttpServer *server = data;
    /* One at a time, since ending one request may answer another. */
    struct epoll_event event;
    for (int i = 0; i < HANG_UPS_PER_TURN && epoll_wait(server->hang_ups, &event, 1, 0) == 1; i++)
        waiting_end(event.data.ptr, false);
}

bool waiting_open(HttpServer *server, GError **error)
{
    server->hang_ups = epoll_create1(EPOLL_CLOEXEC);
    if (server->hang_ups < 0)
        return error_set(error, ERROR_FAILED, "cannot start the HTTP server: %s",
                         g_strerror(errno));
    server->hang_up_poller = poller_new(server->hang_ups, POLLER_READ, on_hang_ups, server);
    return true;
}

void waiting_answer_all(HttpServer *server)
{
    for (GList *link = server->waiting.head; link; link = link->next)
        on_time_up(link->data);
}

void waiting_close(HttpServer *server)
{
    poller_free(server->hang_up_poller);
    if (server->hang_ups >= 0)
        close(server->hang_ups);
}
