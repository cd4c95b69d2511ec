#include "outlier.h"

#define MILLISECOND INT64_C(1000)
#define SECOND (1000 * MILLISECOND)

#define FAILURES_TO_EJECT 5
#define FAILURES_TO_RELAPSE 2
#define FIRST_EJECTION SECOND
#define LONGEST_EJECTION (30 * SECOND)
/* A failure after this much good service starts from the shortest ejection again. */
#define FORGIVEN_AFTER (60 * SECOND)
#define RECOVERY (5 * SECOND)
#define FIRST_SHARE 0.1

/* One or two requests without an answer may well be long polls. */
#define UNANSWERED_TO_COUNT 3
#define SILENCE_IN_LATENCIES 3
#define FROZEN_AFTER SECOND
#define FAR_SLOWER_FACTOR 5
#define FAR_SLOWER_MARGIN (5 * MILLISECOND)
#define PILE_FACTOR 2
#define LATENCY_SMOOTHING 8

void outlier_begin(Outlier *outlier, int64_t now)
{
    outlier->waiting++;
    if (outlier->unanswered++ == 0)
        outlier->silent_since = now;
    outlier->last_used = now;
}

static void add_latency(Outlier *outlier, int64_t took)
{
    int64_t moved = outlier->latency + (took - outlier->latency) / LATENCY_SMOOTHING;
    outlier->latency = MAX(outlier->latency ? moved : took, 1);
}

static bool is_recovering(const Outlier *outlier, int64_t now)
{
    return outlier->recovering_since != 0 && now < outlier->recovering_since + RECOVERY;
}

bool outlier_end(Outlier *outlier, TryOutcome outcome, int64_t began_at, int64_t now)
{
    outlier->waiting--;
    outlier->last_used = now;
    if (outcome == TRY_ABANDONED) {
        if (outlier->unanswered > 0 && began_at >= outlier->silent_since)
            outlier->unanswered--;
        /* Its answer would have taken at least as long as the caller waited. */
        if (outlier->latency != 0 && now - began_at > outlier->latency)
            add_latency(outlier, now - began_at);
        return false;
    }
    outlier->unanswered = 0;
    outlier->last_outcome = outcome;
    if (outcome == TRY_SUCCEEDED)
        add_latency(outlier, now - began_at);
    if (outcome == TRY_SUCCEEDED || outcome == TRY_REJECTED) {
        outlier->failures = 0;
        return false;
    }
    /* Requests that were under way when it was ejected say nothing new. */
    if (outlier->ejected || began_at < outlier->recovering_since)
        return false;
    if (++outlier->failures <
        (is_recovering(outlier, now) ? FAILURES_TO_RELAPSE : FAILURES_TO_EJECT))
        return false;
    outlier->failures = 0;
    return true;
}

int64_t outlier_eject(Outlier *outlier, int64_t now)
{
    if (now - outlier->recovering_since > FORGIVEN_AFTER)
        outlier->ejections = 0;
    outlier->ejected = true;
    outlier->ejected_for = outlier->last_outcome;
    int64_t duration = MIN(FIRST_EJECTION << outlier->ejections, LONGEST_EJECTION);
    if (duration < LONGEST_EJECTION)
        outlier->ejections++;
    return duration;
}

void outlier_readmit(Outlier *outlier, int64_t now)
{
    outlier->ejected = false;
    outlier->recovering_since = now;
    outlier->credit = 0;
}

bool outlier_takes_turn(Outlier *outlier, int64_t now)
{
    if (!is_recovering(outlier, now))
        return true;
    outlier->credit += MAX((double)(now - outlier->recovering_since) / RECOVERY, FIRST_SHARE);
    if (outlier->credit < 1)
        return false;
    outlier->credit -= 1;
    return true;
}

static int64_t silence(const Outlier *outlier, int64_t now)
{
    return outlier->unanswered >= UNANSWERED_TO_COUNT ? now - outlier->silent_since : 0;
}

bool outlier_lags(const Outlier *outlier, int64_t now)
{
    return outlier->waiting > 0 &&
           (outlier->latency > FAR_SLOWER_MARGIN ||
            silence(outlier, now) > SILENCE_IN_LATENCIES * outlier->latency);
}

bool outlier_is_backed_up(const Outlier *outlier, const Outlier *peer, double share, int64_t now)
{
    /* A peer that is quick because it turns requests down must not draw the traffic. */
    if (peer->latency == 0 || peer->last_outcome != TRY_SUCCEEDED ||
        outlier->waiting <= PILE_FACTOR * share * peer->waiting)
        return false;
    return silence(outlier, now) > SILENCE_IN_LATENCIES * MAX(outlier->latency, peer->latency) ||
           outlier->latency > FAR_SLOWER_FACTOR * peer->latency + FAR_SLOWER_MARGIN;
}

bool outlier_is_frozen(const Outlier *outlier, int64_t now)
{
    return silence(outlier, now) > FROZEN_AFTER;
}
