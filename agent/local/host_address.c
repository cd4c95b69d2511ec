#include "host_address.h"

#include <ifaddrs.h>
#include <string.h>
#include <unistd.h>
#include <zkside/base/duration.h>
#include <zkside/base/text.h>

#define FIRST_RETRY_MS 20
#define LONGEST_RETRY_MS SECONDS(1)
#define REVIEW_INTERVAL_MS SECONDS(3)

/* One run of the choice, on a worker: listing interfaces takes long on a host of many containers.
 */
typedef struct {
    HostAddress *host; /* NULL once that has been freed */
    char *current;
    GArray *servers;
    AddressChoice choice;
} Review;

struct HostAddress {
    char *address, *reason;
    const Zk *zk;
    Timer *timer;
    Review *review;
    unsigned attempts;
    Callback changed;
    void *data;
};

static bool has_address(const char *address)
{
    struct ifaddrs *interfaces;
    /* Being out of descriptors is no reason to withdraw every service. */
    if (getifaddrs(&interfaces) < 0)
        return true;
    bool found = false;
    for (const struct ifaddrs *at = interfaces; at && !found; at = at->ifa_next) {
        const struct sockaddr *own = at->ifa_addr;
        if (!own || (own->sa_family != AF_INET && own->sa_family != AF_INET6))
            continue;
        Address copy;
        memcpy(&copy, own, own->sa_family == AF_INET ? sizeof copy.v4 : sizeof copy.v6);
        g_autofree char *text = address_host(&copy);
        found = g_str_equal(text, address);
    }
    freeifaddrs(interfaces);
    return found;
}

/* Connecting a UDP socket picks a route and sends nothing. */
static bool route_source(const Address *destination, Address *source)
{
    int fd = socket(destination->any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    socklen_t length = sizeof *source;
    bool routed = connect(fd, &destination->any, address_length(destination)) == 0 &&
                  getsockname(fd, &source->any, &length) == 0;
    close(fd);
    return routed;
}

static const Network system_network = { .has_address = has_address, .route_source = route_source };

static bool is_reachable_by_others(const Address *address)
{
    bool needs_scope =
        address->any.sa_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr);
    return !needs_scope && !address_is_loopback(address);
}

AddressChoice host_address_choose(const char *current, const GArray *servers,
                                  const Network *network)
{
    if (current && network->has_address(current))
        return (AddressChoice){ .address = g_strdup(current) };

    const char *obstacle = servers->len == 0
                               ? "no ZooKeeper server's name has been resolved yet"
                               : "ZooKeeper is on loopback, which does not show how other hosts "
                                 "reach this one";
    for (unsigned i = 0; i < servers->len; i++) {
        const Address *server = &g_array_index(servers, Address, i);
        if (address_is_loopback(server))
            continue;
        obstacle = "this host has no route to ZooKeeper from an address that others can use";
        Address source = { 0 };
        if (!network->route_source(server, &source) || !is_reachable_by_others(&source))
            continue;
        g_autofree char *name = address_host(server);
        return (AddressChoice){
            .address = address_host(&source),
            .reason = g_strdup_printf("it is the source of the route to ZooKeeper at %s", name),
        };
    }
    return (AddressChoice){
        .reason = g_strdup_printf("%s; set `address` to the one to advertise", obstacle),
    };
}

/* Takes the choice's strings. True if it says something new. */
static bool adopt(HostAddress *host, AddressChoice choice)
{
    if (!choice.reason || (g_strcmp0(choice.address, host->address) == 0 &&
                           !g_strcmp0(choice.reason, host->reason))) {
        g_free(choice.address);
        g_free(choice.reason);
        return false;
    }
    if (choice.address)
        log_info("advertising %s: %s", choice.address, choice.reason);
    else if (host->address)
        log_warning("no longer advertising %s, which no interface has", host->address);
    text_replace(&host->address, choice.address);
    text_replace(&host->reason, choice.reason);
    return true;
}

static void run_review(void *data)
{
    Review *review = data;
    review->choice = host_address_choose(review->current, review->servers, &system_network);
}

static void finish_review(void *data)
{
    g_autofree Review *review = data;
    g_autoptr(GArray) servers = review->servers;
    g_free(review->current);
    HostAddress *host = review->host;
    if (!host) {
        g_free(review->choice.address);
        g_free(review->choice.reason);
        return;
    }
    host->review = NULL;
    bool changed = adopt(host, review->choice);
    timer_start(host->timer, host->address ? REVIEW_INTERVAL_MS
                                           : duration_backoff(FIRST_RETRY_MS, LONGEST_RETRY_MS,
                                                              host->attempts++, g_random_double()));
    if (changed)
        host->changed(host->data);
}

static void start_review(void *data)
{
    HostAddress *host = data;
    const GArray *servers = zk_server_addresses(host->zk);
    host->review = g_new(Review, 1);
    *host->review = (Review){
        .host = host,
        .current = g_strdup(host->address),
        .servers = g_array_append_vals(g_array_new(false, false, sizeof(Address)), servers->data,
                                       servers->len),
    };
    loop_work(run_review, finish_review, host->review);
}

HostAddress *host_address_new(const Config *config, const char *earlier, const Zk *zk,
                              Callback changed, void *data)
{
    HostAddress *host = g_new(HostAddress, 1);
    *host = (HostAddress){
        .zk = zk, .timer = timer_new(start_review, host), .changed = changed, .data = data
    };
    if (config->address) {
        adopt(host, (AddressChoice){ g_strdup(config->address), g_strdup(config->address_reason) });
        return host;
    }
    /* At once, or a restart would begin by withdrawing the nodes that it inherits. */
    g_autoptr(GArray) no_servers = g_array_new(false, false, sizeof(Address));
    AddressChoice choice = host_address_choose(earlier, no_servers, &system_network);
    if (!choice.reason)
        choice.reason = g_strdup("it was chosen before the restart, and an interface still has it");
    adopt(host, choice);
    timer_start(host->timer, 0);
    return host;
}

void host_address_free(HostAddress *host)
{
    if (!host)
        return;
    if (host->review)
        host->review->host = NULL;
    timer_free(host->timer);
    g_free(host->address);
    g_free(host->reason);
    g_free(host);
}

const char *host_address_get(const HostAddress *host)
{
    return host->address;
}

const char *host_address_reason(const HostAddress *host)
{
    return host->reason;
}
