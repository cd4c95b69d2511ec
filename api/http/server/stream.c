/* Streams are pulled: their owner is asked for more only when the socket has taken the last. */
#include "reply.h"
#include "waiting_private.h"

#include <string.h>

/* Keeps proxies and clients from giving up on a quiet stream. */
#define KEEP_ALIVE_INTERVAL SECONDS(15)
#define BLOCK_SIZE 1024

typedef struct {
    Request *request;
    const StreamHandlers *handlers;
    void *data;
    GString *output; /* NULL while there is none */
    size_t taken;
    int64_t last_output;
    bool finished;
} Stream;

static void drop_output(Stream *stream)
{
    if (stream->output)
        g_string_free(g_steal_pointer(&stream->output), true);
    stream->taken = 0;
}

/* Whether the reader has anything to do. */
static bool refill(Stream *stream)
{
    Request *request = stream->request;
    if (stream->output || stream->finished)
        return true;
    if (request->connection->server->stopping)
        return stream->finished = true;

    int64_t now = loop_now();
    stream->output = g_string_new(NULL);
    timer_stop(request->waiting->timer);
    stream->finished = !stream->handlers->fill(stream->output, stream->data);
    if (stream->output->len == 0 && now - stream->last_output >= KEEP_ALIVE_INTERVAL)
        g_string_append(stream->output, ":\n\n");
    if (stream->output->len > 0)
        stream->last_output = now;
    else
        drop_output(stream);
    timer_ensure(request->waiting->timer, stream->last_output + KEEP_ALIVE_INTERVAL - now);
    return stream->output || stream->finished;
}

static ssize_t read_stream(void *data, G_GNUC_UNUSED uint64_t position, char *buffer, size_t room)
{
    Request *request = data;
    if (!request->waiting)
        return MHD_CONTENT_READER_END_WITH_ERROR;
    Stream *stream = request->waiting->data;
    if (!refill(stream)) {
        if (!request->waiting->suspended)
            waiting_suspend(request);
        return 0;
    }
    if (!stream->output)
        return MHD_CONTENT_READER_END_OF_STREAM;

    size_t length = MIN(room, stream->output->len - stream->taken);
    memcpy(buffer, stream->output->str + stream->taken, length);
    stream->taken += length;
    if (stream->taken == stream->output->len)
        drop_output(stream);
    return (ssize_t)length;
}

static void on_wake(Request *request, void *stream)
{
    if (request->waiting->suspended && refill(stream))
        waiting_resume(request);
}

static void on_ended(G_GNUC_UNUSED bool answered, void *data)
{
    g_autofree Stream *stream = data;
    drop_output(stream);
    stream->handlers->ended(stream->request->connection->server->stopping, stream->data);
}

static const ParkHandlers stream_handlers = { .timed_out = on_wake, .ended = on_ended };

bool request_stream(Request *request, const StreamHandlers *handlers, void *data)
{
    Stream *stream = g_new(Stream, 1);
    *stream = (Stream){
        .request = request, .handlers = handlers, .data = data, .last_output = loop_now()
    };
    if (!request_park(request, KEEP_ALIVE_INTERVAL, &stream_handlers, stream)) {
        g_free(stream);
        return false;
    }
    request->waiting->is_stream = true;
    reply_header(request, MHD_HTTP_HEADER_CACHE_CONTROL, "no-cache");
    reply_response(request, MHD_HTTP_OK, "text/event-stream",
                   MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, BLOCK_SIZE, read_stream,
                                                     request, NULL));
    return true;
}

void request_wake_stream(Request *request)
{
    if (request->waiting)
        timer_start(request->waiting->timer, 0);
}
