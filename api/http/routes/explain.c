/* GET /v1/explain/{name} and GET /v1/doctor. */
#include <zkside/diagnosis.h>

#include "api/http/server/reply.h"
#include "api/http/server/waiting.h"
#include "lookup_query.h"
#include "routes.h"

#define DOCTOR_PATIENCE MINUTES(2)

typedef struct {
    Request *request;
    ExplainJob *job;
} Explaining;

static void reply_explanation(void *data)
{
    const Explaining *explaining = data;
    g_autoptr(cJSON) report =
        explain_job_report(explaining->job, request_is_trusted(explaining->request));
    reply_json(explaining->request, 200, report);
}

static void on_explain_timeout(G_GNUC_UNUSED Request *request, void *data)
{
    reply_explanation(data);
}

static void on_explain_ended(G_GNUC_UNUSED bool answered, void *data)
{
    Explaining *explaining = data;
    explain_job_free(explaining->job);
    g_free(explaining);
}

static void get_explanation(Request *request, Agent *agent)
{
    static const ParkHandlers handlers = { on_explain_timeout, on_explain_ended };
    const char *subject = lookup_name(request, request_subject(request));
    if (!subject)
        return;
    Explaining *explaining = g_new0(Explaining, 1);
    if (!request_park(request, EXPLAIN_TIMEOUT_MS, &handlers, explaining)) {
        g_free(explaining);
        return;
    }
    explaining->request = request;
    explaining->job = explain_job_new(agent, subject, reply_explanation, explaining);
    if (explain_job_is_ready(explaining->job))
        reply_explanation(explaining);
}

typedef struct {
    Request *request;
    DoctorJob *job;
} Examining;

static void on_examined(const cJSON *report, const GError *error, void *data)
{
    const Examining *examining = data;
    if (error)
        reply_error(examining->request, error);
    else
        reply_json(examining->request, 200, report);
}

static void on_doctor_timeout(Request *request, G_GNUC_UNUSED void *data)
{
    reply_problem(
        request, ERROR_UNAVAILABLE,
        "the registry was not read within 2 minutes, or the agent is stopping; try again");
}

static void on_doctor_ended(G_GNUC_UNUSED bool answered, void *data)
{
    Examining *examining = data;
    g_clear_pointer(&examining->job, doctor_job_free);
    g_free(examining);
}

static void get_diagnosis(Request *request, Agent *agent)
{
    static const ParkHandlers handlers = { on_doctor_timeout, on_doctor_ended };
    Examining *examining = g_new0(Examining, 1);
    if (!request_park(request, DOCTOR_PATIENCE, &handlers, examining)) {
        g_free(examining);
        return;
    }
    g_autoptr(GError) error = NULL;
    examining->request = request;
    examining->job = doctor_job_new(agent, on_examined, examining, &error);
    if (!examining->job)
        reply_error(request, error);
}

const Route routes_explain[] = {
    { "GET", "/v1/explain/{name}", ACCESS_READ, NULL, get_explanation },
    { "GET", "/v1/doctor", ACCESS_READ, NULL, get_diagnosis },
    { 0 },
};
