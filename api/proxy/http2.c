/* Each stream is a channel. Operations only hand frames to nghttp2 and wake the socket; they are
 * written when it is next writable, so that many streams share one system call.
 *
 * Back-pressure is HTTP/2's own: a paused channel withholds the updates of its stream's window. The
 * connection's window is always given back, so one stalled stream never holds up the others.
 *
 * A stalled stream still has a backlog, even after its release, and there may be very many. So all
 * backlogs share one limit, past which the stream that has been still for longest is broken off. */
#include "http2.h"

#include <zkside/base/duration.h>
#include <zkside/base/log.h>

#include <nghttp2/nghttp2.h>
#include <string.h>

#define MAX_STREAMS_OF_A_CALLER 1024
/* What a paused stream may still send. A caller is near, and an instance a round trip away. */
#define CALLER_WINDOW (64 * 1024)
#define INSTANCE_WINDOW (128 * 1024)
#define CONNECTION_WINDOW (16 * 1024 * 1024)
#define FULL_BYTES (64 * 1024)
/* One caller can stall all of its streams and stay under this. */
#define MAX_BACKLOG_TOTAL ((size_t)256 * 1024 * 1024)
#define SLICE_BYTES (16 * 1024)
#define FRAME_HEADER_BYTES 9
#define PSEUDO_FIELDS 4
/* A server announces that it will close, so a long rest carries no risk. */
#define IDLE_LIMIT SECONDS(60)

typedef struct {
    ProxyConnection connection;
    const ConnectionEvents *events;
    void *data;
    Stream *stream;
    nghttp2_session *session;
    GQueue channels;  /* Http2Channel */
    Timer *slow_head; /* made when first needed */
    unsigned stops;
    bool is_server, has_settings, in_head;
} Http2;

typedef struct {
    Channel channel;
    Http2 *http;
    GList link;
    int32_t id;     /* 0 until a request has been submitted */
    Head *incoming; /* the head or the trailers that are being read */
    GString *unsent;
    size_t unsent_from;
    Head *trailers;  /* to send after `unsent` */
    size_t withheld; /* received while paused, and not yet given back to the window */
    size_t backlog;  /* what it adds to `backlog_total` */
    GList backlog_link;
    bool in_use, paused, closed, was_reset, broken_off;
    bool has_head, received_all;
    bool sends_body, sent_all, is_head_request, was_written;
} Http2Channel;

static GQueue backlogged; /* Http2Channel, the one that has been still for longest first */
static size_t backlog_total;

static Http2Channel *find_channel(nghttp2_session *session, int32_t id)
{
    return nghttp2_session_get_stream_user_data(session, id);
}

static size_t unsent_length(const Http2Channel *channel)
{
    return channel->unsent ? channel->unsent->len - channel->unsent_from : 0;
}

/* What a paused caller sends may wait outside HTTP/2. What an instance sends is counted as the
 * caller's `unsent`. */
static void count_backlog(Http2Channel *channel)
{
    if (channel->backlog > 0)
        g_queue_unlink(&backlogged, &channel->backlog_link);
    backlog_total -= channel->backlog;
    channel->backlog = unsent_length(channel) + (channel->http->is_server ? channel->withheld : 0);
    backlog_total += channel->backlog;
    if (channel->backlog > 0)
        g_queue_push_tail_link(&backlogged, &channel->backlog_link);
}

static void drop_unsent(Http2Channel *channel)
{
    if (channel->unsent)
        g_string_free(g_steal_pointer(&channel->unsent), true);
    channel->unsent_from = 0;
}

static void drop_backlog(Http2Channel *channel)
{
    drop_unsent(channel);
    channel->withheld = 0;
    count_backlog(channel);
}

/* Its user, if it has one, is told when the reset has been sent. */
static void break_off(Http2Channel *channel)
{
    Http2 *http = channel->http;
    channel->broken_off = true;
    channel->sends_body = false;
    drop_backlog(channel);
    uint32_t code = http->is_server ? NGHTTP2_INTERNAL_ERROR : NGHTTP2_CANCEL;
    nghttp2_submit_rst_stream(http->session, NGHTTP2_FLAG_NONE, channel->id,
                              channel->channel.reset_code ?: code);
    stream_wake(http->stream);
}

