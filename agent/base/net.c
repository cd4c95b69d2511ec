#include <zkside/base/net.h>

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <string.h>

#define KEEPALIVE_SECONDS 30

static char *without_brackets(const char *host, size_t length)
{
    if (length >= 2 && host[0] == '[' && host[length - 1] == ']')
        return g_strndup(host + 1, length - 2);
    return g_strndup(host, length);
}

bool address_parse(const char *host, uint16_t port, Address *address)
{
    *address = (Address){ .v6 = { 0 } };
    if (inet_pton(AF_INET, host, &address->v4.sin_addr) == 1) {
        address->any.sa_family = AF_INET;
    } else {
        g_autofree char *bare = without_brackets(host, strlen(host));
        if (inet_pton(AF_INET6, bare, &address->v6.sin6_addr) != 1)
            return false;
        address->any.sa_family = AF_INET6;
    }
    address_set_port(address, port);
    return true;
}

static bool is_v4(const Address *address)
{
    return address->any.sa_family == AF_INET;
}

socklen_t address_length(const Address *address)
{
    return is_v4(address) ? sizeof address->v4 : sizeof address->v6;
}

uint16_t address_port(const Address *address)
{
    return ntohs(is_v4(address) ? address->v4.sin_port : address->v6.sin6_port);
}

void address_set_port(Address *address, uint16_t port)
{
    if (is_v4(address))
        address->v4.sin_port = htons(port);
    else
        address->v6.sin6_port = htons(port);
}

bool address_is_loopback(const Address *address)
{
    if (is_v4(address))
        return ntohl(address->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    const struct in6_addr *v6 = &address->v6.sin6_addr;
    return IN6_IS_ADDR_LOOPBACK(v6) ||
           (IN6_IS_ADDR_V4MAPPED(v6) && v6->s6_addr[12] == IN_LOOPBACKNET);
}

bool address_is_wildcard(const Address *address)
{
    if (is_v4(address))
        return address->v4.sin_addr.s_addr == INADDR_ANY;
    return IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr);
}

char *address_host(const Address *address)
{
    char text[INET6_ADDRSTRLEN];
    if (is_v4(address))
        return g_strdup(inet_ntop(AF_INET, &address->v4.sin_addr, text, sizeof text));
    return g_strdup(inet_ntop(AF_INET6, &address->v6.sin6_addr, text, sizeof text));
}

char *address_endpoint(const Address *address)
{
    g_autofree char *host = address_host(address);
    return net_join(host, address_port(address));
}

bool net_split(const char *text, uint16_t default_port, char **host, uint16_t *port)
{
    /* Two colons outside brackets are an IPv6 address with no port. */
    const char *colon = strrchr(text, ':');
    bool has_port = colon && (text[0] == '[' ? colon[-1] == ']' : colon == strchr(text, ':'));
    guint64 number = default_port;
    if (has_port && !g_ascii_string_to_unsigned(colon + 1, 10, 1, UINT16_MAX, &number, NULL))
        return false;

    g_autofree char *bare =
        without_brackets(text, has_port ? (size_t)(colon - text) : strlen(text));
    Address address;
    if (number == 0 || !*bare || (strpbrk(bare, ":[]") && !address_parse(bare, 0, &address)))
        return false;
    *host = g_steal_pointer(&bare);
    *port = (uint16_t)number;
    return true;
}

char *net_join(const char *host, uint16_t port)
{
    if (strchr(host, ':') && host[0] != '[')
        return g_strdup_printf("[%s]:%u", host, port);
    return g_strdup_printf("%s:%u", host, port);
}

bool net_is_loopback_host(const char *host)
{
    Address address;
    if (address_parse(host, 0, &address))
        return address_is_loopback(&address);
    g_autofree char *name = g_ascii_strdown(host, -1);
    if (g_str_has_suffix(name, "."))
        name[strlen(name) - 1] = '\0';
    return strcmp(name, "localhost") == 0 || g_str_has_suffix(name, ".localhost");
}

bool net_is_loopback_origin(const char *origin)
{
    g_autofree char *host = NULL;
    return g_uri_split_network(origin, G_URI_FLAGS_NONE, NULL, &host, NULL, NULL) &&
           net_is_loopback_host(host);
}

bool subnet_parse(const char *text, Subnet *subnet)
{
    const char *slash = strchrnul(text, '/');
    g_autofree char *host = g_strndup(text, (size_t)(slash - text));
    if (!address_parse(host, 0, &subnet->address))
        return false;
    guint64 bits = is_v4(&subnet->address) ? 32 : 128;
    if (*slash && !g_ascii_string_to_unsigned(slash + 1, 10, 0, bits, &bits, NULL))
        return false;
    subnet->bits = (unsigned)bits;
    return true;
}

static const uint8_t *address_bytes(const Address *address)
{
    return is_v4(address) ? (const uint8_t *)&address->v4.sin_addr : address->v6.sin6_addr.s6_addr;
}

bool subnet_contains(const Subnet *subnet, const Address *address)
{
    const uint8_t *ours = address_bytes(&subnet->address), *theirs = address_bytes(address);
    unsigned whole = subnet->bits / 8, rest = subnet->bits % 8;
    return subnet->address.any.sa_family == address->any.sa_family &&
           memcmp(ours, theirs, whole) == 0 &&
           (rest == 0 || (ours[whole] ^ theirs[whole]) >> (8 - rest) == 0);
}

void net_tune_connection(int fd)
{
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){ 1 }, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &(int){ KEEPALIVE_SECONDS }, sizeof(int));
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &(int){ KEEPALIVE_SECONDS }, sizeof(int));
}
