/* A host's addresses are tried in order. The next attempt starts when those before it have failed
 * or used up their share of the timeout, and the first pass ends the probe. An attempt that
 * finishes only starts the probe's timer. Everything else happens in advance(), so that no kind is
 * stopped from inside its own callback. */
#include "probe.h"

#include <zkside/base/countdown.h>
#include <zkside/base/duration.h>
#include <zkside/base/resolver.h>

#define MAX_ADDRESSES 8
/* If the agent lost this much time during a probe, a failure may be its own doing: the server may
 * have hung up on a connection that sent nothing. */
#define LOST_TIME_EXCUSE_MS 1000

struct Probe {
    ProbeTarget target;
    const ProbeKind *kind;
    CheckSpec own_check; /* of probe_connect() */
    ProbeDone done;
    void *data;
    Timer *timer;
    Countdown *timeout;
    Lookup *lookup;
    int64_t deadline; /* only for sharing the timeout among the addresses */
    int64_t next_attempt_at;
    size_t count, started; /* of addresses, and of attempts */
    Attempt attempts[MAX_ADDRESSES];
};

static const ProbeKind *const kinds[CHECK_KIND_COUNT] = {
    [CHECK_HTTP] = &probe_kind_http,
    [CHECK_TCP] = &probe_kind_tcp,
    [CHECK_GRPC] = &probe_kind_grpc,
    [CHECK_COMMAND] = &probe_kind_command,
};

static const ProbeOutcome outcomes[] = {
    [ATTEMPT_UNREACHABLE] = PROBE_FAILED, [ATTEMPT_REFUSED] = PROBE_REFUSED,
    [ATTEMPT_NOT_RUN] = PROBE_NOT_RUN,    [ATTEMPT_TIMED_OUT] = PROBE_TIMED_OUT,
    [ATTEMPT_FAILED] = PROBE_FAILED,      [ATTEMPT_PASSED] = PROBE_PASSED,
};

const ProbeKind *probe_kind(CheckKind kind)
{
    return kinds[kind];
}

const char *probe_outcome_name(ProbeOutcome outcome)
{
    static const char *const names[] = {
        [PROBE_NONE] = "none",           [PROBE_PASSED] = "passed", [PROBE_REFUSED] = "refused",
        [PROBE_TIMED_OUT] = "timed_out", [PROBE_FAILED] = "failed", [PROBE_NOT_RUN] = "not_run",
    };
    return names[outcome];
}

void probe_cancel(Probe *probe)
{
    for (size_t i = 0; i < probe->started; i++) {
        Attempt *attempt = &probe->attempts[i];
        g_clear_pointer(&attempt->state, probe->kind->stop);
        if (attempt->output)
            g_string_free(attempt->output, true);
        g_free(attempt->summary);
    }
    g_clear_pointer(&probe->lookup, lookup_cancel);
    timer_free(probe->timer);
    countdown_free(probe->timeout);
    g_free(probe->own_check.host);
    g_free(probe);
}

static Attempt *add_attempt(Probe *probe)
{
    Attempt *attempt = &probe->attempts[probe->started++];
    attempt->target = &probe->target;
    attempt->finished = probe->timer;
    return attempt;
}

static void report(Probe *probe, const Attempt *attempt)
{
    const GString *bytes = attempt->output;
    g_autofree char *summary = g_strdup(attempt->summary);
    g_autofree char *output = bytes ? g_utf8_make_valid(bytes->str, (gssize)bytes->len) : NULL;
    ProbeResult result = { outcomes[attempt->end], summary, output ? g_strchomp(output) : "" };
    if (result.outcome == PROBE_FAILED &&
        countdown_lost_time(probe->timeout) >= LOST_TIME_EXCUSE_MS)
        result = (ProbeResult){ PROBE_NOT_RUN, "the agent was held up during the probe", "" };
    ProbeDone done = probe->done;
    void *data = probe->data;
    probe_cancel(probe);
    done(&result, data);
}

