/* libmicrohttpd calls read_chunk() whenever the socket has room. When a stream has nothing to say,
 * its connection is suspended, and the timer of its Pending looks for more: at once after
 * request_wake_stream(), and otherwise when the silence has lasted too long. */
#include <zkside/http/chunked.h>

#include "request.h"

#include <zkside/base/turn.h>
#include <zkside/http/pending.h>
#include <zkside/http/reply.h>

#include <string.h>

/* For HTTP/1.0 callers only; chunks are made in the connection's own memory. */
#define BLOCK_SIZE 1024
/* Small pieces of a reply that has an end are gathered up to this size, over as many turns
 * as that takes. */
#define GATHERED_BYTES ((size_t)8 * 1024)
/* So a short reply is in one piece, with its length, even if the agent was kept from its core. */
#define LEAST_GATHERED 8

typedef struct {
    Request *request;
    const ChunkSource *source; /* NULL once its data has been freed */
    void *data;
    GString *output; /* NULL while there is none */
    size_t taken;
    bool finished;
    bool broken; /* it ends early, which the caller must be able to tell */

    /* Of a stream. */
    Pending *pending;
    int64_t heartbeat, last_output;
} Chunked;

static void drop_output(Chunked *chunked)
{
    if (chunked->output)
        g_string_free(g_steal_pointer(&chunked->output), true);
    chunked->taken = 0;
}

static void free_source(void *data)
{
    Chunked *chunked = data;
    chunked->pending = NULL;
    if (chunked->source)
        g_steal_pointer(&chunked->source)->free(chunked->data);
}

static void chunked_free(void *data)
{
    g_autofree Chunked *chunked = data;
    /* A stream that was refused after all still has its Pending. */
    if (chunked->pending)
        pending_set_work(chunked->pending, NULL);
    free_source(chunked);
    drop_output(chunked);
}

static size_t memory_of(const Chunked *chunked, GBytes **shared)
{
    *shared = NULL;
    size_t own = chunked->source->memory ? chunked->source->memory(chunked->data, shared) : 0;
    return chunked->output ? own + chunked->output->allocated_len : own;
}

/* An event that has been begun was made from what its source still keeps. */
static bool is_between_events(const Chunked *chunked)
{
    GBytes *shared = NULL;
    if (chunked->source->memory)
        chunked->source->memory(chunked->data, &shared);
    return !shared;
}

static bool is_gathering(const Chunked *chunked)
{
    return !chunked->pending && !chunked->finished && chunked->output &&
           chunked->output->len < GATHERED_BYTES;
}

/* Writes at least `least` pieces, unless the reply ends or enough is gathered. */
static void write_document(Chunked *chunked, unsigned least, int64_t slice_end)
{
    chunked->broken = !request_check_access(chunked->request, NULL);
    chunked->finished = chunked->broken;
    for (unsigned pieces = 0; is_gathering(chunked); pieces++) {
        if (pieces >= least && loop_slice_is_over(slice_end))
            break;
        chunked->finished = !chunked->source->write(chunked->output, chunked->data);
    }
}

static void write_refusal(Chunked *chunked, const GError *error)
{
    const HttpApi *api = router_api(connection_router(request_connection(chunked->request)));
    g_string_append(chunked->output, "event: problem\ndata: ");
    api->format_error(chunked->output, error_code(error), error->message);
    g_string_append_c(chunked->output, '\n');
}

static void write_events(Chunked *chunked)
{
    Timer *timer = pending_timer(chunked->pending);
    GString *out = chunked->output;
    timer_stop(timer);
    if (!pending_is_queued(chunked->pending))
        chunked->finished = !chunked->source->write(out, chunked->data);

    int64_t now = loop_now();
    int64_t silence = chunked->heartbeat > 0 ? chunked->heartbeat : STREAM_MAX_SILENCE;
    if (out->len == 0 && now - chunked->last_output >= silence)
        g_string_append(out, chunked->heartbeat > 0 ? "event: heartbeat\ndata: {}\n\n" : ":\n\n");
    if (out->len > 0)
        chunked->last_output = now;
    timer_ensure(timer, chunked->last_output + silence - now);
}

static void write_stream(Chunked *chunked)
{
    g_autoptr(GError) error = NULL;
    if (pending_is_cut_short(chunked->pending)) {
        chunked->finished = true;
    } else if (is_between_events(chunked) && !request_check_access(chunked->request, &error)) {
        write_refusal(chunked, error);
        chunked->finished = true;
    } else {
        write_events(chunked);
    }
}

