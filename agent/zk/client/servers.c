#include "servers.h"

#include <zkside/base/duration.h>
#include <zkside/base/resolver.h>

#include <errno.h>
#include <unistd.h>

#define DEFAULT_PORT 2181
#define PROBE_TIMEOUT_MS SECONDS(2)
#define PROBE_INTERVAL_MS SECONDS(5)
/* With the newline it is as long as a TLS record's header, so a TLS port refuses it at once. */
#define PROBE_COMMAND "srvr\n"

typedef struct {
    Servers *servers;
    char *host;
    uint16_t port;
    Lookup *lookup;
} Name;

/* The conversation with one server. */
typedef struct {
    Servers *servers;
    char *endpoint;
    int fd;
    Poller *poller; /* NULL once it has ended */
    bool accepted;
    const char *finding; /* so far; static */
} ProbedServer;

struct Servers {
    Name *names;
    size_t name_count, pending;
    GArray *addresses, *found;
    char *failure;
    bool moved;
    unsigned first;

    ProbedServer *probed; /* while a probe runs */
    unsigned probed_count, probes_pending;
    Timer *end_of_probe;
    int64_t next_probe_at;

    Callback resolved;
    ServersProbed on_probed;
    void *data;
};

/* Probing */

static const char *interpret(const char *answer, ssize_t length)
{
    static const char tls_alert = 21;
    if (length <= 0)
        return "accepts the connection and closes it; this host may have reached the server's "
               "maxClientCnxns, or the port may expect TLS";
    if (*answer == tls_alert)
        return "expects TLS; use the server's clientPort, or a TLS tunnel";
    if (strstr(answer, "not currently serving"))
        return "running but not serving; it is starting, or its ensemble has no quorum";
    if (g_str_has_prefix(answer, "Zookeeper version") || g_str_has_prefix(answer, "srvr is not"))
        return "running but gave no session; it may be overloaded, or have older data than "
               "this agent has seen";
    return "does not answer as ZooKeeper would; check the port in zookeeper.connect";
}

static void finish_server(ProbedServer *server, const char *finding)
{
    server->finding = finding;
    g_clear_pointer(&server->poller, poller_free);
    if (--server->servers->probes_pending == 0)
        timer_start(server->servers->end_of_probe, 0);
}

static void on_connected(ProbedServer *server)
{
    int error = 0;
    getsockopt(server->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){ sizeof error });
    /* These two come only after a connection has been made. */
    server->accepted = error == 0 || error == ECONNRESET || error == EPIPE;
    if (!server->accepted) {
        finish_server(server, g_strerror(error));
        return;
    }
    server->finding = "accepts the connection and says nothing; it may hang, or not be ZooKeeper";
    /* If this fails, the read shows the connection closed. */
    send(server->fd, PROBE_COMMAND, strlen(PROBE_COMMAND), MSG_NOSIGNAL);
    poller_set(server->poller, POLLER_READ);
}

static void on_socket(G_GNUC_UNUSED unsigned events, void *data)
{
    ProbedServer *server = data;
    if (!server->accepted) {
        on_connected(server);
        return;
    }
    char answer[128] = "";
    ssize_t length = recv(server->fd, answer, sizeof answer - 1, 0);
    if (length >= 0 || errno != EAGAIN)
        finish_server(server, interpret(answer, length));
}

static void start_server(Servers *servers, ProbedServer *server, const Address *address)
{
    *server = (ProbedServer){
        .servers = servers,
        .endpoint = address_endpoint(address),
        .finding = "no reply; the host may be down, or a firewall may drop the packets",
    };
    server->fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (server->fd < 0 ||
        (connect(server->fd, &address->any, address_length(address)) < 0 && errno != EINPROGRESS))
        finish_server(server, g_strerror(errno));
    else
        server->poller = poller_new(server->fd, POLLER_WRITE, on_socket, server);
}

static void end_probe(Servers *servers)
{
    for (unsigned i = 0; i < servers->probed_count; i++) {
        ProbedServer *server = &servers->probed[i];
        poller_free(server->poller);
        if (server->fd >= 0)
            close(server->fd);
        g_free(server->endpoint);
    }
    g_clear_pointer(&servers->probed, g_free);
    servers->probed_count = 0;
    timer_stop(servers->end_of_probe);
}

/* Neighbours in the list that did the same share one finding. */
static void report(void *data)
{
    Servers *servers = data;
    g_autoptr(GString) findings = g_string_new(NULL);
    bool any_accepted = false;
    for (unsigned i = 0; i < servers->probed_count; i++) {
        const ProbedServer *server = &servers->probed[i];
        bool is_last = i + 1 == servers->probed_count;
        any_accepted = any_accepted || server->accepted;
        g_string_append(findings, server->endpoint);
        if (!is_last && server->finding == server[1].finding)
            g_string_append(findings, ", ");
        else
            g_string_append_printf(findings, ": %s%s", server->finding, is_last ? "" : ". ");
    }
    if (servers->failure)
        g_string_append_printf(findings, ". Also, %s", servers->failure);
    end_probe(servers);
    servers->on_probed(findings->str, any_accepted, servers->data);
}