static void on_timeout(void *data)
{
    Probe *probe = data;
    g_autofree char *timeout = duration_format(probe->target.check->timeout);
    if (probe->started == 0)
        attempt_finish(add_attempt(probe), ATTEMPT_TIMED_OUT,
                       "the host's name was not resolved within %s", timeout);
    for (size_t i = 0; i < probe->started; i++) {
        if (probe->attempts[i].state && probe->kind->conclude)
            probe->kind->conclude(probe->attempts[i].state);
        attempt_finish(&probe->attempts[i], ATTEMPT_TIMED_OUT, "timed out after %s", timeout);
    }
    g_clear_pointer(&probe->lookup, lookup_cancel);
    probe->count = probe->started;
}

static void start_next_attempt(Probe *probe, int64_t now)
{
    size_t next = probe->started;
    probe->next_attempt_at = now + (probe->deadline - now) / (int64_t)(probe->count - next);
    if (next + 1 < probe->count)
        timer_start_at(probe->timer, probe->next_attempt_at);
    probe->attempts[next].state = probe->kind->start(add_attempt(probe));
}

static void advance(void *data)
{
    Probe *probe = data;
    int64_t now = loop_now();
    const Attempt *best = NULL;
    bool waiting = probe->lookup && probe->started == 0;
    for (size_t i = 0; i < probe->started; i++) {
        Attempt *attempt = &probe->attempts[i];
        if (attempt->end == ATTEMPT_RUNNING)
            waiting = true;
        else
            g_clear_pointer(&attempt->state, probe->kind->stop);
        if (!best || attempt->end > best->end)
            best = attempt;
    }

    bool untried = probe->started < probe->count;
    if (best && (best->end == ATTEMPT_PASSED || (!waiting && !untried)))
        report(probe, best);
    else if (untried && (!waiting || now >= probe->next_attempt_at))
        start_next_attempt(probe, now);
    else if (untried)
        timer_start_at(probe->timer, probe->next_attempt_at);
}

static void on_resolved(const Resolution *resolution, void *data)
{
    Probe *probe = data;
    probe->lookup = NULL;
    if (resolution->count == 0) {
        attempt_finish_unprepared(add_attempt(probe), "the host's name cannot be resolved",
                                  resolution->failure);
        return;
    }
    probe->count = MIN(resolution->count, MAX_ADDRESSES);
    for (size_t i = 0; i < probe->count; i++) {
        probe->attempts[i].address = resolution->addresses[i];
        address_set_port(&probe->attempts[i].address, probe->target.check->port);
    }
    advance(probe);
}

static Probe *launch(Probe *probe, ProbeDone done, void *data)
{
    const CheckSpec *check = probe->target.check;
    int64_t now = loop_now();
    probe->kind = kinds[check->kind];
    probe->done = done;
    probe->data = data;
    probe->timer = timer_new(advance, probe);
    probe->timeout = countdown_new(on_timeout, probe);
    countdown_start(probe->timeout, check->timeout);
    probe->deadline = now + check->timeout;

    const char *host = probe_target_host(&probe->target);
    if (!probe->kind->connects || address_parse(host, check->port, &probe->attempts[0].address)) {
        probe->count = 1;
        start_next_attempt(probe, now);
    } else {
        probe->lookup = resolver_lookup(host, RESOLVE_CACHED, on_resolved, probe);
    }
    return probe;
}

Probe *probe_start(const ProbeTarget *target, ProbeDone done, void *data)
{
    Probe *probe = g_new0(Probe, 1);
    probe->target = *target;
    return launch(probe, done, data);
}

Probe *probe_connect(const char *host, uint16_t port, int64_t timeout, ProbeDone done, void *data)
{
    Probe *probe = g_new0(Probe, 1);
    probe->own_check =
        (CheckSpec){ .kind = CHECK_TCP, .host = g_strdup(host), .port = port, .timeout = timeout };
    probe->target.check = &probe->own_check;
    return launch(probe, done, data);
}
