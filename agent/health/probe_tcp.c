/* The tcp check: passes when a connection is accepted. Nothing is sent. */
#include "probe.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

typedef struct {
    Attempt *attempt;
    int fd;
    Poller *poller;
} TcpProbe;

/* When nothing listens on a local port, the kernel may choose that very port as the source, and the
 * socket then connects to itself. */
static bool is_connected_to_itself(int fd, const Address *peer)
{
    Address own = { 0 };
    socklen_t length = sizeof own;
    return getsockname(fd, &own.any, &length) == 0 && memcmp(&own, peer, length) == 0;
}

/* The first call starts connecting; later ones tell how that went. False while it is under way. */
static bool try_connect(const TcpProbe *tcp)
{
    Attempt *attempt = tcp->attempt;
    const Address *address = &attempt->address;
    int failure = connect(tcp->fd, &address->any, address_length(address)) < 0 ? errno : 0;
    if (failure == EINPROGRESS || failure == EALREADY)
        return false;

    if (failure)
        attempt_finish_errno(attempt, failure);
    else if (is_connected_to_itself(tcp->fd, address))
        attempt_finish_errno(attempt, ECONNREFUSED);
    else
        attempt_finish(attempt, ATTEMPT_PASSED, "connected");
    return true;
}

static void on_writable(G_GNUC_UNUSED unsigned events, void *data)
{
    TcpProbe *tcp = data;
    if (try_connect(tcp))
        g_clear_pointer(&tcp->poller, poller_free);
}

static void *start(Attempt *attempt)
{
    int fd = socket(attempt->address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0) {
        attempt_finish_errno(attempt, errno);
        return NULL;
    }
    TcpProbe *tcp = g_new0(TcpProbe, 1);
    tcp->fd = fd;
    tcp->attempt = attempt;

    if (try_connect(tcp))
        return tcp;
    /* A handshake within this host is over by now, so asking again usually saves the poller. */
    if (!try_connect(tcp))
        tcp->poller = poller_new(fd, POLLER_WRITE, on_writable, tcp);
    return tcp;
}

static void stop(void *state)
{
    TcpProbe *tcp = state;
    g_clear_pointer(&tcp->poller, poller_free);
    close(tcp->fd);
    g_free(tcp);
}

static char *describe(const ProbeTarget *target)
{
    return net_join(probe_target_host(target), target->check->port);
}

const ProbeKind probe_kind_tcp = {
    .connects = true,
    .advice = "Check the address, and the route and firewall on the way to it.",
    .describe = describe,
    .start = start,
    .stop = stop,
};
