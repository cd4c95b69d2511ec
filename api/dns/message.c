/* ldns reads what callers send, but replies are written here, straight into their buffer. An ldns
 * packet takes several allocations for each record, and tells its size only once it is complete,
 * which is too late to stop when the reply is full.
 *
 * A record's "owner" is the name that it is about. It is usually written as a "pointer": two bytes
 * that give the offset of the same name earlier in the message (RFC 1035, 4.1.4). */
#include "message.h"

#define PLAIN_UDP_ROOM 512
#define UNFRAGMENTED_ROOM 1232
#define LARGEST_DATAGRAM 65507
#define OPT_LENGTH 11
#define EDNS_VERSION_BITS 0x00ff0000
#define EDNS_DNSSEC_OK 0x00008000
#define POINTER_MARK 0xc000
#define POINTER_REACH 0x4000

static const uint8_t zone_labels[] = "\7service\2zk";
static const char parent_labels[] = "\4" DNS_TARGET_PARENT "\7service\2zk";

static const uint8_t response_codes[] = {
#define X(outcome, label, code) [outcome] = (code),
    DNS_OUTCOMES(X)
#undef X
};

static bool find_subject(DnsQuestion *question)
{
    const uint8_t *name = question->name;
    size_t at = 0;
    while (question->name_length - at > sizeof zone_labels) {
        size_t length = name[at];
        for (size_t i = 0; i < length; i++) {
            /* A NUL would cut the text short, so \1 stands in for it. No node's name has either. */
            char letter = (char)name[at + 1 + i];
            question->subject[at + i] = (char)(letter ? g_ascii_tolower(letter) : '\1');
        }
        question->subject[at + length] = '.';
        at += length + 1;
    }
    question->subject[at ? at - 1 : 0] = '\0';
    question->zone_offset = at;
    return question->name_length - at == sizeof zone_labels &&
           g_ascii_strncasecmp((const char *)name + at, (const char *)zone_labels,
                               sizeof zone_labels) == 0;
}

/* The records of a query that matter. */
typedef struct {
    ldns_rr *asked, *opt; /* the first question and the first OPT record, or NULL */
    unsigned opt_count;
} QueryRecords;

