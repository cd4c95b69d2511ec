/* A long poll is its route's handler, run again whenever the answer may have changed. So there is
 * one way to compute an answer, and no change can slip between a comparison and a wait. */
#include <zkside/http/pending.h>

#include "request.h"

#include <zkside/api_limits.h>
#include <zkside/http/reply.h>

#define DEFAULT_WAIT SECONDS(30)
/* How soon to look again while the budget has no room for a reply. */
#define NO_ROOM_DELAY 1
/* Only so that a request has a timer while it waits for its turn at long work. */
#define QUEUE_WAIT MINUTES(1)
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

    /* Of one that has long work to do. */
    GList queue_link; /* in `work_queue` while its data is set */
    bool has_yielded; /* in this run of its handler */
    const LongWork *long_kind;
    void *long_work; /* only the first in the queue has any */
    int64_t work_began_at;
};

static GQueue work_queue;

static void drop_long_work(Pending *pending)
{
    if (pending->long_work)
        pending->long_kind->free(g_steal_pointer(&pending->long_work));
}

static void leave_work_queue(Pending *pending)
{
    drop_long_work(pending);
    if (!g_steal_pointer(&pending->queue_link.data))
        return;
    bool was_first = work_queue.head == &pending->queue_link;
    g_queue_unlink(&work_queue, &pending->queue_link);
    Pending *next = g_queue_peek_head(&work_queue);
    if (was_first && next)
        timer_start(next->timer, 0);
}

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
    leave_work_queue(pending);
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

/* True if the work is finished. A request that cannot wait finishes it in this turn. */
static bool work_until(int64_t end, const LongWork *kind, void *work, bool can_wait)
{
    while (kind->advance(work)) {
        if (can_wait && loop_slice_is_over(end))
            return false;
    }
    return true;
}

/* A request that waits on after its long work has missed the changes during it, so it looks again.
 * The pause keeps steady change from making that work continuous. */
static void look_again_later(Pending *pending)
{
    int64_t now = loop_now();
    int64_t pause = MIN((now - pending->work_began_at) * PAUSE_PER_WORK, LONGEST_PAUSE);
    timer_start_at(pending->timer, MIN(now + pause, pending->deadline));
}

static void run_again(Request *request, G_GNUC_UNUSED void *work)
{
    Pending *pending = pending_of(request);
    bool has_work = pending->long_work != NULL;
    if (has_work && !work_until(loop_now_us() + LONG_REPLY_SLICE_US, pending->long_kind,
                                pending->long_work, !request_is_stopping(request))) {
        timer_start(pending->timer, 0);
        return;
    }
    pending->has_yielded = false;
    request_run_handler(request);
    if (pending->has_yielded)
        return;
    leave_work_queue(pending);
    if (has_work && request_status(request) == 0)
        look_again_later(pending);
}

static const PendingKind retried = { .timed_out = run_again };

static void on_change(G_GNUC_UNUSED const char *topic, void *data)
{
    Pending *pending = data;
    if (!pending->queue_link.data && check_room(pending))
        request_run_handler(pending->request);
}

/* NULL if the request may not wait. */
static Pending *join_work_queue(Request *request)
{
    Pending *pending = pending_of(request);
    if (!pending && (pending = begin_wait(request, NULL)))
        pending->first_try = loop_now();
    if (pending && !pending->queue_link.data) {
        pending->kind = &retried;
        pending->queue_link.data = pending;
        g_queue_push_tail_link(&work_queue, &pending->queue_link);
    }
    return pending;
}

void *request_do_work(Request *request, const LongWork *kind, void *work)
{
    if (work_until(loop_slice_end(), kind, work, !request_is_stopping(request)))
        return work;
    Pending *pending = join_work_queue(request);
    if (!pending) {
        work_until(0, kind, work, false);
        return work;
    }
    drop_long_work(pending);
    pending->has_yielded = true;
    pending->long_kind = kind;
    pending->long_work = work;
    pending->work_began_at = loop_now();
    bool is_first = work_queue.head == &pending->queue_link;
    if (!is_first)
        drop_long_work(pending);
    timer_start(pending->timer, is_first ? 0 : QUEUE_WAIT);
    return NULL;
}

void *request_take_work(Request *request)
{
    Pending *pending = pending_of(request);
    return pending ? g_steal_pointer(&pending->long_work) : NULL;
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
