#include "verdict.h"

void verdict_observe(Verdict *verdict, ProbeOutcome outcome, unsigned rise, unsigned fall)
{
    if (outcome == PROBE_NONE || outcome == PROBE_NOT_RUN)
        return;

    bool passed = outcome == PROBE_PASSED;
    bool decisive = !verdict->has_passed || outcome == PROBE_REFUSED;
    verdict->has_passed = verdict->has_passed || passed;
    verdict->streak = passed == verdict->up ? 0 : verdict->streak + 1;
    if (decisive || verdict->streak >= (verdict->up ? fall : rise)) {
        verdict->up = passed;
        verdict->streak = 0;
    }
}

HealthState verdict_combine(HealthState others, const Verdict *verdict)
{
    if (verdict->up || others == HEALTH_FAILING)
        return others;
    return verdict->has_passed ? HEALTH_FAILING : HEALTH_STARTING;
}

int64_t flapping_damping(const Flapping *flapping)
{
    if (flapping->falls <= FLAP_FREE_FALLS)
        return 0;
    unsigned doublings = MIN(flapping->falls - FLAP_FREE_FALLS - 1, 16);
    return MIN(FLAP_FIRST_DAMPING << doublings, FLAP_LONGEST_DAMPING);
}

HealthState flapping_observe(Flapping *flapping, HealthState checks, int64_t now)
{
    bool passing = checks == HEALTH_PASSING;
    if (flapping->passing && now - flapping->passing_since >= FLAP_CALM)
        flapping->falls = 0;
    if (flapping->passing && !passing)
        flapping->falls++;
    if (!flapping->passing && passing)
        flapping->passing_since = now;
    flapping->passing = passing;

    if (passing && now - flapping->passing_since < flapping_damping(flapping))
        return HEALTH_FLAPPING;
    return checks;
}

int64_t schedule_next(int64_t after, int64_t interval, double phase)
{
    int64_t slot = after - after % interval + (int64_t)(phase * (double)interval);
    return slot > after ? slot : slot + interval;
}

double schedule_phase(uint32_t number)
{
    /* The fractional part of the number times the golden ratio. */
    uint32_t fraction = number * UINT32_C(2654435769);
    return fraction / ((double)UINT32_MAX + 1);
}
