/* The libmicrohttpd daemons that the connections are spread over, each driven by the loop through
 * its epoll descriptor. One is enough for most agents. But to resume a connection, a daemon walks
 * through all that it has suspended, so with one, each answer would cost as much as there are
 * callers waiting. */
#pragma once

#include <zkside/base/loop.h>
#include <zkside/base/net.h>

#include <microhttpd.h>

typedef struct HttpDaemons HttpDaemons;
typedef struct HttpDaemon HttpDaemon;

/* `start` returns NULL on failure, and then so does this. `after_run` follows each run of one. */
HttpDaemons *daemons_new(struct MHD_Daemon *(*start)(void *data), Callback after_run, void *data);
/* Closes their connections. None may be suspended. */
void daemons_free(HttpDaemons *daemons);
/* Runs each now, without the loop, waiting up to `wait` ms. Returns whether work is left. */
bool daemons_run(HttpDaemons *daemons, int32_t wait);

/* The daemon for a new connection. */
HttpDaemon *daemons_choose(HttpDaemons *daemons);
void daemon_add_connection(HttpDaemon *daemon, int fd, const Address *peer);
/* One of its connections has started (1) or been freed (-1). */
void daemon_count_connection(HttpDaemon *daemon, int change);
/* It has been given work. */
void daemon_wake(HttpDaemon *daemon);