static void count_grown_backlog(Http2Channel *channel)
{
    static LogLimit log_limit;
    count_backlog(channel);
    while (backlog_total > MAX_BACKLOG_TOTAL) {
        log_limited(&log_limit, LOG_LEVEL_WARNING,
                    "proxy: ending an HTTP/2 stream, since too much waits for slow readers");
        break_off(backlogged.head->data);
    }
}

static void channel_destroy(Http2Channel *channel)
{
    g_queue_unlink(&channel->http->channels, &channel->link);
    head_free(channel->incoming);
    head_free(channel->trailers);
    drop_backlog(channel);
    g_free(channel);
}

/* The stream is gone. Its user, if it has one, is told and frees the channel by releasing it. */
static void channel_close(Http2Channel *channel, ChannelFailure failure, const char *reason)
{
    channel->closed = true;
    if (channel->in_use)
        channel->channel.events->failed(failure, reason, channel->channel.data);
    else
        channel_destroy(channel);
}

static void destroy(Http2 *http, const char *reason)
{
    /* No channel that fails now can be followed by a new one on this connection. */
    http->has_settings = false;
    while (http->channels.head) {
        Http2Channel *channel = http->channels.head->data;
        channel_close(channel, channel->was_written ? CHANNEL_BROKEN : CHANNEL_UNPROCESSED, reason);
    }
    nghttp2_session_del(http->session);
    stream_free(http->stream);
    timer_free(http->slow_head);
    g_free(http);
}

static void close_now(Http2 *http, const char *reason)
{
    const ConnectionEvents *events = http->events;
    void *data = http->data;
    destroy(http, reason);
    events->closed(data);
}

/* The channel */

static nghttp2_nv name_value(const char *name, size_t name_length, const char *value, size_t length)
{
    return (nghttp2_nv){ (uint8_t *)name, (uint8_t *)value, name_length, length, 0 };
}

static nghttp2_nv pseudo_field(const char *name, const char *value)
{
    return name_value(name, strlen(name), value, strlen(value));
}

/* Adds the head's fields after the first `count`. nghttp2 copies them and lowers their names. */
static size_t add_fields(nghttp2_nv *list, size_t count, const Head *head)
{
    for (const Field *field = head->fields; field < head->fields + head->count; field++) {
        if (!field->dropped)
            list[count++] = name_value(head_text(head, field->name), field->name.length,
                                       head_text(head, field->value), field->value.length);
    }
    return count;
}

static ssize_t on_data_wanted(nghttp2_session *session, int32_t id, G_GNUC_UNUSED uint8_t *buffer,
                              size_t room, uint32_t *flags, nghttp2_data_source *source,
                              G_GNUC_UNUSED void *data)
{
    Http2Channel *channel = source->ptr;
    size_t length = MIN(room, unsent_length(channel));
    *flags |= NGHTTP2_DATA_FLAG_NO_COPY;
    if (!channel->sent_all || channel->broken_off || length < unsent_length(channel))
        return length > 0 ? (ssize_t)length : NGHTTP2_ERR_DEFERRED;
    *flags |= NGHTTP2_DATA_FLAG_EOF;
    if (channel->trailers) {
        g_autofree nghttp2_nv *list = g_new(nghttp2_nv, channel->trailers->count + 1);
        if (nghttp2_submit_trailer(session, id, list, add_fields(list, 0, channel->trailers)) == 0)
            *flags |= NGHTTP2_DATA_FLAG_NO_END_STREAM;
    }
    return (ssize_t)length;
}

static void send_head(Channel *base, const Head *head)
{
    Http2Channel *channel = (Http2Channel *)base;
    nghttp2_session *session = channel->http->session;
    g_autofree nghttp2_nv *list = g_new(nghttp2_nv, head->count + PSEUDO_FIELDS);
    channel->sends_body = head->body != BODY_NONE && !channel->is_head_request;
    const nghttp2_data_provider provider = { .source.ptr = channel,
                                             .read_callback = on_data_wanted };
    const nghttp2_data_provider *body = channel->sends_body ? &provider : NULL;
    stream_wake(channel->http->stream);
    if (!channel->http->is_server) {
        list[0] = pseudo_field(":method", head_text(head, head->method));
        list[1] = pseudo_field(":scheme", head->secure ? "https" : "http");
        list[2] = pseudo_field(":path", head_text(head, head->target));
        list[3] = name_value(":authority", strlen(":authority"), head_text(head, head->authority),
                             head->authority.length);
        channel->id =
            nghttp2_submit_request(session, NULL, list, add_fields(list, 4, head), body, channel);
        return;
    }
    const char status[] = { (char)('0' + head->status / 100 % 10),
                            (char)('0' + head->status / 10 % 10), (char)('0' + head->status % 10),
                            '\0' };
    list[0] = pseudo_field(":status", status);
    size_t count = add_fields(list, 1, head);
    if (head->status < 200)
        nghttp2_submit_headers(session, NGHTTP2_FLAG_NONE, channel->id, NULL, list, count, NULL);
    else
        nghttp2_submit_response(session, channel->id, list, count, body);
}

