/* DNS over UDP. Datagrams are read in batches, and each reply is sent from the address that was
 * asked. */
#include "listener.h"

#include <sys/socket.h>
#include <unistd.h>
#include <zkside/base/loop.h>

/* Datagrams taken per turn of the loop. */
#define BATCH 16

typedef struct {
    _Alignas(struct cmsghdr) char bytes[CMSG_SPACE(sizeof(struct in6_pktinfo))];
} ControlBuffer;

struct DnsUdp {
    int fd;
    Poller *poller;
    DnsResponder *responder;
    /* One byte more, to tell a message that is too long from one that just fits. */
    uint8_t messages[BATCH][DNS_MAX_QUERY + 1];
};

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

DnsUdp *dns_udp_new(const char *endpoint, DnsResponder *responder, GError **error)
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

void dns_udp_free(DnsUdp *udp)
{
    dns_responder_forget(udp->responder, udp);
    poller_free(udp->poller);
    close(udp->fd);
    g_free(udp);
}