/* Asks the source for more, unless there is output left. */
static void refill(Chunked *chunked)
{
    if ((chunked->output && !is_gathering(chunked)) || chunked->finished)
        return;
    turn_enter(chunked->source->write);
    if (!chunked->output)
        chunked->output = g_string_new(NULL);
    if (chunked->pending)
        write_stream(chunked);
    else
        write_document(chunked, 1, loop_now_us() + LONG_REPLY_SLICE_US);

    Connection *connection = request_connection(chunked->request);
    if (chunked->output->len == 0 && !is_gathering(chunked))
        drop_output(chunked);
    if (!chunked->output) {
        connection_release_charge(connection);
    } else {
        GBytes *shared;
        size_t own = memory_of(chunked, &shared);
        connection_charge(connection, own, shared);
    }
}

/* A stream between two events is about to make a new reply, as far as the budget is concerned. */
static bool must_wait_for_room(const Chunked *chunked)
{
    return chunked->pending && !chunked->output && is_between_events(chunked) &&
           !connection_set_has_room(connection_set_of(request_connection(chunked->request)));
}

static ssize_t read_chunk(void *data, G_GNUC_UNUSED uint64_t position, char *buffer, size_t room)
{
    Chunked *chunked = data;
    Connection *connection = request_connection(chunked->request);
    if (!chunked->source || connection_is_closing(connection))
        return MHD_CONTENT_READER_END_WITH_ERROR;
    if (must_wait_for_room(chunked)) {
        connection_release_charge(connection);
        return 0; /* it is asked again on the next turn */
    }
    refill(chunked);
    if (is_gathering(chunked))
        return 0; /* likewise */
    if (!chunked->output) {
        if (chunked->broken || connection_is_closing(connection))
            return MHD_CONTENT_READER_END_WITH_ERROR;
        if (chunked->finished)
            return MHD_CONTENT_READER_END_OF_STREAM;
        connection_suspend(connection);
        return 0;
    }

    size_t length = MIN(room, chunked->output->len - chunked->taken);
    memcpy(buffer, chunked->output->str + chunked->taken, length);
    chunked->taken += length;
    if (chunked->taken == chunked->output->len)
        drop_output(chunked);
    return (ssize_t)length;
}

static void answer(Chunked *chunked, const char *media_type)
{
    Reply reply = {
        .status = MHD_HTTP_OK,
        .media_type = media_type,
        .response = MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, BLOCK_SIZE, read_chunk,
                                                      chunked, chunked_free),
        .is_stream = chunked->pending != NULL,
    };
    reply.own_bytes = memory_of(chunked, &reply.shared_bytes);
    /* libmicrohttpd 0.9.75 sends a last chunk even after HEAD, unless it may not use chunks. */
    if (reply.response && request_is_head(chunked->request))
        MHD_set_response_options(reply.response, MHD_RF_HTTP_1_0_COMPATIBLE_STRICT, MHD_RO_END);
    request_answer(chunked->request, reply);
}

static Chunked *chunked_new(Request *request, const ChunkSource *source, void *data)
{
    Chunked *chunked = g_new(Chunked, 1);
    *chunked = (Chunked){ .request = request, .source = source, .data = data };
    return chunked;
}

void reply_chunked(Request *request, const char *media_type, const ChunkSource *source, void *data)
{
    Chunked *chunked = chunked_new(request, source, data);
    chunked->output = g_string_new(NULL);
    write_document(chunked, LEAST_GATHERED, loop_slice_end());
    if (!chunked->finished) {
        answer(chunked, media_type);
        return;
    }
    /* One piece needs no chunks. */
    reply_string(request, MHD_HTTP_OK, media_type, g_steal_pointer(&chunked->output));
    chunked_free(chunked);
}

bool request_break_off(Request *request)
{
    if (request_status(request) == 0)
        reply_problem(request, ERROR_NOT_READY, "what was asked for is not ready; try again");
    else
        connection_close(request_connection(request));
    return false;
}

static void on_wake(Request *request, void *data)
{
    Chunked *chunked = data;
    refill(chunked);
    if (chunked->output || chunked->finished)
        connection_resume(request_connection(request));
}

void reply_stream(Request *request, int64_t heartbeat, const ChunkSource *source, void *data)
{
    static const PendingKind kind = { .timed_out = on_wake,
                                      .free_work = free_source,
                                      .open_ended = true };
    Chunked *chunked = chunked_new(request, source, data);
    chunked->pending = pending_new(request, STREAM_MAX_SILENCE, &kind);
    if (!chunked->pending) {
        chunked_free(chunked);
        return;
    }
    chunked->heartbeat = heartbeat;
    chunked->last_output = loop_now();
    pending_set_work(chunked->pending, chunked);
    reply_header(request, MHD_HTTP_HEADER_CACHE_CONTROL, "no-cache");
    answer(chunked, MEDIA_EVENTS);
}

void request_wake_stream(Request *request)
{
    const Pending *pending = connection_waiter(request_connection(request));
    if (pending)
        timer_start(pending_timer(pending), 0);
}
