/* One run of a check. A host's addresses are tried in order: the next one starts when those before
 * it have failed or used up their share of the timeout, and the first pass ends the probe. Attempts
 * only record their result; all else happens in advance(), so no kind is stopped from inside its
 * own callback. */
#include "probe.h"

#include <errno.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>
#include <zkside/base/duration.h>
#include <zkside/base/resolver.h>

#define MAX_ADDRESSES 8
/* More than starting a command, reading a file or looking a name up needs at once. */
#define SPARE_DESCRIPTORS 8

struct Probe {
    ProbeTarget target;
    CheckSpec own_check; /* of probe_connect() */
    ProbeDone done;
    void *data;
    Timer *timer;
    Lookup *lookup;
    int64_t deadline, next_attempt_at;
    Attempt attempts[MAX_ADDRESSES];
    size_t count, started;
};

static const ProbeKind *const kinds[] = {
    [CHECK_HTTP] = &probe_kind_http, [CHECK_TCP] = &probe_kind_tcp,
    [CHECK_GRPC] = &probe_kind_grpc, [CHECK_COMMAND] = &probe_kind_command,
    [CHECK_TTL] = &probe_kind_ttl,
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

const char *probe_target_host(const ProbeTarget *target)
{
    return target->check->host ? target->check->host : target->advertised;
}

void attempt_finish(Attempt *attempt, AttemptEnd end, const char *format, ...)
{
    if (attempt->end != ATTEMPT_RUNNING)
        return;
    va_list arguments;
    va_start(arguments, format);
    attempt->summary = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    attempt->end = end;
    timer_start(attempt->probe->timer, 0);
}

static bool is_our_shortage(const Attempt *attempt, int number)
{
    /* With IPv4 this means no free source port; with IPv6, mostly that the host has no IPv6. */
    if (number == EADDRNOTAVAIL)
        return attempt->address.any.sa_family == AF_INET;
    return number == EMFILE || number == ENFILE || number == ENOMEM || number == ENOBUFS ||
           number == EAGAIN;
}

void attempt_finish_errno(Attempt *attempt, int number)
{
    if (number == ECONNREFUSED)
        attempt_finish(attempt, ATTEMPT_REFUSED, "connection refused");
    else if (is_our_shortage(attempt, number))
        attempt_finish(attempt, ATTEMPT_NOT_RUN, "the agent could not probe: %s",
                       g_strerror(number));
    else
        attempt_finish(attempt, ATTEMPT_UNREACHABLE, "cannot connect: %s", g_strerror(number));
}

/* 0, or the errno that says why the agent has no descriptors to spare. */
static int descriptor_shortage(void)
{
    int spares[SPARE_DESCRIPTORS];
    size_t count = 0;
    while (count < SPARE_DESCRIPTORS && (spares[count] = eventfd(0, EFD_CLOEXEC)) >= 0)
        count++;
    int shortage = count < SPARE_DESCRIPTORS ? errno : 0;
    while (count > 0)
        close(spares[--count]);
    return shortage;
}

void attempt_finish_unprepared(Attempt *attempt, const char *summary, const char *cause)
{
    attempt_add_output(attempt, cause, strlen(cause));
    int shortage = descriptor_shortage();
    if (shortage)
        attempt_finish_errno(attempt, shortage);
    else
        attempt_finish(attempt, ATTEMPT_FAILED, "%s", summary);
}

void attempt_add_output(Attempt *attempt, const char *bytes, size_t length)
{
    if (!attempt->output)
        attempt->output = g_string_new(NULL);
    size_t room = PROBE_MAX_OUTPUT - attempt->output->len;
    g_string_append_len(attempt->output, bytes, (gssize)MIN(length, room));
}

static void stop_attempt(Attempt *attempt)
{
    if (attempt->state)
        probe_kind(attempt->target->check->kind)->stop(attempt);
    attempt->state = NULL;
}

void probe_cancel(Probe *probe)
{
    for (size_t i = 0; i < probe->started; i++) {
        Attempt *attempt = &probe->attempts[i];
        stop_attempt(attempt);
        g_free(attempt->summary);
        if (attempt->output)
            g_string_free(attempt->output, true);
    }
    g_clear_pointer(&probe->lookup, lookup_cancel);
    timer_free(probe->timer);
    g_free(probe->own_check.host);
    g_free(probe);
}

static Attempt *add_attempt(Probe *probe)
{
    Attempt *attempt = &probe->attempts[probe->started++];
    attempt->probe = probe;
    attempt->target = &probe->target;
    return attempt;
}

static void report(Probe *probe, Attempt *attempt)
{
    const GString *bytes = attempt->output;
    g_autofree char *summary = g_steal_pointer(&attempt->summary);
    g_autofree char *output = bytes ? g_utf8_make_valid(bytes->str, (gssize)bytes->len) : NULL;
    ProbeResult result = { outcomes[attempt->end], summary, output ? g_strchomp(output) : "" };
    ProbeDone done = probe->done;
    void *data = probe->data;
    probe_cancel(probe);
    done(&result, data);
}

static void time_out(Probe *probe)
{
    g_autofree char *timeout = duration_format(probe->target.check->timeout);
    if (probe->started == 0)
        attempt_finish(add_attempt(probe), ATTEMPT_TIMED_OUT,
                       "the host's name was not resolved within %s", timeout);
    for (size_t i = 0; i < probe->started; i++)
        attempt_finish(&probe->attempts[i], ATTEMPT_TIMED_OUT, "timed out after %s", timeout);
    probe->count = probe->started;
}

static void start_next_attempt(Probe *probe, int64_t now)
{
    int64_t share = (probe->deadline - now) / (int64_t)(probe->count - probe->started);
    probe->next_attempt_at = now + share;
    timer_start(probe->timer, share);
    probe_kind(probe->target.check->kind)->start(add_attempt(probe));
}

static void advance(void *data)
{
    Probe *probe = data;
    int64_t now = loop_now();
    if (now >= probe->deadline)
        time_out(probe);

    Attempt *best = &probe->attempts[0];
    bool waiting = probe->lookup && probe->started == 0;
    for (size_t i = 0; i < probe->started; i++) {
        Attempt *attempt = &probe->attempts[i];
        waiting |= attempt->end == ATTEMPT_RUNNING;
        if (attempt->end != ATTEMPT_RUNNING)
            stop_attempt(attempt);
        if (attempt->end > best->end)
            best = attempt;
    }

    bool untried = probe->started < probe->count;
    if (best->end == ATTEMPT_PASSED || (!waiting && !untried))
        report(probe, best);
    else if (untried && (!waiting || now >= probe->next_attempt_at))
        start_next_attempt(probe, now);
    else
        timer_start(probe->timer, (untried ? probe->next_attempt_at : probe->deadline) - now);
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
    probe->done = done;
    probe->data = data;
    probe->timer = timer_new(advance, probe);
    probe->deadline = now + check->timeout;

    const char *host = probe_target_host(&probe->target);
    if (!probe_kind(check->kind)->connects ||
        address_parse(host, check->port, &probe->attempts[0].address)) {
        probe->count = 1;
        start_next_attempt(probe, now);
    } else {
        probe->lookup = resolver_lookup(host, RESOLVE_CACHED, on_resolved, probe);
        timer_start(probe->timer, check->timeout);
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
