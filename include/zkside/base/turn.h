/* Measures the loop's turns. A turn is all that the loop does between two looks at its sockets, so
 * it is how long a caller may have to wait before the agent notices it. */
#pragma once

#include <stdint.h>

#define TURN_BOUNDS 10

/* Of the buckets, in microseconds of CPU time. */
extern const int64_t turn_bounds_us[TURN_BOUNDS];

typedef struct {
    uint64_t buckets[TURN_BOUNDS + 1]; /* each with its own count alone */
    int64_t sum_us;
    int64_t recent_max_us; /* of this minute and the one before */
} TurnCounts;

TurnCounts turn_counts(void);
/* Of the present turn. It costs a system call. */
int64_t turn_cpu_so_far_us(void);

/* The loop is about to run `function`. The log of a long turn names the one that took longest. */
void turn_enter(const void *function);
/* The loop is about to look at its sockets. */
void turn_end(void);
