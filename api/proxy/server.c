/* The proxy's listeners, its limits, and how it stops.
 *
 * A stop has two stages, so that a long request does not keep new callers waiting. In the first,
 * the callers that are connected are asked to leave, and new ones are still served. In the second,
 * new ones wait in the socket's queue for the next process, while those of the first stage leave.
 */
#include <zkside/proxy.h>

#include "caller.h"
#include "http1_text.h"

#include <zkside/base/acceptor.h>

#include <sys/resource.h>
#include <unistd.h>

/* Shares of the limit on descriptors. New callers are refused first, so that those who are
 * connected can still reach their instances, and the last eighth is left to the checks and the API.
 */
#define EIGHTHS_FOR_CALLERS 5
#define EIGHTHS_FOR_REQUESTS 7
#define MOST_DESCRIPTORS 65536
#define MAX_IDLE_UPSTREAMS 4096
#define SHED_SEARCH_LENGTH 64

#define STOP_TICK 50
#define FIRST_STAGE SECONDS(5)
#define SECOND_STAGE SECONDS(3)
/* A busy client is about to send again, and closing under it would fail that request. Within this
 * time it has had an answer that asks it to reconnect. */
#define IDLE_GRACE 250

typedef struct {
    ProxyServer *server;
    Address address;
    char *forward_to; /* or NULL */
    Acceptor *acceptor;
} ProxyListener;

typedef struct {
    ProxyServer *server;
    ProxyCaller *caller;
    GList link;
    unsigned stage;     /* of the stop, when it was accepted; 0 before any */
    int64_t idle_since; /* during a stop; 0 while it is busy */
} Admitted;

struct ProxyServer {
    Dispatcher dispatcher;
    GPtrArray *listeners;
    GQueue callers;     /* Admitted */
    size_t max_streams; /* at which no caller is admitted */
    LogLimit log_limit;

    unsigned stage;
    int64_t stage_ends_at;
    Timer *stop_timer;
};

static void dismiss(void *data)
{
    Admitted *admitted = data;
    ProxyServer *server = admitted->server;
    g_queue_unlink(&server->callers, &admitted->link);
    server->dispatcher.agent->proxy_traffic->callers--;
    proxy_caller_free(admitted->caller);
    g_free(admitted);
}

/* An idle caller makes way, so that idle connections cannot lock others out. */
static bool shed_one(ProxyServer *server)
{
    for (int i = 0; i < SHED_SEARCH_LENGTH && server->callers.head; i++) {
        Admitted *admitted = server->callers.head->data;
        if (proxy_caller_is_idle(admitted->caller)) {
            dismiss(admitted);
            return true;
        }
        g_queue_push_tail_link(&server->callers, g_queue_pop_head_link(&server->callers));
    }
    return false;
}

static void turn_away(ProxyListener *listener, int fd, const Refusal *refusal)
{
    log_limited(&listener->server->log_limit, LOG_LEVEL_WARNING, "proxy: refusing a caller: %s",
                refusal->detail);
    if (!listener->forward_to) {
        g_autoptr(GString) body = g_string_new(NULL), text = g_string_new(NULL);
        g_autoptr(Head) head = refusal_response(refusal, body);
        http1_write_response(text, head, (Framing){ .connection = "close" });
        g_string_append(text, body->str);
        send(fd, text->str, text->len, MSG_NOSIGNAL);
        /* Closing with unread input would reset the connection, and the answer with it. */
        shutdown(fd, SHUT_WR);
        recv(fd, NULL, HEAD_MAX_BYTES, MSG_TRUNC);
    }
    close(fd);
}

static bool is_allowed(const ProxyConfig *config, const Address *peer)
{
    for (char **entry = config->allow_from; entry && *entry; entry++) {
        Subnet subnet;
        if (subnet_parse(*entry, &subnet) && subnet_contains(&subnet, peer))
            return true;
    }
    return false;
}

static bool admit(ProxyServer *server, const Address *peer, Refusal *refusal)
{
    if (!address_is_loopback(peer) && !is_allowed(&server->dispatcher.agent->config->proxy, peer)) {
        g_autofree char *host = address_host(peer);
        return refusal_set(refusal, REFUSAL_DENIED, "%s is not in proxy.allow_from", host);
    }
    return streams_count() < server->max_streams || shed_one(server) ||
           refusal_set(refusal, REFUSAL_AT_LIMIT,
                       "the proxy is at its limit of %zu connections; try again",
                       server->max_streams);
}

static void on_accepted(int fd, const Address *peer, void *data)
{
    ProxyListener *listener = data;
    ProxyServer *server = listener->server;
    g_auto(Refusal) refusal = { 0 };
    if (!admit(server, peer, &refusal)) {
        turn_away(listener, fd, &refusal);
        return;
    }
    const CallerOptions options = { address_port(&listener->address), listener->forward_to,
                                    !address_is_loopback(peer) };
    Admitted *admitted = g_new(Admitted, 1);
    *admitted = (Admitted){ .server = server, .link.data = admitted, .stage = server->stage };
    admitted->caller = proxy_caller_new(&server->dispatcher, fd, &options, dismiss, admitted);
    g_queue_push_tail_link(&server->callers, &admitted->link);
    server->dispatcher.agent->proxy_traffic->callers++;
}

