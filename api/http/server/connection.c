/* A connection is in one of four states, and each state but the last is a queue, oldest first.
 *
 *   State     Means                                 Leaves it when                 For
 *   arriving  new, or partway through a request     the request is whole           idle
 *                                                   10 s pass, or it is shed       closing
 *   idle      being answered, or between requests   the next request begins        arriving
 *                                                   its request becomes pending    waiting
 *                                                   2 minutes pass, or it is shed  closing
 *   waiting   its request is pending, or a stream   that ends                      idle
 *   closing   shut down by us                       libmicrohttpd frees it
 *
 * The deadlines are kept here because libmicrohttpd's own timeout restarts with every byte, and so
 * would let a trickling caller stay for ever.
 *
 * To shed a connection is to close it to make room for a new one. A slow reader is a connection
 * whose reply is unsent because its socket is full. When unsent replies exceed their budget, no new
 * reply is made until the slow readers that have waited longest have been closed and freed. */
#include "connection.h"

#include "budget.h"

#include <zkside/base/duration.h>
#include <zkside/base/log.h>

#include <errno.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <unistd.h>

#define SEND_BUFFER_BYTES (192 * 1024)
#define MAX_WAITING 10000
/* For look-ups and heartbeats, beyond the callers that wait. Trusted callers may wait on half. */
#define SPARE_CONNECTIONS 2000
/* For ZooKeeper, state files, DNS and one probe per local service. */
#define RESERVED_DESCRIPTORS 3000

#define ARRIVAL_TIMEOUT SECONDS(10)
#define IDLE_TIMEOUT MINUTES(2)
#define SWEEP_INTERVAL SECONDS(1)
/* A caller that has only just connected is about to ask, and is the last to be shed. */
#define SHED_ARRIVING_AFTER 100
/* Closing slow readers stops here, which makes room for many replies at a time. */
#define BUDGET_AFTER_CLOSING (BUDGET_BYTES / 8 * 7)

struct ConnectionSet {
    HttpDaemons *daemons;
    size_t count, max_connections, max_waiting;
    GQueue arriving, idle, waiting;
    Timer *sweep;
    bool stopping;
    Connection *adding; /* the one being handed to the daemon */

    int hang_ups; /* an epoll set, since libmicrohttpd does not watch what it has suspended */
    Poller *hang_up_poller;

    Budget *budget;
    size_t slow_readers_closing; /* out of the budget, but their replies are not yet freed */
    uint64_t slow_readers_closed;
    LogLimit log_limit;
};

struct Connection {
    ConnectionSet *set;
    HttpDaemon *daemon;
    struct MHD_Connection *handle;
    int fd;
    Router *router;
    ListenerKind kind;

    GQueue *queue; /* its state: the queue that `link` is in, or NULL */
    GList link;
    int64_t since;
    bool closing, is_slow_reader;
    Charge charge;

    WaitCallback on_wait_event;
    void *waiter;
    bool suspended, input_ended;
};

static void move_to(Connection *connection, GQueue *queue, int64_t now)
{
    if (connection->queue)
        g_queue_unlink(connection->queue, &connection->link);
    connection->queue = queue;
    if (!queue)
        return;
    connection->since = now;
    g_queue_push_tail_link(queue, &connection->link);
    timer_ensure(connection->set->sweep, SWEEP_INTERVAL);
}

/* libmicrohttpd then sees the hang-up, and cleans up. */
void connection_close(Connection *connection)
{
    connection_end_wait(connection, WAIT_ABANDONED);
    connection->closing = true;
    shutdown(connection->fd, SHUT_RDWR);
    move_to(connection, NULL, 0);
}

static Connection *oldest_since(GQueue *queue, int64_t limit)
{
    Connection *oldest = g_queue_peek_head(queue);
    return oldest && oldest->since <= limit ? oldest : NULL;
}

