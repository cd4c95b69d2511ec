/* A long poll is its route's handler, run again whenever the answer may have changed. So there is
 * one way to compute an answer, and no change can slip between a comparison and a wait. */
#include <zkside/http/pending.h>

#include "request.h"

#include <zkside/api_limits.h>
#include <zkside/http/reply.h>

#define DEFAULT_WAIT SECONDS(30)
/* How soon to look again while the budget has no room for a reply. */
#define NO_ROOM_DELAY 1

struct Pending {
    Request *request; /* NULL once it has ended */
    void *context;
    const PendingKind *kind;
    void *work;
    Timer *timer; /* calls `timed_out` */
    bool input_ended;

    /* Of a request that is retried. */
    int64_t first_try;
    Subscription *subscription;
};

bool pending_is_cut_short(const Pending *pending)
{
    return request_is_stopping(pending->request) ||
           (pending->input_ended && pending->kind->open_ended);
}

/* If not, `timed_out` is called a little later. */
static bool check_room(Pending *pending)
{
    if (connection_set_has_room(connection_set_of(request_connection(pending->request))))
        return true;
    timer_start(pending->timer, NO_ROOM_DELAY);
    return false;
}

static void on_time_up(void *data)
{
    Pending *pending = data;
    Request *request = pending->request;
    /* One that is not suspended has its reply, or is a stream that is busy sending. */
    if (!connection_is_suspended(request_connection(request)) || !check_room(pending))
        return;
    timer_stop(pending->timer);
    if (pending->kind->timed_out)
        pending->kind->timed_out(request, pending->work);
    /* A handler that goes on waiting has started the timer again. */
    if (!timer_is_running(pending->timer))
        reply_problem(request, ERROR_UNAVAILABLE, "%s; try again",
                      request_is_stopping(request) ? "the agent is stopping"
                                                   : "there was no answer in time");
}

static void end_work(Pending *pending, bool succeeded)
{
    void *work = g_steal_pointer(&pending->work);
    if (work && !succeeded && pending->kind->undo)
        pending->kind->undo(work);
    if (work && pending->kind->free_work)
        pending->kind->free_work(work);
    g_clear_pointer(&pending->subscription, subscription_free);
}

static void on_input_ended(Pending *pending)
{
    Connection *connection = request_connection(pending->request);
    pending->input_ended = true;
    if (!pending->kind->open_ended)
        return;
    if (connection_is_suspended(connection))
        on_time_up(pending);
    else if (pending->kind->undo && request_status(pending->request) / 100 == 2)
        connection_close(connection); /* the reply grants something, to a caller that may be gone */
}

static void on_wait_event(WaitEvent event, void *data)
{
    Pending *pending = data;
    if (event == WAIT_INPUT_ENDED) {
        on_input_ended(pending);
    } else if (event == WAIT_STOPPING) {
        on_time_up(pending);
    } else {
        Request *request = g_steal_pointer(&pending->request);
        end_work(pending, event == WAIT_ANSWERED && request_status(request) / 100 == 2);
        g_clear_pointer(&pending->timer, timer_free);
        pending_unref(pending);
    }
}

static Pending *pending_of(const Request *request)
{
    return connection_waiter(request_connection(request));
}

static Pending *begin_wait(Request *request)
{
    g_autoptr(Pending) pending = g_rc_box_new0(Pending);
    g_autoptr(GError) error = NULL;
    if (!connection_begin_wait(request_connection(request), request_is_trusted(request),
                               on_wait_event, pending, &error)) {
        reply_header(request, MHD_HTTP_HEADER_RETRY_AFTER, "1");
        reply_error(request, error);
        return NULL;
    }
    pending->request = request;
    pending->context = request_context(request);
    pending->timer = timer_new(on_time_up, pending);
    return g_steal_pointer(&pending);
}

Pending *pending_new(Request *request, int64_t timeout, const PendingKind *kind)
{
    if (request_is_stopping(request)) {
        reply_problem(request, ERROR_UNAVAILABLE, "the agent is stopping; try again");
        return NULL;
    }
    Pending *pending = pending_of(request);
    if (pending)
        end_work(pending, true);
    else
        pending = begin_wait(request);
    if (!pending)
        return NULL;
    pending->kind = kind;
    timer_start(pending->timer, pending_is_cut_short(pending) ? 0 : timeout);
    return pending;
}

void pending_set_work(Pending *pending, void *work)
{
    pending->work = work;
}

void *pending_work(const Pending *pending)
{
    return pending->work;
}

Request *pending_request(const Pending *pending)
{
    return pending->request && request_status(pending->request) == 0 ? pending->request : NULL;
}

void *pending_context(const Pending *pending)
{
    return pending->context;
}

Pending *pending_ref(Pending *pending)
{
    return g_rc_box_acquire(pending);
}

void pending_unref(Pending *pending)
{
    g_rc_box_release(pending);
}

Timer *pending_timer(const Pending *pending)
{
    return pending->timer;
}

static void run_again(Request *request, G_GNUC_UNUSED void *work)
{
    request_run_handler(request);
}

static void on_change(G_GNUC_UNUSED const char *topic, void *data)
{
    Pending *pending = data;
    if (check_room(pending))
        request_run_handler(pending->request);
}

bool request_is_retried(const Request *request)
{
    const Pending *pending = pending_of(request);
    return pending && pending->kind->timed_out == run_again;
}

static bool retry(Request *request, const PendingKind *kind, Notifier *changes, const char *topic,
                  int64_t timeout)
{
    if (timeout <= 0 || request_is_stopping(request))
        return false;
    Pending *pending = pending_of(request);
    if (!request_is_retried(request)) {
        pending = pending_new(request, timeout, kind);
        if (!pending)
            return true;
        pending->first_try = loop_now();
    }
    pending->kind = kind;
    int64_t left = pending->first_try + timeout - loop_now();
    if (left <= 0 || pending_is_cut_short(pending))
        return false;
    timer_start(pending->timer, left);

    /* A service is watched on demand while it has a subscriber, so there must be no gap. */
    Subscription *earlier = pending->subscription;
    pending->subscription = notifier_subscribe(changes, topic, on_change, pending);
    subscription_free(earlier);
    return true;
}

bool request_retry(Request *request, Notifier *changes, const char *topic, int64_t timeout)
{
    static const PendingKind kind = { .timed_out = run_again };
    return retry(request, &kind, changes, topic, timeout);
}

bool request_long_poll(Request *request, Notifier *changes, const char *topic, int64_t timeout)
{
    static const PendingKind kind = { .timed_out = run_again, .open_ended = true };
    return retry(request, &kind, changes, topic, timeout);
}

bool request_await_change(Request *request, const char *index, Notifier *changes, const char *topic)
{
    int64_t wait = DEFAULT_WAIT;
    if (!request_duration(request, "wait", API_MAX_WAIT, &wait))
        return true;
    return g_strcmp0(request_parameter(request, "index"), index) == 0 &&
           request_long_poll(request, changes, topic, wait);
}
