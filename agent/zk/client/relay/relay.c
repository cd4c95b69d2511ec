/* Each server has a listener of its own, so the library still chooses the server and fails over.
 *
 * Any local process can connect to those listeners, and must not get to use our identity. The
 * library's first packet has room for a session's password, so it is given a random *secret* in
 * place of one. A connection is *unverified* until it has shown the secret, and nothing is done for
 * it before that. The relay swaps the secret for the real password on the way out, and back on the
 * way in. The real password could not serve, because a server computes it from the session's id,
 * which is public.
 *
 * The library has one connection at a time. So when a new one shows the secret, the earlier one is
 * over. After the handshake the bytes pass through a tunnel, unread. */
#include "relay.h"

#include "handshake.h"

#include <zkside/base/acceptor.h>
#include <zkside/base/duration.h>
#include <zkside/base/tunnel.h>

#include <netdb.h>
#include <netinet/tcp.h>
#include <openssl/crypto.h>
#include <sys/random.h>
#include <unistd.h>

/* The oldest makes room for a new one, so others cannot keep the library out by waiting. */
#define MAX_UNVERIFIED 64
#define UNVERIFIED_TIMEOUT_MS SECONDS(2)
#define LINGER_MS 500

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
} Unverified;

struct Relay {
    const ZooKeeperConfig *config;
    ServerTroubled troubled;
    void *data;
    RelayPort *ports;
    GArray *addresses; /* of the ports */
    GQueue unverified;
    ZkSession secret, session;
    bool stopped;
    Timer *linger; /* after relay_free(), while the tunnel lasts */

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

static void destroy(void *data)
{
    Relay *relay = data;
    end_connection(relay);
    timer_free(relay->linger);
    g_free(relay);
    loop_unref();
}

static void on_tunnel_closed(void *data)
{
    Relay *relay = data;
    if (relay->linger)
        destroy(relay);
    else
        end_connection(relay);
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
        relay->tunnel =
            tunnel_new(g_steal_pointer(&relay->library), stream, on_tunnel_closed, relay);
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

/* Unverified connections */

static void unverified_free(void *data)
{
    Unverified *connection = data;
    g_queue_unlink(&connection->port->relay->unverified, &connection->link);
    stream_free(connection->stream);
    timer_free(connection->timeout);
    g_free(connection);
}

static size_t on_unverified_received(const char *bytes, size_t length, void *data)
{
    Unverified *connection = data;
    ConnectRequest request;
    if (length < sizeof request)
        return 0;
    memcpy(&request, bytes, sizeof request);
    ZkSession shown = connect_request_session(&request);
    const ZkSession *secret = &connection->port->relay->secret;
    if (CRYPTO_memcmp(shown.password, secret->password, sizeof shown.password) == 0)
        connect_library(connection->port, g_steal_pointer(&connection->stream), &request);
    unverified_free(connection);
    return sizeof request;
}

static void on_unverified_failed(G_GNUC_UNUSED const char *reason, void *connection)
{
    unverified_free(connection);
}

static void on_accepted(int fd, G_GNUC_UNUSED const Address *peer, void *data)
{
    static const StreamHandlers handlers = { on_unverified_received, unverified_free, on_writable,
                                             on_unverified_failed };
    RelayPort *port = data;
    GQueue *unverified = &port->relay->unverified;
    if (port->relay->stopped) {
        close(fd);
        return;
    }
    if (unverified->length == MAX_UNVERIFIED)
        unverified_free(g_queue_peek_head(unverified));
    Unverified *connection = g_new(Unverified, 1);
    *connection = (Unverified){
        .link.data = connection,
        .port = port,
        .stream = stream_new_accepted(fd),
        .timeout = timer_new(unverified_free, connection),
    };
    g_queue_push_tail_link(unverified, &connection->link);
    stream_set_handlers(connection->stream, &handlers, connection);
    timer_start(connection->timeout, UNVERIFIED_TIMEOUT_MS);
}

/* The relay */

/* The library reads addresses with AI_ADDRCONFIG, which refuses 127.0.0.1 on a host that has only
 * IPv6 otherwise. */
static Address choose_loopback(void)
{
    struct addrinfo hints = { .ai_flags = AI_ADDRCONFIG | AI_NUMERICHOST }, *found = NULL;
    bool takes_ipv4 = getaddrinfo("127.0.0.1", NULL, &hints, &found) == 0;
    if (takes_ipv4)
        freeaddrinfo(found);
    Address address;
    address_parse(takes_ipv4 ? "127.0.0.1" : "::1", 0, &address);
    return address;
}

static bool add_port(Relay *relay, Address address, const Server *server)
{
    int fd = socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    if (bind(fd, &address.any, address_length(&address)) < 0 || listen(fd, SOMAXCONN) < 0 ||
        getsockname(fd, &address.any, &(socklen_t){ sizeof address }) < 0) {
        close(fd);
        return false;
    }
    net_tune_connection(fd);
    /* A connection is accepted only once it has spoken, so the library is hardly ever unverified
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
    Address loopback = choose_loopback();
    bool is_whole = getentropy(relay->secret.password, sizeof relay->secret.password) == 0;
    for (unsigned i = 0; is_whole && i < servers->len; i++)
        is_whole = add_port(relay, loopback, &g_array_index(servers, Server, i));
    if (!is_whole)
        g_clear_pointer(&relay, relay_free);
    return relay;
}

void relay_stop(Relay *relay)
{
    relay->stopped = true;
    while (relay->unverified.head)
        unverified_free(relay->unverified.head->data); // NOLINT(clang-analyzer-unix.Malloc)
    end_handshake(relay);
}

void relay_free(Relay *relay)
{
    relay_stop(relay);
    for (unsigned i = 0; i < relay->addresses->len; i++)
        acceptor_free(relay->ports[i].acceptor);
    g_array_unref(relay->addresses);
    g_free(relay->ports);
    /* The library does not always wait for the reply when it closes its session, so that request
     * may still be in the tunnel. */
    loop_ref();
    relay->linger = timer_new(destroy, relay);
    timer_start(relay->linger, relay->tunnel ? LINGER_MS : 0);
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
