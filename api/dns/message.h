/* DNS messages: reads a question, writes its reply record by record, and spells SRV targets. */
#pragma once

#include <glib.h>
#include <stdbool.h>
/* After stdbool.h, or ldns defines a bool of its own. */
#include <ldns/ldns.h>
#include <zkside/base/net.h>
#include <zkside/dns_traffic.h>

#define DNS_MAX_QUERY 4096
#define DNS_MAX_REPLY 65535
#define DNS_ZONE "service.zk"
#define DNS_TARGET_PARENT "addr"
#define DNS_TARGET_MAX_LENGTH 65
/* What a record takes besides its data, when its owner is a pointer. */
#define DNS_RECORD_OVERHEAD 12

typedef enum {
    DNS_OVER_UDP,
    DNS_OVER_LOOPBACK_UDP, /* may be large: it is neither fragmented nor sent to another host */
    DNS_OVER_TCP,
} DnsTransport;

/* Plain data, so it can be copied to be answered later. */
typedef struct {
    uint8_t header[4];                    /* id and flags */
    uint8_t name[LDNS_MAX_DOMAINLEN + 1]; /* in wire format and the caller's letter case */
    size_t name_length;                   /* 0 if no question could be read */
    uint16_t type, class;
    bool edns, dnssec_ok, over_tcp;
    size_t room;        /* the longest reply that the caller takes */
    DnsOutcome verdict; /* DNS_NOERROR if it is a proper question about our zone */
    size_t zone_offset; /* where in `name` the zone's labels start */
    /* The labels before those, in lower case and joined by dots; "" for the zone itself. */
    char subject[LDNS_MAX_DOMAINLEN + 1];
} DnsQuestion;

/* False for what must get no reply: a response, or less than a header. */
bool dns_question_read(DnsQuestion *question, const uint8_t *wire, size_t length,
                       DnsTransport transport);

typedef struct {
    const DnsQuestion *question;
    DnsOutcome outcome;
    bool truncated; /* records were left out for lack of room */
    bool first_cut; /* and no reply about this service and type was cut before */
    unsigned counts[LDNS_SECTION_ADDITIONAL + 1];
    size_t length;
    uint8_t wire[DNS_MAX_REPLY];
} DnsReply;

/* An owner is a name that the reply already holds, given by its offset. */
#define DNS_OWNER_QUESTION LDNS_HEADER_SIZE

void dns_reply_start(DnsReply *reply, const DnsQuestion *question);
/* The bytes left for records. */
size_t dns_reply_room(const DnsReply *reply);
/* Sections are filled in order. Returns the offset of the record's data, or 0 if it has no room. */
size_t dns_reply_add(DnsReply *reply, ldns_pkt_section section, size_t owner, ldns_rr_type type,
                     const void *data, size_t length);
/* Whether it is marked as truncated, so that the caller asks again over TCP. */
bool dns_reply_invites_retry(const DnsReply *reply);
void dns_reply_finish(DnsReply *reply, DnsOutcome outcome);

/* The target of an SRV record: "<port>-<address in hex>.addr.service.zk". A target spells out its
 * own addresses, so it can be resolved with no state, even just after its instance has gone. The
 * port is there because HAProxy gives an additional record to only one of the SRV records that
 * share a target. */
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
