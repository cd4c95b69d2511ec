/* Decides what a name in the zone is. The first of these that fits wins:
 *
 *   service.zk                    the "apex", which has fixed SOA and NS records
 *   <port>-<hex>.addr.service.zk  the target of an SRV record
 *   _<name>._tcp.service.zk       a service, for SRV records only
 *   <name>.service.zk             a service
 */
#include "zone.h"

#include "record_index.h"

#define SRV_PARENT "_tcp"

/* Each agent serves the zone to its own host, hence localhost. The numbers are serial, refresh,
 * retry, expiry and the TTL of a negative answer. */
static const uint8_t name_server[] = "\11localhost";
static const uint8_t start_of_authority[] = "\11localhost\0\6nobody\7invalid\0"
                                            "\0\0\0\1"
                                            "\0\0\x0e\x10"
                                            "\0\0\x02\x58"
                                            "\0\x01\x51\x80"
                                            "\0\0\0\0";

struct DnsZone {
    DnsSource source;
    DnsRecordIndex *records;
};

DnsZone *dns_zone_new(const DnsSource *source)
{
    DnsZone *zone = g_new0(DnsZone, 1);
    zone->source = *source;
    zone->records = dns_record_index_new(source->resolve);
    return zone;
}

void dns_zone_free(DnsZone *zone)
{
    if (!zone)
        return;
    dns_record_index_free(zone->records);
    g_free(zone);
}

static bool asks_for(const DnsQuestion *question, ldns_rr_type type)
{
    return question->type == type || question->type == LDNS_RR_TYPE_ANY;
}

static void add_authority(DnsReply *reply, ldns_pkt_section section)
{
    dns_reply_add(reply, section, DNS_OWNER_QUESTION + reply->question->zone_offset,
                  LDNS_RR_TYPE_SOA, start_of_authority, sizeof start_of_authority - 1);
}

static DnsOutcome answer_service(DnsZone *zone, DnsDraft *draft, const char *name, DnsKind kind)
{
    const DnsSource *source = &zone->source;
    const Selection *selection = NULL;
    switch (source->find(name, &selection, source->data)) {
    case DNS_FOUND_SERVICE:
        if (selection->settling && draft->may_wait) {
            draft->unsettled = true;
            return DNS_SERVFAIL;
        }
        if (kind == DNS_KIND_NONE || selection->count == 0)
            return DNS_NOERROR;
        return dns_record_index_list(zone->records, selection, kind, draft);
    case DNS_FOUND_NOTHING:
        return DNS_NXDOMAIN;
    case DNS_FOUND_LOADING:
        draft->unsettled = true;
        return DNS_SERVFAIL;
    default:
        return DNS_SERVFAIL;
    }
}

static DnsOutcome answer_apex(DnsReply *reply)
{
    if (asks_for(reply->question, LDNS_RR_TYPE_SOA))
        add_authority(reply, LDNS_SECTION_ANSWER);
    if (asks_for(reply->question, LDNS_RR_TYPE_NS))
        dns_reply_add(reply, LDNS_SECTION_ANSWER, DNS_OWNER_QUESTION, LDNS_RR_TYPE_NS, name_server,
                      sizeof name_server);
    return DNS_NOERROR;
}

static DnsOutcome answer_target(DnsReply *reply, const DnsTarget *target)
{
    if (target->has_v4 && asks_for(reply->question, LDNS_RR_TYPE_A))
        dns_reply_add(reply, LDNS_SECTION_ANSWER, DNS_OWNER_QUESTION, LDNS_RR_TYPE_A, target->v4,
                      sizeof target->v4);
    if (target->has_v6 && asks_for(reply->question, LDNS_RR_TYPE_AAAA))
        dns_reply_add(reply, LDNS_SECTION_ANSWER, DNS_OWNER_QUESTION, LDNS_RR_TYPE_AAAA, target->v6,
                      sizeof target->v6);
    return DNS_NOERROR;
}

static DnsOutcome answer_subject(DnsZone *zone, DnsDraft *draft)
{
    const DnsQuestion *question = draft->reply->question;
    const DnsSource *source = &zone->source;
    const char *name = question->subject;
    if (question->zone_offset == 0)
        return answer_apex(draft->reply);
    DnsTarget target;
    if (dns_target_parse(name, &target))
        return answer_target(draft->reply, &target);

    DnsKind kind = dns_kind_asked_for(question);
    DnsOutcome outcome = DNS_NXDOMAIN;
    g_autofree char *stem = NULL;
    if (g_str_has_suffix(name, "." SRV_PARENT)) {
        stem = g_strndup(name, strlen(name) - strlen("." SRV_PARENT));
        if (stem[0] == '_')
            outcome =
                answer_service(zone, draft, stem + 1, kind == DNS_KIND_SRV ? kind : DNS_KIND_NONE);
    }
    if (outcome == DNS_NXDOMAIN)
        outcome = answer_service(zone, draft, name, kind);
    if (outcome != DNS_NXDOMAIN)
        return outcome;

    /* A name with names below it exists. Resolvers that walk down label by label take NXDOMAIN to
     * mean that there is nothing below either (RFC 8020). */
    bool has_children = g_str_equal(name, SRV_PARENT) || g_str_equal(name, DNS_TARGET_PARENT) ||
                        source->is_suffix(name, source->data) ||
                        (stem && source->is_suffix(stem, source->data));
    return has_children ? DNS_NOERROR : DNS_NXDOMAIN;
}

bool dns_zone_answer(DnsZone *zone, const DnsQuestion *question, bool may_wait, DnsReply *reply)
{
    dns_reply_start(reply, question);
    DnsDraft draft = { .reply = reply, .may_wait = may_wait };
    DnsOutcome outcome =
        question->verdict == DNS_NOERROR ? answer_subject(zone, &draft) : question->verdict;
    if (draft.unsettled && may_wait)
        return false;
    bool empty = outcome == DNS_NOERROR && reply->counts[LDNS_SECTION_ANSWER] == 0 &&
                 !dns_reply_invites_retry(reply);
    if (empty || outcome == DNS_NXDOMAIN)
        add_authority(reply, LDNS_SECTION_AUTHORITY);
    dns_reply_finish(reply, outcome);
    return true;
}
