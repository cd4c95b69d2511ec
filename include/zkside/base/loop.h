/* The one event loop, which owns all state. Only loop_post() and loop_now() may be called from
 * other threads. Timers, pollers and signal watches may be freed inside their own callbacks. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

typedef void (*Callback)(void *data);

/* Long work yields to the loop after each slice, which bounds what it adds to a look-up. This is
 * when a slice that starts now ends; good only for loop_slice_is_over(). */
int64_t loop_slice_end(void);
bool loop_slice_is_over(int64_t end);

void loop_open(void);
/* Runs until loop_stop(); may be called again afterwards. */
void loop_run(void);
void loop_stop(void);
/* Finishes outstanding loop_work() and posts. Free timers and pollers first. */
void loop_close(void);
/* Between these two, loop_close() keeps the loop running. */
void loop_ref(void);
void loop_unref(void);

/* It counts on while the host is suspended, as ZooKeeper does with our sessions and leases. */
#define LOOP_CLOCK CLOCK_BOOTTIME
/* Monotonic milliseconds; every time and delay in zkside is in this unit unless named otherwise. */
int64_t loop_now(void);
int64_t loop_now_us(void);
/* Milliseconds since the epoch, for what is shown or stored. It can jump. */
int64_t loop_epoch_now(void);

/* Runs `callback` on the loop, on a later turn, in the order of posting. Dropped once closed. */
void loop_post(Callback callback, void *data);
/* Runs `work` on a worker thread, then `done` (if not NULL) on the loop. */
void loop_work(Callback work, Callback done, void *data);
/* Likewise on a thread of its own, for rare work that must not queue up behind the disk. */
void loop_work_at_once(Callback work, Callback done, void *data);

typedef struct Timer Timer;
Timer *timer_new(Callback callback, void *data);
/* Fires once, replacing any earlier start. A delay of 0 means after the next round of I/O, so a
 * callback can restart itself to do long work in slices. */
void timer_start(Timer *timer, int64_t delay);
/* As timer_start(), for a time on loop_now()'s clock, which may be past. */
void timer_start_at(Timer *timer, int64_t time);
/* As timer_start(), but leaves a timer that is already running alone: this coalesces work. */
void timer_ensure(Timer *timer, int64_t delay);
void timer_stop(Timer *timer);
bool timer_is_running(const Timer *timer);
void timer_free(Timer *timer);

typedef enum {
    POLLER_READ = 1,
    POLLER_WRITE = 2,
    POLLER_HANG_UP = 4
} PollerEvents;
/* An error on the descriptor reports every event that was asked for. */
typedef void (*PollerCallback)(unsigned events, void *data);

/* Watches a descriptor, which becomes non-blocking and stays the caller's to close, after
 * poller_free(). One poller per descriptor. */
typedef struct Poller Poller;
Poller *poller_new(int fd, unsigned events, PollerCallback callback, void *data);
void poller_set(Poller *poller, unsigned events);
void poller_free(Poller *poller);

typedef struct SignalWatch SignalWatch;
SignalWatch *signal_watch_new(int number, void (*callback)(int number, void *data), void *data);
void signal_watch_free(SignalWatch *watch);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Timer, timer_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SignalWatch, signal_watch_free)
