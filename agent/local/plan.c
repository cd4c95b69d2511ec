#include "plan.h"

#include <zkside/base/duration.h>

#define UNPACED_WRITES 3
#define FIRST_DELAY_MS 100
#define QUIET_MS SECONDS(3)
/* Keeps a host's refused calls to about 100 a second, however many services it has. */
#define REFUSAL_DELAY_PER_NODE_MS 15

static Step plan_new_node(const NodeFacts *facts)
{
    if (!facts->recorded)
        return STEP_RECORD;
    if (!facts->name_clear)
        return STEP_CHECK_NAME;
    return facts->observed == OBSERVED_EARLIER ? STEP_DELETE : STEP_CREATE;
}

Step plan_step(const NodeFacts *facts)
{
    if (facts->stale)
        return STEP_READ;
    if (facts->observed == OBSERVED_UNKNOWN)
        return facts->presumed_missing && facts->desired == DESIRED_PRESENT ? plan_new_node(facts)
                                                                            : STEP_READ;
    if (facts->observed == OBSERVED_FOREIGN)
        return STEP_REST;
    if (facts->desired == DESIRED_ABSENT)
        return facts->observed == OBSERVED_MISSING ? STEP_REST : STEP_DELETE;
    if (facts->observed == OBSERVED_WRONG)
        return STEP_UPDATE;
    if (facts->observed == OBSERVED_RIGHT || facts->desired == DESIRED_KEEP)
        return STEP_REST;
    return plan_new_node(facts);
}

void pace_note(WritePace *pace, bool refused, unsigned nodes, int64_t now, double random)
{
    if (now - pace->not_before > QUIET_MS)
        pace->attempts = 0;
    pace->attempts++;
    pace->not_before = now;
    if (refused) {
        int64_t longest = MAX(PACE_LONGEST_REPAIR_MS, (int64_t)nodes * REFUSAL_DELAY_PER_NODE_MS);
        pace->not_before += duration_backoff(FIRST_DELAY_MS, longest, pace->attempts - 1, random);
    } else if (pace->attempts > UNPACED_WRITES) {
        pace->not_before += duration_backoff(FIRST_DELAY_MS, PACE_LONGEST_REPAIR_MS,
                                             pace->attempts - UNPACED_WRITES - 1, random);
    }
}
