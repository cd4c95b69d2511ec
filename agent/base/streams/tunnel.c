#include <zkside/base/tunnel.h>

typedef struct TunnelEnd TunnelEnd;
struct TunnelEnd {
    Tunnel *tunnel;
    TunnelEnd *other;
    Stream *stream;
    bool ended, failed;
};

struct Tunnel {
    TunnelEnd ends[2];
    Callback closed;
    void *data;
};

/* Whether nothing more will be sent to this end. */
static bool has_had_all(const TunnelEnd *end)
{
    return end->failed ||
           ((end->other->ended || end->other->failed) && !stream_has_unsent(end->stream));
}

static void close_if_done(TunnelEnd *end)
{
    if (has_had_all(end) && has_had_all(end->other))
        end->tunnel->closed(end->tunnel->data);
}

static size_t on_received(const char *bytes, size_t length, void *data)
{
    TunnelEnd *end = data;
    if (end->other->failed)
        return length;
    stream_write(end->other->stream, bytes, length);
    if (stream_is_full(end->other->stream))
        stream_pause(end->stream, true);
    return length;
}

static void on_ended(void *data)
{
    TunnelEnd *end = data;
    end->ended = true;
    if (!end->other->failed)
        stream_shutdown(end->other->stream);
    close_if_done(end);
}

static void on_writable(void *data)
{
    TunnelEnd *end = data;
    stream_pause(end->other->stream, false);
    close_if_done(end);
}

static void on_failed(G_GNUC_UNUSED const char *reason, void *data)
{
    TunnelEnd *end = data;
    end->failed = true;
    close_if_done(end);
}

Tunnel *tunnel_new(Stream *caller, Stream *callee, Callback closed, void *data)
{
    static const StreamHandlers handlers = { on_received, on_ended, on_writable, on_failed };
    Tunnel *tunnel = g_new(Tunnel, 1);
    *tunnel = (Tunnel){
        .ends = { { tunnel, &tunnel->ends[1], caller }, { tunnel, &tunnel->ends[0], callee } },
        .closed = closed,
        .data = data,
    };
    stream_set_handlers(caller, &handlers, &tunnel->ends[0]);
    stream_set_handlers(callee, &handlers, &tunnel->ends[1]);
    return tunnel;
}

void tunnel_free(Tunnel *tunnel)
{
    for (size_t i = 0; i < G_N_ELEMENTS(tunnel->ends); i++) {
        const TunnelEnd *end = &tunnel->ends[i];
        bool is_whole = end->other->ended && !stream_has_unsent(end->stream);
        (is_whole ? stream_free : stream_reset)(end->stream);
    }
    g_free(tunnel);
}
