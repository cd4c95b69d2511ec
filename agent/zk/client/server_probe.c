#include "server_probe.h"

#include <zkside/base/duration.h>
#include <zkside/base/loop.h>
#include <zkside/base/net.h>

#include <errno.h>
#include <unistd.h>

#define TIMEOUT SECONDS(2)
/* With the newline it is as long as a TLS record's header, so a TLS port refuses it at once. */
#define COMMAND "srvr\n"

/* The conversation with one server. */
typedef struct {
    ServerProbe *probe;
    char *endpoint;
    int fd;
    Poller *poller; /* NULL once it has ended */
    bool accepted;
    const char *finding; /* so far; static */
} ProbedServer;

struct ServerProbe {
    ProbedServer *servers;
    unsigned count, pending;
    Timer *end;
    ServerProbeDone done;
    void *data;
};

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
    if (--server->probe->pending == 0)
        timer_start(server->probe->end, 0);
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
    send(server->fd, COMMAND, strlen(COMMAND), MSG_NOSIGNAL);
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

static void start_server(ServerProbe *probe, ProbedServer *server, const Address *address)
{
    *server = (ProbedServer){
        .probe = probe,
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

/* Neighbours in the list that did the same share one finding. */
static void report(void *data)
{
    ServerProbe *probe = data;
    g_autoptr(GString) findings = g_string_new(NULL);
    bool any_accepted = false;
    for (unsigned i = 0; i < probe->count; i++) {
        const ProbedServer *server = &probe->servers[i];
        bool is_last = i + 1 == probe->count;
        any_accepted = any_accepted || server->accepted;
        g_string_append(findings, server->endpoint);
        if (!is_last && server->finding == server[1].finding)
            g_string_append(findings, ", ");
        else
            g_string_append_printf(findings, ": %s%s", server->finding, is_last ? "" : ". ");
    }
    probe->done(findings->str, any_accepted, probe->data);
}

ServerProbe *server_probe_new(const GArray *addresses, ServerProbeDone done, void *data)
{
    ServerProbe *probe = g_new(ServerProbe, 1);
    *probe = (ServerProbe){
        .servers = g_new(ProbedServer, addresses->len),
        .count = addresses->len,
        .pending = addresses->len,
        .end = timer_new(report, probe),
        .done = done,
        .data = data,
    };
    timer_start(probe->end, TIMEOUT);
    for (unsigned i = 0; i < probe->count; i++)
        start_server(probe, &probe->servers[i], &g_array_index(addresses, Address, i));
    return probe;
}

void server_probe_free(ServerProbe *probe)
{
    for (unsigned i = 0; i < probe->count; i++) {
        ProbedServer *server = &probe->servers[i];
        poller_free(server->poller);
        if (server->fd >= 0)
            close(server->fd);
        g_free(server->endpoint);
    }
    timer_free(probe->end);
    g_free(probe->servers);
    g_free(probe);
}