static bool is_of_this_host(Address address)
{
    address_set_port(&address, 0);
    int fd = socket(address.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    bool can_bind = fd >= 0 && bind(fd, &address.any, address_length(&address)) == 0;
    if (fd >= 0)
        close(fd);
    return can_bind;
}

/* The kernel takes an IPv4 address in IPv6's form as IPv4, and a wildcard as loopback. */
static Address as_reached(const Address *address)
{
    g_autofree char *host = address_host(address);
    const char *plain = g_str_has_prefix(host, "::ffff:") ? host + strlen("::ffff:") : host;
    Address reached = *address;
    if (address_parse(plain, 0, &reached) && address_is_wildcard(&reached))
        address_parse(reached.any.sa_family == AF_INET ? "127.0.0.1" : "::1", 0, &reached);
    return reached;
}

static bool is_own_address(const Address *address, void *data)
{
    const ProxyServer *server = data;
    for (unsigned i = 0; i < server->listeners->len; i++) {
        const Address *own = &((ProxyListener *)server->listeners->pdata[i])->address;
        if (address_port(own) != address_port(address))
            continue;
        Address reached = as_reached(address);
        Subnet exactly = { *own, own->any.sa_family == AF_INET ? 32 : 128 };
        if (address_is_wildcard(own)
                ? own->any.sa_family == reached.any.sa_family && is_of_this_host(reached)
                : subnet_contains(&exactly, &reached))
            return true;
    }
    return false;
}

static void listener_free(void *data)
{
    ProxyListener *listener = data;
    acceptor_free(listener->acceptor);
    g_free(listener->forward_to);
    g_free(listener);
}

static bool listen_on(ProxyServer *server, const char *endpoint, const char *forward_to,
                      GError **error)
{
    int fd = net_listen(endpoint, SOCK_STREAM, error);
    if (fd < 0) {
        g_prefix_error(error, forward_to ? "proxy.forward: " : "proxy.listen: ");
        return false;
    }
    net_tune_connection(fd);
    net_keep_across_restarts(fd);
    ProxyListener *listener = g_new0(ProxyListener, 1);
    listener->server = server;
    listener->forward_to = g_strdup(forward_to);
    getsockname(fd, &listener->address.any, &(socklen_t){ sizeof listener->address });
    listener->acceptor = acceptor_new(fd, on_accepted, listener);
    g_ptr_array_add(server->listeners, listener);
    if (forward_to)
        log_info("forwarding %s to %s", endpoint, forward_to);
    else
        log_info("serving the proxy on http://%s", endpoint);
    return true;
}

/* Asks the callers of earlier stages to leave, and returns whether one is worth waiting for. */
static bool ask_to_leave(ProxyServer *server, int64_t now)
{
    bool some_remain = false;
    for (GList *next = server->callers.head; next;) {
        Admitted *admitted = next->data;
        next = next->next;
        if (admitted->stage == server->stage)
            continue;
        proxy_caller_stop(admitted->caller);
        admitted->idle_since =
            proxy_caller_is_idle(admitted->caller) ? admitted->idle_since ?: now : 0;
        if (admitted->idle_since != 0 && now - admitted->idle_since >= IDLE_GRACE)
            dismiss(admitted);
        else if (admitted->stage + 1 == server->stage)
            some_remain = true;
    }
    return some_remain;
}

static void continue_stop(void *data)
{
    ProxyServer *server = data;
    int64_t now = loop_now();
    if (ask_to_leave(server, now) && now < server->stage_ends_at) {
        timer_start(server->stop_timer, STOP_TICK);
    } else if (server->stage == 1) {
        for (unsigned i = 0; i < server->listeners->len; i++)
            g_clear_pointer(&((ProxyListener *)server->listeners->pdata[i])->acceptor,
                            acceptor_free);
        server->stage = 2;
        server->stage_ends_at = now + SECOND_STAGE;
        timer_start(server->stop_timer, 0);
    } else {
        loop_stop();
    }
}

void proxy_server_finish(ProxyServer *server)
{
    if (server->callers.length == 0)
        return;
    log_info("proxy: letting the requests under way finish");
    server->stage = 1;
    server->stage_ends_at = loop_now() + FIRST_STAGE;
    timer_start(server->stop_timer, 0);
    loop_run();
}

ProxyServer *proxy_server_new(Agent *agent, GError **error)
{
    const ProxyConfig *config = &agent->config->proxy;
    g_autoptr(ProxyServer) server = g_new0(ProxyServer, 1);
    if (!config->listen[0] && !(config->forward && config->forward[0]))
        return g_steal_pointer(&server);

    agent->proxy_traffic = proxy_traffic_new();
    struct rlimit descriptors = { 0 };
    getrlimit(RLIMIT_NOFILE, &descriptors);
    size_t eighth = MIN(descriptors.rlim_cur, MOST_DESCRIPTORS) / 8;
    server->max_streams = EIGHTHS_FOR_CALLERS * eighth;
    server->listeners = g_ptr_array_new_with_free_func(listener_free);
    server->stop_timer = timer_new(continue_stop, server);
    const TlsFiles files = { config->ca_file, config->cert_file, config->key_file };
    server->dispatcher = (Dispatcher){
        .agent = agent,
        .pool = pool_new(&files, MIN(eighth, MAX_IDLE_UPSTREAMS), is_own_address, server),
        .max_streams = EIGHTHS_FOR_REQUESTS * eighth,
    };
    for (char **endpoint = config->listen; *endpoint; endpoint++) {
        if (!listen_on(server, *endpoint, NULL, error))
            return NULL;
    }
    for (char **pair = config->forward; pair && *pair; pair += 2) {
        if (!listen_on(server, pair[0], pair[1], error))
            return NULL;
    }
    return g_steal_pointer(&server);
}

void proxy_server_free(ProxyServer *server)
{
    if (server && server->dispatcher.agent) {
        while (server->callers.head)
            dismiss(server->callers.head->data);
        pool_free(server->dispatcher.pool);
        g_clear_pointer(&server->dispatcher.agent->proxy_traffic, proxy_traffic_free);
        g_ptr_array_unref(server->listeners);
        timer_free(server->stop_timer);
    }
    g_free(server);
}