static void resume_sending(Http2Channel *channel)
{
    nghttp2_session_resume_data(channel->http->session, channel->id);
    stream_wake(channel->http->stream);
}

static void send_body(Channel *base, const char *bytes, size_t length)
{
    Http2Channel *channel = (Http2Channel *)base;
    if (!channel->sends_body)
        return;
    if (!channel->unsent)
        channel->unsent = g_string_sized_new(length);
    g_string_erase(channel->unsent, 0, (gssize)channel->unsent_from);
    channel->unsent_from = 0;
    g_string_append_len(channel->unsent, bytes, (gssize)length);
    resume_sending(channel);
    count_grown_backlog(channel);
}

static void send_end(Channel *base, const Head *trailers)
{
    Http2Channel *channel = (Http2Channel *)base;
    channel->sent_all = true;
    if (!channel->sends_body)
        return;
    channel->trailers = trailers ? head_copy_fields(trailers) : NULL;
    resume_sending(channel);
}

static bool is_full(const Channel *base)
{
    const Http2Channel *channel = (const Http2Channel *)base;
    return channel->broken_off || unsent_length(channel) >= FULL_BYTES;
}

static void pause_reading(Channel *base, bool paused)
{
    Http2Channel *channel = (Http2Channel *)base;
    channel->paused = paused;
    if (paused || channel->withheld == 0)
        return;
    nghttp2_session_consume_stream(channel->http->session, channel->id, channel->withheld);
    channel->withheld = 0;
    count_backlog(channel);
    stream_wake(channel->http->stream);
}

static void release(Channel *base)
{
    Http2Channel *channel = (Http2Channel *)base;
    channel->in_use = false;
    if (channel->closed || channel->id <= 0) {
        channel_destroy(channel);
        return;
    }
    pause_reading(base, false);
    if (!channel->broken_off &&
        !(channel->sent_all && (channel->http->is_server || channel->received_all)))
        break_off(channel);
}

static Http2Channel *channel_new(Http2 *http)
{
    static const ChannelOperations operations = { send_head, send_body,     send_end,
                                                  is_full,   pause_reading, release };
    Http2Channel *channel = g_new(Http2Channel, 1);
    *channel = (Http2Channel){ .channel.operations = &operations,
                               .http = http,
                               .link.data = channel,
                               .backlog_link.data = channel };
    g_queue_push_tail_link(&http->channels, &channel->link);
    return channel;
}

/* What nghttp2 has read */

static int on_begin_headers(nghttp2_session *session, const nghttp2_frame *frame, void *data)
{
    Http2 *http = data;
    Http2Channel *channel = find_channel(session, frame->hd.stream_id);
    if (!channel && frame->headers.cat == NGHTTP2_HCAT_REQUEST) {
        channel = channel_new(http);
        channel->id = frame->hd.stream_id;
        nghttp2_session_set_stream_user_data(session, channel->id, channel);
    }
    if (channel) {
        head_free(channel->incoming);
        channel->incoming = head_new();
        channel->incoming->version = HTTP_2;
        http->in_head = true;
    }
    return 0;
}

static void take_pseudo_field(Head *head, const char *name, const char *value)
{
    if (strcmp(name, ":status") == 0)
        head->status = (unsigned)g_ascii_strtoull(value, NULL, 10);
    else if (strcmp(name, ":method") == 0)
        head_set(head, &head->method, value);
    else if (strcmp(name, ":path") == 0)
        head_set(head, &head->target, value);
    else if (strcmp(name, ":authority") == 0)
        head_set(head, &head->authority, value);
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_length, const uint8_t *value, size_t value_length,
                     G_GNUC_UNUSED uint8_t flags, G_GNUC_UNUSED void *data)
{
    Http2Channel *channel = find_channel(session, frame->hd.stream_id);
    Head *head = channel ? channel->incoming : NULL;
    if (!head || head->fault != HEAD_SOUND)
        return 0;
    if (name[0] == ':') {
        take_pseudo_field(head, (const char *)name, (const char *)value);
    } else {
        Field *field = head_open_field(head);
        head_extend(head, &field->name, (const char *)name, name_length);
        head_extend(head, &field->value, (const char *)value, value_length);
        head_close_field(head);
    }
    head_check_size(head);
    return 0;
}

