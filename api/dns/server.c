/* Opens the listeners, and serves those for UDP. Datagrams are read in batches, and each reply is
 * sent from the address that was asked. */
#include <zkside/base/error.h>
#include <zkside/dns.h>

#include "tcp.h"

#include <sys/socket.h>
#include <unistd.h>

/* Datagrams taken per turn of the loop. */
#define BATCH 16

typedef struct {
    _Alignas(struct cmsghdr) char bytes[CMSG_SPACE(sizeof(struct in6_pktinfo))];
} ControlBuffer;

typedef struct {
    int fd;
    Poller *poller;
    DnsResponder *responder;
    /* One byte more, to tell a message that is too long from one that just fits. */
    uint8_t messages[BATCH][DNS_MAX_QUERY + 1];
} DnsUdp;

static void attach_control(struct msghdr *message, int level, int type, const void *value,
                           size_t length)
{
    message->msg_controllen = CMSG_SPACE(length);
    struct cmsghdr *header = message->msg_control;
    *header =
        (struct cmsghdr){ .cmsg_len = CMSG_LEN(length), .cmsg_level = level, .cmsg_type = type };
    memcpy(CMSG_DATA(header), value, length);
}

/* On a wildcard socket the kernel would choose the source by route, and the caller would drop a
 * reply that does not come from the address it asked. */
static void send_datagram(const DnsCaller *caller, const uint8_t *wire, size_t length)
{
    const DnsUdp *udp = caller->channel;
    ControlBuffer control = { 0 };
    struct msghdr message = { .msg_name = (void *)&caller->peer,
                              .msg_namelen = address_length(&caller->peer),
                              .msg_iov = &(struct iovec){ (void *)wire, length },
                              .msg_iovlen = 1,
                              .msg_control = &control };
    if (caller->self.any.sa_family == AF_INET) {
        struct in_pktinfo source = { .ipi_spec_dst = caller->self.v4.sin_addr };
        attach_control(&message, IPPROTO_IP, IP_PKTINFO, &source, sizeof source);
    } else if (caller->self.any.sa_family == AF_INET6) {
        struct in6_pktinfo source = { .ipi6_addr = caller->self.v6.sin6_addr };
        attach_control(&message, IPPROTO_IPV6, IPV6_PKTINFO, &source, sizeof source);
    }
    /* A datagram that cannot be sent is a lost one: the caller asks again. */
    (void)sendmsg(udp->fd, &message, 0);
}

static void read_destination(struct msghdr *message, Address *self)
{
    const struct cmsghdr *header = CMSG_FIRSTHDR(message);
    if (!header)
        return;
    if (header->cmsg_level == IPPROTO_IP && header->cmsg_type == IP_PKTINFO) {
        self->v4.sin_family = AF_INET;
        self->v4.sin_addr = ((const struct in_pktinfo *)CMSG_DATA(header))->ipi_spec_dst;
    } else if (header->cmsg_level == IPPROTO_IPV6 && header->cmsg_type == IPV6_PKTINFO) {
        self->v6.sin6_family = AF_INET6;
        self->v6.sin6_addr = ((const struct in6_pktinfo *)CMSG_DATA(header))->ipi6_addr;
    }
}

static void on_readable(G_GNUC_UNUSED unsigned events, void *data)
{
    DnsUdp *udp = data;
    struct mmsghdr batch[BATCH];
    struct iovec buffers[BATCH];
    ControlBuffer controls[BATCH];
    Address peers[BATCH];
    for (size_t i = 0; i < BATCH; i++) {
        buffers[i] = (struct iovec){ udp->messages[i], sizeof udp->messages[i] };
        batch[i].msg_hdr = (struct msghdr){ .msg_name = &peers[i],
                                            .msg_namelen = sizeof peers[i],
                                            .msg_iov = &buffers[i],
                                            .msg_iovlen = 1,
                                            .msg_control = &controls[i],
                                            .msg_controllen = sizeof controls[i] };
    }
    int count = recvmmsg(udp->fd, batch, BATCH, 0, NULL);
    for (int i = 0; i < count; i++) {
        DnsCaller caller = {
            .transport = address_is_loopback(&peers[i]) ? DNS_OVER_LOOPBACK_UDP : DNS_OVER_UDP,
            .send = send_datagram,
            .channel = udp,
            .peer = peers[i],
        };
        read_destination(&batch[i].msg_hdr, &caller.self);
        dns_responder_ask(udp->responder, udp->messages[i], batch[i].msg_len, &caller);
    }
}

