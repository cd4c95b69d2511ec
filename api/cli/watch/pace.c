#include "pace.h"

#include <zkside/base/duration.h>

#define SHORTEST_RETRY_MS 250

void round_pace_note_change(RoundPace *pace, int64_t now)
{
    if (!pace->changed)
        pace->changed_at = now;
    pace->changed = true;
}

int64_t round_pace_due(const RoundPace *pace)
{
    if (pace->running)
        return PACE_NEVER;
    int64_t due = PACE_NEVER;
    if (pace->failures > 0)
        due = pace->ended_at + duration_backoff(MAX(pace->interval, SHORTEST_RETRY_MS),
                                                PACE_LONGEST_RETRY_MS, pace->failures - 1, 1);
    /* A change does not wait out the back-off: it may be what mends the failure. */
    if (pace->changed)
        due = MIN(due, pace->changed_at + (pace->has_run ? PACE_GATHER_MS : 0));
    return pace->has_run ? MAX(due, pace->ended_at + pace->interval) : due;
}

void round_pace_begin(RoundPace *pace)
{
    pace->running = true;
    pace->changed = false;
}

void round_pace_end(RoundPace *pace, RoundResult result, int64_t now)
{
    pace->running = false;
    pace->failures = result == ROUND_FAILED ? pace->failures + 1 : 0;
    if (result != ROUND_NEEDLESS || !pace->has_run)
        pace->ended_at = result == ROUND_NEEDLESS ? now - pace->interval : now;
    pace->has_run = true;
}
