/* The test plays both the library and the server. test/system/secure has the real ones. */
#include "agent/zk/client/relay/packets.h"
#include "agent/zk/client/relay/relay.h"

#include <unistd.h>

static void stop_polling(G_GNUC_UNUSED unsigned events, G_GNUC_UNUSED void *data)
{
    loop_stop();
}

static void run_until_readable(int fd)
{
    Poller *poller = poller_new(fd, POLLER_READ, stop_polling, NULL);
    loop_run();
    poller_free(poller);
}

static void test_the_last_request_is_sent_before_the_process_exits(void)
{
    loop_open();
    streams_open();
    Server target = { .name = "127.0.0.1" };
    address_parse(target.name, 0, &target.address);
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    g_assert_cmpint(listener, >=, 0);
    g_assert_no_errno(bind(listener, &target.address.any, address_length(&target.address)));
    g_assert_no_errno(listen(listener, 1));
    getsockname(listener, &target.address.any, &(socklen_t){ sizeof target.address });
    g_autoptr(GArray) servers = g_array_new(false, false, sizeof(Server));
    g_array_append_val(servers, target);
    const ZooKeeperConfig config = { 0 };
    Relay *relay = relay_new(&config, servers, (ZkSession){ 0 }, NULL, NULL);

    const Address *port = &g_array_index(relay_addresses(relay), Address, 0);
    int library = socket(port->any.sa_family, SOCK_STREAM, 0);
    g_assert_cmpint(library, >=, 0);
    g_assert_no_errno(connect(library, &port->any, address_length(port)));
    ConnectRequest request = { 0 };
    ZkSession secret = relay_library_session(relay);
    connect_request_set_password(&request, &secret);
    g_assert_cmpint(write(library, &request, sizeof request), ==, sizeof request);
    run_until_readable(listener);
    int server = accept(listener, NULL, NULL);
    const char reply[MAX_CONNECT_REPLY_BYTES] = { [3] = MAX_CONNECT_REPLY_BYTES - 4 };
    g_assert_cmpint(write(server, reply, sizeof reply), ==, sizeof reply);
    run_until_readable(library);

    /* With a reply unread, as here, the library's close is a reset. */
    g_assert_cmpint(write(library, "close", 5), ==, 5);
    close(library);
    relay_free(relay);
    streams_close();
    loop_close();

    char received[sizeof request + sizeof "close"] = "";
    recv(server, received, sizeof received - 1, MSG_WAITALL);
    g_assert_cmpstr(received + sizeof request, ==, "close");
    close(server);
    close(listener);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/relay/the_last_request_is_sent_before_the_process_exits",
                    test_the_last_request_is_sent_before_the_process_exits);
    return g_test_run();
}
