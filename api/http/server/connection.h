/* A server's connections, and every limit on them: their number, their deadlines, how many may
 * wait, and the memory of their unsent replies. */
#pragma once

#include "daemons.h"
#include "router.h"

#include <zkside/base/loop.h>
#include <zkside/base/net.h>

#include <microhttpd.h>

typedef struct {
    bool is_socket, is_loopback, is_monitor;
} ListenerKind;

typedef struct ConnectionSet ConnectionSet;
typedef struct Connection Connection;

typedef struct {
    size_t connections, waiting, unsent_bytes;
    uint64_t slow_readers_closed;
} ConnectionCounts;

ConnectionSet *connection_set_new(HttpDaemons *daemons, GError **error);
/* The daemons must have been stopped. */
void connection_set_free(ConnectionSet *set);
ConnectionCounts connection_set_counts(const ConnectionSet *set);

/* Hands a new socket to a daemon. At the limit it fails, and `fd` stays the caller's. */
bool connection_set_add(ConnectionSet *set, int fd, const Address *peer, Router *router,
                        ListenerKind kind, GError **error);
/* Closes the connection that has been quiet for longest. False if all are waiting. */
bool connection_set_shed_one(ConnectionSet *set);

/* While this is false, no further reply should be made. It is true again within a few turns. */
bool connection_set_has_room(const ConnectionSet *set);
/* Call it after each run of the daemon, when every reply has had its chance to leave. */
void connection_set_close_slow_readers(ConnectionSet *set);

/* Sends WAIT_STOPPING to all that wait. May be repeated. */
void connection_set_stop(ConnectionSet *set);
bool connection_set_is_stopping(const ConnectionSet *set);
/* Whether a request is still arriving or waiting. */
bool connection_set_has_requests(const ConnectionSet *set);
/* Ends every wait without an answer. */
void connection_set_abandon_waits(ConnectionSet *set);

/* For the daemon's notice of the socket that connection_set_add() is handing over. */
Connection *connection_new(ConnectionSet *set, struct MHD_Connection *handle);
void connection_free(Connection *connection);

ConnectionSet *connection_set_of(const Connection *connection);
struct MHD_Connection *connection_handle(const Connection *connection);
Router *connection_router(const Connection *connection);
ListenerKind connection_kind(const Connection *connection);

/* A request has begun to arrive, or has arrived whole. `now` is on loop_now()'s clock. */
void connection_mark_arriving(Connection *connection, int64_t now);
void connection_mark_arrived(Connection *connection, int64_t now);

/* Says what its reply takes until it is sent, as budget_charge() does. */
void connection_charge(Connection *connection, size_t own, GBytes *shared);
void connection_release_charge(Connection *connection);
/* The kernel would otherwise take megabytes in one send for a caller that reads fast, which is a
 * long turn. It makes large replies dearer. */
void connection_limit_sends(Connection *connection);

void connection_close(Connection *connection);
/* Sends an error at a moment when libmicrohttpd cannot, and closes. */
void connection_refuse(Connection *connection, ErrorCode code, const char *detail);
bool connection_is_closing(const Connection *connection);
/* Writes a whole error reply straight to a socket. */
void socket_send_error(int fd, const Router *router, ErrorCode code, const char *detail);

typedef enum {
    WAIT_INPUT_ENDED, /* a TCP caller has either left or only finished sending */
    WAIT_STOPPING,    /* the server is stopping */
    WAIT_ANSWERED,    /* the wait is over, and the reply is on its way */
    WAIT_ABANDONED,   /* the wait is over, and the caller gets nothing more */
} WaitEvent;

typedef void (*WaitCallback)(WaitEvent event, void *data);

/* Lifts the connection's deadline. Fails at the limit on waiting callers. */
bool connection_begin_wait(Connection *connection, bool trusted, WaitCallback callback, void *data,
                           GError **error);
/* That `data`, or NULL if it is not waiting. */
void *connection_waiter(const Connection *connection);
/* Reports at once what the caller has done to its socket, which may end the wait. */
void connection_check_caller(Connection *connection);
/* Sends WAIT_ANSWERED or WAIT_ABANDONED. Does nothing if it is not waiting. */
void connection_end_wait(Connection *connection, WaitEvent outcome);

/* libmicrohttpd leaves a suspended connection alone. Only one that waits may be suspended, and only
 * from inside one of the daemon's callbacks. Both calls may be repeated. */
void connection_suspend(Connection *connection);
void connection_resume(Connection *connection);
bool connection_is_suspended(const Connection *connection);