static void deliver_head(Http2Channel *channel, Head *head, bool ends_stream)
{
    Http2 *http = channel->http;
    head->body = head_field(head, FIELD_CONTENT_LENGTH) ? BODY_SIZED : BODY_STREAMED;
    if (ends_stream)
        head->body = BODY_NONE;
    channel->has_head = http->is_server || head->status >= 200;
    if (http->is_server) {
        channel->in_use = channel->was_written = true;
        channel->is_head_request = head_method_is(head, "HEAD");
        http->events->request(&channel->channel, head, http->data);
    } else if (channel->in_use) {
        channel->channel.events->head(head, channel->channel.data);
    } else {
        head_free(head);
    }
}

static void take_message_frame(Http2Channel *channel, const nghttp2_frame *frame)
{
    bool ends_stream = frame->hd.flags & NGHTTP2_FLAG_END_STREAM;
    g_autoptr(Head) head = g_steal_pointer(&channel->incoming);
    if (head && head->fault != HEAD_SOUND && (channel->has_head || !channel->http->is_server)) {
        if (channel->in_use)
            channel->channel.events->failed(CHANNEL_MALFORMED, head->fault_detail,
                                            channel->channel.data);
        return;
    }
    channel->received_all = ends_stream;
    if (head && !channel->has_head)
        deliver_head(channel, g_steal_pointer(&head), ends_stream);
    if (ends_stream && channel->in_use)
        channel->channel.events->end(head, channel->channel.data);
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *data)
{
    Http2 *http = data;
    http->in_head = false;
    if (http->slow_head)
        timer_stop(http->slow_head);
    Http2Channel *channel = frame->hd.stream_id ? find_channel(session, frame->hd.stream_id) : NULL;
    if (channel && (frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA))
        take_message_frame(channel, frame);
    if (channel && frame->hd.type == NGHTTP2_RST_STREAM)
        channel->was_reset = true;
    if (frame->hd.type == NGHTTP2_SETTINGS && !http->has_settings && !http->is_server) {
        http->has_settings = true;
        http->events->available(http->data);
    }
    return 0;
}

static int on_invalid_frame(G_GNUC_UNUSED nghttp2_session *session,
                            G_GNUC_UNUSED const nghttp2_frame *frame, G_GNUC_UNUSED int error,
                            void *data)
{
    ((Http2 *)data)->in_head = false;
    return 0;
}

static int on_data(nghttp2_session *session, G_GNUC_UNUSED uint8_t flags, int32_t id,
                   const uint8_t *bytes, size_t length, G_GNUC_UNUSED void *data)
{
    nghttp2_session_consume_connection(session, length);
    Http2Channel *channel = find_channel(session, id);
    if (channel && channel->in_use && length > 0)
        channel->channel.events->body((const char *)bytes, length, channel->channel.data);
    if (channel && channel->paused) {
        channel->withheld += length;
        count_grown_backlog(channel);
    } else {
        nghttp2_session_consume_stream(session, id, length);
    }
    return 0;
}

static int on_stream_closed(nghttp2_session *session, int32_t id, uint32_t code,
                            G_GNUC_UNUSED void *data)
{
    Http2Channel *channel = find_channel(session, id);
    if (!channel)
        return 0;
    ChannelFailure failure = CHANNEL_BROKEN;
    if (channel->broken_off)
        failure = CHANNEL_STALLED;
    else if (code == NGHTTP2_REFUSED_STREAM && !channel->has_head)
        failure = CHANNEL_UNPROCESSED;
    else if (code == NGHTTP2_CANCEL)
        failure = CHANNEL_CANCELLED;
    if (channel->was_reset && code != NGHTTP2_REFUSED_STREAM)
        channel->channel.reset_code = code;
    g_autofree char *reason =
        channel->in_use ? g_strconcat("the stream ended with ", nghttp2_http2_strerror(code), NULL)
                        : NULL;
    channel_close(channel, failure, reason);
    return 0;
}

