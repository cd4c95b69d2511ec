#include "explain.h"

static void step_free(void *data)
{
    ExplainStep *step = data;
    g_free(step->detail);
    g_free(step->fix);
    g_free(step->output);
    g_free(step);
}

GPtrArray *step_list_new(void)
{
    return g_ptr_array_new_with_free_func(step_free);
}

ExplainStep *step_add(GPtrArray *steps, const char *name, StepStatus status, const char *fix,
                      const char *format, ...)
{
    ExplainStep *step = g_new(ExplainStep, 1);
    *step = (ExplainStep){ .name = name, .status = status, .fix = g_strdup(fix) };
    va_list arguments;
    va_start(arguments, format);
    step->detail = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_ptr_array_add(steps, step);
    return step;
}

void step_add_ensemble(GPtrArray *steps, const EnsembleFault *fault, bool suffers)
{
    if (fault)
        step_add(steps, "ensemble", suffers ? STEP_FAILED : STEP_WARNING, fault->fix, "%s",
                 fault->detail);
}

void step_add_connection(GPtrArray *steps, const ZkStatus *status, const ZooKeeperConfig *config,
                         StepStatus when_down)
{
    if (!status)
        step_add(steps, "connection", STEP_SKIPPED, NULL, "none is open, since none is needed yet");
    else if (status->connected)
        step_add(steps, "connection", STEP_OK, NULL, "connected to %s", status->server);
    else
        step_add(steps, "connection", when_down,
                 "Unless that names the cause, check zookeeper.connect, the network, and that the "
                 "ensemble has a quorum. The agent keeps trying.",
                 "not connected to %s: %s", config->connect,
                 status->problem ? status->problem : "connecting");
}

const ExplainStep *step_first_failure(const GPtrArray *steps)
{
    for (unsigned i = 0; i < steps->len; i++) {
        const ExplainStep *step = steps->pdata[i];
        if (step->status == STEP_FAILED)
            return step;
    }
    return NULL;
}
