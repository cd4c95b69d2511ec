#include "check.h"

#include <string.h>
#include <zkside/base/countdown.h>
#include <zkside/base/text.h>

#include "probe.h"

/* A new check probes at once. When many start together, their first probes are this far apart. */
#define FIRST_PROBE_GAP_US 500
/* A check's phase is the point in its interval at which it probes. Waking up with cold caches costs
 * more than a probe does, so a few checks share each phase. */
#define CHECKS_PER_PHASE 4

#define TTL_ADVICE                                                                                 \
    "Have the program call \"zkside heartbeat\" or PUT /v1/local/{key}/heartbeat several times "   \
    "per TTL, reporting no failure."

struct Check {
    ProbeTarget target;
    char *description;
    Verdict verdict;
    ProbeOutcome outcome;
    char *summary, *output;
    int64_t probed_at;
    uint64_t passes, failures;

    Callback observed;
    void *data;
    ServiceSpec *service; /* keeps `target` valid */
    char *advertised;
    TlsContext *tls; /* keeps its files parsed between probes */
    Timer *timer;    /* starts the next probe; NULL for a ttl check */
    Countdown *ttl;  /* NULL for any other */
    Probe *probe;
    double phase;
    int64_t due, eager_until;
};

static bool is_ttl(const Check *check)
{
    return check->target.check->kind == CHECK_TTL;
}

static void record(Check *check, const ProbeResult *result)
{
    const CheckSpec *spec = check->target.check;
    text_replace(&check->summary, g_strdup(result->summary));
    text_replace(&check->output, g_strdup(result->output));
    check->outcome = result->outcome;
    check->probed_at = loop_now();
    log_debug("%s: probed: %s", check->service->key, result->summary);

    if (result->outcome == PROBE_PASSED) {
        check->passes++;
    } else if (result->outcome != PROBE_NOT_RUN) {
        check->failures++;
    } else {
        static LogLimit limit;
        log_limited(&limit, LOG_LEVEL_WARNING, "%s keeps its last verdict, since %s",
                    check->service->key, result->summary);
    }
    /* A ttl check acts on each result. The TTL already allows for missed heartbeats, and one that
     * reports a failure comes from the service itself. */
    verdict_observe(&check->verdict, result->outcome, is_ttl(check) ? 1 : spec->rise,
                    is_ttl(check) ? 1 : spec->fall);
}

static void on_probed(const ProbeResult *result, void *data)
{
    Check *check = data;
    check->probe = NULL;
    record(check, result);

    int64_t now = loop_now();
    int64_t interval = check->target.check->interval;
    if (!check->verdict.has_passed && now < check->eager_until)
        interval = MIN(interval, EAGER_INTERVAL);
    /* Counted from the probe's start, so one that took a whole interval is followed at once. */
    check->due = MAX(now, schedule_next(check->due, interval, check->phase));
    timer_start(check->timer, check->due - now);
    check->observed(check->data);
}

static void on_due(void *data)
{
    Check *check = data;
    check->due = MAX(check->due, loop_now());
    check->probe = probe_start(&check->target, on_probed, check);
}

static void on_silence(void *data)
{
    Check *check = data;
    g_autofree char *ttl = duration_format(check->target.check->ttl);
    g_autofree char *summary = g_strdup_printf("no heartbeat for %s", ttl);
    record(check, &(ProbeResult){ PROBE_TIMED_OUT, summary, "" });
    check->observed(check->data);
}

bool check_heartbeat(Check *check, bool passed, const char *note)
{
    if (!is_ttl(check))
        return false;
    g_autofree char *output =
        note ? g_utf8_make_valid(note, (gssize)strnlen(note, PROBE_MAX_OUTPUT)) : g_strdup("");
    record(check, &(ProbeResult){ passed ? PROBE_PASSED : PROBE_REFUSED,
                                  passed ? "heartbeat received" : "the service reported a failure",
                                  output });
    countdown_start(check->ttl, check->target.check->ttl);
    return true;
}

static int64_t first_probe_delay(void)
{
    static int64_t next_free_us;
    int64_t now = loop_now();
    int64_t slot_us = MAX(next_free_us, now * 1000);
    next_free_us = slot_us + FIRST_PROBE_GAP_US;
    return slot_us / 1000 - now;
}

static char *describe(const Check *check)
{
    if (!is_ttl(check))
        return probe_kind(check->target.check->kind)->describe(&check->target);
    g_autofree char *ttl = duration_format(check->target.check->ttl);
    return g_strdup_printf("a heartbeat every %s", ttl);
}

Check *check_new(ServiceSpec *service, const CheckSpec *spec, const char *advertised,
                 Callback observed, void *data)
{
    static uint32_t created;
    Check *check = g_new0(Check, 1);
    check->service = service_spec_ref(service);
    check->advertised = g_strdup(advertised);
    check->target = (ProbeTarget){ spec, service, check->advertised };
    check->description = describe(check);
    check->observed = observed;
    check->data = data;
    check->summary = g_strdup(is_ttl(check) ? "no heartbeat yet" : "not probed yet");
    check->output = g_strdup("");
    check->tls = probe_target_tls(&check->target);
    check->phase = schedule_phase(created++ / CHECKS_PER_PHASE);
    check->eager_until = loop_now() + EAGER_PERIOD;
    if (is_ttl(check)) {
        check->ttl = countdown_new(on_silence, check);
        countdown_start(check->ttl, spec->ttl);
    } else {
        check->timer = timer_new(on_due, check);
        timer_start(check->timer, first_probe_delay());
    }
    return check;
}

void check_free(Check *check)
{
    g_clear_pointer(&check->probe, probe_cancel);
    g_clear_pointer(&check->tls, tls_context_release);
    g_clear_pointer(&check->ttl, countdown_free);
    timer_free(check->timer);
    service_spec_unref(check->service);
    g_free(check->advertised);
    g_free(check->description);
    g_free(check->summary);
    g_free(check->output);
    g_free(check);
}

bool check_matches(const Check *check, const ServiceSpec *service, const CheckSpec *spec,
                   const char *advertised)
{
    if (!check_spec_equal(check->target.check, spec))
        return false;
    /* A command is told the service's endpoint. */
    if (spec->kind == CHECK_COMMAND && (service->port != check->service->port ||
                                        !g_str_equal(service->name, check->service->name)))
        return false;
    return is_ttl(check) || spec->host || g_str_equal(check->advertised, advertised);
}

CheckStatus check_status(const Check *check)
{
    return (CheckStatus){
        .spec = check->target.check,
        .target = check->description,
        .up = check->verdict.up,
        .outcome = check->outcome,
        .streak = check->verdict.streak,
        .summary = check->summary,
        .advice = is_ttl(check) ? TTL_ADVICE : probe_kind(check->target.check->kind)->advice,
        .output = check->output,
        .probed_at = check->probed_at,
        .passes = check->passes,
        .failures = check->failures,
        .has_passed = check->verdict.has_passed,
    };
}

Verdict check_verdict(const Check *check)
{
    return check->verdict;
}

void check_set_verdict(Check *check, Verdict verdict)
{
    check->verdict = verdict;
}
