/* What the server's own files share. Routes use request.h, reply.h and waiting.h instead. */
#pragma once

#include "api/http/access.h"
#include "router.h"
#include "target.h"

#include <zkside/http.h>

#include <microhttpd.h>

#define CONNECTION_ARRIVAL_LIMIT SECONDS(10)
#define CONNECTION_IDLE_LIMIT MINUTES(2)

typedef struct Connection Connection;
typedef struct Waiting Waiting;

struct HttpServer {
    Agent *agent;
    struct MHD_Daemon *daemon;
    Poller *poller;
    Timer *pump_timer;
    GPtrArray *listeners;
    Traffic traffic;
    size_t max_connections, max_waiting;
    bool stopping;

    /* Connections, oldest first. One whose request is waiting is in neither. */
    GQueue arriving; /* new, or partway through sending a request */
    GQueue idle;     /* being answered, or between requests */
    Timer *sweep_timer;
    int64_t now_ns;     /* when the request in hand was last timed */
    Entrance accepting; /* of the connection being handed to libmicrohttpd */

    GQueue waiting; /* Waiting */
    int hang_ups;   /* an epoll set: libmicrohttpd does not watch a connection that it suspends */
    Poller *hang_up_poller;
};

struct Request {
    Connection *connection;
    bool started, dispatched, answered;
    int64_t started_ns;
    Target target;
    GError *target_error;
    RouteMatch match;
    bool trusted;
    size_t body_length;
    GString *body;    /* or NULL */
    GPtrArray *lists; /* those handed out by request_parameters(), or NULL */

    GPtrArray *headers; /* name, value, name, value; or NULL */
    unsigned status;
    struct MHD_Response *response; /* made and not yet queued */
    Waiting *waiting;
};

/* A connection serves one request at a time, so that lives here. */
struct Connection {
    HttpServer *server;
    struct MHD_Connection *handle;
    int fd;
    Entrance entrance;
    GQueue *queue; /* the one that `link` is in, or NULL */
    GList link;
    int64_t since;
    bool refused; /* answered behind libmicrohttpd's back, and closing */
    Request request;
};

/* server.c */
void server_pump_soon(HttpServer *server);

/* listener.c */
typedef struct Listener Listener;
Listener *listener_new_tcp(HttpServer *server, const char *endpoint, bool is_monitor,
                           GError **error);
Listener *listener_new_unix(HttpServer *server, const char *path, GError **error);
void listener_free(Listener *listener);

/* connection.c */
void connection_notify(void *server, struct MHD_Connection *handle, void **context,
                       enum MHD_ConnectionNotificationCode code);
/* Moves it to the end of `queue`; NULL takes it out. */
void connection_enqueue(Connection *connection, GQueue *queue);
/* Answers with a problem at a moment when libmicrohttpd cannot, and closes. */
void connection_refuse(Connection *connection, ErrorCode code, const char *detail);
void connections_sweep(void *server);
/* Closes the one that has been quiet for longest; false if all are waiting. */
bool connections_shed_one(HttpServer *server);

/* dispatch.c */
void *dispatch_begin(void *server, const char *target, struct MHD_Connection *handle);
enum MHD_Result dispatch_step(void *server, struct MHD_Connection *handle, const char *url,
                              const char *method, const char *version, const char *upload,
                              size_t *upload_size, void **context);
void dispatch_end(void *server, struct MHD_Connection *handle, void **context,
                  enum MHD_RequestTerminationCode code);
/* Runs the handler of a request that has waited, if its caller still has access. */
void dispatch_again(Request *request);

/* reply.c. Takes `response`. */
void reply_response(Request *request, unsigned status, const char *media_type,
                    struct MHD_Response *response);
/* Writes a whole HTTP answer straight to a socket. */
void reply_raw_problem(int fd, ErrorCode code, const char *detail);

/* waiting.c */
bool waiting_open(HttpServer *server, GError **error);
void waiting_close(HttpServer *server);
/* Has every waiting request answered. */
void waiting_answer_all(HttpServer *server);
/* The handler has returned with no answer. */
void waiting_suspend(Request *request);
void waiting_resume(Request *request);
/* The answer is about to be queued; false if the caller has left. */
bool waiting_deliver(Request *request);
void waiting_end(Request *request, bool answered);
