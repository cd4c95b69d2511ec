/* A TCP connection on the loop, plain or TLS. No function here calls a handler before it returns,
 * and a handler may free its stream or any other. */
#pragma once

#include <zkside/base/loop.h>

#include <openssl/types.h>

/* The most that is read at once. */
#define STREAM_READ_BYTES (128 * 1024)

typedef struct Stream Stream;

typedef struct {
    /* Returns how many bytes it has taken. The rest is offered again: at once if some were taken,
     * and otherwise together with the next bytes, or after a pause has ended. */
    size_t (*received)(const char *bytes, size_t length, void *data);
    /* The peer has sent its last byte. It may still be reading. */
    void (*ended)(void *data);
    /* All that was written has been sent, or stream_wake() was called. */
    void (*writable)(void *data);
    /* The connection is broken. Nothing more is called. */
    void (*failed)(const char *reason, void *data);
} StreamHandlers;

/* Once each: after loop_open(), and when no new stream will be made. Those that are still open work
 * on until they are freed, for the sake of work that loop_close() waits for. */
void streams_open(void);
void streams_close(void);
/* How many are open, and so how many descriptors they take. */
size_t streams_count(void);

/* Takes the socket of a caller. If it breaks, that is reported at once. */
Stream *stream_new_accepted(int fd);
/* Takes a socket on which connect() has been called. `writable` comes first, when the connection
 * and any TLS handshake are complete. If it breaks later, what has arrived is delivered before the
 * failure, because a server may answer and close while a request is still being sent. */
Stream *stream_new_connecting(int fd);
/* Takes `tls`, whose handshake follows the connection's. */
void stream_use_tls(Stream *stream, SSL *tls);
/* Set these before returning to the loop. They may be replaced at any time, which ends a pause. */
void stream_set_handlers(Stream *stream, const StreamHandlers *handlers, void *data);

/* Closes it, dropping what is unsent. */
void stream_free(Stream *stream);
/* The same, but the peer sees a reset and not an orderly end. */
void stream_reset(Stream *stream);

/* Never refuses. Small writes are gathered and sent together, later in this turn. */
void stream_write(Stream *stream, const void *bytes, size_t length);
/* Where those writes gather, for appending several pieces. Valid until the next call. */
GString *stream_output(Stream *stream);
/* Ends our direction, after what has been written. */
void stream_shutdown(Stream *stream);
/* Whether a writer should wait for `writable`. */
bool stream_is_full(const Stream *stream);
bool stream_has_unsent(const Stream *stream);
void stream_wake(Stream *stream);

/* Writes up to `length` bytes that are waiting on `from` to `to`, with no copy and no call of
 * `received`. Returns how many; the rest is read as usual. Call it at the end of `received`, having
 * taken all that was offered. */
size_t stream_splice(Stream *from, Stream *to, size_t length);
bool stream_can_splice(const Stream *stream);
/* Reads only a few kilobytes at a time, which leaves more to splice. */
void stream_shorten_reads(Stream *stream, bool shorten);

/* While paused, nothing is read or offered, and so the peer is slowed down. */
void stream_pause(Stream *stream, bool paused);
/* Whether the peer has sent or closed, and that has yet to be read. With `check` it asks the kernel
 * even if the last read took all that there was. */
bool stream_has_news(const Stream *stream, bool check);
/* False once the peer has ended it, or it has broken. */
bool stream_is_open(const Stream *stream);
/* The errno of a failure, or 0 if it was TLS that failed. */
int stream_error(const Stream *stream);
