/* From a caller's bytes, over a real socket and either protocol, to the routing decision and the
 * head that an instance would be sent. */
#include "api/proxy/destination.h"
#include "api/proxy/http1_text.h"
#include "api/proxy/http2.h"

#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static unsigned count_lines(const GString *text)
{
    unsigned count = 0;
    for (const char *c = text->str; c < text->str + text->len; c++) {
        g_assert_true(*c != '\0' && (*c == '\n') == (c > text->str && c[-1] == '\r'));
        if (*c == '\n')
            count++;
    }
    return count;
}

static void check_what_is_passed_on(const Destination *destination, Head *request)
{
    g_assert_true(destination->is_service || g_str_has_suffix(destination->name, "example.test") ||
                  g_str_has_prefix(destination->name, "10."));
    g_assert_null(strpbrk(head_text(request, request->target), " \r\n"));
    head_set(request, &request->authority, "instance:1");
    g_autoptr(GString) text = g_string_new(NULL);
    http1_write_request(text, request, (Framing){ 0 });
    /* No field has grown into two. Besides them come three lines, and perhaps a length. */
    g_assert_cmpuint(count_lines(text), <=, request->count + 4);
    g_assert_true(strstr(text->str, "\r\n\r\n") == text->str + text->len - 4);

    g_autoptr(Head) response = head_new();
    head_add(response, "Location", "http://instance:1/x");
    destination_rewrite_location(destination, request, response);
}

static void on_request(Channel *channel, Head *head, G_GNUC_UNUSED void *data)
{
    static char *hosts[] = { ".example.test", "10.0.0.0/8", NULL };
    g_autoptr(Head) request = head;
    g_auto(Refusal) refusal = { 0 };
    Destination destination = { 0 };
    if (destination_find(&destination, request, &(Arrival){ .port = 7180 },
                         &(ProxyConfig){ .pass_through = hosts }, &refusal)) {
        check_what_is_passed_on(&destination, request);
        refusal_set(&refusal, REFUSAL_UNKNOWN_SERVICE, "%s", destination.name);
    }
    destination_clear(&destination);
    refusal_send(&refusal, channel, head_is_grpc(request));
    channel->operations->release(channel);
}

static void on_closed(G_GNUC_UNUSED void *data)
{
    loop_stop();
}

static void discard_replies(G_GNUC_UNUSED unsigned events, void *fd)
{
    static char reply[65536];
    recv(*(int *)fd, reply, sizeof reply, 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const ConnectionEvents events = { .request = on_request, .closed = on_closed };
    static bool is_open;
    if (!is_open) {
        loop_open();
        streams_open();
        is_open = true;
    }
    int ends[2];
    g_assert_cmpint(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), ==, 0);
    send(ends[1], data, size, 0);
    shutdown(ends[1], SHUT_WR);
    Poller *reader = poller_new(ends[1], POLLER_READ, discard_replies, &ends[1]);

    const char *bytes = size ? (const char *)data : "";
    http1_recognises(bytes, size);
    bool is_http2 = http2_recognises_client(bytes, size) == GUESS_YES;
    (is_http2 ? http2_from_caller : http1_from_caller)(stream_new_accepted(ends[0]), &events, NULL);
    loop_run();
    poller_free(reader);
    close(ends[1]);
    return 0;
}
