#include "loopback_probe.h"

static const char *const loopbacks[] = { "127.0.0.1", "::1" };

/* One attempt to connect. */
typedef struct {
    LoopbackProbe *owner;
    Probe *probe;
    ProbeOutcome outcome;
} Trial;

struct LoopbackProbe {
    Trial advertised, loopback[G_N_ELEMENTS(loopbacks)];
    unsigned pending;
    Callback done;
    void *data;
};

static void on_probed(const ProbeResult *result, void *data)
{
    Trial *trial = data;
    trial->probe = NULL;
    trial->outcome = result->outcome;
    if (--trial->owner->pending == 0)
        trial->owner->done(trial->owner->data);
}

static void start_trial(LoopbackProbe *probe, Trial *trial, const char *host, uint16_t port)
{
    trial->owner = probe;
    trial->probe = probe_connect(host, port, LOOPBACK_PROBE_TIMEOUT_MS, on_probed, trial);
    probe->pending++;
}

LoopbackProbe *loopback_probe_new(const char *advertised, uint16_t port, Callback done, void *data)
{
    LoopbackProbe *probe = g_new0(LoopbackProbe, 1);
    probe->done = done;
    probe->data = data;
    for (size_t i = 0; i < G_N_ELEMENTS(loopbacks); i++)
        start_trial(probe, &probe->loopback[i], loopbacks[i], port);
    /* Last, so that a program that starts listening everywhere meanwhile is not misjudged. */
    start_trial(probe, &probe->advertised, advertised, port);
    return probe;
}

void loopback_probe_free(LoopbackProbe *probe)
{
    g_clear_pointer(&probe->advertised.probe, probe_cancel);
    for (size_t i = 0; i < G_N_ELEMENTS(loopbacks); i++)
        g_clear_pointer(&probe->loopback[i].probe, probe_cancel);
    g_free(probe);
}

const char *loopback_probe_only_on(const LoopbackProbe *probe)
{
    for (size_t i = 0; i < G_N_ELEMENTS(loopbacks); i++) {
        if (probe->advertised.outcome == PROBE_REFUSED &&
            probe->loopback[i].outcome == PROBE_PASSED)
            return loopbacks[i];
    }
    return NULL;
}