static DnsUdp *udp_new(const char *endpoint, DnsResponder *responder, GError **error)
{
    int fd = net_listen(endpoint, SOCK_DGRAM, error);
    if (fd < 0)
        return NULL;
    /* Asks for each datagram's destination address. An IPv4 socket refuses the IPv6 option, and an
     * IPv6 socket needs only that one, for IPv4 callers too. */
    const int on = 1;
    if (setsockopt(fd, IPPROTO_IPV6, IPV6_RECVPKTINFO, &on, sizeof on) < 0)
        setsockopt(fd, IPPROTO_IP, IP_PKTINFO, &on, sizeof on);

    DnsUdp *udp = g_new(DnsUdp, 1);
    udp->fd = fd;
    udp->responder = responder;
    udp->poller = poller_new(fd, POLLER_READ, on_readable, udp);
    return udp;
}

static void udp_free(void *data)
{
    DnsUdp *udp = data;
    dns_responder_forget(udp->responder, udp);
    poller_free(udp->poller);
    close(udp->fd);
    g_free(udp);
}

struct DnsServer {
    DnsResponder *responder;
    GSList *udp, *tcp;
};

static DnsFinding find(const char *name, const Selection **selection, void *data)
{
    const Agent *agent = data;
    g_autoptr(GError) error = NULL;
    const Service *service = balancer_find_by_host(agent->balancer, name, &error);
    *selection = service
                     ? balancer_select(agent->balancer, &(Query){ .name = service->name }, &error)
                     : NULL;
    if (*selection)
        return DNS_FOUND_SERVICE;
    if (error_code(error) == ERROR_UNKNOWN_SERVICE || error_code(error) == ERROR_INVALID)
        return DNS_FOUND_NOTHING;
    return selection_is_worth_waiting_for(NULL, error, agent->catalog) ? DNS_FOUND_LOADING
                                                                       : DNS_FOUND_FAILURE;
}

static bool is_suffix(const char *name, void *agent)
{
    return balancer_has_host_ending(((Agent *)agent)->balancer, name);
}

static bool listen_on(DnsServer *server, const char *endpoint, GError **error)
{
    DnsUdp *udp = udp_new(endpoint, server->responder, error);
    if (!udp)
        return false;
    server->udp = g_slist_prepend(server->udp, udp);
    DnsTcp *tcp = dns_tcp_new(endpoint, server->responder, error);
    if (!tcp)
        return false;
    server->tcp = g_slist_prepend(server->tcp, tcp);
    log_info("answering DNS for " DNS_ZONE " on %s", endpoint);
    return true;
}

DnsServer *dns_server_new(Agent *agent, GError **error)
{
    g_autoptr(DnsServer) server = g_new0(DnsServer, 1);
    char **endpoints = agent->config->dns_listen;
    if (!endpoints[0])
        return g_steal_pointer(&server);

    const DnsSource source = {
        .find = find, .is_suffix = is_suffix, .resolve = resolver_peek, .data = agent
    };
    server->responder = dns_responder_new(&source, &agent->dns_traffic);
    for (char **endpoint = endpoints; *endpoint; endpoint++) {
        if (!listen_on(server, *endpoint, error)) {
            g_prefix_error(error, "dns.listen: ");
            return NULL;
        }
    }
    return g_steal_pointer(&server);
}

void dns_server_free(DnsServer *server)
{
    if (!server)
        return;
    g_slist_free_full(server->udp, udp_free);
    g_slist_free_full(server->tcp, (GDestroyNotify)dns_tcp_free);
    dns_responder_free(server->responder);
    g_free(server);
}
