/* Replies are read back with ldns, which had no part in writing them. */
#include "dns_source.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(ldns_pkt, ldns_pkt_free)

static DnsZone *zone;
static DnsReply reply;

typedef struct {
    DnsTransport transport;
    uint16_t edns_size;
    bool may_wait;
} Manner;

/* NULL if the zone would rather wait. */
static ldns_pkt *ask(const char *name, ldns_rr_type type, Manner manner)
{
    g_autoptr(ldns_pkt) query = NULL;
    g_assert_cmpint(ldns_pkt_query_new_frm_str(&query, name, type, LDNS_RR_CLASS_IN, 0), ==,
                    LDNS_STATUS_OK);
    ldns_pkt_set_edns_udp_size(query, manner.edns_size);
    g_autofree uint8_t *wire = NULL;
    size_t length = 0;
    g_assert_cmpint(ldns_pkt2wire(&wire, query, &length), ==, LDNS_STATUS_OK);

    static DnsQuestion question;
    g_assert_true(dns_question_read(&question, wire, length, manner.transport));
    if (!dns_zone_answer(zone, &question, manner.may_wait, &reply))
        return NULL;
    ldns_pkt *packet = NULL;
    g_assert_cmpint(ldns_wire2pkt(&packet, reply.wire, reply.length), ==, LDNS_STATUS_OK);
    return packet;
}

static void expect(const char *name, ldns_rr_type type, ldns_pkt_rcode code, unsigned answers)
{
    g_autoptr(ldns_pkt) packet = ask(name, type, (Manner){ 0 });
    g_assert_cmpint(ldns_pkt_get_rcode(packet), ==, code);
    g_assert_cmpuint(ldns_pkt_ancount(packet), ==, answers);
    g_assert_false(ldns_pkt_tc(packet));
}

static void test_a_reply_is_as_full_as_its_room_allows(void)
{
    fake_instances("many", "127.1.", '.', 3000);
    static const struct {
        Manner manner;
        size_t room;
    } cases[] = {
        { { DNS_OVER_UDP, 0, false }, 512 },
        { { DNS_OVER_UDP, 100, false }, 512 },
        { { DNS_OVER_UDP, 777, false }, 777 },
        { { DNS_OVER_UDP, 8192, false }, 1232 },
        { { DNS_OVER_LOOPBACK_UDP, 8192, false }, 8192 },
        { { DNS_OVER_TCP, 512, false }, 65535 },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(ldns_pkt) packet = ask("many.service.zk", LDNS_RR_TYPE_SRV, cases[i].manner);
        g_assert_cmpuint(reply.length, <=, cases[i].room);
        g_assert_cmpuint(reply.length, >, cases[i].room - 50);
        g_assert_cmpint(ldns_pkt_tc(packet), ==, cases[i].manner.transport != DNS_OVER_TCP);
    }
}

/* Asks five times, and adds every record to `records` and each first one to `firsts`. */
static void collect(const char *name, ldns_rr_type type, Manner manner, GHashTable *records,
                    GHashTable *firsts)
{
    for (unsigned round = 0; round < 5; round++) {
        g_autoptr(ldns_pkt) packet = ask(name, type, manner);
        for (size_t i = 0; i < ldns_pkt_ancount(packet); i++)
            g_hash_table_add(records, ldns_rr2str(ldns_rr_list_rr(ldns_pkt_answer(packet), i)));
        g_hash_table_add(firsts, ldns_rr2str(ldns_rr_list_rr(ldns_pkt_answer(packet), 0)));
    }
}

static void test_a_cut_answer_keeps_its_records_and_rotates_among_them(void)
{
    /* Ports of every length, and hosts of both families, give records of different sizes. */
    fake_instances("large", "127.4.", '.', 5000);
    for (uint16_t port = 1; port < 20000; port += 97)
        fake_instance("large", "::1", port);
    static const Manner manners[] = { { DNS_OVER_UDP, 0, false },
                                      { DNS_OVER_LOOPBACK_UDP, 8192, false },
                                      { DNS_OVER_TCP, 0, false } };
    static const ldns_rr_type types[] = { LDNS_RR_TYPE_SRV, LDNS_RR_TYPE_A };
    for (size_t i = 0; i < G_N_ELEMENTS(manners); i++) {
        for (size_t j = 0; j < G_N_ELEMENTS(types); j++) {
            g_autoptr(GHashTable) records =
                g_hash_table_new_full(g_str_hash, g_str_equal, free, NULL);
            g_autoptr(GHashTable) firsts =
                g_hash_table_new_full(g_str_hash, g_str_equal, free, NULL);
            collect("large.service.zk", types[j], manners[i], records, firsts);
            g_assert_cmpuint(g_hash_table_size(records), ==, reply.counts[LDNS_SECTION_ANSWER]);
            g_assert_cmpuint(g_hash_table_size(firsts), ==, 5);
        }
    }
}

static void test_additional_records_name_their_targets_past_the_reach_of_pointers(void)
{
    fake_instances("far", "127.2.", '.', 600);
    g_autoptr(ldns_pkt) packet =
        ask("far.service.zk", LDNS_RR_TYPE_SRV, (Manner){ .transport = DNS_OVER_TCP });
    g_assert_cmpuint(ldns_pkt_arcount(packet), ==, 600);
    for (size_t i = 0; i < 600; i++) {
        const ldns_rr *service = ldns_rr_list_rr(ldns_pkt_answer(packet), i);
        const ldns_rr *address = ldns_rr_list_rr(ldns_pkt_additional(packet), i);
        g_assert_cmpint(ldns_dname_compare(ldns_rr_rdf(service, 3), ldns_rr_owner(address)), ==, 0);
    }
}

