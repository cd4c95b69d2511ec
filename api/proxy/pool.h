/* The connections to instances, kept for further requests and closed before their server would. */
#pragma once

#include "channel.h"

#include <zkside/base/connector.h>

#define POOL_CONNECT_TIMEOUT_MS 3000

typedef struct Pool Pool;
/* A host and port, with its connections. */
typedef struct Origin Origin;
typedef struct PoolRequest PoolRequest;

typedef struct {
    const char *host;
    uint16_t port;
    bool secure;
    bool off_loopback; /* its name may not lead to a loopback address */
} OriginName;

typedef enum {
    PROTOCOL_TCP, /* a stream of its own, which is not kept */
    PROTOCOL_HTTP_1,
    PROTOCOL_HTTP_2,
    PROTOCOL_HTTP_2_OR_1, /* HTTP/1 if the server turns out not to speak HTTP/2 */
} Protocol;

/* Whether connecting to `address` would reach the proxy itself. */
typedef bool (*IsOwnAddress)(const Address *address, void *data);

Pool *pool_new(const TlsFiles *tls_files, size_t max_idle, IsOwnAddress is_own, void *data);
/* Release all channels and cancel all requests first. */
void pool_free(Pool *pool);

/* Pair it with origin_release(). */
Origin *pool_origin(Pool *pool, const OriginName *name);
void origin_release(Origin *origin);
/* "host:port". */
const char *origin_endpoint(const Origin *origin);

/* A channel on a connection that is open already, or NULL. `check` is as for `open_channel`. */
Channel *origin_reuse(Origin *origin, Protocol protocol, bool check);

typedef struct {
    ConnectResult result;
    const char *reason; /* of a failure */
    Channel *channel;   /* handed over */
    Stream *stream;     /* handed over in its place, for PROTOCOL_TCP */
} PoolReply;

typedef void (*PoolDone)(const PoolReply *reply, void *data);

/* Opens a connection. `done` is called once, on a later turn, which frees the request. */
PoolRequest *origin_connect(Origin *origin, Protocol protocol, PoolDone done, void *data);
void pool_request_cancel(PoolRequest *request);