/* What nghttp2 writes */

static ssize_t on_bytes_to_send(G_GNUC_UNUSED nghttp2_session *session, const uint8_t *bytes,
                                size_t length, G_GNUC_UNUSED int flags, void *data)
{
    Http2 *http = data;
    if (stream_is_full(http->stream))
        return NGHTTP2_ERR_WOULDBLOCK;
    stream_write(http->stream, bytes, length);
    return (ssize_t)length;
}

static int on_data_to_send(G_GNUC_UNUSED nghttp2_session *session,
                           G_GNUC_UNUSED nghttp2_frame *frame, const uint8_t *header, size_t length,
                           nghttp2_data_source *source, void *data)
{
    Http2 *http = data;
    Http2Channel *channel = source->ptr;
    /* The frame was waiting for the socket when its data was dropped. */
    if (length > unsent_length(channel))
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    if (stream_is_full(http->stream))
        return NGHTTP2_ERR_WOULDBLOCK;
    GString *out =
        g_string_append_len(stream_output(http->stream), (const char *)header, FRAME_HEADER_BYTES);
    if (length == 0)
        return 0;
    g_string_append_len(out, channel->unsent->str + channel->unsent_from, (gssize)length);
    channel->unsent_from += length;
    count_backlog(channel);
    if (unsent_length(channel) == 0) {
        drop_unsent(channel);
        if (channel->in_use)
            channel->channel.events->drained(channel->channel.data);
    }
    return 0;
}

static int on_frame_sent(nghttp2_session *session, const nghttp2_frame *frame, void *data)
{
    const Http2 *http = data;
    bool is_message = frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA;
    Http2Channel *channel = is_message ? find_channel(session, frame->hd.stream_id) : NULL;
    if (!channel)
        return 0;
    channel->was_written = true;
    /* The response is whole and nobody wants the rest of the request, so the caller may stop. */
    if (http->is_server && (frame->hd.flags & NGHTTP2_FLAG_END_STREAM) && !channel->in_use &&
        !channel->received_all)
        nghttp2_submit_rst_stream(session, NGHTTP2_FLAG_NONE, channel->id, NGHTTP2_NO_ERROR);
    return 0;
}

/* The socket */

static void on_slow_head(void *data)
{
    Http2 *http = data;
    if (!http->in_head)
        return;
    nghttp2_session_terminate_session(http->session, NGHTTP2_ENHANCE_YOUR_CALM);
    stream_wake(http->stream);
}

static size_t on_received(const char *bytes, size_t length, void *data)
{
    Http2 *http = data;
    size_t slice = MIN(length, SLICE_BYTES);
    ssize_t result = nghttp2_session_mem_recv(http->session, (const uint8_t *)bytes, slice);
    /* nghttp2 turns a flood of resets away only once it has had the chance to say so. */
    if (result >= 0 && slice < length)
        result = nghttp2_session_send(http->session);
    if (result < 0) {
        close_now(http, nghttp2_strerror((int)result));
        return length;
    }
    if (http->in_head && http->is_server) {
        http->slow_head = http->slow_head ?: timer_new(on_slow_head, http);
        timer_ensure(http->slow_head, HEAD_TIMEOUT_MS);
    }
    stream_wake(http->stream);
    return slice;
}

static void on_writable(void *data)
{
    Http2 *http = data;
    int result = nghttp2_session_send(http->session);
    if (result < 0)
        close_now(http, nghttp2_strerror(result));
    else if (!stream_has_unsent(http->stream) && !nghttp2_session_want_read(http->session) &&
             !nghttp2_session_want_write(http->session))
        close_now(http, "the HTTP/2 session has ended");
}

static void on_ended(void *data)
{
    close_now(data, "the connection was closed");
}

static void on_failed(const char *reason, void *data)
{
    close_now(data, reason);
}

/* The connection */

static Channel *open_channel(ProxyConnection *connection, G_GNUC_UNUSED bool check)
{
    Http2 *http = (Http2 *)connection;
    uint32_t limit =
        nghttp2_session_get_remote_settings(http->session, NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS);
    if (!http->has_settings || !stream_is_open(http->stream) || http->channels.length >= limit ||
        !nghttp2_session_check_request_allowed(http->session))
        return NULL;
    Http2Channel *channel = channel_new(http);
    channel->in_use = true;
    return &channel->channel;
}

