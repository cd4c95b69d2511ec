#include "zone.h"

#include "roster.h"
#include "target.h"

#define MAX_ROSTERS 10000
#define SRV_PARENT "_tcp"
#define SRV_FIXED_LENGTH 6 /* priority, weight and port */

/* Each agent serves the zone to its own host, hence localhost. The numbers are serial, refresh,
 * retry, expiry and the TTL of a negative answer. */
static const uint8_t name_server[] = "\11localhost";
static const uint8_t start_of_authority[] = "\11localhost\0\6nobody\7invalid\0"
                                            "\0\0\0\1"
                                            "\0\0\x0e\x10"
                                            "\0\0\x02\x58"
                                            "\0\x01\x51\x80"
                                            "\0\0\0\0";

/* A record that has been chosen for the answer section. */
typedef struct {
    DnsTarget target;
    size_t offset; /* of its data in the reply, once it is written */
    size_t length;
    uint8_t data[SRV_FIXED_LENGTH + DNS_TARGET_MAX_LENGTH];
} Record;

struct DnsZone {
    DnsSource source;
    GHashTable *rosters; /* service name to DnsRoster */
    /* Scratch for one reply. */
    GArray *records;    /* Record */
    GHashTable *hashes; /* of those records */
};

/* One reply in the making. */
typedef struct {
    DnsZone *zone;
    DnsReply *reply;
    bool may_wait;
    bool unsettled; /* waiting would give a better answer */
} Draft;

static const struct {
    ldns_rr_type type;
    size_t least_data;
} record_kinds[] = {
    [DNS_ROLL_A] = { LDNS_RR_TYPE_A, 4 },
    [DNS_ROLL_AAAA] = { LDNS_RR_TYPE_AAAA, 16 },
    [DNS_ROLL_SRV] = { LDNS_RR_TYPE_SRV,
                       SRV_FIXED_LENGTH + sizeof ".1-7f000001." DNS_TARGET_PARENT "." DNS_ZONE },
};

DnsZone *dns_zone_new(const DnsSource *source)
{
    DnsZone *zone = g_new0(DnsZone, 1);
    zone->source = *source;
    zone->rosters =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)dns_roster_free);
    zone->hashes = g_hash_table_new(NULL, NULL);
    zone->records = g_array_new(false, false, sizeof(Record));
    return zone;
}

void dns_zone_free(DnsZone *zone)
{
    if (!zone)
        return;
    g_hash_table_unref(zone->rosters);
    g_hash_table_unref(zone->hashes);
    g_array_unref(zone->records);
    g_free(zone);
}

