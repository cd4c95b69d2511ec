/* Replies that are written piece by piece. Their source is asked for more only when the socket has
 * taken the last piece, so however long the reply is, it holds up the loop for one piece at a time,
 * and a slow reader causes no backlog. No piece is made for a caller that has lost its access. */
#pragma once

#include <zkside/base/duration.h>
#include <zkside/http/request.h>

#define MEDIA_EVENTS "text/event-stream"
/* The longest that a stream is silent, which keeps proxies and clients from giving up on it. */
#define STREAM_MAX_SILENCE SECONDS(15)

typedef struct {
    /* Appends the next piece, which may be empty, and takes little time. False if it was the last.
     * A stream with nothing to say is not asked again until it is woken. */
    bool (*write)(GString *out, void *data);
    /* Called exactly once. The request of a stream is valid until then. */
    GDestroyNotify free;
    /* Optional: the bytes that the source keeps for the rest of the reply, as for budget_charge().
     * A stream sets `*shared` exactly while it is partway through an event. */
    size_t (*memory)(const void *data, GBytes **shared);
} ChunkSource;

/* A 200 that has an end. Takes `data`. */
void reply_chunked(Request *request, const char *media_type, const ChunkSource *source, void *data);
/* For the `write` of such a reply, when it cannot go on. The reply ends with no last chunk, or
 * is a 503 if none of it has been sent. Returns false. */
bool request_break_off(Request *request);

/* A 200 of server-sent events, which counts as a waiting caller. Takes `data`, also if the request
 * is refused. After `heartbeat` of silence it sends an event of that name; with 0, it sends a
 * comment line after STREAM_MAX_SILENCE. */
void reply_stream(Request *request, int64_t heartbeat, const ChunkSource *source, void *data);
/* There is more to say: `write` will be called. */
void request_wake_stream(Request *request);
