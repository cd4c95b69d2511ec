/* What is known of one suspect, and when to probe it. No I/O.
 *
 * A suspect is an instance that callers see, but that may be dead: a caller has reported that it
 * could not reach it, or it is only retained from before an outage. A TCP probe decides. While the
 * last probe has failed the instance is avoided, which means that it gets no traffic as long as its
 * service has another.
 *
 *   State      Event                           Next state
 *   unprobed   a probe passes                  answering
 *   unprobed   a probe fails, or is presumed   avoided
 *   answering  a probe fails                   avoided
 *   avoided    a probe passes                  answering
 *   any        the agent could not probe       the same, and it is probed again
 *   answering  listed, and not reported again  no suspect
 *   any        callers see it no more          no suspect
 */
#pragma once

#include <zkside/health.h>

/* Starts zeroed. */
typedef struct {
    bool reported; /* and no probe has ended since */
    bool retained;
    bool probed; /* a probe has given a verdict */
    bool avoided;
    unsigned failures; /* of probes, in a row */
} Suspicion;

/* Probes that are due wait in one of three queues, each with a rate limit of its own. So a stream
 * of false reports cannot keep a recovered instance out, and one large retained service cannot
 * delay the verdicts on the next. */
typedef enum {
    PROBES_REPORTED,
    PROBES_FIRST,
    PROBES_REPEATED,
    PROBES_QUEUE_COUNT
} ProbeQueueKind;

ProbeQueueKind suspicion_queue(const Suspicion *suspicion);
/* Whether an instance that callers still see needs another probe. */
bool suspicion_lasts(const Suspicion *suspicion);
/* Takes the result of a probe, and returns when the next is due. `random` is in [0, 1). */
int64_t suspicion_observe(Suspicion *suspicion, ProbeOutcome outcome, int64_t now, double random);

/* The rate limit of one queue. Starts zeroed. */
typedef struct {
    int64_t paid_until;
} ProbeRate;

/* 0 if a probe may start, which is then counted. Otherwise how long to wait. */
int64_t probe_rate_take(ProbeRate *rate, int64_t now);
