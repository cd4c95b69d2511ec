/* Combines the verdicts of a service's checks (check.c) into one state, by the rules of verdict.h.
 */
#include "check.h"

#include <string.h>
#include <zkside/base/text.h>

struct Health {
    ServiceSpec *spec;
    char *address;
    GPtrArray *checks; /* Check, in the order of the spec */
    Flapping flapping;
    HealthState state;
    bool unannounced; /* the state has changed since `changed` was last called */
    char *reason;
    Timer *timer; /* announces a change made inside a call, or ends the damping */
    Callback changed;
    void *data;
};

static char *describe_fault(const Check *check)
{
    CheckStatus status = check_status(check);
    const char *kind = check_kind_name(status.spec->kind);
    if (status.outcome == PROBE_PASSED)
        return g_strdup_printf("%s check: recovering, %u of %u passes", kind, status.streak,
                               status.spec->rise);
    return g_strdup_printf("%s check: %s", kind, status.summary);
}

static char *describe_state(const Health *health, const Check *culprit)
{
    if (health->state == HEALTH_PASSING)
        return NULL;
    int64_t damping = flapping_damping(&health->flapping);
    if (damping == 0)
        return describe_fault(culprit);

    g_autofree char *fault = culprit ? describe_fault(culprit) : NULL;
    g_autofree char *duration = duration_format(damping);
    return g_strdup_printf("%s%sflapping: it went down %u times, so it must pass for %s to return",
                           fault ? fault : "", fault ? "; " : "", health->flapping.falls, duration);
}

/* Brings the state up to date with the checks and the clock. */
static void evaluate(Health *health)
{
    HealthState checks = HEALTH_PASSING;
    const Check *culprit = NULL;
    for (unsigned i = 0; i < health->checks->len; i++) {
        const Check *check = health->checks->pdata[i];
        Verdict verdict = check_verdict(check);
        HealthState combined = verdict_combine(checks, &verdict);
        if (combined != checks)
            culprit = check;
        checks = combined;
    }

    HealthState state = flapping_observe(&health->flapping, checks, loop_now());
    if (state != health->state)
        health->unannounced = true;
    health->state = state;
    text_replace(&health->reason, describe_state(health, culprit));
}

static void evaluate_and_announce(void *data)
{
    Health *health = data;
    evaluate(health);
    if (health->state == HEALTH_FLAPPING) {
        int64_t release = health->flapping.passing_since + flapping_damping(&health->flapping);
        timer_start_at(health->timer, release);
    }
    if (health->unannounced) {
        health->unannounced = false;
        health->changed(health->data);
    }
}

/* For changes made by the owner, who must not be re-entered. */
static void evaluate_and_announce_later(Health *health)
{
    evaluate(health);
    if (health->unannounced)
        timer_start(health->timer, 0);
}

static Check *take_matching(GPtrArray *checks, const Health *health, const CheckSpec *spec)
{
    for (unsigned i = 0; i < checks->len; i++) {
        if (check_matches(checks->pdata[i], health->spec, spec, health->address))
            return g_ptr_array_steal_index(checks, i);
    }
    return NULL;
}

/* Runs the spec's checks, keeping those that run already. With `trusted`, a new one counts as up
 * until its first result. */
static void start_checks(Health *health, bool trusted)
{
    g_autoptr(GPtrArray) running = health->checks;
    health->checks = g_ptr_array_new_with_free_func((GDestroyNotify)check_free);
    for (unsigned i = 0; i < health->spec->checks->len; i++) {
        const CheckSpec *spec = health->spec->checks->pdata[i];
        Check *check = running ? take_matching(running, health, spec) : NULL;
        if (!check) {
            check = check_new(health->spec, spec, health->address, evaluate_and_announce, health);
            check_set_verdict(check, (Verdict){ .up = trusted });
        }
        g_ptr_array_add(health->checks, check);
    }
}

/* A hash, since a command's arguments or a URL's query may hold a secret. */
static Index fingerprint(const Check *check)
{
    CheckStatus status = check_status(check);
    return index_from_hash(text_hash(status.target, strlen(status.target), status.spec->kind));
}

cJSON *health_save(const Health *health)
{
    cJSON *saved = cJSON_CreateArray();
    for (unsigned i = 0; i < health->checks->len; i++) {
        const Check *check = health->checks->pdata[i];
        Index id = fingerprint(check);
        Verdict verdict = check_verdict(check);
        cJSON *entry = json_append_object(saved);
        json_add_string(entry, "check", id.text);
        /* A restart must not let in a service that is being damped. */
        cJSON_AddBoolToObject(entry, "up", verdict.up && health->state != HEALTH_FLAPPING);
        cJSON_AddBoolToObject(entry, "has_passed", verdict.has_passed);
    }
    return saved;
}

static void restore(Check *check, const cJSON *saved)
{
    Index id = fingerprint(check);
    const cJSON *entry = NULL;
    cJSON_ArrayForEach(entry, saved) {
        if (g_strcmp0(json_get_string(entry, "check"), id.text) != 0)
            continue;
        /* Checks that differ only in what they expect share a fingerprint: the worst counts. */
        Verdict verdict = { .up = json_get_bool(entry, "up"),
                            .has_passed = json_get_bool(entry, "has_passed") };
        check_set_verdict(check, verdict);
        if (!verdict.up)
            return;
    }
}

Health *health_new(ServiceSpec *spec, const char *address, const cJSON *saved, Callback changed,
                   void *data)
{
    Health *health = g_new0(Health, 1);
    health->spec = service_spec_ref(spec);
    health->address = g_strdup(address);
    health->changed = changed;
    health->data = data;
    health->timer = timer_new(evaluate_and_announce, health);
    start_checks(health, false);
    for (unsigned i = 0; saved && i < health->checks->len; i++)
        restore(health->checks->pdata[i], saved);
    evaluate(health);
    health->unannounced = false;
    return health;
}

void health_free(Health *health)
{
    if (!health)
        return;
    g_ptr_array_unref(health->checks);
    timer_free(health->timer);
    service_spec_unref(health->spec);
    g_free(health->address);
    g_free(health->reason);
    g_free(health);
}

void health_update(Health *health, ServiceSpec *spec, const char *address)
{
    g_autoptr(ServiceSpec) old_spec = health->spec;
    g_autofree char *old_address = health->address;
    health->spec = service_spec_ref(spec);
    health->address = g_strdup(address);

    bool same_endpoint = spec->port == old_spec->port && g_str_equal(address, old_address);
    if (!same_endpoint)
        health->flapping = (Flapping){ 0 };
    start_checks(health, same_endpoint && health->state == HEALTH_PASSING);
    evaluate_and_announce_later(health);
}

void health_restart(Health *health)
{
    g_clear_pointer(&health->checks, g_ptr_array_unref);
    health->flapping = (Flapping){ 0 };
    start_checks(health, false);
    evaluate_and_announce_later(health);
}

bool health_heartbeat(Health *health, bool passed, const char *note)
{
    bool fed = false;
    for (unsigned i = 0; i < health->checks->len; i++) {
        if (check_heartbeat(health->checks->pdata[i], passed, note))
            fed = true;
    }
    evaluate_and_announce_later(health);
    return fed;
}

HealthState health_state(const Health *health)
{
    return health->state;
}

const char *health_reason(const Health *health)
{
    return health->reason;
}

size_t health_check_count(const Health *health)
{
    return health->checks->len;
}

CheckStatus health_check(const Health *health, size_t position)
{
    return check_status(health->checks->pdata[position]);
}