static DnsRoster *find_roster(DnsZone *zone, const Selection *selection)
{
    DnsRoster *roster = g_hash_table_lookup(zone->rosters, selection->service->name);
    if (!roster) {
        /* Sheds those of services that are long gone. */
        if (g_hash_table_size(zone->rosters) >= MAX_ROSTERS)
            g_hash_table_remove_all(zone->rosters);
        roster = dns_roster_new();
        g_hash_table_insert(zone->rosters, g_strdup(selection->service->name), roster);
    }
    dns_roster_update(roster, selection);
    return roster;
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

/* False if the host has no address, so far. */
static bool locate(Draft *draft, const char *host, DnsTarget *target)
{
    Address address;
    if (address_parse(host, 0, &address)) {
        dns_target_add(target, &address);
        return true;
    }
    const Resolution *resolution = draft->zone->source.resolve(host);
    if (!resolution) {
        draft->unsettled = true;
        return false;
    }
    for (size_t i = 0; i < resolution->count; i++)
        dns_target_add(target, &resolution->addresses[i]);
    return resolution->count > 0;
}

/* Fills in the record's data from its target. False if the target has no address of that kind. */
static bool fill_record(Record *record, DnsRollKind kind, const Instance *instance)
{
    const DnsTarget *target = &record->target;
    if (kind == DNS_ROLL_SRV) {
        ldns_write_uint16(record->data, 1);
        ldns_write_uint16(record->data + 2, instance->weight);
        ldns_write_uint16(record->data + 4, instance->port);
        record->length = SRV_FIXED_LENGTH +
                         dns_target_write(target, instance->port, record->data + SRV_FIXED_LENGTH);
        return true;
    }
    record->length = record_kinds[kind].least_data;
    memcpy(record->data, kind == DNS_ROLL_A ? target->v4 : target->v6, record->length);
    return kind == DNS_ROLL_A ? target->has_v4 : target->has_v6;
}

/* Two host names may share an address, and a set of records must not hold one twice. */
static bool is_repeat(DnsZone *zone, const Record *record, DnsRollKind kind)
{
    size_t skipped = kind == DNS_ROLL_SRV ? SRV_FIXED_LENGTH : 0;
    uint64_t hash = text_hash(record->data + skipped, record->length - skipped, 0);
    return !g_hash_table_add(zone->hashes, GSIZE_TO_POINTER(hash));
}

/* Fills zone->records with as many as fit, always from the start of the list: HAProxy takes a
 * truncated reply for the whole, and takes down each server that is missing from it. Returns
 * whether any host that it looked at has an address. */
static bool choose_records(Draft *draft, const Selection *selection, const DnsRoll *roll,
                           DnsRollKind kind)
{
    DnsZone *zone = draft->zone;
    g_hash_table_remove_all(zone->hashes);
    g_array_set_size(zone->records, 0);
    size_t room = dns_reply_room(draft->reply);
    /* No more hosts are looked at, and so no more names resolved, than the reply could hold. */
    size_t most = room / (DNS_RECORD_OVERHEAD + record_kinds[kind].least_data);
    bool any_address = false;
    size_t done = 0;
    for (; done < MIN(roll->positions->len, most); done++) {
        const Instance *instance =
            selection->instances[g_array_index(roll->positions, uint32_t, done)];
        Record record = { 0 };
        if (!locate(draft, instance->host, &record.target))
            continue;
        any_address = true;
        if (!fill_record(&record, kind, instance) || is_repeat(zone, &record, kind))
            continue;
        if (DNS_RECORD_OVERHEAD + record.length > room)
            break;
        room -= DNS_RECORD_OVERHEAD + record.length;
        g_array_append_val(zone->records, record);
    }
    draft->reply->truncated = done < roll->positions->len;
    return any_address;
}

static void add_answers(DnsReply *reply, GArray *records, DnsRollKind kind, size_t first)
{
    for (size_t i = 0; i < records->len; i++) {
        Record *record = &g_array_index(records, Record, (first + i) % records->len);
        record->offset = dns_reply_add(reply, LDNS_SECTION_ANSWER, DNS_OWNER_QUESTION,
                                       record_kinds[kind].type, record->data, record->length);
    }
}

/* As many as fit: a caller asks for those that are left out. */
static void add_target_addresses(DnsReply *reply, const GArray *records)
{
    for (size_t i = 0; i < records->len; i++) {
        const Record *record = &g_array_index(records, Record, i);
        size_t owner = record->offset + SRV_FIXED_LENGTH;
        if (record->target.has_v4)
            dns_reply_add(reply, LDNS_SECTION_ADDITIONAL, owner, LDNS_RR_TYPE_A, record->target.v4,
                          sizeof record->target.v4);
        if (record->target.has_v6)
            dns_reply_add(reply, LDNS_SECTION_ADDITIONAL, owner, LDNS_RR_TYPE_AAAA,
                          record->target.v6, sizeof record->target.v6);
    }
}

static DnsOutcome list_instances(Draft *draft, const Selection *selection, DnsRollKind kind)
{
    DnsReply *reply = draft->reply;
    GArray *records = draft->zone->records;
    DnsRoster *roster = find_roster(draft->zone, selection);
    DnsRoll *roll = &roster->rolls[kind];
    bool any_address = choose_records(draft, selection, roll, kind) || roster->has_numeric_host;
    if (draft->unsettled && draft->may_wait)
        return DNS_SERVFAIL;

    bool invites_retry = dns_reply_invites_retry(reply);
    add_answers(reply, records, kind, invites_retry ? roll->truncated_turn++ : roll->turn++);
    if (kind == DNS_ROLL_SRV)
        add_target_addresses(reply, records);
    if (reply->truncated) {
        reply->first_cut = !roll->was_cut;
        roll->was_cut = true;
    }
    /* Instances whose addresses are not known must not pass for no instances. */
    bool blind = records->len == 0 && (draft->unsettled || !any_address);
    return blind && !invites_retry ? DNS_SERVFAIL : DNS_NOERROR;
}

/* `kind` is DNS_ROLL_COUNT for a type that a service has no records of. */
static DnsOutcome answer_service(Draft *draft, const char *name, DnsRollKind kind)
{
    const DnsSource *source = &draft->zone->source;
    const Selection *selection = NULL;
    switch (source->find(name, &selection, source->data)) {
    case DNS_FOUND_SERVICE:
        if (selection->settling && draft->may_wait) {
            draft->unsettled = true;
            return DNS_SERVFAIL;
        }
        if (kind == DNS_ROLL_COUNT || selection->count == 0)
            return DNS_NOERROR;
        return list_instances(draft, selection, kind);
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

/* ANY gets one set of records, as RFC 8482 allows: SRV, which says the most. */
static DnsRollKind kind_asked_for(const DnsQuestion *question)
{
    DnsRollKind kind = 0;
    while (kind < DNS_ROLL_COUNT && record_kinds[kind].type != question->type)
        kind++;
    return question->type == LDNS_RR_TYPE_ANY ? DNS_ROLL_SRV : kind;
}

static DnsOutcome answer_subject(Draft *draft)
{
    const DnsQuestion *question = draft->reply->question;
    const DnsSource *source = &draft->zone->source;
    const char *name = question->subject;
    if (question->zone_offset == 0)
        return answer_apex(draft->reply);
    DnsTarget target;
    if (dns_target_parse(name, &target))
        return answer_target(draft->reply, &target);

    DnsRollKind kind = kind_asked_for(question);
    DnsOutcome outcome = DNS_NXDOMAIN;
    g_autofree char *stem = NULL;
    if (g_str_has_suffix(name, "." SRV_PARENT)) {
        stem = g_strndup(name, strlen(name) - strlen("." SRV_PARENT));
        if (stem[0] == '_')
            outcome = answer_service(draft, stem + 1, kind == DNS_ROLL_SRV ? kind : DNS_ROLL_COUNT);
    }
    if (outcome == DNS_NXDOMAIN)
        outcome = answer_service(draft, name, kind);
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
    Draft draft = { .zone = zone, .reply = reply, .may_wait = may_wait };
    DnsOutcome outcome =
        question->verdict == DNS_NOERROR ? answer_subject(&draft) : question->verdict;
    if (draft.unsettled && may_wait)
        return false;
    bool empty = outcome == DNS_NOERROR && reply->counts[LDNS_SECTION_ANSWER] == 0 &&
                 !dns_reply_invites_retry(reply);
    if (empty || outcome == DNS_NXDOMAIN)
        add_authority(reply, LDNS_SECTION_AUTHORITY);
    dns_reply_finish(reply, outcome);
    return true;
}
