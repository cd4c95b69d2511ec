/* What HTTP/1 and HTTP/2 look like to the rest of the proxy.
 *
 * A channel carries one request and its response over a connection: it is an HTTP/2 stream, or an
 * HTTP/1 connection for the time of that request. On a caller's connection it receives the request
 * and sends the response, and on an instance's it does the reverse.
 *
 * No operation calls an event before it returns, and an event may release any channel. */
#pragma once

#include "head.h"

#include <zkside/base/stream.h>

typedef struct Channel Channel;

typedef enum {
    CHANNEL_BROKEN,
    CHANNEL_MALFORMED,
    /* A connection that had served before ended without a byte of this response. The server has
     * probably closed it as idle, but may have read the request. */
    CHANNEL_STALE,
    CHANNEL_UNPROCESSED, /* the server says that it has not acted on the request */
    CHANNEL_CANCELLED,   /* the peer chose to end this one stream */
    CHANNEL_STALLED,     /* the proxy has ended it, to bound what waits for slow readers */
} ChannelFailure;

typedef struct {
    /* Of a response, which it hands over. Informational ones come before the final one. */
    void (*head)(Head *head, void *data);
    void (*body)(const char *bytes, size_t length, void *data);
    void (*end)(const Head *trailers, void *data); /* `trailers` may be NULL */
    void (*drained)(void *data);                   /* it may have stopped being full */
    void (*half_closed)(void *data); /* an HTTP/1 caller has left, or has only stopped sending */
    void (*failed)(ChannelFailure failure, const char *reason, void *data); /* the last event */
} ChannelEvents;

typedef struct {
    void (*send_head)(Channel *channel, const Head *head);
    void (*send_body)(Channel *channel, const char *bytes, size_t length);
    void (*send_end)(Channel *channel, const Head *trailers);
    /* Whether the sender should pause its source until `drained`. */
    bool (*is_full)(const Channel *channel);
    /* Slows the peer down. What it has sent already may still arrive. */
    void (*pause)(Channel *channel, bool paused);
    /* Ends the events. A request or response that is incomplete is visibly broken off. */
    void (*release)(Channel *channel);
    /* HTTP/1 alone: */
    void (*half_close)(Channel *channel);
    Stream *(*take_stream)(Channel *channel); /* in place of `release` */
} ChannelOperations;

struct Channel {
    const ChannelOperations *operations;
    const ChannelEvents *events; /* its user sets these two */
    void *data;
    /* Where the response's body goes, or NULL. HTTP/1 may splice it there, with no `body` event. */
    Channel *sink;
    /* HTTP/2's error code, or 0: as the peer sent it, or to send if the channel is broken off. */
    uint32_t reset_code;
};

typedef struct ProxyConnection ProxyConnection;

typedef struct {
    /* From a caller. Hands over `request`, which may have a fault, and the channel. */
    void (*request)(Channel *channel, Head *request, void *data);
    /* To an instance: it can open a channel, for the first time or again. */
    void (*available)(void *data);
    /* It has been freed, or its stream has been taken from an instance's connection. */
    void (*closed)(void *data);
} ConnectionEvents;

typedef struct {
    /* To an instance. NULL if it has no room now. With `check` it first asks the kernel whether the
     * server has closed it, which is worth a system call for a request that cannot be repeated. */
    Channel *(*open_channel)(ProxyConnection *connection, bool check);
    bool (*is_idle)(const ProxyConnection *connection);
    /* From a caller: tells it to send further requests elsewhere. Repeat it a little later. */
    void (*stop)(ProxyConnection *connection);
    /* Its channels fail. Not from inside one of its events; `closed` is not called. */
    void (*free)(ProxyConnection *connection);
} ConnectionOperations;

struct ProxyConnection {
    const ConnectionOperations *operations;
    int64_t idle_limit; /* to an instance: how long it may lie idle and still be used */
};
