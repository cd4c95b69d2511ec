/* A connection is its own one channel. It reads one message, and then nothing more until its user
 * has released the channel and all that was written has been sent. Only then does settle() decide
 * whether it serves again or closes. So pipelined requests wait their turn in the socket, and a
 * connection is never freed under the feet of its parser. */
#include "http1.h"

#include "http1_text.h"

#include <zkside/base/duration.h>

#include <llhttp.h>
#include <string.h>
#include <strings.h>

/* Under the shortest keep-alive of common servers, which is gunicorn's 2 s. */
#define DEFAULT_IDLE_LIMIT SECONDS(1)
#define SHORTEST_IDLE_LIMIT 250
#define LONGEST_IDLE_LIMIT SECONDS(30)
/* How long a connection that has no channel any more is given to end in good order. */
#define LINGER SECONDS(5)
#define LLHTTP_SKIP_BODY 1
/* Splicing takes more system calls, so it is kept for bodies whose copying costs much. */
#define LARGE_BODY_BYTES (32 * 1024)

typedef enum {
    READING_NOTHING_YET,
    READING_HEAD,
    READING_BODY,
    READING_DONE,
    READING_GIVEN_UP, /* the message is broken, or nobody wants it; bytes are thrown away */
} Reading;

typedef struct {
    ProxyConnection connection;
    Channel channel;
    const ConnectionEvents *events;
    void *data;
    Stream *stream; /* NULL once it has been taken */
    Timer *timer;   /* for a slow head, or for lingering; made when first needed */
    llhttp_t parser;
    Head *incoming; /* the head or the trailers that are being read */
    Reading reading;
    uint64_t chunk_left;
    const char *chunk_end; /* what must come next */
    const char *input_end; /* of the bytes that the parser has now */
    const char *unmasked;  /* where they really end, which differs if it has a masked copy */
    bool is_server;
    bool in_use;    /* its channel has a user */
    bool unsettled; /* its channel has been released, and settle() has yet to act on that */
    bool in_parser, has_target, field_is_open;
    bool has_served, stopping, peer_ended, lingering;

    /* Of the present request and response. */
    bool is_head_request, peer_is_1_0;
    bool expects_body; /* the incoming message has one */
    bool keep_alive;
    bool sent_all, sends_chunks, sends_until_close;
    bool has_pipelined;
    bool splices; /* the response's body */
} Http1;

/* The parser only has to count a body that has been spliced, so it is shown these in its place. */
static char zeros[STREAM_READ_BYTES];

static Http1 *of_channel(const Channel *channel)
{
    return (Http1 *)((char *)channel - offsetof(Http1, channel));
}

/* Whether an orderly end would now be taken for the end of a body that is not whole. */
static bool would_pass_for_whole(const Http1 *http)
{
    return http->sends_until_close && (!http->sent_all || stream_has_unsent(http->stream));
}

static void destroy(Http1 *http)
{
    (would_pass_for_whole(http) ? stream_reset : stream_free)(http->stream);
    timer_free(http->timer);
    head_free(http->incoming);
    g_free(http);
}

static void fail_channel(Http1 *http, ChannelFailure failure, const char *reason)
{
    if (failure == CHANNEL_BROKEN && http->has_served && http->reading == READING_NOTHING_YET)
        failure = CHANNEL_STALE;
    http->keep_alive = false;
    http->reading = READING_GIVEN_UP;
    if (http->in_use)
        http->channel.events->failed(failure, reason, http->channel.data);
}

static void close_now(Http1 *http)
{
    const ConnectionEvents *events = http->events;
    void *data = http->data;
    destroy(http);
    events->closed(data);
}

static void on_timer(void *data);

static void ensure_timer(Http1 *http, int64_t delay)
{
    if (!http->timer)
        http->timer = timer_new(on_timer, http);
    timer_ensure(http->timer, delay);
}

static void serve_again(Http1 *http)
{
    http->unsettled = http->sent_all = http->has_pipelined = http->is_head_request = false;
    http->has_served = true;
    http->reading = READING_NOTHING_YET;
    if (http->timer)
        timer_stop(http->timer);
    stream_pause(http->stream, false);
    if (!http->is_server)
        http->events->available(http->data);
}

