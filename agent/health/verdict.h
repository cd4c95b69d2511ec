/* What probe results amount to. These are decisions with no I/O and no clock of their own.
 *
 * A check's verdict is up or down. `rise` and `fall` are its settings for how many results in a row
 * change that:
 *
 *   Verdict        Result              Next
 *   never passed   passed              up
 *   never passed   any failure         down
 *   up             refused             down
 *   up             another failure     down at the `fall`th in a row
 *   down           passed              up at the `rise`th in a row
 *   any            not run             unchanged
 *
 * A service passes while all its checks are up. One that keeps going down is flapping, and is
 * damped: it stays out until its checks have passed for a time that doubles with each fall. */
#pragma once

#include <zkside/base/duration.h>
#include <zkside/health.h>

/* A new service is probed this often until it passes, for long enough to see a JVM start. */
#define EAGER_INTERVAL 500
#define EAGER_PERIOD MINUTES(2)

/* Up to this many withdrawals count as restarts or bad luck. One more is flapping. */
#define FLAP_FREE_FALLS 3
#define FLAP_FIRST_DAMPING SECONDS(5)
#define FLAP_LONGEST_DAMPING MINUTES(1)
/* The count of withdrawals goes back to zero after passing for this long. */
#define FLAP_CALM MINUTES(2)

/* One check's standing. Zeroed, it is a new check, which its first pass brings up. */
typedef struct {
    bool up; /* may be set from the start, to keep a service listed until the first result */
    bool has_passed; /* from then on `rise` and `fall` apply */
    unsigned streak; /* results in a row that went against `up` */
} Verdict;

void verdict_observe(Verdict *verdict, ProbeOutcome outcome, unsigned rise, unsigned fall);
/* Adds a check to `others`, the state of the checks before it; begin with HEALTH_PASSING. */
HealthState verdict_combine(HealthState others, const Verdict *verdict);

/* A service's record of coming and going. Starts zeroed. */
typedef struct {
    bool passing; /* its checks are, whether or not it is damped */
    int64_t passing_since;
    unsigned falls; /* in a row, with no calm between them */
} Flapping;

/* The service's state, given that of its checks. */
HealthState flapping_observe(Flapping *flapping, HealthState checks, int64_t now);
/* For how long the checks must pass before the service is let back in; 0 unless it flaps. */
int64_t flapping_damping(const Flapping *flapping);

/* The first time after `after` that lies `phase` (in [0, 1)) of the way through an interval. Checks
 * with different phases stay apart however they started. */
int64_t schedule_next(int64_t after, int64_t interval, double phase);
/* The phase for the nth check. Any run of consecutive numbers covers the interval evenly. */
double schedule_phase(uint32_t number);