void servers_probe(Servers *servers)
{
    if (servers->probed || loop_now() < servers->next_probe_at)
        return;
    servers->next_probe_at = loop_now() + PROBE_INTERVAL_MS;
    servers->probed_count = servers->probes_pending = servers->addresses->len;
    servers->probed = g_new(ProbedServer, servers->probed_count);
    timer_start(servers->end_of_probe, PROBE_TIMEOUT_MS);
    for (unsigned i = 0; i < servers->probed_count; i++)
        start_server(servers, &servers->probed[i], &g_array_index(servers->addresses, Address, i));
}

void servers_stop_probing(Servers *servers)
{
    end_probe(servers);
    servers->next_probe_at = 0;
}

/* Names and addresses */

Servers *servers_new(const char *connect, Callback resolved, ServersProbed on_probed, void *data)
{
    g_auto(GStrv) endpoints = g_strsplit(connect, ",", -1);
    Servers *servers = g_new(Servers, 1);
    *servers = (Servers){
        .names = g_new0(Name, g_strv_length(endpoints)),
        .addresses = g_array_new(false, false, sizeof(Address)),
        .found = g_array_new(false, false, sizeof(Address)),
        .first = g_random_int() / 2, /* spreads the hosts over the ensemble */
        .end_of_probe = timer_new(report, servers),
        .resolved = resolved,
        .on_probed = on_probed,
        .data = data,
    };
    for (char **endpoint = endpoints; *endpoint; endpoint++) {
        Name *name = &servers->names[servers->name_count++];
        name->servers = servers;
        if (!net_split(*endpoint, DEFAULT_PORT, &name->host, &name->port))
            g_error("the connect string was not validated");
    }
    return servers;
}

void servers_free(Servers *servers)
{
    for (size_t i = 0; i < servers->name_count; i++) {
        g_clear_pointer(&servers->names[i].lookup, lookup_cancel);
        g_free(servers->names[i].host);
    }
    end_probe(servers);
    timer_free(servers->end_of_probe);
    g_free(servers->names);
    g_array_unref(servers->addresses);
    g_array_unref(servers->found);
    g_free(servers->failure);
    g_free(servers);
}

static int compare_addresses(const void *a, const void *b)
{
    return memcmp(a, b, MIN(address_length(a), address_length(b)));
}

static bool same_addresses(const GArray *a, const GArray *b)
{
    if (a->len != b->len)
        return false;
    for (unsigned i = 0; i < a->len; i++)
        if (compare_addresses(&g_array_index(a, Address, i), &g_array_index(b, Address, i)) != 0)
            return false;
    return true;
}

static void adopt_found(Servers *servers)
{
    g_array_sort(servers->found, compare_addresses);
    if (servers->found->len > 0 && !same_addresses(servers->found, servers->addresses)) {
        g_array_set_size(servers->addresses, 0);
        g_array_append_vals(servers->addresses, servers->found->data, servers->found->len);
        servers->moved = true;
    }
    g_array_set_size(servers->found, 0);
}

static void on_resolved(const Resolution *resolution, void *data)
{
    Name *name = data;
    Servers *servers = name->servers;
    name->lookup = NULL;
    for (size_t i = 0; i < resolution->count; i++) {
        Address address = resolution->addresses[i];
        address_set_port(&address, name->port);
        g_array_append_val(servers->found, address);
    }
    if (resolution->count == 0 && !servers->failure)
        servers->failure =
            g_strdup_printf("cannot resolve %s: %s", name->host, resolution->failure);
    if (--servers->pending == 0) {
        adopt_found(servers);
        servers->resolved(servers->data);
    }
}

void servers_resolve(Servers *servers)
{
    if (servers->pending > 0)
        return;
    g_clear_pointer(&servers->failure, g_free);
    servers->pending = servers->name_count;
    for (size_t i = 0; i < servers->name_count; i++) {
        Name *name = &servers->names[i];
        name->lookup = resolver_lookup(name->host, RESOLVE_URGENT, on_resolved, name);
    }
}

const GArray *servers_addresses(const Servers *servers)
{
    return servers->addresses;
}

const char *servers_failure(const Servers *servers)
{
    return servers->failure;
}

bool servers_have_moved(const Servers *servers)
{
    return servers->moved;
}

char *servers_next_list(Servers *servers)
{
    servers->moved = false;
    return servers_format(servers->addresses, servers->first++);
}

char *servers_format(const GArray *addresses, unsigned first)
{
    /* After a failure the library steps two places (ZOOKEEPER-2466), so it would never try half of
     * an even list. Repeating one address makes the length odd. */
    unsigned count = addresses->len | 1;
    GString *list = g_string_new(NULL);
    for (unsigned i = 0; i < count; i++) {
        const Address *address = &g_array_index(addresses, Address, (first + i) % addresses->len);
        g_autofree char *host = address_host(address);
        /* It splits at the last colon and knows no brackets. */
        g_string_append_printf(list, "%s%s:%u", i > 0 ? "," : "", host, address_port(address));
    }
    return g_string_free(list, false);
}
