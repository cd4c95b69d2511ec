/* When `zkside watch` writes its files and runs its command. A round does both. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Changes that arrive within this of the first share its round. */
#define PACE_GATHER_MS 100
#define PACE_LONGEST_RETRY_MS 15000
#define PACE_NEVER INT64_MAX

/* Starts zeroed, but for `interval`. */
typedef struct {
    int64_t interval; /* the least time from the end of one round to the start of the next */
    bool running, changed, has_run;
    int64_t changed_at, ended_at;
    unsigned failures;
} Pace;

void pace_note_change(Pace *pace, int64_t now);
/* When the next round is to start, or PACE_NEVER. */
int64_t pace_due(const Pace *pace);
void pace_begin(Pace *pace);

typedef enum {
    ROUND_NEEDLESS, /* it found nothing to do, so it delays no other */
    ROUND_DONE,
    ROUND_FAILED
} RoundResult;

void pace_end(Pace *pace, RoundResult result, int64_t now);
