/* Requests that are not answered at once: parked ones, long polls and streams. */
#pragma once

#include "request.h"

#define WAITING_MAX_CALLERS 10000

typedef struct {
    /* Time is up, or the agent is stopping: reply now. NULL replies with a 503. */
    void (*timed_out)(Request *request, void *data);
    /* Called exactly once, never from inside a reply_ call; the request is valid until then.
     * `answered` is false if the caller left, which is noticed at once, before it got its answer.
     */
    void (*ended)(bool answered, void *data);
} ParkHandlers;

/* Keeps the request for a later reply_ call. Past the limit on waiting callers it replies with a
 * refusal and returns false, calling no handler: so park first, then start the work. It may follow
 * request_retry(), whose place it takes. */
bool request_park(Request *request, int64_t timeout, const ParkHandlers *handlers, void *data);

/* Parks the request and runs its route's handler again at each notice of `topic` (NULL: any), and a
 * last time after `timeout`, which counts from the first call. True: the request is dealt with, so
 * return. False: time is up, so reply. */
bool request_retry(Request *request, Notifier *changes, const char *topic, int64_t timeout);
/* Whether the handler is being run again. */
bool request_is_retried(const Request *request);

/* A long poll: request_retry() for as long as the parameter `index` equals `index`, up to `wait`.
 */
bool request_await_change(Request *request, const char *index, Notifier *changes,
                          const char *topic);

typedef struct {
    /* Appends what there is to say, if anything. Called only once all earlier output has been
     * taken, so a slow reader costs no memory. False ends the stream after this output. */
    bool (*fill)(GString *out, void *data);
    /* Called exactly once, when the stream is over; the request is valid until then. `stopping` is
     * true if it is the agent, not the caller, that is going away. */
    void (*ended)(bool stopping, void *data);
} StreamHandlers;

/* Answers with server-sent events, adding comment lines to keep the connection alive. Counts as a
 * waiting caller, and fails as request_park() does. */
bool request_stream(Request *request, const StreamHandlers *handlers, void *data);
/* There is more to say: `fill` will be called. */
void request_wake_stream(Request *request);
