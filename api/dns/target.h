/* The targets of SRV records: "<port>-<address in hex>.addr.service.zk". A target spells out its
 * own addresses, so it resolves with no state, also just after its instance has gone. The port is
 * there because HAProxy gives an additional record to only one of the SRV records that share it. */
#pragma once

#include <zkside/base/net.h>

#define DNS_TARGET_PARENT "addr"
#define DNS_TARGET_MAX_LENGTH 65

typedef struct {
    bool has_v4, has_v6;
    uint8_t v4[4], v6[16];
} DnsTarget;

/* Keeps the first address of each family. */
void dns_target_add(DnsTarget *target, const Address *address);
/* Writes the whole name in wire format, and returns its length. */
size_t dns_target_write(const DnsTarget *target, uint16_t port,
                        uint8_t out[static DNS_TARGET_MAX_LENGTH]);
/* Reads the labels before the zone's, in lower case; false if they are no target. */
bool dns_target_parse(const char *subject, DnsTarget *target);
