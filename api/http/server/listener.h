/* A listening socket of one API. A caller past a limit is refused at once, not left hanging. */
#pragma once

#include "connection.h"

typedef struct HttpListener HttpListener;

HttpListener *listener_new_tcp(ConnectionSet *connections, Router *router, const char *endpoint,
                               bool is_monitor, GError **error);
HttpListener *listener_new_unix(ConnectionSet *connections, Router *router, const char *path,
                                GError **error);
void listener_free(HttpListener *listener);
