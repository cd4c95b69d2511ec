/* Each server has a listener of its own, so the library still chooses the server and fails over.
 *
 * Any local process can connect to those listeners, and must not get to use our identity. The
 * library's first packet has room for a session's password, so it is given a random *secret* in
 * place of one. A connection is a *stranger* until it has shown the secret, and nothing is done for
 * a stranger. The relay swaps the secret for the real password on the way out, and back on the way
 * in. The real password could not serve, because a server computes it from the session's id, which
 * is public.
 *
 * The library has one connection at a time. So when a stranger shows the secret, the earlier
 * connection is over. After the handshake the bytes pass through a tunnel, unread. */
#include "relay.h"

#include "handshake.h"

#include <zkside/base/acceptor.h>
#include <zkside/base/duration.h>
#include <zkside/base/tunnel.h>

#include <netinet/tcp.h>
#include <openssl/crypto.h>
#include <sys/random.h>
#include <unistd.h>

/* The oldest makes room for a new one, so strangers cannot keep the library out by waiting. */
#define MAX_STRANGERS 64
#define STRANGER_TIMEOUT_MS SECONDS(2)

typedef struct {
    Relay *relay;
    Server server;
    Acceptor *acceptor;
} RelayPort;

typedef struct {
    GList link;
    RelayPort *port;
    Stream *stream;
    Timer *timeout;
} Stranger;

struct Relay {
    const ZooKeeperConfig *config;
    ServerTroubled troubled;
    void *data;
    RelayPort *ports;
    GArray *addresses; /* of the ports */
    GQueue strangers;
    ZkSession secret, session;
    bool stopped;

    /* The library's connection: first a stream and a handshake, then a tunnel. */
    Stream *library;
    Handshake *handshake;
    Tunnel *tunnel;
    const Server *trying;
    Address server;
};

static void on_writable(G_GNUC_UNUSED void *data)
{
}

/* The library's connection */

static void end_handshake(Relay *relay)
{
    g_clear_pointer(&relay->handshake, handshake_free);
    g_clear_pointer(&relay->library, stream_free);
}

static void end_connection(void *data)
{
    Relay *relay = data;
    end_handshake(relay);
    g_clear_pointer(&relay->tunnel, tunnel_free);
}

static void on_troubled(const Server *server, const char *cause, bool has_session, void *data)
{
    Relay *relay = data;
    relay->troubled(server, cause, has_session, relay->data);
}

static void on_finished(Stream *stream, ConnectReply *reply, void *data)
{
    Relay *relay = data;
    if (stream) {
        ZkSession granted = connect_reply_session(reply);
        if (granted.id != 0)
            relay->session = granted;
        relay->server = relay->trying->address;
        connect_reply_set_password(reply, &relay->secret);
        stream_write(relay->library, reply->bytes, reply->size);
        relay->tunnel = tunnel_new(g_steal_pointer(&relay->library), stream, end_connection, relay);
    }
    end_handshake(relay);
}

static size_t leave_for_tunnel(G_GNUC_UNUSED const char *bytes, G_GNUC_UNUSED size_t length,
                               G_GNUC_UNUSED void *data)
{
    return 0;
}

static void on_library_failed(G_GNUC_UNUSED const char *reason, void *relay)
{
    end_connection(relay);
}

static void connect_library(RelayPort *port, Stream *stream, ConnectRequest *request)
{
    static const StreamHandlers handlers = { leave_for_tunnel, end_connection, on_writable,
                                             on_library_failed };
    static const HandshakeListener listener = { on_troubled, on_finished };
    Relay *relay = port->relay;
    end_connection(relay);
    relay->library = stream;
    stream_set_handlers(stream, &handlers, relay);
    connect_request_set_password(request, &relay->session);
    relay->trying = &port->server;
    relay->handshake = handshake_new(relay->config, &port->server, request, &listener, relay);
}

/* Strangers */

static void stranger_free(void *data)
{
    Stranger *stranger = data;
    g_queue_unlink(&stranger->port->relay->strangers, &stranger->link);
    stream_free(stranger->stream);
    timer_free(stranger->timeout);
    g_free(stranger);
}