static void close_overdue(void *data)
{
    ConnectionSet *set = data;
    int64_t now = loop_now();
    Connection *connection;
    while ((connection = oldest_since(&set->arriving, now - ARRIVAL_TIMEOUT))) {
        connection_refuse(connection, ERROR_TOO_SLOW, "a request must arrive whole within 10 s");
        connection_close(connection);
    }
    while ((connection = oldest_since(&set->idle, now - IDLE_TIMEOUT)))
        connection_close(connection);
    if (set->arriving.length > 0 || set->idle.length > 0)
        timer_start(set->sweep, SWEEP_INTERVAL);
}

/* A Unix socket shows a caller that has left as a hang-up, so the end of its input means nothing.
 * Over TCP, leaving looks the same as finishing to send, and is reported once. */
static bool awaits_end_of_input(const Connection *connection)
{
    return !connection->kind.is_socket && !connection->input_ended;
}

/* Hang-ups and errors are reported without being asked for. */
static void watch_caller(Connection *connection, int operation)
{
    struct epoll_event event = { .events = awaits_end_of_input(connection) ? EPOLLRDHUP : 0,
                                 .data.ptr = connection };
    epoll_ctl(connection->set->hang_ups, operation, connection->fd, &event);
}

static void take_hang_up(Connection *connection, bool has_left)
{
    if (has_left) {
        connection_close(connection);
        return;
    }
    connection->input_ended = true;
    if (connection->suspended)
        watch_caller(connection, EPOLL_CTL_MOD);
    connection->on_wait_event(WAIT_INPUT_ENDED, connection->waiter);
}

static void on_hang_ups(G_GNUC_UNUSED unsigned events, void *data)
{
    ConnectionSet *set = data;
    /* One at a time, since ending one request may answer another. */
    struct epoll_event event;
    int64_t end = loop_slice_end();
    while (epoll_wait(set->hang_ups, &event, 1, 0) == 1) {
        take_hang_up(event.data.ptr, event.events & (EPOLLHUP | EPOLLERR));
        if (loop_slice_is_over(end))
            return;
    }
}

static void set_limits(ConnectionSet *set)
{
    struct rlimit descriptors = { 0 };
    getrlimit(RLIMIT_NOFILE, &descriptors);
    size_t available = descriptors.rlim_cur - MIN(descriptors.rlim_cur / 2, RESERVED_DESCRIPTORS);
    set->max_connections = MIN(available, MAX_WAITING + SPARE_CONNECTIONS);
    set->max_waiting = set->max_connections * MAX_WAITING / (MAX_WAITING + SPARE_CONNECTIONS);
    if (set->max_waiting < MAX_WAITING)
        log_warning(
            "the limit of %ju open files allows only %zu waiting callers; %d would allow %d",
            (uintmax_t)descriptors.rlim_cur, set->max_waiting,
            MAX_WAITING + SPARE_CONNECTIONS + RESERVED_DESCRIPTORS, MAX_WAITING);
}

ConnectionSet *connection_set_new(HttpDaemons *daemons, GError **error)
{
    int hang_ups = epoll_create1(EPOLL_CLOEXEC);
    if (hang_ups < 0) {
        error_set(error, ERROR_FAILED, "cannot start the HTTP server: %s", g_strerror(errno));
        return NULL;
    }
    ConnectionSet *set = g_new(ConnectionSet, 1);
    *set = (ConnectionSet){
        .daemons = daemons,
        .sweep = timer_new(close_overdue, set),
        .hang_ups = hang_ups,
        .hang_up_poller = poller_new(hang_ups, POLLER_READ, on_hang_ups, set),
        .budget = budget_new(),
    };
    set_limits(set);
    return set;
}

void connection_set_free(ConnectionSet *set)
{
    timer_free(set->sweep);
    poller_free(set->hang_up_poller);
    close(set->hang_ups);
    budget_free(set->budget);
    g_free(set);
}

ConnectionCounts connection_set_counts(const ConnectionSet *set)
{
    return (ConnectionCounts){
        .connections = set->count,
        .waiting = set->waiting.length,
        .unsent_bytes = budget_used(set->budget),
        .slow_readers_closed = set->slow_readers_closed,
    };
}

