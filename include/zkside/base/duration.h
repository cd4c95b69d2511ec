/* Durations as people type them, and retry delays. All in milliseconds. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

#define SECONDS(n) (1000 * (int64_t)(n))
#define MINUTES(n) (SECONDS(n) * 60)
#define DAYS(n) (MINUTES(n) * 24 * 60)

/* Reads "250ms", "1.5s", "10m", "1h30m", "2d" or "0". Any other bare number is refused, since
 * Spring would read it as milliseconds and a shell user means seconds. */
bool duration_parse(const char *text, int64_t *duration);
/* The shortest text that duration_parse() reads back. The caller frees it. */
char *duration_format(int64_t duration);
/* For people: rounded down to the largest unit of which there are two, and at least to seconds. */
char *duration_format_age(int64_t age);

/* `first` doubled `attempt` times, capped at `longest`, then scaled to between a half and the
 * whole by `random` in [0, 1). */
int64_t duration_backoff(int64_t first, int64_t longest, unsigned attempt, double random);