/* Closing a socket with unread input resets it, which can destroy the response on its way. */
static void linger(Http1 *http)
{
    http->lingering = true;
    http->reading = READING_GIVEN_UP;
    stream_shutdown(http->stream);
    stream_pause(http->stream, false);
    ensure_timer(http, LINGER);
}

/* May free the connection. */
static void settle(Http1 *http)
{
    if (!http->unsettled || http->lingering)
        return;
    bool complete = http->sent_all && http->reading == READING_DONE;
    if (stream_has_unsent(http->stream) && (http->is_server || complete)) {
        if (!http->is_server)
            ensure_timer(http, LINGER);
    } else if (complete && http->keep_alive && !http->peer_ended) {
        serve_again(http);
    } else if (http->is_server && !http->peer_ended && !would_pass_for_whole(http) &&
               (http->reading != READING_DONE || http->has_pipelined)) {
        linger(http);
    } else {
        close_now(http);
    }
}

/* Reading */

static void deliver_request(Http1 *http)
{
    if (http->timer)
        timer_stop(http->timer);
    http->in_use = true;
    http->events->request(&http->channel, g_steal_pointer(&http->incoming), http->data);
}

/* The channel's user answers a faulty request, so that all refusals look alike. */
static void reject(Http1 *http, HeadFault fault, const char *detail)
{
    Head *head = http->incoming;
    if (head && head->fault == HEAD_SOUND) {
        head->fault = fault;
        head->fault_detail = detail;
    }
    if (!http->is_server || http->reading != READING_HEAD || !head) {
        fail_channel(http, CHANNEL_MALFORMED, head ? head->fault_detail : detail);
        return;
    }
    http->reading = READING_GIVEN_UP;
    http->keep_alive = false;
    deliver_request(http);
}

static void on_timer(void *data)
{
    Http1 *http = data;
    if (http->reading == READING_HEAD)
        reject(http, HEAD_TOO_SLOW, "the head of the request did not arrive within 10 s");
    else
        close_now(http);
}

static int on_message_begin(llhttp_t *parser)
{
    Http1 *http = parser->data;
    http->reading = READING_HEAD;
    http->incoming = head_new();
    return HPE_OK;
}

static int extend(Head *head, Span *span, const char *bytes, size_t length)
{
    head_extend(head, span, bytes, length);
    return head_check_size(head) ? HPE_OK : HPE_USER;
}

static int on_url(llhttp_t *parser, const char *bytes, size_t length)
{
    Http1 *http = parser->data;
    Head *head = http->incoming;
    return extend(head, &head->target, http->unmasked - (http->input_end - bytes), length);
}

static int on_url_complete(llhttp_t *parser)
{
    ((Http1 *)parser->data)->has_target = true;
    return HPE_OK;
}

static int on_status(llhttp_t *parser, const char *bytes, size_t length)
{
    Head *head = ((Http1 *)parser->data)->incoming;
    return extend(head, &head->reason, bytes, length);
}

static Field *present_field(Http1 *http)
{
    if (!http->incoming)
        http->incoming = head_new();
    if (!http->field_is_open)
        head_open_field(http->incoming);
    http->field_is_open = true;
    return &http->incoming->fields[http->incoming->count - 1];
}

static int on_header_field(llhttp_t *parser, const char *bytes, size_t length)
{
    Http1 *http = parser->data;
    Field *field = present_field(http);
    return extend(http->incoming, &field->name, bytes, length);
}

static int on_header_value(llhttp_t *parser, const char *bytes, size_t length)
{
    Http1 *http = parser->data;
    Field *field = present_field(http);
    return extend(http->incoming, &field->value, bytes, length);
}

static int on_header_value_complete(llhttp_t *parser)
{
    Http1 *http = parser->data;
    Span name = present_field(http)->name;
    head_close_field(http->incoming);
    http->field_is_open = false;
    /* llhttp 8 lets these through, and a server might read "Content-Length : 5" as a length. */
    if (name.length > 0 && !strchr(head_text(http->incoming, name), ' '))
        return HPE_OK;
    http->incoming->fault = HEAD_MALFORMED;
    http->incoming->fault_detail = "the name of a field is empty, or has a space in it";
    return -1;
}