bool connection_set_add(ConnectionSet *set, int fd, const Address *peer, Router *router,
                        ListenerKind kind, GError **error)
{
    if (set->count >= set->max_connections && !connection_set_shed_one(set))
        return error_set(error, ERROR_LIMIT,
                         "the agent is at its limit of %zu connections; try again",
                         set->max_connections);
    HttpDaemon *daemon = daemons_choose(set->daemons);
    set->adding = g_new(Connection, 1);
    *set->adding =
        (Connection){ .set = set, .daemon = daemon, .fd = fd, .router = router, .kind = kind };
    daemon_add_connection(daemon, fd, peer);
    /* It is still here if the daemon ran out of memory, and then the socket has been closed. */
    g_clear_pointer(&set->adding, g_free);
    return true;
}

bool connection_set_shed_one(ConnectionSet *set)
{
    Connection *arriving = g_queue_peek_head(&set->arriving);
    Connection *idle = g_queue_peek_head(&set->idle);
    /* Those that ask nothing go before those that do, also while they are flooding in. */
    bool flooded = set->arriving.length > set->idle.length;
    if (arriving && (flooded || arriving->since <= loop_now() - SHED_ARRIVING_AFTER)) {
        connection_refuse(arriving, ERROR_LIMIT,
                          "the agent is at its limit of connections, and this one sent no request");
        connection_close(arriving);
        return true;
    }
    if (idle)
        connection_close(idle);
    return idle != NULL;
}

bool connection_set_has_room(const ConnectionSet *set)
{
    return budget_used(set->budget) < BUDGET_BYTES && set->slow_readers_closing == 0;
}

