/* The zone service.zk: turns a question into its reply. It does no I/O and keeps no time. */
#pragma once

#include "message.h"

#include <zkside/balance.h>
#include <zkside/base/resolver.h>

typedef enum {
    DNS_FOUND_SERVICE,
    DNS_FOUND_NOTHING,
    DNS_FOUND_LOADING, /* worth a short wait */
    DNS_FOUND_FAILURE,
} DnsFinding;

/* Where the zone's contents come from. Names are as in DnsQuestion's `subject`. */
typedef struct {
    DnsFinding (*find)(const char *name, const Selection **selection, void *data);
    /* Whether some service's name ends with a dot and then `name`. */
    bool (*is_suffix)(const char *name, void *data);
    /* As resolver_peek(). */
    const Resolution *(*resolve)(const char *host);
    void *data;
} DnsSource;

typedef struct DnsZone DnsZone;

DnsZone *dns_zone_new(const DnsSource *source);
void dns_zone_free(DnsZone *zone);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(DnsZone, dns_zone_free)

/* False, and only with `may_wait`, while a service is loading or settling, or a host name is being
 * resolved: ask again soon. Without `may_wait` it answers with what there is. */
bool dns_zone_answer(DnsZone *zone, const DnsQuestion *question, bool may_wait, DnsReply *reply);