/* What llhttp accepts and a proxy cannot pass on faithfully; NULL if there is nothing. */
static const char *find_fault(const llhttp_t *parser, const Head *head)
{
    if (parser->http_major != 1)
        return "expected HTTP/1.0 or HTTP/1.1";
    if (parser->type == HTTP_RESPONSE && parser->status_code < 100)
        return "the status is below 100";
    const char *length = head_value(head, FIELD_CONTENT_LENGTH);
    if (length &&
        (!*length || length[strspn(length, "0123456789")] || !(parser->flags & F_CONTENT_LENGTH)))
        return "Content-Length is not one number";
    const char *coding = head_value(head, FIELD_TRANSFER_ENCODING);
    if (coding && (strcasecmp(coding, "chunked") != 0 || !(parser->flags & F_CHUNKED) ||
                   head_count(head, FIELD_TRANSFER_ENCODING) > 1))
        return "the only Transfer-Encoding that can be carried is chunked";
    if (coding && (parser->http_minor == 0 || head_field(head, FIELD_CONTENT_LENGTH)))
        return "Transfer-Encoding goes with neither Content-Length nor HTTP/1.0";
    return NULL;
}

static BodyKind find_body(const Http1 *http)
{
    const llhttp_t *parser = &http->parser;
    unsigned status = parser->status_code;
    if (!http->is_server &&
        (http->is_head_request || status < 200 || status == 204 || status == 304))
        return BODY_NONE;
    if (parser->flags & F_CONTENT_LENGTH)
        return parser->content_length > 0 ? BODY_SIZED : BODY_NONE;
    return (parser->flags & F_CHUNKED) || !http->is_server ? BODY_STREAMED : BODY_NONE;
}

/* A server that states its keep-alive is believed, with a second to spare. */
static void learn_idle_limit(Http1 *http, const Head *head)
{
    const char *timeout = strstr(head_value(head, FIELD_KEEP_ALIVE) ?: "", "timeout=");
    if (!timeout)
        return;
    int64_t seconds = g_ascii_strtoll(timeout + strlen("timeout="), NULL, 10);
    http->connection.idle_limit =
        CLAMP(SECONDS(CLAMP(seconds, 0, 3600) - 1), SHORTEST_IDLE_LIMIT, LONGEST_IDLE_LIMIT);
}

/* What is read along with a head is copied, so reads stay short while the bodies are large. */
static void choose_splicing(Http1 *http, bool is_large)
{
    const Channel *sink = http->channel.sink;
    http->splices = is_large && sink && sink->operations == http->channel.operations &&
                    stream_can_splice(http->stream);
    stream_shorten_reads(http->stream, http->splices);
}

static int on_headers_complete(llhttp_t *parser)
{
    Http1 *http = parser->data;
    Head *head = http->incoming;
    if ((head->fault_detail = find_fault(parser, head))) {
        head->fault = HEAD_MALFORMED;
        return -1;
    }
    head->version = parser->http_minor == 0 ? HTTP_1_0 : HTTP_1_1;
    head->body = find_body(http);
    head_drop_connection_fields(head);
    /* An upgrade to HTTP/2 is declined by silence. It would tie the connection to one instance. */
    const char *protocol = head_value(head, FIELD_UPGRADE);
    head->upgrade = protocol && strcasecmp(protocol, "h2c") != 0 &&
                    (http->is_server ? parser->upgrade : parser->status_code == 101);
    if (head->upgrade)
        head_field(head, FIELD_UPGRADE)->dropped = false;
    /* The channel's user decides what follows an upgrade, so llhttp need not stop for one. */
    parser->upgrade = false;

    bool has_body = http->expects_body = head->body != BODY_NONE;
    if (!has_body)
        parser->flags |= F_SKIPBODY;
    http->reading = READING_BODY;
    http->keep_alive = llhttp_should_keep_alive(parser) && (http->is_server || http->keep_alive);
    if (http->is_server) {
        head_set(head, &head->method, llhttp_method_name(parser->method));
        http->is_head_request = parser->method == HTTP_HEAD;
        http->peer_is_1_0 = head->version == HTTP_1_0;
        deliver_request(http);
    } else if (http->in_use) {
        head->status = parser->status_code;
        learn_idle_limit(http, head);
        bool is_large = head->body == BODY_SIZED && parser->content_length >= LARGE_BODY_BYTES;
        http->channel.events->head(g_steal_pointer(&http->incoming), http->channel.data);
        choose_splicing(http, is_large);
    }
    g_clear_pointer(&http->incoming, head_free);
    return has_body ? 0 : LLHTTP_SKIP_BODY;
}

