/* Copies bytes both ways between two streams, each direction at the pace of its reader. An end is
 * passed on as an end, so that the other direction can go on, and a reset as a reset. */
#pragma once

#include <zkside/base/stream.h>

typedef struct Tunnel Tunnel;

/* Takes both streams. `closed` is called on a later turn, and should free the tunnel. */
Tunnel *tunnel_new(Stream *caller, Stream *callee, Callback closed, void *data);
/* A connection that has not ended is reset. */
void tunnel_free(Tunnel *tunnel);
