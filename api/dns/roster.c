#include "roster.h"

#include <zkside/base/net.h>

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
    for (uint32_t position = 0; position < selection->count; position++) {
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
