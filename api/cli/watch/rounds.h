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
    int64_t interval, timeout;
    bool once;
} RoundFlags;
extern RoundFlags round_flags;

// clang-format off
#define ROUND_OPTIONS                                                                              \
    { "once", NULL, "Stop after the present state", .flag = &round_flags.once },                   \
    { "interval", "DURATION", "The least time between two batches (default: 1s)",                  \
      .duration = &round_flags.interval },                                                         \
    { "timeout", "DURATION", "Kill the program after this long; 0: never (default: 30s)",          \
      .duration = &round_flags.timeout }
// clang-format on

typedef struct WatchRounds WatchRounds;

/* Takes `files`. Either may be NULL. */
WatchRounds *watch_rounds_new(WatchFiles *files, char *const *command);
/* Kills a command that is still running. */
void watch_rounds_free(WatchRounds *rounds);
void watch_rounds_note_change(WatchRounds *rounds);

/* Runs the loop, and returns the exit code. It ends at a signal, after the round of --once, if the
 * command cannot be started at all, or at watch_rounds_finish(). */
int watch_rounds_run(WatchRounds *rounds, GError **error);
/* Only the first call counts. `error` may be NULL. */
void watch_rounds_finish(WatchRounds *rounds, int exit_code, const GError *error);
