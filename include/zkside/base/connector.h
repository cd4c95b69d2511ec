/* Opens a stream to a host: resolves its name, tries its addresses in turn, and verifies TLS. */
#pragma once

#include <zkside/base/net.h>
#include <zkside/base/stream.h>
#include <zkside/base/tls.h>

typedef struct Connector Connector;

typedef enum {
    CONNECT_OK,
    CONNECT_NO_ADDRESS,
    CONNECT_NOT_ALLOWED, /* by ConnectOptions.is_allowed */
    CONNECT_REFUSED,     /* or unreachable, or reset */
    CONNECT_TIMED_OUT,
    CONNECT_TLS_FAILED,
    CONNECT_OWN_TROUBLE, /* no descriptor or port is free, or our TLS files are unusable */
} ConnectResult;

typedef struct {
    const char *host;
    const Address *address; /* of `host`; NULL: look it up */
    uint16_t port;
    int64_t timeout;
    TlsContext *tls;       /* NULL: in the clear. The certificate must be for `host` */
    const char *protocols; /* to offer with TLS, each after a byte for its length; or NULL */
    bool (*is_allowed)(const Address *address, void *data); /* or NULL */
} ConnectOptions;

/* With CONNECT_OK it hands the stream over, and otherwise gives a reason. */
typedef void (*Connected)(ConnectResult result, Stream *stream, const char *reason, void *data);

/* Calls `connected` once, on a later turn, which frees the connector. Copies what it needs. */
Connector *connector_start(const ConnectOptions *options, Connected connected, void *data);
void connector_cancel(Connector *connector);
