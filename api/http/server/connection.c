/* Deadlines for connections. libmicrohttpd's own timeout restarts with every byte, so it would let
 * a trickling caller stay for ever. */
#include "server_private.h"

#include <sys/socket.h>

#define SWEEP_INTERVAL SECONDS(1)
/* A caller that has only just connected is about to ask, and is the last to be shed. */
#define SHED_ARRIVING_AFTER 100

void connection_enqueue(Connection *connection, GQueue *queue)
{
    if (connection->queue)
        g_queue_unlink(connection->queue, &connection->link);
    connection->queue = queue;
    if (!queue)
        return;
    connection->since = connection->server->now_ns / 1000000;
    g_queue_push_tail_link(queue, &connection->link);
    timer_ensure(connection->server->sweep_timer, SWEEP_INTERVAL);
}

void connection_notify(void *data, struct MHD_Connection *handle, void **context,
                       enum MHD_ConnectionNotificationCode code)
{
    HttpServer *server = data;
    Connection *connection = *context;
    if (code == MHD_CONNECTION_NOTIFY_CLOSED) {
        connection_enqueue(connection, NULL);
        server->traffic.connections--;
        g_free(connection);
        return;
    }
    *context = connection = g_new(Connection, 1);
    *connection = (Connection){
        .server = server,
        .handle = handle,
        .fd = MHD_get_connection_info(handle, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd,
        .entrance = server->accepting,
        .link.data = connection,
    };
    server->traffic.connections++;
    server->now_ns = loop_now() * 1000000;
    connection_enqueue(connection, &server->arriving);
}

/* libmicrohttpd then sees the end of the input, and cleans up. */
static void hang_up(Connection *connection)
{
    connection->refused = true;
    shutdown(connection->fd, SHUT_RDWR);
    connection_enqueue(connection, NULL);
}

void connection_refuse(Connection *connection, ErrorCode code, const char *detail)
{
    if (!connection->refused)
        reply_raw_problem(connection->fd, code, detail);
    connection->refused = true;
    shutdown(connection->fd, SHUT_WR);
}

static Connection *oldest_since(GQueue *queue, int64_t limit)
{
    Connection *oldest = g_queue_peek_head(queue);
    return oldest && oldest->since <= limit ? oldest : NULL;
}

void connections_sweep(void *data)
{
    HttpServer *server = data;
    int64_t now = loop_now();
    Connection *connection;
    while ((connection = oldest_since(&server->arriving, now - CONNECTION_ARRIVAL_LIMIT))) {
        connection_refuse(connection, ERROR_TOO_SLOW, "a request must arrive whole within 10 s");
        hang_up(connection);
    }
    while ((connection = oldest_since(&server->idle, now - CONNECTION_IDLE_LIMIT)))
        hang_up(connection);
    if (server->arriving.length > 0 || server->idle.length > 0)
        timer_start(server->sweep_timer, SWEEP_INTERVAL);
}

bool connections_shed_one(HttpServer *server)
{
    Connection *arriving = g_queue_peek_head(&server->arriving);
    Connection *idle = g_queue_peek_head(&server->idle);
    /* Those that ask nothing go before those that do, also while they are flooding in. */
    bool flooded = server->arriving.length > server->idle.length;
    if (arriving && (flooded || arriving->since <= loop_now() - SHED_ARRIVING_AFTER)) {
        connection_refuse(arriving, ERROR_LIMIT,
                          "the agent is at its limit of connections, and this one sent no request");
        hang_up(arriving);
        return true;
    }
    if (idle)
        hang_up(idle);
    return idle != NULL;
}
