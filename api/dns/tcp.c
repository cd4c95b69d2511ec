/* DNS over TCP. A connection takes one message per turn of the loop, and none while a reply is
 * unsent. Pipelined questions thus stay in the kernel's buffer, and a caller that never reads costs
 * no memory. */
#include "tcp.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>
#include <zkside/base/acceptor.h>
#include <zkside/base/loop.h>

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
    int fd;
    Poller *poller;
    Timer *idle;
    GByteArray *output;
    unsigned unanswered;
    bool input_ended;
    size_t received;
    uint8_t input[PREFIX_LENGTH + DNS_MAX_QUERY];
} DnsConnection;

static void connection_free(void *data)
{
    DnsConnection *connection = data;
    if (connection->unanswered > 0)
        dns_responder_forget(connection->tcp->responder, connection);
    g_queue_unlink(&connection->tcp->connections, &connection->link);
    timer_free(connection->idle);
    poller_free(connection->poller);
    close(connection->fd);
    g_byte_array_unref(connection->output);
    g_free(connection);
}

static void update_interest(DnsConnection *connection)
{
    unsigned events = 0;
    if (connection->output->len > 0)
        events = POLLER_WRITE;
    else if (!connection->input_ended && connection->unanswered < MAX_UNANSWERED)
        events = POLLER_READ;
    poller_set(connection->poller, events);
}

static void queue_reply(const DnsCaller *caller, const uint8_t *wire, size_t length)
{
    DnsConnection *connection = caller->channel;
    uint8_t prefix[PREFIX_LENGTH];
    ldns_write_uint16(prefix, (uint16_t)length);
    g_byte_array_append(connection->output, prefix, sizeof prefix);
    g_byte_array_append(connection->output, wire, (unsigned)length);
    connection->unanswered--;
    update_interest(connection);
}

/* False if the connection is of no more use. */
static bool take_message(DnsConnection *connection)
{
    /* Only a whole message counts as activity, so trickling bytes keeps no connection open. */
    GQueue *connections = &connection->tcp->connections;
    g_queue_unlink(connections, &connection->link);
    g_queue_push_tail_link(connections, &connection->link);
    timer_start(connection->idle, IDLE_MS);

    size_t length = connection->received - PREFIX_LENGTH;
    connection->received = 0;
    connection->unanswered++;
    DnsCaller caller = { .transport = DNS_OVER_TCP, .send = queue_reply, .channel = connection };
    return dns_responder_ask(connection->tcp->responder, connection->input + PREFIX_LENGTH, length,
                             &caller);
}

static bool receive(DnsConnection *connection)
{
    for (;;) {
        size_t wanted = PREFIX_LENGTH;
        if (connection->received >= PREFIX_LENGTH)
            wanted += ldns_read_uint16(connection->input);
        if (wanted > sizeof connection->input)
            return false;
        if (connection->received == wanted)
            return take_message(connection);
        ssize_t count = recv(connection->fd, connection->input + connection->received,
                             wanted - connection->received, 0);
        if (count < 0)
            return errno == EAGAIN;
        if (count == 0) {
            connection->input_ended = true;
            return true;
        }
        connection->received += (size_t)count;
    }
}

static bool flush(DnsConnection *connection)
{
    GByteArray *output = connection->output;
    if (output->len == 0)
        return true;
    ssize_t count = send(connection->fd, output->data, output->len, MSG_NOSIGNAL);
    if (count < 0)
        return errno == EAGAIN;
    g_byte_array_remove_range(output, 0, (unsigned)count);
    return true;
}

static void on_connection_ready(unsigned events, void *data)
{
    DnsConnection *connection = data;
    bool usable = (!(events & POLLER_READ) || receive(connection)) && flush(connection);
    bool finished =
        connection->input_ended && connection->unanswered == 0 && connection->output->len == 0;
    if (!usable || finished)
        connection_free(connection);
    else
        update_interest(connection);
}

static void on_accepted(int fd, G_GNUC_UNUSED const Address *peer, void *data)
{
    DnsTcp *tcp = data;
    /* The longest silent one makes way, so idle connections cannot lock callers out. */
    if (tcp->connections.length >= MAX_CONNECTIONS)
        connection_free(g_queue_peek_head(&tcp->connections));
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));

    DnsConnection *connection = g_new0(DnsConnection, 1);
    connection->link.data = connection;
    connection->tcp = tcp;
    connection->fd = fd;
    connection->output = g_byte_array_new();
    connection->poller = poller_new(fd, POLLER_READ, on_connection_ready, connection);
    connection->idle = timer_new(connection_free, connection);
    timer_start(connection->idle, IDLE_MS);
    g_queue_push_tail_link(&tcp->connections, &connection->link);
}

DnsTcp *dns_tcp_new(const char *endpoint, DnsResponder *responder, GError **error)
{
    int fd = net_listen(endpoint, SOCK_STREAM, error);
    if (fd < 0)
        return NULL;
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
