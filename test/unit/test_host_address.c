#include "agent/local/host_address.h"

#include <string.h>

/* A host with two IPv4 networks, and IPv6 on its link only. No socket is opened. */
static bool has_address(const char *address)
{
    return g_str_equal(address, "192.0.2.7") || g_str_equal(address, "198.51.100.7");
}

static bool route_source(const Address *destination, Address *source)
{
    g_autofree char *host = address_host(destination);
    if (g_str_has_prefix(host, "192.0.2."))
        return address_parse("192.0.2.7", 1, source);
    if (g_str_has_prefix(host, "198.51.100."))
        return address_parse("198.51.100.7", 1, source);
    return strchr(host, ':') && address_parse("fe80::7", 1, source);
}

static void assert_choice(const char *current, const char *servers, const char *address,
                          const char *reason)
{
    static const Network network = { .has_address = has_address, .route_source = route_source };
    g_autoptr(GArray) addresses = g_array_new(false, false, sizeof(Address));
    g_auto(GStrv) hosts = g_strsplit(servers, " ", -1);
    for (char **host = hosts; *host; host++) {
        Address server;
        g_assert_true(address_parse(*host, 2181, &server));
        g_array_append_val(addresses, server);
    }
    AddressChoice choice = host_address_choose(current, addresses, &network);
    g_assert_cmpstr(choice.address, ==, address);
    if (reason)
        g_assert_nonnull(strstr(choice.reason, reason));
    else
        g_assert_null(choice.reason);
    g_free(choice.address);
    g_free(choice.reason);
}

static void test_the_first_server_with_a_usable_route_decides(void)
{
    assert_choice(NULL, "127.0.0.1 203.0.113.1 2001:db8::1 198.51.100.1 192.0.2.1", "198.51.100.7",
                  "route to ZooKeeper at 198.51.100.1");
}

static void test_with_no_usable_route_it_asks_for_the_setting(void)
{
    assert_choice(NULL, "127.0.0.1 ::1", NULL, "on loopback");
    assert_choice(NULL, "127.0.0.1", NULL, "set `address`");
    assert_choice(NULL, "127.0.0.1 203.0.113.1 2001:db8::1", NULL, "no route");
    assert_choice(NULL, "", NULL, "resolved yet");
}

static void test_a_choice_stays_while_an_interface_has_it(void)
{
    assert_choice("192.0.2.7", "198.51.100.1", "192.0.2.7", NULL);
    assert_choice("192.0.2.7", "", "192.0.2.7", NULL);
    assert_choice("192.0.2.99", "198.51.100.1", "198.51.100.7", "route");
    assert_choice("192.0.2.99", "", NULL, "set `address`");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/host-address/route", test_the_first_server_with_a_usable_route_decides);
    g_test_add_func("/host-address/none", test_with_no_usable_route_it_asks_for_the_setting);
    g_test_add_func("/host-address/stays", test_a_choice_stays_while_an_interface_has_it);
    return g_test_run();
}
