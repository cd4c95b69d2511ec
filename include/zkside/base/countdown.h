/* A timeout for someone else: how long a service may take to answer, or to send a heartbeat.
 *
 * An ordinary timer goes on running while this process does not: while it is paused, swapped out
 * or starved of CPU. It then fires before the answer that waits in a socket has been read. A
 * countdown notices that it was woken late, and adds the lost time back. */
#pragma once

#include <zkside/base/loop.h>

typedef struct Countdown Countdown;

/* `expired` may free the countdown. */
Countdown *countdown_new(Callback expired, void *data);
/* Replaces any earlier start. */
void countdown_start(Countdown *countdown, int64_t duration);
/* How much time this process is known to have lost since the start. */
int64_t countdown_lost_time(const Countdown *countdown);
void countdown_free(Countdown *countdown);
