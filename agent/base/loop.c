#include <zkside/base/loop.h>

#include <zkside/base/turn.h>

#include <errno.h>
#include <sys/eventfd.h>
#include <uv.h>

#define SLICE_US 100
/* A timer that has been due for more turns than this is late. */
#define LATE_AFTER_TURNS 8

typedef struct {
    GList link;
    Callback callback;
    void *data;
} Post;

typedef struct {
    uv_work_t request;
    GThread *thread; /* if it has its own */
    Callback work, done;
    void *data;
} Work;

struct Timer {
    uv_timer_t handle;
    GList link; /* in `due` while `link.data` is set */
    uint64_t due_turn;
    Callback callback;
    void *data;
};

struct Poller {
    uv_poll_t handle;
    unsigned events;
    PollerCallback callback;
    void *data;
};

struct SignalWatch {
    uv_signal_t handle;
    void (*callback)(int number, void *data);
    void *data;
};

G_STATIC_ASSERT((int)POLLER_READ == UV_READABLE && (int)POLLER_WRITE == UV_WRITABLE &&
                (int)POLLER_HANG_UP == UV_DISCONNECT);

static uv_loop_t loop;
static uv_prepare_t turn_ender;
static unsigned references;

/* Timers whose time has come. libuv would run one that restarts itself without ever polling. */
static GQueue due;
static uv_idle_t due_runner;
static uint64_t turn;

/* The only state that other threads touch. */
static GMutex posts_mutex;
static GQueue posts;
/* Not a uv_async_t: when its wake-up preempts the sender, libuv 1.44 spins and then gives the core
 * away, with look-ups waiting. Never closed, since a thread may post after the loop has ended. */
static int posts_waker = -1;

static Poller *posts_poller;

static void free_handle(uv_handle_t *handle)
{
    g_free(handle);
}

static void call(Callback callback, void *data)
{
    turn_enter(callback);
    callback(data);
}

static void end_turn(G_GNUC_UNUSED uv_prepare_t *handle)
{
    turn_end();
}

static bool run_one_post(void)
{
    g_mutex_lock(&posts_mutex);
    g_autofree Post *post = (Post *)g_queue_pop_head_link(&posts);
    g_mutex_unlock(&posts_mutex);
    if (post)
        call(post->callback, post->data);
    return post != NULL;
}

static void run_posts(G_GNUC_UNUSED unsigned events, G_GNUC_UNUSED void *data)
{
    eventfd_read(posts_waker, &(eventfd_t){ 0 });
    int64_t end = loop_slice_end();
    while (run_one_post()) {
        if (loop_slice_is_over(end)) {
            eventfd_write(posts_waker, 1);
            return;
        }
    }
}

void loop_open(void)
{
    if (posts_waker < 0)
        posts_waker = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    int result = posts_waker < 0 ? uv_translate_sys_error(errno) : uv_loop_init(&loop);
    if (result < 0)
        g_error("cannot start the event loop: %s", uv_strerror(result));
    uv_idle_init(&loop, &due_runner);
    uv_prepare_init(&loop, &turn_ender);
    uv_prepare_start(&turn_ender, end_turn);
    posts_poller = poller_new(posts_waker, POLLER_READ, run_posts, NULL);
}

void loop_run(void)
{
    uv_run(&loop, UV_RUN_DEFAULT);
}

void loop_stop(void)
{
    uv_stop(&loop);
}

static bool has_work(void)
{
    return loop.active_reqs.count > 0 || references > 0;
}

void loop_ref(void)
{
    references++;
}

void loop_unref(void)
{
    references--;
}

void loop_close(void)
{
    do {
        while (run_one_post())
            continue;
        uv_run(&loop, has_work() ? UV_RUN_ONCE : UV_RUN_NOWAIT);
    } while (has_work());

    while (run_one_post())
        continue;

    g_clear_pointer(&posts_poller, poller_free);
    uv_close((uv_handle_t *)&due_runner, NULL);
    uv_close((uv_handle_t *)&turn_ender, NULL);
    /* The first run may only consume a pending loop_stop(). */
    uv_run(&loop, UV_RUN_NOWAIT);
    uv_run(&loop, UV_RUN_NOWAIT);
    uv_loop_close(&loop);
}