static int on_chunk_header(llhttp_t *parser)
{
    ((Http1 *)parser->data)->chunk_left = parser->content_length;
    return HPE_OK;
}

/* llhttp 8 skips any two bytes after a chunk, unless it is built to refuse UTF-8 in a URL too. */
static bool check_chunk_end(Http1 *http, const char *next)
{
    for (; *http->chunk_end && next < http->input_end; next++) {
        if (*next != *http->chunk_end++)
            return false;
    }
    return true;
}

static int on_body(llhttp_t *parser, const char *bytes, size_t length)
{
    Http1 *http = parser->data;
    if (http->chunk_left > 0 && (http->chunk_left -= length) == 0) {
        http->chunk_end = "\r\n";
        if (!check_chunk_end(http, bytes + length))
            return HPE_INVALID_CHUNK_SIZE;
    }
    if (http->in_use && length > 0 && bytes != zeros)
        http->channel.events->body(bytes, length, http->channel.data);
    return HPE_OK;
}

static int on_message_complete(llhttp_t *parser)
{
    Http1 *http = parser->data;
    g_autoptr(Head) trailers = g_steal_pointer(&http->incoming);
    bool is_informational =
        !http->is_server && parser->status_code < 200 && parser->status_code != 101;
    http->reading = is_informational ? READING_HEAD : READING_DONE;
    if (http->in_use && !is_informational)
        http->channel.events->end(trailers, http->channel.data);
    return HPE_PAUSED;
}

static const llhttp_settings_t parser_settings = {
    .on_message_begin = on_message_begin,
    .on_url = on_url,
    .on_url_complete = on_url_complete,
    .on_status = on_status,
    .on_header_field = on_header_field,
    .on_header_value = on_header_value,
    .on_header_value_complete = on_header_value_complete,
    .on_headers_complete = on_headers_complete,
    .on_chunk_header = on_chunk_header,
    .on_body = on_body,
    .on_message_complete = on_message_complete,
};

/* May free the connection. */
static void leave_parser(Http1 *http)
{
    http->in_parser = false;
    if (http->stream)
        settle(http);
    else
        destroy(http);
}

static llhttp_errno_t splice_body(Http1 *http)
{
    size_t length = stream_splice(http->stream, of_channel(http->channel.sink)->stream,
                                  MIN(http->parser.content_length, sizeof zeros));
    return length > 0 ? llhttp_execute(&http->parser, zeros, length) : HPE_OK;
}

/* llhttp 9 refuses UTF-8 in a target, and curl sends it there. So the parser gets a copy of such a
 * line, with a letter for each byte beyond ASCII. NULL for any other line; otherwise `length`
 * becomes that of the copy. */
static char *mask_request_line(const char *bytes, size_t *length)
{
    size_t start = 0;
    while (start < *length && (bytes[start] == '\r' || bytes[start] == '\n'))
        start++; /* Empty lines may come before a request. */
    const char *end = memchr(bytes + start, '\n', *length - start);
    size_t line = end ? (size_t)(end - bytes) + 1 : *length;
    char *copy = NULL;
    for (size_t i = 0; i < line; i++) {
        if ((unsigned char)bytes[i] >= 0x80) {
            copy = copy ?: g_memdup2(bytes, line);
            copy[i] = 'x';
            *length = line;
        }
    }
    return copy;
}

