/* A listening socket of one API. A caller past a limit is refused at once, not left hanging. */
#pragma once

#include "connection.h"

typedef struct Listener Listener;

Listener *listener_new_tcp(ConnectionSet *connections, Router *router, const char *endpoint,
                           bool is_monitor, GError **error);
Listener *listener_new_unix(ConnectionSet *connections, Router *router, const char *path,
                            GError **error);
void listener_free(Listener *listener);
