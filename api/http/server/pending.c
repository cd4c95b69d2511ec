/* A long poll is its route's handler, run again whenever the answer may have changed. So there is
 * one way to compute an answer, and no change can slip between a comparison and a wait.
 *
 * Requests with long work stand in one queue. Only the work of the first is kept and advanced. When
 * that is finished, or if the first has none, the request is *resumed*: its handler is run again,
 * or its stream is asked for more. Unless it then hands in new work, it leaves the queue. So a
 * stream whose reader is not reading loses its place, and holds nobody up. */
#include <zkside/http/pending.h>

#include "request.h"

#include <zkside/api_limits.h>
#include <zkside/http/reply.h>

#define DEFAULT_WAIT SECONDS(30)
/* How soon to look again while the budget has no room for a reply. */
#define NO_ROOM_DELAY 1
#define PAUSE_PER_WORK 10
#define LONGEST_PAUSE SECONDS(1)

struct Pending {
    Request *request; /* NULL once it has ended */
    void *context;
    const PendingKind *kind;
    void *work;
    Timer *timer; /* calls `timed_out` */
    bool input_ended;

    /* Of a request that is retried. */
    int64_t first_try, deadline;
    Subscription *subscription;
    bool is_pausing; /* it ignores notices until its timer fires */

    GList queue_link; /* in the queue while its data is set */
};

static struct {
    GQueue requests; /* Pending */
    Timer *timer;    /* runs while there are any */
    const Pending *resumed;

    /* Of the first. */
    void *work; /* or NULL */
    const LongWork *kind;
    bool began_stale;
    bool may_be_behind; /* a notice has come since it began, or could have come unheard */
    int64_t began_at;
} queue;

static void drop_long_work(void)
{
    if (queue.work)
        queue.kind->free(g_steal_pointer(&queue.work));
}

static void leave_queue(Pending *pending)
{
    if (!g_steal_pointer(&pending->queue_link.data))
        return;
    if (queue.requests.head == &pending->queue_link) {
        drop_long_work();
        queue.resumed = NULL;
    }
    g_queue_unlink(&queue.requests, &pending->queue_link);
    if (g_queue_is_empty(&queue.requests))
        g_clear_pointer(&queue.timer, timer_free);
}

bool pending_is_queued(const Pending *pending)
{
    return pending->queue_link.data && pending != queue.resumed;
}

bool pending_is_cut_short(const Pending *pending)
{
    return request_is_stopping(pending->request) ||
           (pending->input_ended && pending->kind->open_ended);
}

/* If not, `timer` fires a little later. */
static bool check_room(const Pending *pending, Timer *timer)
{
    if (connection_set_has_room(connection_set_of(request_connection(pending->request))))
        return true;
    timer_start(timer, NO_ROOM_DELAY);
    return false;
}

