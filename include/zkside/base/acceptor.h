/* Accepts the connections of a listening socket. */
#pragma once

#include <zkside/base/net.h>

typedef struct Acceptor Acceptor;

/* Hands over `fd`, which is non-blocking. `peer` means nothing for a Unix socket. It may not free
 * the acceptor. */
typedef void (*Accepted)(int fd, const Address *peer, void *data);

/* Takes `listening_fd`. */
Acceptor *acceptor_new(int listening_fd, Accepted accepted, void *data);
/* Without this, callers wait in the socket's queue while no descriptor is free. `make_room` returns
 * true if it has closed a connection or turned a caller away. */
void acceptor_on_shortage(Acceptor *acceptor, bool (*make_room)(int listening_fd, void *data));
void acceptor_free(Acceptor *acceptor);
