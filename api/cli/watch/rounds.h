/* Turns changes into rounds of writing the files and running the command, one at a time. */
#pragma once

#include "files.h"

/* Changes that arrive within this of the first share its round. */
#define PACE_GATHER_MS 100
#define PACE_LONGEST_RETRY_MS 15000
#define PACE_NEVER INT64_MAX

/* Decides when a round is due, with no I/O. Starts zeroed, but for `interval`. */
typedef struct {
    int64_t interval; /* the least time from the end of one round to the start of the next */
    bool running, changed, has_run;
    int64_t changed_at, ended_at;
    unsigned failures;
} RoundPace;

void round_pace_note_change(RoundPace *pace, int64_t now);
/* When the next round is to start, or PACE_NEVER. */
int64_t round_pace_due(const RoundPace *pace);
void round_pace_begin(RoundPace *pace);

typedef enum {
    ROUND_NEEDLESS, /* it found nothing to do, so it delays no other */
    ROUND_DONE,
    ROUND_FAILED
} RoundResult;

void round_pace_end(RoundPace *pace, RoundResult result, int64_t now);

typedef struct {
    WatchFiles *files;    /* borrowed; or NULL */
    char *const *command; /* or NULL */
    int64_t interval, timeout;
    bool once;
    /* Called after the round of `once`, or if the command cannot be started at all. */
    void (*finished)(int exit_code, const GError *error, void *data);
    void *data;
} RoundSettings;

typedef struct WatchRounds WatchRounds;

WatchRounds *watch_rounds_new(const RoundSettings *settings);
/* Kills a command that is still running. */
void watch_rounds_free(WatchRounds *rounds);
void watch_rounds_note_change(WatchRounds *rounds);