static size_t parse(Http1 *http, const char *bytes, size_t length)
{
    g_autofree char *masked =
        http->is_server && !http->has_target ? mask_request_line(bytes, &length) : NULL;
    http->unmasked = bytes + length;
    bytes = masked ?: bytes;
    http->in_parser = true;
    http->input_end = bytes + length;
    llhttp_errno_t result = check_chunk_end(http, bytes)
                                ? llhttp_execute(&http->parser, bytes, length)
                                : HPE_INVALID_CHUNK_SIZE;
    size_t taken =
        result == HPE_PAUSED ? (size_t)(llhttp_get_error_pos(&http->parser) - bytes) : length;
    if (result == HPE_OK && http->splices && http->channel.sink)
        result = splice_body(http);
    if (result == HPE_PAUSED) {
        llhttp_reset(&http->parser);
        http->has_target = false;
    } else if (result == HPE_INVALID_CHUNK_SIZE) {
        reject(http, HEAD_MALFORMED, "a chunk does not have the size that it states");
    } else if (result != HPE_OK) {
        reject(http, HEAD_MALFORMED, llhttp_get_error_reason(&http->parser) ?: "it is not HTTP");
    } else if (http->is_server && http->reading == READING_HEAD) {
        ensure_timer(http, HEAD_TIMEOUT_MS);
    }
    /* Bytes after a response mean that the server and the parser disagree about its end. Those
     * that are still in the socket are found by open_channel(). */
    if (!http->is_server && http->reading == READING_DONE && taken < length)
        http->keep_alive = false;
    leave_parser(http);
    return taken;
}

static size_t on_received(const char *bytes, size_t length, void *data)
{
    Http1 *http = data;
    if (http->is_server && http->reading == READING_DONE) {
        http->has_pipelined = true;
        stream_pause(http->stream, true);
        return 0;
    }
    if (!http->is_server && !http->in_use)
        close_now(http); /* Nobody has asked for these bytes. */
    else if (http->reading == READING_DONE)
        http->keep_alive = false;
    else if (http->reading != READING_GIVEN_UP)
        return parse(http, bytes, length);
    return length;
}

static void on_ended(void *data)
{
    Http1 *http = data;
    http->peer_ended = true;
    if (!http->in_use && (!http->unsettled || http->lingering)) {
        close_now(http);
        return;
    }
    http->in_parser = true;
    if (!http->is_server && http->reading == READING_BODY)
        llhttp_finish(&http->parser); /* This ends a body that has no stated length. */
    if (http->in_use && http->is_server && http->reading == READING_DONE)
        http->channel.events->half_closed(http->channel.data);
    else if (http->in_use)
        fail_channel(http, CHANNEL_BROKEN, "the connection was closed");
    leave_parser(http);
}

static void on_writable(void *data)
{
    Http1 *http = data;
    if (http->in_use)
        http->channel.events->drained(http->channel.data);
    else
        settle(http);
}

static void on_failed(const char *reason, void *data)
{
    fail_channel(data, CHANNEL_BROKEN, reason);
    close_now(data);
}

/* The channel */

static Framing frame_response(Http1 *http, const Head *head)
{
    if (head->status < 200)
        return (Framing){ .connection = head->upgrade ? "upgrade" : NULL };
    bool streamed = head->body == BODY_STREAMED && !http->is_head_request;
    http->sends_chunks = streamed && !http->peer_is_1_0;
    http->sends_until_close = streamed && http->peer_is_1_0;
    /* After an early answer, nobody knows whether the caller will send the rest of its body. */
    bool is_early = http->reading == READING_BODY && http->expects_body;
    if (http->sends_until_close || is_early || http->stopping)
        http->keep_alive = false;
    if (!http->keep_alive)
        return (Framing){ http->sends_chunks, "close" };
    return (Framing){ http->sends_chunks, http->peer_is_1_0 ? "keep-alive" : NULL };
}

static void send_head(Channel *channel, const Head *head)
{
    Http1 *http = of_channel(channel);
    if (!http->is_server) {
        http->is_head_request = head_method_is(head, "HEAD");
        http->sends_chunks = head->body == BODY_STREAMED;
        http1_write_request(stream_output(http->stream), head,
                            (Framing){ http->sends_chunks, head->upgrade ? "upgrade" : NULL });
    } else if (head->status >= 200 || !http->peer_is_1_0 || head->upgrade) {
        http1_write_response(stream_output(http->stream), head, frame_response(http, head));
    }
}

static void send_body(Channel *channel, const char *bytes, size_t length)
{
    Http1 *http = of_channel(channel);
    if (http->is_server && http->is_head_request)
        return;
    if (http->sends_chunks)
        http1_write_chunk_size(stream_output(http->stream), length);
    stream_write(http->stream, bytes, length);
    if (http->sends_chunks)
        stream_write(http->stream, "\r\n", 2);
}

