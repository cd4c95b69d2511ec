/* Finds one request, or one tunnel, an instance and a connection to it. It tries further instances
 * while the connection fails, and when its user asks. The balancer hears how each try went. */
#pragma once

#include "destination.h"
#include "pool.h"

#include <zkside/agent.h>

typedef struct Dispatch Dispatch;

/* What all requests share. */
typedef struct {
    Agent *agent;
    Pool *pool;
    size_t max_streams; /* at which no request is taken */
} Dispatcher;

typedef struct {
    /* Hands over a channel, or for PROTOCOL_TCP a stream. */
    void (*connected)(Channel *channel, Stream *stream, void *data);
    void (*refused)(const Refusal *refusal, void *data);
} DispatchEvents;

/* Borrows `destination`. `repeatable`: the request may be sent twice. */
Dispatch *dispatch_new(const Dispatcher *dispatcher, const Destination *destination,
                       Protocol protocol, bool repeatable, const DispatchEvents *events,
                       void *data);
void dispatch_free(Dispatch *dispatch);

/* Calls one of the events once, possibly before it returns. They may free the dispatch. */
void dispatch_start(Dispatch *dispatch);
/* Says how the try on the present instance went. `status` is that of its answer, or 0. Only the
 * first call for each try counts. */
void dispatch_report(Dispatch *dispatch, TryOutcome outcome, unsigned status);

typedef enum {
    RETRY_UNREACHED,      /* the instance did not get the request */
    RETRY_NEW_CONNECTION, /* the fault was that of an old connection, so any instance will do */
    RETRY_FAILED,         /* it got the request, so another try adds load */
} RetryCause;

/* Chooses the instance for another dispatch_start(). False if there is none, or no retry is left.
 */
bool dispatch_retry(Dispatch *dispatch, RetryCause cause);

/* Of the present instance: "host:port", or NULL before there is one. */
const char *dispatch_endpoint(const Dispatch *dispatch);
bool dispatch_is_secure(const Dispatch *dispatch);
unsigned dispatch_retries(const Dispatch *dispatch);
/* The row in which the request has been counted. */
ServiceTraffic *dispatch_traffic(Dispatch *dispatch);

/* False if the destination is a service that the registry is known not to have. */
bool dispatcher_may_know(const Dispatcher *dispatcher, const Destination *destination,
                         Refusal *refusal);
