/* Which of a service's instances can give a record of each type, with repeats left out. It is
 * worked out once per change, so that a question costs what its reply holds: without it, an AAAA
 * question would walk all of a service's IPv4 instances to find nothing. */
#pragma once

#include <zkside/balance.h>

typedef enum {
    DNS_ROLL_A,
    DNS_ROLL_AAAA,
    DNS_ROLL_SRV,
    DNS_ROLL_COUNT
} DnsRollKind;

typedef struct {
    GArray *positions; /* uint32_t, in the selection's instances; in this host's own order */
    /* Places in the rotation, which outlast changes. Truncated replies have their own, or a caller
     * that then asks again over TCP would only ever see every second record first. */
    size_t turn, truncated_turn;
    bool was_cut; /* some reply had no room for all of them */
} DnsRoll;

typedef struct {
    Index index; /* with `count`, of the selection that the positions are in */
    size_t count;
    bool has_numeric_host;
    DnsRoll rolls[DNS_ROLL_COUNT];
} DnsRoster;

DnsRoster *dns_roster_new(void);
void dns_roster_free(DnsRoster *roster);
/* Costs nothing while the selection's content is the same. */
void dns_roster_update(DnsRoster *roster, const Selection *selection);
