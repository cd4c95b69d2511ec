#include "servers.h"

#include <zkside/base/resolver.h>

#define DEFAULT_PORT 2181

typedef struct {
    Servers *servers;
    char *host;
    uint16_t port;
    Lookup *lookup;
} Name;

struct Servers {
    Name *names;
    size_t name_count, pending;
    GArray *addresses, *found;
    char *failure;
    bool moved;
    unsigned first;
    Callback resolved;
    void *data;
};

Servers *servers_new(const char *connect, Callback resolved, void *data)
{
    g_auto(GStrv) endpoints = g_strsplit(connect, ",", -1);
    Servers *servers = g_new(Servers, 1);
    *servers = (Servers){
        .names = g_new0(Name, g_strv_length(endpoints)),
        .addresses = g_array_new(false, false, sizeof(Address)),
        .found = g_array_new(false, false, sizeof(Address)),
        .first = g_random_int() / 2, /* spreads the hosts over the ensemble */
        .resolved = resolved,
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