static size_t on_stranger_received(const char *bytes, size_t length, void *data)
{
    Stranger *stranger = data;
    ConnectRequest request;
    if (length < sizeof request)
        return 0;
    memcpy(&request, bytes, sizeof request);
    ZkSession shown = connect_request_session(&request);
    const ZkSession *secret = &stranger->port->relay->secret;
    if (CRYPTO_memcmp(shown.password, secret->password, sizeof shown.password) == 0)
        connect_library(stranger->port, g_steal_pointer(&stranger->stream), &request);
    stranger_free(stranger);
    return sizeof request;
}

static void on_stranger_failed(G_GNUC_UNUSED const char *reason, void *stranger)
{
    stranger_free(stranger);
}

static void on_accepted(int fd, G_GNUC_UNUSED const Address *peer, void *data)
{
    static const StreamHandlers handlers = { on_stranger_received, stranger_free, on_writable,
                                             on_stranger_failed };
    RelayPort *port = data;
    GQueue *strangers = &port->relay->strangers;
    if (port->relay->stopped) {
        close(fd);
        return;
    }
    if (strangers->length == MAX_STRANGERS)
        stranger_free(g_queue_peek_head(strangers));
    Stranger *stranger = g_new(Stranger, 1);
    *stranger = (Stranger){
        .link.data = stranger,
        .port = port,
        .stream = stream_new_accepted(fd),
        .timeout = timer_new(stranger_free, stranger),
    };
    g_queue_push_tail_link(strangers, &stranger->link);
    stream_set_handlers(stranger->stream, &handlers, stranger);
    timer_start(stranger->timeout, STRANGER_TIMEOUT_MS);
}

/* The relay */

static bool add_port(Relay *relay, const Server *server)
{
    Address address;
    address_parse("127.0.0.1", 0, &address);
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    if (bind(fd, &address.any, address_length(&address)) < 0 || listen(fd, SOMAXCONN) < 0 ||
        getsockname(fd, &address.any, &(socklen_t){ sizeof address }) < 0) {
        close(fd);
        return false;
    }
    net_tune_connection(fd);
    /* A connection is accepted only once it has spoken, so the library is hardly ever a stranger
     * for long enough to be pushed out. */
    setsockopt(fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, &(int){ 1 }, sizeof(int));
    RelayPort *port = &relay->ports[relay->addresses->len];
    *port = (RelayPort){ relay, *server, acceptor_new(fd, on_accepted, port) };
    g_array_append_val(relay->addresses, address);
    return true;
}

Relay *relay_new(const ZooKeeperConfig *config, const GArray *servers, ZkSession session,
                 ServerTroubled troubled, void *data)
{
    Relay *relay = g_new(Relay, 1);
    *relay = (Relay){
        .config = config,
        .troubled = troubled,
        .data = data,
        .ports = g_new(RelayPort, servers->len),
        .addresses = g_array_new(false, false, sizeof(Address)),
        .secret.id = session.id,
        .session = session,
    };
    bool is_whole = getentropy(relay->secret.password, sizeof relay->secret.password) == 0;
    for (unsigned i = 0; is_whole && i < servers->len; i++)
        is_whole = add_port(relay, &g_array_index(servers, Server, i));
    if (!is_whole)
        g_clear_pointer(&relay, relay_free);
    return relay;
}

void relay_stop(Relay *relay)
{
    relay->stopped = true;
    while (relay->strangers.head)
        stranger_free(relay->strangers.head->data); // NOLINT(clang-analyzer-unix.Malloc)
    end_handshake(relay);
}

void relay_free(Relay *relay)
{
    relay_stop(relay);
    end_connection(relay);
    for (unsigned i = 0; i < relay->addresses->len; i++)
        acceptor_free(relay->ports[i].acceptor);
    g_array_unref(relay->addresses);
    g_free(relay->ports);
    g_free(relay);
}

const GArray *relay_addresses(const Relay *relay)
{
    return relay->addresses;
}

ZkSession relay_library_session(const Relay *relay)
{
    return relay->secret;
}

ZkSession relay_session(const Relay *relay)
{
    return relay->session;
}

const Address *relay_server(const Relay *relay)
{
    return &relay->server;
}
