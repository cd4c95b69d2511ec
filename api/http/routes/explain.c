/* GET /v1/explain/{name} and GET /v1/doctor. */
#include "api/http/render/diagnosis_json.h"
#include "routes.h"

#define DOCTOR_TIMEOUT MINUTES(2)
/* An explanation opens sockets and reads ZooKeeper, so callers with no token get only this many. */
#define MAX_OPEN_EXPLANATIONS 16

static unsigned open_explanations;

static void reply_explanation(Request *request, void *job)
{
    g_autoptr(Explanation) explanation = explain_job_report(job, request_is_trusted(request));
    g_autoptr(cJSON) json = explanation_json(explanation);
    reply_json(request, 200, json);
}

static void on_explained(void *pending)
{
    Request *request = pending_request(pending);
    if (request)
        reply_explanation(request, pending_work(pending));
}

static void free_open_explanation(void *job)
{
    open_explanations--;
    explain_job_free(job);
}

static void get_explanation(Request *request, void *agent)
{
    static const PendingKind trusted_kind = { .timed_out = reply_explanation,
                                              .free_work = (GDestroyNotify)explain_job_free };
    static const PendingKind open_kind = { .timed_out = reply_explanation,
                                           .free_work = free_open_explanation };
    const char *subject = lookup_name(request, request_subject(request));
    if (!subject)
        return;
    bool trusted = request_is_trusted(request);
    if (!trusted && open_explanations >= MAX_OPEN_EXPLANATIONS) {
        reply_problem(request, ERROR_LIMIT,
                      "%d explanations are being made for callers with no token, which is the "
                      "limit; try again, or use the Unix socket",
                      MAX_OPEN_EXPLANATIONS);
        return;
    }
    Pending *pending =
        pending_new(request, EXPLAIN_TIMEOUT_MS, trusted ? &trusted_kind : &open_kind);
    if (!pending)
        return;
    if (!trusted)
        open_explanations++;
    ExplainJob *job = explain_job_new(agent, subject, trusted, on_explained, pending);
    pending_set_work(pending, job);
    if (explain_job_is_ready(job))
        reply_explanation(request, job);
}

static void on_diagnosed(const DoctorReport *report, const GError *error, void *pending)
{
    Request *request = pending_request(pending);
    if (!request)
        return;
    if (error) {
        reply_error(request, error);
        return;
    }
    g_autoptr(cJSON) json = doctor_report_json(report);
    reply_json(request, 200, json);
}

static void on_doctor_timeout(Request *request, G_GNUC_UNUSED void *job)
{
    reply_problem(
        request, ERROR_UNAVAILABLE,
        "the registry was not read within 2 minutes, or the agent is stopping; try again");
}

static void get_diagnosis(Request *request, void *agent)
{
    static const PendingKind kind = { .timed_out = on_doctor_timeout,
                                      .free_work = (GDestroyNotify)doctor_job_free };
    Pending *pending = pending_new(request, DOCTOR_TIMEOUT, &kind);
    if (!pending)
        return;
    g_autoptr(GError) error = NULL;
    pending_set_work(pending, doctor_job_new(agent, NULL, request_is_trusted(request), on_diagnosed,
                                             pending, &error));
    if (error)
        reply_error(request, error);
}

const Route routes_explain[] = {
    { "GET", "/v1/explain/{name}", ACCESS_READ, NULL, get_explanation },
    { "GET", "/v1/doctor", ACCESS_READ, NULL, get_diagnosis },
    { 0 },
};