static void query_records_clear(QueryRecords *records)
{
    ldns_rr_free(records->asked);
    ldns_rr_free(records->opt);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(QueryRecords, query_records_clear)

/* ldns_wire2pkt() would leak memory for each OPT or TSIG record that a query repeats. */
static bool read_records(QueryRecords *records, const uint8_t *wire, size_t length)
{
    size_t at = LDNS_HEADER_SIZE;
    for (ldns_pkt_section section = 0; section <= LDNS_SECTION_ADDITIONAL; section++) {
        unsigned count = ldns_read_uint16(wire + LDNS_QDCOUNT_OFF + 2 * (size_t)section);
        while (count-- > 0) {
            ldns_rr *record = NULL;
            if (ldns_wire2rr(&record, wire, length, &at, section) != LDNS_STATUS_OK)
                return false;
            bool is_opt =
                section == LDNS_SECTION_ADDITIONAL && ldns_rr_get_type(record) == LDNS_RR_TYPE_OPT;
            records->opt_count += is_opt;
            if (section == LDNS_SECTION_QUESTION && !records->asked)
                records->asked = record;
            else if (is_opt && !records->opt)
                records->opt = record;
            else
                ldns_rr_free(record);
        }
    }
    return true;
}

static DnsOutcome read_body(DnsQuestion *question, const uint8_t *wire, size_t length,
                            DnsTransport transport)
{
    bool is_query = LDNS_OPCODE_WIRE(wire) == LDNS_PACKET_QUERY;
    DnsOutcome malformed = is_query ? DNS_FORMERR : DNS_NOTIMP;
    g_auto(QueryRecords) records = { 0 };
    if (length > DNS_MAX_QUERY || !read_records(&records, wire, length))
        return malformed;

    /* An OPT record has the version and flags as its TTL, and the caller's room as its class. */
    uint32_t edns_bits = records.opt ? ldns_rr_ttl(records.opt) : 0;
    question->edns = records.opt != NULL;
    question->dnssec_ok = edns_bits & EDNS_DNSSEC_OK;
    if (question->edns && !question->over_tcp) {
        size_t most = transport == DNS_OVER_LOOPBACK_UDP ? LARGEST_DATAGRAM : UNFRAGMENTED_ROOM;
        size_t offered = ldns_rr_get_class(records.opt);
        question->room = CLAMP(offered, PLAIN_UDP_ROOM, most);
    }
    if (LDNS_QDCOUNT(wire) != 1)
        return malformed;

    const ldns_rr *asked = records.asked;
    const ldns_rdf *name = ldns_rr_owner(asked);
    if (ldns_rdf_size(name) > LDNS_MAX_DOMAINLEN)
        return malformed;
    question->name_length = ldns_rdf_size(name);
    memcpy(question->name, ldns_rdf_data(name), question->name_length);
    question->type = (uint16_t)ldns_rr_get_type(asked);
    question->class = (uint16_t)ldns_rr_get_class(asked);

    if (!is_query || records.opt_count > 1)
        return malformed;
    if (edns_bits & EDNS_VERSION_BITS)
        return DNS_BADVERS;
    bool internet = question->class == LDNS_RR_CLASS_IN || question->class == LDNS_RR_CLASS_ANY;
    bool transfer = question->type == LDNS_RR_TYPE_AXFR || question->type == LDNS_RR_TYPE_IXFR;
    return internet && !transfer && find_subject(question) ? DNS_NOERROR : DNS_REFUSED;
}

bool dns_question_read(DnsQuestion *question, const uint8_t *wire, size_t length,
                       DnsTransport transport)
{
    /* Answering a response would let two servers keep each other busy for good. */
    if (length < LDNS_HEADER_SIZE || LDNS_QR_WIRE(wire))
        return false;
    bool over_tcp = transport == DNS_OVER_TCP;
    *question =
        (DnsQuestion){ .over_tcp = over_tcp, .room = over_tcp ? DNS_MAX_REPLY : PLAIN_UDP_ROOM };
    memcpy(question->header, wire, sizeof question->header);
    question->verdict = read_body(question, wire, length, transport);
    return true;
}

static void put_bytes(DnsReply *reply, const void *bytes, size_t length)
{
    memcpy(reply->wire + reply->length, bytes, length);
    reply->length += length;
}

static void put_uint16(DnsReply *reply, size_t value)
{
    ldns_write_uint16(reply->wire + reply->length, (uint16_t)value);
    reply->length += 2;
}

void dns_reply_start(DnsReply *reply, const DnsQuestion *question)
{
    memset(reply, 0, offsetof(DnsReply, wire));
    reply->question = question;
    reply->length = LDNS_HEADER_SIZE;
    if (question->name_length == 0)
        return;
    put_bytes(reply, question->name, question->name_length);
    put_uint16(reply, question->type);
    put_uint16(reply, question->class);
    reply->counts[LDNS_SECTION_QUESTION] = 1;
}

size_t dns_reply_room(const DnsReply *reply)
{
    return reply->question->room - reply->length - (reply->question->edns ? OPT_LENGTH : 0);
}

size_t dns_reply_add(DnsReply *reply, ldns_pkt_section section, size_t owner, ldns_rr_type type,
                     const void *data, size_t length)
{
    /* A pointer reaches only the first 16 KiB. An owner beyond that is an SRV target, which is
     * copied. It holds no pointer and no NUL but its last byte, so strlen() measures it. */
    bool near = owner < POINTER_REACH;
    size_t owner_length = near ? 2 : strlen((const char *)reply->wire + owner) + 1;
    if (DNS_RECORD_OVERHEAD - 2 + owner_length + length > dns_reply_room(reply))
        return 0;
    if (near)
        put_uint16(reply, POINTER_MARK | owner);
    else
        put_bytes(reply, reply->wire + owner, owner_length);
    put_uint16(reply, type);
    put_uint16(reply, LDNS_RR_CLASS_IN);
    /* A TTL of 0: no cache may go on offering an instance that has been withdrawn. */
    put_bytes(reply, &(uint32_t){ 0 }, 4);
    put_uint16(reply, length);
    put_bytes(reply, data, length);
    reply->counts[section]++;
    return reply->length - length;
}

/* TCP has nothing larger to offer, and some resolvers drop a reply there that says so. */
bool dns_reply_invites_retry(const DnsReply *reply)
{
    return reply->truncated && !reply->question->over_tcp;
}

void dns_reply_finish(DnsReply *reply, DnsOutcome outcome)
{
    const DnsQuestion *question = reply->question;
    uint8_t code = response_codes[outcome];
    reply->outcome = outcome;
    if (question->edns) {
        put_bytes(reply, "", 1);
        put_uint16(reply, LDNS_RR_TYPE_OPT);
        put_uint16(reply, UNFRAGMENTED_ROOM);
        const uint8_t flags[] = { code >> 4, 0, question->dnssec_ok ? 0x80 : 0, 0 };
        put_bytes(reply, flags, sizeof flags);
        put_uint16(reply, 0);
        reply->counts[LDNS_SECTION_ADDITIONAL]++;
    }

    uint8_t *header = reply->wire;
    memcpy(header, question->header, sizeof question->header);
    header[2] = (uint8_t)((header[2] & (LDNS_OPCODE_MASK | LDNS_RD_MASK)) | LDNS_QR_MASK);
    header[3] = (uint8_t)((header[3] & LDNS_CD_MASK) | (code & LDNS_RCODE_MASK));
    if (outcome == DNS_NOERROR || outcome == DNS_NXDOMAIN)
        LDNS_AA_SET(header);
    if (dns_reply_invites_retry(reply))
        LDNS_TC_SET(header);
    for (size_t section = 0; section < G_N_ELEMENTS(reply->counts); section++)
        ldns_write_uint16(header + LDNS_QDCOUNT_OFF + 2 * section,
                          (uint16_t)reply->counts[section]);
}

void dns_target_add(DnsTarget *target, const Address *address)
{
    if (address->any.sa_family == AF_INET && !target->has_v4) {
        memcpy(target->v4, &address->v4.sin_addr, sizeof target->v4);
        target->has_v4 = true;
    } else if (address->any.sa_family == AF_INET6 && !target->has_v6) {
        memcpy(target->v6, &address->v6.sin6_addr, sizeof target->v6);
        target->has_v6 = true;
    }
}

static uint8_t *write_hex(uint8_t *out, const uint8_t *bytes, size_t count)
{
    static const uint8_t digits[] = "0123456789abcdef";
    *out++ = '-';
    for (size_t i = 0; i < count; i++) {
        *out++ = digits[bytes[i] >> 4];
        *out++ = digits[bytes[i] & 15];
    }
    return out;
}

size_t dns_target_write(const DnsTarget *target, uint16_t port,
                        uint8_t out[static DNS_TARGET_MAX_LENGTH])
{
    uint8_t *end = out + 1;
    for (unsigned unit = 10000; unit > 0; unit /= 10)
        if (port >= unit || unit == 1)
            *end++ = (uint8_t)('0' + port / unit % 10);
    if (target->has_v4)
        end = write_hex(end, target->v4, sizeof target->v4);
    if (target->has_v6)
        end = write_hex(end, target->v6, sizeof target->v6);
    out[0] = (uint8_t)(end - out - 1);
    memcpy(end, parent_labels, sizeof parent_labels);
    return (size_t)(end - out) + sizeof parent_labels;
}

/* Reads a dash and exactly `count` bytes, or leaves `*text` alone. */
static bool read_hex(const char **text, uint8_t *bytes, size_t count)
{
    if (**text != '-' || strspn(*text + 1, "0123456789abcdef") != 2 * count)
        return false;
    const char *digit = *text + 1;
    for (size_t i = 0; i < count; i++, digit += 2)
        bytes[i] = (uint8_t)(g_ascii_xdigit_value(digit[0]) * 16 + g_ascii_xdigit_value(digit[1]));
    *text = digit;
    return true;
}

bool dns_target_parse(const char *subject, DnsTarget *target)
{
    size_t port_digits = strspn(subject, "0123456789");
    if (port_digits == 0 || port_digits > 5)
        return false;
    const char *rest = subject + port_digits;
    target->has_v4 = read_hex(&rest, target->v4, sizeof target->v4);
    target->has_v6 = read_hex(&rest, target->v6, sizeof target->v6);
    return (target->has_v4 || target->has_v6) && g_str_equal(rest, "." DNS_TARGET_PARENT);
}
