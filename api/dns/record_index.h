/* Lists a service's instances as A, AAAA or SRV records. */
#pragma once

#include "message.h"

#include <zkside/balance.h>
#include <zkside/base/resolver.h>

typedef enum {
    DNS_KIND_A,
    DNS_KIND_AAAA,
    DNS_KIND_SRV,
    DNS_KIND_NONE, /* any other type, of which a service has no records */
} DnsKind;

DnsKind dns_kind_asked_for(const DnsQuestion *question);

/* One reply in the making. */
typedef struct {
    DnsReply *reply;
    bool may_wait;
    bool unsettled; /* waiting would give a better answer */
} DnsDraft;

typedef struct DnsRecordIndex DnsRecordIndex;

/* `resolve` works as resolver_peek() does. */
DnsRecordIndex *dns_record_index_new(const Resolution *(*resolve)(const char *host));
void dns_record_index_free(DnsRecordIndex *index);

/* Adds the records to the reply, unless the draft turns out to be unsettled and may wait. */
DnsOutcome dns_record_index_list(DnsRecordIndex *index, const Selection *selection, DnsKind kind,
                                 DnsDraft *draft);