static void close_slow_reader(Connection *connection)
{
    ConnectionSet *set = connection->set;
    log_limited(&set->log_limit, LOG_LEVEL_WARNING,
                "unsent replies have reached %zu MB: closing the callers that are slowest to read",
                BUDGET_BYTES / 1000000);
    /* With a reset, the kernel too drops what it keeps for this caller. */
    struct linger reset = { .l_onoff = 1, .l_linger = 0 };
    setsockopt(connection->fd, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
    connection_close(connection);
    connection_release_charge(connection);
    connection->is_slow_reader = true;
    set->slow_readers_closing++;
    set->slow_readers_closed++;
}

void connection_set_close_slow_readers(ConnectionSet *set)
{
    if (budget_used(set->budget) < BUDGET_BYTES)
        return;
    const GList *owners = budget_owners(set->budget);
    while (owners && budget_used(set->budget) > BUDGET_AFTER_CLOSING) {
        Connection *connection = owners->data;
        owners = owners->next;
        /* If its socket has room, it is we who are behind. */
        if (poll(&(struct pollfd){ .fd = connection->fd, .events = POLLOUT }, 1, 0) == 0)
            close_slow_reader(connection);
    }
}

void connection_set_stop(ConnectionSet *set)
{
    set->stopping = true;
    for (GList *link = set->waiting.head; link; link = link->next) {
        Connection *connection = link->data;
        connection->on_wait_event(WAIT_STOPPING, connection->waiter);
    }
}

bool connection_set_is_stopping(const ConnectionSet *set)
{
    return set->stopping;
}

bool connection_set_has_requests(const ConnectionSet *set)
{
    return set->arriving.length > 0 || set->waiting.length > 0;
}

void connection_set_abandon_waits(ConnectionSet *set)
{
    while (set->waiting.length > 0)
        connection_close(g_queue_peek_head(&set->waiting));
}

Connection *connection_new(ConnectionSet *set, struct MHD_Connection *handle)
{
    Connection *connection = g_steal_pointer(&set->adding);
    connection->handle = handle;
    connection->link.data = connection;
    set->count++;
    daemon_count_connection(connection->daemon, 1);
    move_to(connection, &set->arriving, loop_now());
    return connection;
}

void connection_free(Connection *connection)
{
    move_to(connection, NULL, 0);
    connection->set->count--;
    daemon_count_connection(connection->daemon, -1);
    if (connection->is_slow_reader)
        connection->set->slow_readers_closing--;
    g_free(connection);
}

ConnectionSet *connection_set_of(const Connection *connection)
{
    return connection->set;
}

struct MHD_Connection *connection_handle(const Connection *connection)
{
    return connection->handle;
}

Router *connection_router(const Connection *connection)
{
    return connection->router;
}

ListenerKind connection_kind(const Connection *connection)
{
    return connection->kind;
}

void connection_mark_arriving(Connection *connection, int64_t now)
{
    /* The deadline of a first request counts from the moment of connecting. */
    if (connection->queue == &connection->set->idle)
        move_to(connection, &connection->set->arriving, now);
}

void connection_mark_arrived(Connection *connection, int64_t now)
{
    if (connection->queue == &connection->set->arriving)
        move_to(connection, &connection->set->idle, now);
}

void connection_charge(Connection *connection, size_t own, GBytes *shared)
{
    budget_charge(connection->set->budget, &connection->charge, connection, own, shared);
}

void connection_limit_sends(Connection *connection)
{
    setsockopt(connection->fd, SOL_SOCKET, SO_SNDBUF, &(int){ SEND_BUFFER_BYTES }, sizeof(int));
}

void connection_release_charge(Connection *connection)
{
    budget_release(connection->set->budget, &connection->charge);
}

void socket_send_error(int fd, const Router *router, ErrorCode code, const char *detail)
{
    g_autoptr(GString) body = g_string_new(NULL);
    ErrorHead head = router_api(router)->format_error(body, code, detail);
    g_autofree char *reply = g_strdup_printf(
        "HTTP/1.1 %u %s\r\nConnection: close\r\nContent-Type: %s\r\nContent-Length: %zu\r\n\r\n%s",
        head.status, MHD_get_reason_phrase_for(head.status), head.media_type, body->len, body->str);
    send(fd, reply, strlen(reply), MSG_DONTWAIT | MSG_NOSIGNAL);
}

void connection_refuse(Connection *connection, ErrorCode code, const char *detail)
{
    if (!connection->closing)
        socket_send_error(connection->fd, connection->router, code, detail);
    connection->closing = true;
    shutdown(connection->fd, SHUT_WR);
}

bool connection_is_closing(const Connection *connection)
{
    return connection->closing;
}

bool connection_begin_wait(Connection *connection, bool trusted, WaitCallback callback, void *data,
                           GError **error)
{
    ConnectionSet *set = connection->set;
    /* Trusted callers have a reserve, so that others cannot keep a drain or a lease out. */
    size_t reserve = trusted ? (set->max_connections - set->max_waiting) / 2 : 0;
    if (set->waiting.length >= set->max_waiting + reserve)
        return error_set(
            error, ERROR_LIMIT,
            "the agent is at its limit of %zu waiting callers; try again, or ask without waiting",
            set->max_waiting);
    connection->on_wait_event = callback;
    connection->waiter = data;
    connection->input_ended = false;
    move_to(connection, &set->waiting, loop_now());
    return true;
}

void *connection_waiter(const Connection *connection)
{
    return connection->waiter;
}

void connection_check_caller(Connection *connection)
{
    struct pollfd caller = { .fd = connection->fd,
                             .events = awaits_end_of_input(connection) ? POLLRDHUP : 0 };
    if (poll(&caller, 1, 0) > 0)
        take_hang_up(connection, caller.revents & (POLLHUP | POLLERR));
}

void connection_end_wait(Connection *connection, WaitEvent outcome)
{
    if (!connection->waiter)
        return;
    connection_resume(connection);
    move_to(connection, &connection->set->idle, loop_now());
    connection->on_wait_event(outcome, g_steal_pointer(&connection->waiter));
}

void connection_suspend(Connection *connection)
{
    if (connection->suspended)
        return;
    connection->suspended = true;
    MHD_suspend_connection(connection->handle);
    watch_caller(connection, EPOLL_CTL_ADD);
}

void connection_resume(Connection *connection)
{
    /* Resuming one that is not suspended would cancel its next suspension. */
    if (!connection->suspended)
        return;
    connection->suspended = false;
    watch_caller(connection, EPOLL_CTL_DEL);
    MHD_resume_connection(connection->handle);
    daemon_wake(connection->daemon);
}

bool connection_is_suspended(const Connection *connection)
{
    return connection->suspended;
}