static void on_time_up(void *data)
{
    Pending *pending = data;
    Request *request = pending->request;
    /* One that is not suspended has its reply, or is a stream that is busy sending. */
    if (!connection_is_suspended(request_connection(request)) ||
        !check_room(pending, pending->timer))
        return;
    timer_stop(pending->timer);
    if (pending->kind->timed_out)
        pending->kind->timed_out(request, pending->work);
    /* A handler that goes on waiting has started the timer again, or is in the queue. */
    if (!timer_is_running(pending->timer) && !pending_is_queued(pending))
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
    leave_queue(pending);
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

static Pending *begin_wait(Request *request, GError **error)
{
    g_autoptr(Pending) pending = g_rc_box_new0(Pending);
    if (!connection_begin_wait(request_connection(request), request_is_trusted(request),
                               on_wait_event, pending, error))
        return NULL;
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
    g_autoptr(GError) error = NULL;
    Pending *pending = pending_of(request);
    if (pending)
        end_work(pending, true);
    else
        pending = begin_wait(request, &error);
    if (!pending) {
        reply_header(request, MHD_HTTP_HEADER_RETRY_AFTER, "1");
        reply_error(request, error);
        return NULL;
    }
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
    Pending *pending = pending_of(request);
    pending->is_pausing = false;
    if (request_is_stopping(request))
        leave_queue(pending);
    if (!pending_is_queued(pending))
        request_run_handler(request);
}

static const PendingKind retried = { .timed_out = run_again };

static void on_change(G_GNUC_UNUSED const char *topic, void *data)
{
    Pending *pending = data;
    if (pending == g_queue_peek_head(&queue.requests))
        queue.may_be_behind = true;
    if (!pending->is_pausing && check_room(pending, pending->timer))
        run_again(pending->request, NULL);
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
    pending->deadline = pending->first_try + timeout;
    int64_t left = pending->deadline - loop_now();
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
    return retry(request, &retried, changes, topic, timeout);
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

/* True if the work is finished. */
static bool work_until(int64_t slice_end, const LongWork *kind, void *work)
{
    while (kind->advance(work)) {
        if (loop_slice_is_over(slice_end))
            return false;
    }
    return true;
}

/* For a long poll that goes on waiting, though its long work may have missed a change. The pause
 * keeps steady change from making that work continuous. */
static void look_again_later(Pending *pending)
{
    int64_t now = loop_now();
    int64_t pause = MIN((now - queue.began_at) * PAUSE_PER_WORK, LONGEST_PAUSE);
    pending->is_pausing = true;
    timer_start_at(pending->timer, MIN(now + pause, pending->deadline));
}

static void serve_queue(G_GNUC_UNUSED void *data)
{
    g_autoptr(Pending) first = pending_ref(g_queue_peek_head(&queue.requests));
    bool has_work = queue.work != NULL;
    timer_start(queue.timer, 0);
    if (!check_room(first, queue.timer) ||
        (has_work && !work_until(loop_now_us() + LONG_REPLY_SLICE_US, queue.kind, queue.work)))
        return;
    queue.resumed = first;
    on_time_up(first);
    if (pending_is_queued(first))
        return;
    leave_queue(first);
    if (has_work && queue.may_be_behind && pending_request(first))
        look_again_later(first);
}

/* NULL if the request may not wait. */
static Pending *join_queue(Request *request)
{
    if (request_is_stopping(request))
        return NULL;
    Pending *pending = pending_of(request);
    if (!pending && (pending = begin_wait(request, NULL))) {
        pending->kind = &retried;
        pending->first_try = loop_now();
    }
    if (!pending || pending->queue_link.data)
        return pending;
    pending->queue_link.data = pending;
    g_queue_push_tail_link(&queue.requests, &pending->queue_link);
    if (!queue.timer) {
        queue.timer = timer_new(serve_queue, NULL);
        timer_start(queue.timer, 0);
    }
    return pending;
}

void *request_do_work(Request *request, const LongWork *kind, void *work, bool stale)
{
    if (work_until(loop_slice_end(), kind, work))
        return work;
    const Pending *pending = join_queue(request);
    if (!pending) {
        work_until(INT64_MAX, kind, work);
        return work;
    }
    if (pending != g_queue_peek_head(&queue.requests)) {
        kind->free(work);
        return NULL;
    }
    drop_long_work();
    queue.resumed = NULL;
    queue.work = work;
    queue.kind = kind;
    queue.began_stale = stale;
    queue.may_be_behind = !pending->kind->open_ended; /* only a long poll hears of every change */
    queue.began_at = loop_now();
    return NULL;
}

void request_drop_work(Request *request)
{
    if (queue.resumed && pending_of(request) == queue.resumed)
        drop_long_work();
}

void *request_take_work(Request *request, bool stale)
{
    Pending *pending = pending_of(request);
    if (!queue.resumed || pending != queue.resumed || (queue.began_stale && !stale))
        return NULL;
    void *work = g_steal_pointer(&queue.work);
    /* A stream may have more work at once, and must queue anew for that. */
    if (work)
        leave_queue(pending);
    return work;
}