static bool is_idle(const ProxyConnection *connection)
{
    const Http2 *http = (const Http2 *)connection;
    return http->channels.length == 0 && !stream_has_unsent(http->stream);
}

/* In two steps, so that requests which cross the first notice are still served. */
static void stop(ProxyConnection *connection)
{
    Http2 *http = (Http2 *)connection;
    if (++http->stops == 1)
        nghttp2_submit_shutdown_notice(http->session);
    else if (http->stops == 2)
        nghttp2_submit_goaway(http->session, NGHTTP2_FLAG_NONE,
                              nghttp2_session_get_last_proc_stream_id(http->session),
                              NGHTTP2_NO_ERROR, NULL, 0);
    stream_wake(http->stream);
}

static void connection_free(ProxyConnection *connection)
{
    destroy((Http2 *)connection, "the agent is stopping");
}

static void open_session(Http2 *http)
{
    nghttp2_session_callbacks *callbacks = NULL;
    nghttp2_option *options = NULL;
    if (nghttp2_session_callbacks_new(&callbacks) != 0 || nghttp2_option_new(&options) != 0)
        g_error("out of memory");
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_invalid_frame_recv_callback(callbacks, on_invalid_frame);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_closed);
    nghttp2_session_callbacks_set_send_callback(callbacks, on_bytes_to_send);
    nghttp2_session_callbacks_set_send_data_callback(callbacks, on_data_to_send);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
    nghttp2_option_set_no_auto_window_update(options, true);
    nghttp2_option_set_no_closed_streams(options, true);
    /* Above what the largest head that is let in can come to. */
    nghttp2_option_set_max_send_header_block_length(options, 2 * HEAD_MAX_BYTES);
    if ((http->is_server ? nghttp2_session_server_new2 : nghttp2_session_client_new2)(
            &http->session, callbacks, http, options) != 0)
        g_error("out of memory");
    nghttp2_option_del(options);
    nghttp2_session_callbacks_del(callbacks);

    const nghttp2_settings_entry settings[] = {
        { NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, http->is_server ? CALLER_WINDOW : INSTANCE_WINDOW },
        http->is_server ? (nghttp2_settings_entry){ NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS,
                                                    MAX_STREAMS_OF_A_CALLER }
                        : (nghttp2_settings_entry){ NGHTTP2_SETTINGS_ENABLE_PUSH, false },
    };
    nghttp2_submit_settings(http->session, NGHTTP2_FLAG_NONE, settings, G_N_ELEMENTS(settings));
    nghttp2_session_set_local_window_size(http->session, NGHTTP2_FLAG_NONE, 0, CONNECTION_WINDOW);
}

static ProxyConnection *http2_new(Stream *stream, bool is_server, const ConnectionEvents *events,
                                  void *data)
{
    static const ConnectionOperations operations = { open_channel, is_idle, stop, connection_free };
    static const StreamHandlers handlers = { on_received, on_ended, on_writable, on_failed };
    Http2 *http = g_new(Http2, 1);
    *http = (Http2){
        .connection = { &operations, IDLE_LIMIT },
        .events = events,
        .data = data,
        .stream = stream,
        .is_server = is_server,
    };
    open_session(http);
    stream_set_handlers(stream, &handlers, http);
    stream_wake(stream);
    return &http->connection;
}

ProxyConnection *http2_from_caller(Stream *stream, const ConnectionEvents *events, void *data)
{
    return http2_new(stream, true, events, data);
}

ProxyConnection *http2_to_instance(Stream *stream, const ConnectionEvents *events, void *data)
{
    return http2_new(stream, false, events, data);
}

Guess http2_recognises_client(const char *bytes, size_t length)
{
    if (memcmp(bytes, NGHTTP2_CLIENT_MAGIC, MIN(length, NGHTTP2_CLIENT_MAGIC_LEN)) != 0)
        return GUESS_NO;
    return length >= NGHTTP2_CLIENT_MAGIC_LEN ? GUESS_YES : GUESS_UNDECIDED;
}

bool http2_recognises_server(const char *bytes, size_t length)
{
    /* After its length, the header of a SETTINGS frame with no flags, on stream 0. */
    static const char settings[] = { NGHTTP2_SETTINGS, 0, 0, 0, 0, 0 };
    return length >= FRAME_HEADER_BYTES && memcmp(bytes + 3, settings, sizeof settings) == 0;
}
