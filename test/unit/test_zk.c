/* What a connection does before it has a server. test/system/outage has the rest. */
#include "agent/zk/client/calls.h"
#include "agent/zk/client/servers.h"

static void test_server_lists_are_odd(void)
{
    const char *const hosts[] = { "127.0.0.1", "::1", "127.0.0.3" };
    const char *const lists[] = { "127.0.0.1:1", "127.0.0.1:1,::1:1,127.0.0.1:1",
                                  "127.0.0.1:1,::1:1,127.0.0.3:1" };
    g_autoptr(GArray) addresses = g_array_new(false, false, sizeof(Address));
    for (size_t i = 0; i < G_N_ELEMENTS(hosts); i++) {
        Address address;
        g_assert_true(address_parse(hosts[i], 1, &address));
        g_array_append_val(addresses, address);
        g_autofree char *list = servers_format(addresses);
        g_assert_cmpstr(list, ==, lists[i]);
    }
}

static void test_paths(void)
{
    const char *const good[] = { "/", "/a", "/a/b.c/...", "/zürich/a b" };
    const char *const bad[] = { "",      "a",     "/a/",   "//a",       "/a/./b",
                                "/a/..", "/a\nb", "/\xff", "/\xc2\x85", "/😀" };
    for (size_t i = 0; i < G_N_ELEMENTS(good); i++)
        g_assert_true(zk_check_path(good[i], NULL));
    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++)
        g_assert_false(zk_check_path(bad[i], NULL));
}

static void record(const ZkReply *reply, void *results)
{
    g_array_append_val(results, reply->result);
    if (g_str_equal(reply->path, "/last"))
        loop_stop();
}

static void test_refusals_come_later_and_in_order(void)
{
    loop_open();
    ZkStatus status = { 0 };
    Calls *calls = calls_new(&status, "/chroot");
    g_autoptr(GArray) results = g_array_new(false, false, sizeof(ZkResult));
    g_autofree char *bytes = g_malloc0(ZK_MAX_REQUEST_BYTES);
    ZkRequest request = { .kind = REQUEST_SET, .path = "/a", .bytes = bytes };

    request.length = ZK_MAX_REQUEST_BYTES - sizeof "/chroot/a";
    calls_add(calls, &request, record, results);
    request.length++;
    calls_add(calls, &request, record, results);
    calls_add(calls, &(ZkRequest){ .path = "/last" }, record, results);
    g_assert_cmpuint(results->len, ==, 0);
    loop_run();
    calls_add(calls, &(ZkRequest){ .path = "/b" }, record, results);
    calls_free(calls);

    const ZkResult expected[] = { ZK_DISCONNECTED, ZK_FAILED, ZK_DISCONNECTED, ZK_CLOSED };
    g_assert_cmpmem(results->data, results->len * sizeof(ZkResult), expected, sizeof expected);
    loop_close();
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/zk/server_lists_are_odd", test_server_lists_are_odd);
    g_test_add_func("/zk/paths", test_paths);
    g_test_add_func("/zk/refusals_come_later_and_in_order", test_refusals_come_later_and_in_order);
    return g_test_run();
}