static void send_end(Channel *channel, const Head *trailers)
{
    Http1 *http = of_channel(channel);
    http->sent_all = true;
    if (http->sends_chunks)
        http1_write_last_chunk(stream_output(http->stream), trailers);
    if (http->is_server && !http->keep_alive &&
        (http->sends_until_close || http->reading == READING_DONE))
        stream_shutdown(http->stream);
}

static bool is_full(const Channel *channel)
{
    return stream_is_full(of_channel(channel)->stream);
}

static void pause_reading(Channel *channel, bool paused)
{
    stream_pause(of_channel(channel)->stream, paused);
}

static void release(Channel *channel)
{
    Http1 *http = of_channel(channel);
    channel->sink = NULL;
    http->in_use = false;
    http->unsettled = true;
    if (!http->in_parser && (!http->is_server || !stream_has_unsent(http->stream)))
        stream_wake(http->stream);
}

static void half_close(Channel *channel)
{
    Http1 *http = of_channel(channel);
    http->keep_alive = http->has_served = false;
    stream_shutdown(http->stream);
}

static Stream *take_stream(Channel *channel)
{
    Http1 *http = of_channel(channel);
    Stream *stream = g_steal_pointer(&http->stream);
    http->in_use = false;
    if (!http->is_server)
        http->events->closed(http->data);
    if (!http->in_parser)
        destroy(http);
    return stream;
}

/* The connection */

static Channel *open_channel(ProxyConnection *connection, bool check)
{
    Http1 *http = (Http1 *)connection;
    if (http->has_served && (!stream_is_open(http->stream) || stream_has_news(http->stream, check)))
        return NULL;
    http->in_use = http->keep_alive = true;
    return &http->channel;
}

static bool is_idle(const ProxyConnection *connection)
{
    const Http1 *http = (const Http1 *)connection;
    return !http->in_use && !http->unsettled && http->reading == READING_NOTHING_YET;
}

static void stop(ProxyConnection *connection)
{
    ((Http1 *)connection)->stopping = true;
}

static void connection_free(ProxyConnection *connection)
{
    Http1 *http = (Http1 *)connection;
    fail_channel(http, CHANNEL_BROKEN, "the agent is stopping");
    destroy(http);
}

static ProxyConnection *http1_new(Stream *stream, bool is_server, const ConnectionEvents *events,
                                  void *data)
{
    static const ConnectionOperations of_connection = { open_channel, is_idle, stop,
                                                        connection_free };
    static const ChannelOperations operations = {
        send_head, send_body, send_end, is_full, pause_reading, release, half_close, take_stream
    };
    static const StreamHandlers handlers = { on_received, on_ended, on_writable, on_failed };
    Http1 *http = g_new(Http1, 1);
    *http = (Http1){
        .connection = { &of_connection, DEFAULT_IDLE_LIMIT },
        .channel.operations = &operations,
        .events = events,
        .data = data,
        .stream = stream,
        .chunk_end = "",
        .is_server = is_server,
    };
    llhttp_init(&http->parser, is_server ? HTTP_REQUEST : HTTP_RESPONSE, &parser_settings);
    http->parser.data = http;
    stream_set_handlers(stream, &handlers, http);
    return &http->connection;
}

ProxyConnection *http1_from_caller(Stream *stream, const ConnectionEvents *events, void *data)
{
    return http1_new(stream, true, events, data);
}

ProxyConnection *http1_to_instance(Stream *stream, const ConnectionEvents *events, void *data)
{
    return http1_new(stream, false, events, data);
}

static int pause_at_version(G_GNUC_UNUSED llhttp_t *parser)
{
    return HPE_PAUSED;
}

Guess http1_recognises(const char *bytes, size_t length)
{
    static const llhttp_settings_t settings = { .on_version_complete = pause_at_version };
    llhttp_t parser;
    llhttp_init(&parser, HTTP_REQUEST, &settings);
    g_autofree char *masked = mask_request_line(bytes, &length);
    llhttp_errno_t result = llhttp_execute(&parser, masked ?: bytes, length);
    if (result == HPE_PAUSED || (result == HPE_OK && length > HEAD_MAX_BYTES))
        return GUESS_YES;
    /* A whole line with no version, such as Redis's "GET /key". */
    return result == HPE_OK && !memchr(bytes, '\n', length) ? GUESS_UNDECIDED : GUESS_NO;
}
