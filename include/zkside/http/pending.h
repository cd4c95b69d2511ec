/* Requests that are answered later. Each counts as a waiting caller. */
#pragma once

#include <zkside/base/loop.h>
#include <zkside/base/notifier.h>
#include <zkside/http/request.h>

/* Runs the request's handler again at each notice of `topic` (NULL: any), and a last time after
 * `timeout`, which counts from the first call. True: the request is dealt with, so return. False:
 * time is up, so reply. Use it for what should come soon, such as a first load. */
bool request_retry(Request *request, Notifier *changes, const char *topic, int64_t timeout);
/* The same, for what may never come: the wait is open-ended, as PendingKind defines it. */
bool request_long_poll(Request *request, Notifier *changes, const char *topic, int64_t timeout);
/* A long poll for as long as the parameter `index` equals `index`, up to the parameter `wait`. */
bool request_await_change(Request *request, const char *index, Notifier *changes,
                          const char *topic);
/* Whether the handler is being run again by one of those. */
bool request_is_retried(const Request *request);

/* What must be finished before a reply or an event can begin, and may take more than a slice. */
typedef struct {
    /* Takes a short step. False if that was the last. */
    bool (*advance)(void *work);
    GDestroyNotify free;
} LongWork;

/* Returns `work`, finished, if one slice is enough. Otherwise it takes `work` and returns NULL, and
 * the request is dealt with: its handler, or its stream's `write`, is run again later, and should
 * first try request_take_work(). Requests queue for long work, so that its memory is needed only
 * once. In both calls, `stale` is whether an answer made now would be marked as stale. */
void *request_do_work(Request *request, const LongWork *kind, void *work, bool stale);
/* The finished work, which the caller frees; or NULL, and the handler starts afresh. The work may
 * be behind what has changed since it began. Answer from it all the same, or steady change would
 * keep the answer away for good. Work that began on stale data is never given for a fresh answer.
 */
void *request_take_work(Request *request, bool stale);
/* For a stream that goes on to another event, which must not be given the last one's work. */
void request_drop_work(Request *request);

/* A request that waits for some work to be done. Pass it as the data of the work's callback. */
typedef struct Pending Pending;

/* Every member is optional. None is called from inside a reply_ call, and the request is valid in
 * all of them. */
typedef struct {
    /* Time is up, or the server is stopping: reply now. The default reply is a 503. */
    void (*timed_out)(Request *request, void *work);
    /* The request has ended, and no 2xx has reached its caller. */
    void (*undo)(void *work);
    /* The request has ended, whichever way. */
    GDestroyNotify free_work;
    /* It waits for something that may never come. So when a TCP caller closes its side of the
     * connection, which may mean that it has left, time is up at once. Other waits run their
     * course, for a caller that has only finished sending. */
    bool open_ended;
} PendingKind;

/* Replies and returns NULL if the request may not wait, so call it before starting the work. It
 * ends any earlier wait of this request. */
Pending *pending_new(Request *request, int64_t timeout, const PendingKind *kind);
/* `undo` and `free_work` are not called while the work is NULL. */
void pending_set_work(Pending *pending, void *work);
void *pending_work(const Pending *pending);
/* NULL once the request has been answered or has ended. */
Request *pending_request(const Pending *pending);
/* That of the request's API. */
void *pending_context(const Pending *pending);

/* A Pending lives until its request ends. Work that cannot be cancelled takes a reference. */
Pending *pending_ref(Pending *pending);
void pending_unref(Pending *pending);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Pending, pending_unref)

/* For a stream, whose `timed_out` looks for more to send and does not reply. */
Timer *pending_timer(const Pending *pending);
/* Whether it is waiting for its long work. */
bool pending_is_queued(const Pending *pending);
/* Whether `timed_out` is being called for the last time. */
bool pending_is_cut_short(const Pending *pending);