static void test_missing_additional_records_are_no_truncation(void)
{
    fake_instances("nine", "127.3.", '.', 9);
    g_autoptr(ldns_pkt) packet = ask("nine.service.zk", LDNS_RR_TYPE_SRV, (Manner){ 0 });
    g_assert_cmpuint(ldns_pkt_ancount(packet), ==, 9);
    g_assert_cmpuint(ldns_pkt_arcount(packet), <, 9);
    g_assert_false(ldns_pkt_tc(packet));
}

static void test_no_more_names_are_resolved_than_the_reply_holds(void)
{
    fake_instances("named", "host", '-', 20000);
    fake_lookups = 0;
    g_autoptr(ldns_pkt) packet = ask("named.service.zk", LDNS_RR_TYPE_AAAA, (Manner){ 0 });
    g_assert_cmpuint(fake_lookups, <=, 512 / 28);
    g_assert_true(ldns_pkt_tc(packet));
}

static void test_a_large_service_with_few_records_is_not_truncated(void)
{
    for (uint16_t port = 1; port <= 20000; port++)
        fake_instance("crowded", "127.0.0.1", port);
    expect("crowded.service.zk", LDNS_RR_TYPE_A, LDNS_RCODE_NOERROR, 1);
    expect("crowded.service.zk", LDNS_RR_TYPE_AAAA, LDNS_RCODE_NOERROR, 0);
}

static void test_host_names_that_share_an_address_give_one_record(void)
{
    fake_instance("aliases", "one", 80);
    fake_instance("aliases", "two", 80);
    fake_instance("aliases", "127.0.0.9", 81);
    expect("aliases.service.zk", LDNS_RR_TYPE_A, LDNS_RCODE_NOERROR, 1);
    expect("aliases.service.zk", LDNS_RR_TYPE_SRV, LDNS_RCODE_NOERROR, 2);
}

static void test_what_is_unsettled_is_waited_for_and_then_left_out(void)
{
    fake_instance("partly", "slow", 80);
    fake_instance("partly", "127.0.0.1", 80);
    g_assert_null(ask("partly.service.zk", LDNS_RR_TYPE_A, (Manner){ .may_wait = true }));
    g_assert_null(ask("loading.service.zk", LDNS_RR_TYPE_A, (Manner){ .may_wait = true }));
    fake_instance("settling", "127.0.0.1", 80);
    fake_service("settling")->selection.settling = true;
    g_assert_null(ask("settling.service.zk", LDNS_RR_TYPE_A, (Manner){ .may_wait = true }));
    expect("settling.service.zk", LDNS_RR_TYPE_A, LDNS_RCODE_NOERROR, 1);
    expect("partly.service.zk", LDNS_RR_TYPE_A, LDNS_RCODE_NOERROR, 1);
    expect("partly.service.zk", LDNS_RR_TYPE_AAAA, LDNS_RCODE_SERVFAIL, 0);
    expect("loading.service.zk", LDNS_RR_TYPE_A, LDNS_RCODE_SERVFAIL, 0);
}

static void test_a_target_resolves_to_the_addresses_that_it_spells(void)
{
    fake_instance("both", "dual", 65535);
    g_autoptr(ldns_pkt) packet = ask("_both._tcp.service.zk", LDNS_RR_TYPE_SRV, (Manner){ 0 });
    g_autofree char *target =
        ldns_rdf2str(ldns_rr_rdf(ldns_rr_list_rr(ldns_pkt_answer(packet), 0), 3));
    g_assert_cmpstr(target, ==, "65535-7f000009-00000000000000000000000000000001.addr.service.zk.");
    expect(target, LDNS_RR_TYPE_A, LDNS_RCODE_NOERROR, 1);
    expect(target, LDNS_RR_TYPE_AAAA, LDNS_RCODE_NOERROR, 1);
    expect("80-7f000001.addr.service.zk", LDNS_RR_TYPE_AAAA, LDNS_RCODE_NOERROR, 0);
    expect("80-7f0000.addr.service.zk", LDNS_RR_TYPE_A, LDNS_RCODE_NXDOMAIN, 0);
    expect("80.addr.service.zk", LDNS_RR_TYPE_A, LDNS_RCODE_NXDOMAIN, 0);
}

static void test_the_zone_ends_at_a_label_boundary(void)
{
    expect("xservice.zk", LDNS_RR_TYPE_A, LDNS_RCODE_REFUSED, 0);
    expect("x\\007service.zk", LDNS_RR_TYPE_A, LDNS_RCODE_REFUSED, 0);
    expect("service\\.zk", LDNS_RR_TYPE_A, LDNS_RCODE_REFUSED, 0);
    expect(".", LDNS_RR_TYPE_NS, LDNS_RCODE_REFUSED, 0);
    expect("plain\\000x.service.zk", LDNS_RR_TYPE_A, LDNS_RCODE_NXDOMAIN, 0);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    fake_instance("plain", "127.0.0.1", 80);
    zone = dns_zone_new(&fake_source);
#define ADD(name) g_test_add_func("/dns_zone/" #name, test_##name)
    ADD(a_reply_is_as_full_as_its_room_allows);
    ADD(a_cut_answer_keeps_its_records_and_rotates_among_them);
    ADD(additional_records_name_their_targets_past_the_reach_of_pointers);
    ADD(missing_additional_records_are_no_truncation);
    ADD(no_more_names_are_resolved_than_the_reply_holds);
    ADD(a_large_service_with_few_records_is_not_truncated);
    ADD(host_names_that_share_an_address_give_one_record);
    ADD(what_is_unsettled_is_waited_for_and_then_left_out);
    ADD(a_target_resolves_to_the_addresses_that_it_spells);
    ADD(the_zone_ends_at_a_label_boundary);
    int result = g_test_run();
    dns_zone_free(zone);
    return result;
}
