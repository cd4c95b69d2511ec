/* DNS over TCP. A connection takes no message while a reply is unsent. Pipelined questions thus
 * stay in the kernel's buffer, and a caller that never reads costs little memory. */
#include "tcp.h"

#include <zkside/base/acceptor.h>
#include <zkside/base/stream.h>

#define MAX_CONNECTIONS 256
#define IDLE_MS 10000
/* Each message is preceded by its length. */
#define PREFIX_LENGTH 2
/* Questions of one connection that may wait while later ones are answered. */
#define MAX_UNANSWERED 4

struct DnsTcp {
    Acceptor *acceptor;
    DnsResponder *responder;
    GQueue connections; /* DnsConnection, the longest silent first */
};

typedef struct {
    GList link;
    DnsTcp *tcp;
    Stream *stream;
    Timer *idle;
    unsigned unanswered;
    bool input_ended;
} DnsConnection;

static void connection_free(void *data)
{
    DnsConnection *connection = data;
    if (connection->unanswered > 0)
        dns_responder_forget(connection->tcp->responder, connection);
    g_queue_unlink(&connection->tcp->connections, &connection->link);
    timer_free(connection->idle);
    stream_free(connection->stream);
    g_free(connection);
}

static void send_reply(const DnsCaller *caller, const uint8_t *wire, size_t length)
{
    DnsConnection *connection = caller->channel;
    uint8_t prefix[PREFIX_LENGTH];
    ldns_write_uint16(prefix, (uint16_t)length);
    stream_write(connection->stream, prefix, sizeof prefix);
    stream_write(connection->stream, wire, length);
    stream_pause(connection->stream, true);
    connection->unanswered--;
}

/* False if the connection is of no more use. */
static bool take_message(DnsConnection *connection, const uint8_t *wire, size_t length)
{
    /* Only a whole message counts as activity, so trickling bytes keeps no connection open. */
    GQueue *connections = &connection->tcp->connections;
    g_queue_unlink(connections, &connection->link);
    g_queue_push_tail_link(connections, &connection->link);
    timer_start(connection->idle, IDLE_MS);

    if (++connection->unanswered == MAX_UNANSWERED)
        stream_pause(connection->stream, true);
    DnsCaller caller = { .transport = DNS_OVER_TCP, .send = send_reply, .channel = connection };
    return dns_responder_ask(connection->tcp->responder, wire, length, &caller);
}

static size_t on_received(const char *bytes, size_t length, void *connection)
{
    if (length < PREFIX_LENGTH)
        return 0;
    size_t size = ldns_read_uint16(bytes);
    bool is_too_long = size > DNS_MAX_QUERY;
    if (!is_too_long && length < PREFIX_LENGTH + size)
        return 0;
    if (is_too_long || !take_message(connection, (const uint8_t *)bytes + PREFIX_LENGTH, size)) {
        connection_free(connection);
        return 0;
    }
    return PREFIX_LENGTH + size;
}

static void on_writable(void *data)
{
    DnsConnection *connection = data;
    if (connection->input_ended && connection->unanswered == 0)
        connection_free(connection);
    else
        stream_pause(connection->stream, false);
}

/* No reply is unsent, or the stream would have been paused. */
static void on_ended(void *data)
{
    DnsConnection *connection = data;
    connection->input_ended = true;
    on_writable(connection);
}

static void on_failed(G_GNUC_UNUSED const char *reason, void *connection)
{
    connection_free(connection);
}

static void on_accepted(int fd, G_GNUC_UNUSED const Address *peer, void *data)
{
    static const StreamHandlers handlers = { on_received, on_ended, on_writable, on_failed };
    DnsTcp *tcp = data;
    /* The longest silent one makes way, so idle connections cannot lock callers out. */
    if (tcp->connections.length >= MAX_CONNECTIONS)
        connection_free(g_queue_peek_head(&tcp->connections));

    DnsConnection *connection = g_new0(DnsConnection, 1);
    connection->link.data = connection;
    connection->tcp = tcp;
    connection->stream = stream_new_accepted(fd);
    stream_set_handlers(connection->stream, &handlers, connection);
    stream_shorten_reads(connection->stream, true);
    connection->idle = timer_new(connection_free, connection);
    timer_start(connection->idle, IDLE_MS);
    g_queue_push_tail_link(&tcp->connections, &connection->link);
}

DnsTcp *dns_tcp_new(const char *endpoint, DnsResponder *responder, GError **error)
{
    int fd = net_listen(endpoint, SOCK_STREAM, error);
    if (fd < 0)
        return NULL;
    net_tune_connection(fd);
    DnsTcp *tcp = g_new0(DnsTcp, 1);
    tcp->responder = responder;
    tcp->acceptor = acceptor_new(fd, on_accepted, tcp);
    return tcp;
}

void dns_tcp_free(DnsTcp *tcp)
{
    while (!g_queue_is_empty(&tcp->connections))
        connection_free(g_queue_peek_head(&tcp->connections));
    acceptor_free(tcp->acceptor);
    g_free(tcp);
}
