/* An HTTP/1 connection, read by llhttp. */
#pragma once

#include "channel.h"

/* Both take `stream`. */
ProxyConnection *http1_from_caller(Stream *stream, const ConnectionEvents *events, void *data);
ProxyConnection *http1_to_instance(Stream *stream, const ConnectionEvents *events, void *data);

typedef enum {
    GUESS_UNDECIDED,
    GUESS_YES,
    GUESS_NO
} Guess;

/* Whether a connection that starts with these bytes speaks HTTP/1. */
Guess http1_recognises(const char *bytes, size_t length);