int64_t loop_now_us(void)
{
    struct timespec now;
    clock_gettime(LOOP_CLOCK, &now);
    return (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

int64_t loop_now(void)
{
    return loop_now_us() / 1000;
}

int64_t loop_epoch_now(void)
{
    return g_get_real_time() / 1000;
}

int64_t loop_slice_end(void)
{
    return loop_now_us() + SLICE_US;
}

bool loop_slice_is_over(int64_t end)
{
    return loop_now_us() >= end;
}

void loop_post(Callback callback, void *data)
{
    Post *post = g_new(Post, 1);
    *post = (Post){ .callback = callback, .data = data };
    g_mutex_lock(&posts_mutex);
    bool is_first = g_queue_is_empty(&posts);
    g_queue_push_tail_link(&posts, &post->link);
    g_mutex_unlock(&posts_mutex);
    if (is_first)
        eventfd_write(posts_waker, 1);
}

static void run_work(uv_work_t *request)
{
    Work *work = (Work *)request;
    work->work(work->data);
}

static void finish_work(uv_work_t *request, G_GNUC_UNUSED int status)
{
    g_autofree Work *work = (Work *)request;
    if (work->done)
        call(work->done, work->data);
}

void loop_work(Callback work, Callback done, void *data)
{
    Work *job = g_new(Work, 1);
    *job = (Work){ .work = work, .done = done, .data = data };
    uv_queue_work(&loop, &job->request, run_work, finish_work);
}

static void join_thread(void *data)
{
    Work *job = data;
    g_thread_join(job->thread);
    loop_unref();
    finish_work(&job->request, 0);
}

static void *run_thread(void *data)
{
    run_work(data);
    loop_post(join_thread, data);
    return NULL;
}

void loop_work_at_once(Callback work, Callback done, void *data)
{
    Work *job = g_new(Work, 1);
    *job = (Work){ .work = work, .done = done, .data = data };
    job->thread = g_thread_try_new("work", run_thread, job, NULL);
    /* At the limit on threads, waiting for a worker is better than failing. */
    if (job->thread)
        loop_ref();
    else
        uv_queue_work(&loop, &job->request, run_work, finish_work);
}

Timer *timer_new(Callback callback, void *data)
{
    Timer *timer = g_new(Timer, 1);
    *timer = (Timer){ .callback = callback, .data = data };
    uv_timer_init(&loop, &timer->handle);
    return timer;
}

/* Thousands may fall due together, so they join those that are run in slices. */
static void fire_timer(uv_timer_t *handle)
{
    timer_start((Timer *)handle, 0);
}

static void run_due_timers(uv_idle_t *runner)
{
    turn++;
    int64_t end = loop_slice_end();
    /* Under a flood of requests a turn takes milliseconds. With one slice a turn, the timers of
     * leases and checks would fall behind without end, so late ones get half of the loop. */
    Timer *timer = g_queue_peek_head(&due);
    if (timer && turn - timer->due_turn > LATE_AFTER_TURNS)
        end += turn_cpu_so_far_us();
    while ((timer = g_queue_peek_head(&due)) && timer->due_turn < turn) {
        timer_stop(timer);
        call(timer->callback, timer->data);
        if (loop_slice_is_over(end))
            break;
    }
    if (g_queue_is_empty(&due))
        uv_idle_stop(runner);
}

void timer_start(Timer *timer, int64_t delay)
{
    timer_stop(timer);
    if (delay > 0) {
        uv_update_time(&loop);
        uv_timer_start(&timer->handle, fire_timer, (uint64_t)delay, 0);
        return;
    }
    timer->link.data = timer;
    timer->due_turn = turn;
    g_queue_push_tail_link(&due, &timer->link);
    if (!uv_is_closing((uv_handle_t *)&due_runner))
        uv_idle_start(&due_runner, run_due_timers);
}

void timer_start_at(Timer *timer, int64_t time)
{
    timer_start(timer, time - loop_now());
}

void timer_ensure(Timer *timer, int64_t delay)
{
    if (!timer_is_running(timer))
        timer_start(timer, delay);
}

void timer_stop(Timer *timer)
{
    uv_timer_stop(&timer->handle);
    if (timer->link.data)
        g_queue_unlink(&due, &timer->link);
    timer->link.data = NULL;
}

bool timer_is_running(const Timer *timer)
{
    return timer->link.data || uv_is_active((const uv_handle_t *)&timer->handle);
}

void timer_free(Timer *timer)
{
    if (!timer)
        return;
    timer_stop(timer);
    uv_close((uv_handle_t *)timer, free_handle);
}

static void fire_poller(uv_poll_t *handle, int status, int events)
{
    Poller *poller = (Poller *)handle;
    /* libuv stops polling at an error, which for a datagram socket is a passing one. */
    if (status < 0)
        poller_set(poller, poller->events);
    turn_enter(poller->callback);
    poller->callback(status < 0 ? poller->events : (unsigned)events, poller->data);
}

Poller *poller_new(int fd, unsigned events, PollerCallback callback, void *data)
{
    Poller *poller = g_new(Poller, 1);
    *poller = (Poller){ .callback = callback, .data = data };
    int result = uv_poll_init(&loop, &poller->handle, fd);
    if (result < 0)
        g_error("cannot watch descriptor %d: %s", fd, uv_strerror(result));
    poller_set(poller, events);
    return poller;
}

void poller_set(Poller *poller, unsigned events)
{
    if (events == poller->events && uv_is_active((uv_handle_t *)poller))
        return;
    poller->events = events;
    uv_poll_start(&poller->handle, (int)events, fire_poller);
}

void poller_free(Poller *poller)
{
    if (poller)
        uv_close((uv_handle_t *)poller, free_handle);
}

static void fire_signal_watch(uv_signal_t *handle, int number)
{
    SignalWatch *watch = (SignalWatch *)handle;
    turn_enter(watch->callback);
    watch->callback(number, watch->data);
}

SignalWatch *signal_watch_new(int number, void (*callback)(int number, void *data), void *data)
{
    SignalWatch *watch = g_new(SignalWatch, 1);
    *watch = (SignalWatch){ .callback = callback, .data = data };
    uv_signal_init(&loop, &watch->handle);
    uv_signal_start(&watch->handle, fire_signal_watch, number);
    return watch;
}

void signal_watch_free(SignalWatch *watch)
{
    if (watch)
        uv_close((uv_handle_t *)watch, free_handle);
}
