/* An HTTP server that knows nothing of what it serves. An API gives it routes, an access rule and
 * an error format, and opens listeners. All APIs on one server share its limits: on connections, on
 * waiting callers and on unsent replies. */
#pragma once

#include <zkside/base/error.h>

typedef struct HttpServer HttpServer;
typedef struct Router Router;
typedef struct Request Request;

typedef enum {
    ACCESS_MONITOR, /* as ACCESS_READ, and also served on a monitor listener */
    ACCESS_READ,
    ACCESS_TRUSTED,
} Access;

/* Replies to the request, or leaves it pending. `context` is that of the API. */
typedef void (*RouteHandler)(Request *request, void *context);

typedef struct {
    const char *method; /* GET also serves HEAD */
    /* At most one placeholder. {name}, {app} and {path} may hold slashes; any other is one segment.
     */
    const char *path;
    Access access;
    /* The query parameters that it takes, separated by spaces. One that ends in "+" may repeat, and
     * one that ends in "*" stands for all names that begin so. NULL: none. */
    const char *parameters;
    RouteHandler handle;
} Route;

typedef struct {
    unsigned status;
    const char *media_type;
} ErrorHead;

/* Appends the body of an error reply, and says how to send it. */
typedef ErrorHead (*ErrorFormat)(GString *body, ErrorCode code, const char *detail);

typedef struct {
    /* Searched in order. The list ends with NULL, and each table with a zeroed row. */
    const Route *const *tables;
    const char *route_help; /* told to a caller that asks for an unknown path */
    /* Fails if the caller lacks the `needed` access. Either way, `*trusted` says whether it has
     * ACCESS_TRUSTED. A request that has waited is checked again before it is answered. */
    bool (*check_access)(const Request *request, Access needed, bool *trusted, GError **error);
    ErrorFormat format_error;
    void *context;
} HttpApi;

HttpServer *http_server_new(GError **error);
/* Answers those that still wait, then closes. Call it before freeing any API's context. */
void http_server_free(HttpServer *server);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HttpServer, http_server_free)

/* Copies `api`. The server owns the result, which stands for the API in the calls below. */
Router *http_server_add_api(HttpServer *server, const HttpApi *api);
/* A monitor listener serves only the routes with ACCESS_MONITOR. */
bool http_server_listen(HttpServer *server, Router *router, const char *endpoint, bool is_monitor,
                        GError **error);
bool http_server_listen_unix(HttpServer *server, Router *router, const char *path, GError **error);
