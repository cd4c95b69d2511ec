/* An HTTP/2 connection, on nghttp2. */
#pragma once

#include "http1.h"

/* Both take `stream`. */
ProxyConnection *http2_from_caller(Stream *stream, const ConnectionEvents *events, void *data);
/* It is `available` once the server's settings have shown that it speaks HTTP/2. */
ProxyConnection *http2_to_instance(Stream *stream, const ConnectionEvents *events, void *data);

/* Whether a connection that starts with these bytes is an HTTP/2 client's, or a server's. */
Guess http2_recognises_client(const char *bytes, size_t length);
bool http2_recognises_server(const char *bytes, size_t length);
