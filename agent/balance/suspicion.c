#include "suspicion.h"

#include <zkside/base/duration.h>

#define SHORTEST_INTERVAL 250
#define FIRST_FAILED_INTERVAL 500
#define LONGEST_INTERVAL SECONDS(5)
#define RETAINED_INTERVAL SECONDS(1)
#define PROBES_PER_SECOND 100
/* This also bounds the sockets in use. */
#define PROBE_BURST 100

ProbeQueueKind suspicion_queue(const Suspicion *suspicion)
{
    if (suspicion->reported)
        return PROBES_REPORTED;
    return suspicion->probed ? PROBES_REPEATED : PROBES_FIRST;
}

bool suspicion_lasts(const Suspicion *suspicion)
{
    return suspicion->retained || suspicion->reported || suspicion->avoided;
}

int64_t suspicion_observe(Suspicion *suspicion, ProbeOutcome outcome, int64_t now, double random)
{
    /* The agent's own want of descriptors says nothing about the instance. */
    if (outcome == PROBE_NOT_RUN)
        return now + SHORTEST_INTERVAL;

    suspicion->probed = true;
    suspicion->reported = false;
    suspicion->avoided = outcome != PROBE_PASSED;
    if (suspicion->avoided)
        return now + duration_backoff(FIRST_FAILED_INTERVAL, LONGEST_INTERVAL,
                                      suspicion->failures++, random);
    suspicion->failures = 0;
    return now + (suspicion->retained ? RETAINED_INTERVAL : SHORTEST_INTERVAL);
}

int64_t probe_rate_take(ProbeRate *rate, int64_t now)
{
    const int64_t cost = SECONDS(1) / PROBES_PER_SECOND;
    int64_t paid_until = MAX(rate->paid_until, now) + cost;
    int64_t wait = paid_until - now - PROBE_BURST * cost;
    if (wait > 0)
        return wait;
    rate->paid_until = paid_until;
    return 0;
}
