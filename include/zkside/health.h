/* The checks of one local service: runs their probes and decides whether it should get traffic. */
#pragma once

#include <zkside/base/loop.h>
#include <zkside/config.h>

typedef struct Health Health;

typedef enum {
    HEALTH_STARTING, /* no verdict yet, or it has never passed */
    HEALTH_PASSING,
    HEALTH_FAILING,
    HEALTH_FLAPPING, /* passing, but damped: kept out for having gone down too often */
} HealthState;

typedef enum {
    PROBE_NONE, /* not run yet */
    PROBE_PASSED,
    PROBE_REFUSED, /* nothing listens, or the service said so itself: withdraws at once */
    PROBE_TIMED_OUT,
    PROBE_FAILED,
    PROBE_NOT_RUN, /* the agent lacked descriptors, memory or time: no fault of the service */
} ProbeOutcome;

/* One word, as the API shows it. */
const char *probe_outcome_name(ProbeOutcome outcome);

/* Valid until the loop's next turn. */
typedef struct {
    const CheckSpec *spec;
    const char *target; /* what is probed, with no password */
    bool up;
    ProbeOutcome outcome; /* of the last probe */
    unsigned streak;      /* probes in a row that went against `up` */
    const char *summary;  /* such as "status 503"; safe to show to any caller */
    const char *advice;   /* what to do if it fails */
    const char *output;   /* capped; for trusted callers only */
    int64_t probed_at;    /* on loop_now()'s clock; 0 before the first */
    uint64_t passes, failures;
    bool has_passed; /* ever; until then one pass is enough, whatever `rise` says */
} CheckStatus;

/* Starts probing `address`, the advertised one. `saved` is NULL or from health_save(): checks that
 * are the same carry on from there, and a TTL starts afresh. `changed` is called whenever the state
 * changes, never from inside a health_ call. With no checks the state is HEALTH_PASSING. */
Health *health_new(ServiceSpec *spec, const char *address, const cJSON *saved, Callback changed,
                   void *data);
void health_free(Health *health);
/* Checks that are the same keep their state and schedule. A passing service whose endpoint stays
 * goes on passing until a new or changed check gives its first result. */
void health_update(Health *health, ServiceSpec *spec, const char *address);
cJSON *health_save(const Health *health);

HealthState health_state(const Health *health);
/* Why it is not passing, safe to show to any caller; NULL while it passes. */
const char *health_reason(const Health *health);

size_t health_check_count(const Health *health);
CheckStatus health_check(const Health *health, size_t position);

/* Feeds the `ttl` checks; false if there is none. `note` may be NULL. */
bool health_heartbeat(Health *health, bool passed, const char *note);
/* Forgets all verdicts and flapping, as for a new service: only a fresh pass counts. */
void health_restart(Health *health);

/* A single TCP connection attempt. `done` is called once, on a later turn, and frees the probe. */
typedef struct Probe Probe;
typedef struct {
    ProbeOutcome outcome;
    const char *summary;
    const char *output;
} ProbeResult;
typedef void (*ProbeDone)(const ProbeResult *result, void *data);

Probe *probe_connect(const char *host, uint16_t port, int64_t timeout, ProbeDone done, void *data);
void probe_cancel(Probe *probe);
