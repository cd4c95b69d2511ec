#include "roster.h"

#include <zkside/base/net.h>

typedef struct {
    uint64_t hash;
    uint32_t position;
} Rank;

DnsRoster *dns_roster_new(void)
{
    DnsRoster *roster = g_new0(DnsRoster, 1);
    for (size_t kind = 0; kind < DNS_ROLL_COUNT; kind++)
        roster->rolls[kind].positions = g_array_new(false, false, sizeof(uint32_t));
    return roster;
}

void dns_roster_free(DnsRoster *roster)
{
    for (size_t kind = 0; kind < DNS_ROLL_COUNT; kind++)
        g_array_unref(roster->rolls[kind].positions);
    g_free(roster);
}

static int compare_ranks(const void *a, const void *b)
{
    uint64_t first = ((const Rank *)a)->hash, second = ((const Rank *)b)->hash;
    if (first == second)
        return 0;
    return first < second ? -1 : 1;
}

/* A reply that is cut holds the first instances in this order. The order follows from addresses, so
 * an instance that comes or goes displaces at most one other. It also follows from this host's
 * name, so that the hosts of a fleet do not all leave out the same instances. */
static GArray *rank(const Selection *selection)
{
    const char *host = g_get_host_name();
    uint64_t seed = text_hash(host, strlen(host), 0);
    GArray *ranks = g_array_sized_new(false, false, sizeof(Rank), (unsigned)selection->count);
    for (uint32_t position = 0; position < selection->count; position++) {
        uint64_t endpoint = instance_endpoint_hash(selection->instances[position]);
        Rank next = { text_hash(&endpoint, sizeof endpoint, seed), position };
        g_array_append_val(ranks, next);
    }
    g_array_sort(ranks, compare_ranks);
    return ranks;
}

void dns_roster_update(DnsRoster *roster, const Selection *selection)
{
    if (roster->count == selection->count && g_str_equal(roster->index.text, selection->index.text))
        return;
    roster->index = selection->index;
    roster->count = selection->count;
    roster->has_numeric_host = false;
    for (size_t kind = 0; kind < DNS_ROLL_COUNT; kind++)
        g_array_set_size(roster->rolls[kind].positions, 0);

    g_autoptr(GHashTable) endpoints = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) hosts = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GArray) ranks = rank(selection);
    for (size_t i = 0; i < ranks->len; i++) {
        uint32_t position = g_array_index(ranks, Rank, i).position;
        Instance *instance = selection->instances[position];
        if (g_hash_table_add(endpoints, GSIZE_TO_POINTER(instance_endpoint_hash(instance))))
            g_array_append_val(roster->rolls[DNS_ROLL_SRV].positions, position);
        if (!g_hash_table_add(hosts, (char *)instance->host))
            continue;
        /* A host name may turn out to have either family. */
        Address address;
        bool numeric = address_parse(instance->host, 0, &address);
        roster->has_numeric_host |= numeric;
        if (!numeric || address.any.sa_family == AF_INET)
            g_array_append_val(roster->rolls[DNS_ROLL_A].positions, position);
        if (!numeric || address.any.sa_family == AF_INET6)
            g_array_append_val(roster->rolls[DNS_ROLL_AAAA].positions, position);
    }
}
