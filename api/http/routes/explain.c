/* GET /v1/explain/{name} and GET /v1/doctor. */
#include "api/http/render/local_json.h"
#include "routes.h"

#include <zkside/diagnosis.h>

#define DOCTOR_TIMEOUT MINUTES(2)
/* An explanation opens sockets and reads ZooKeeper, so callers with no token get only this many. */
#define MAX_OPEN_EXPLANATIONS 16
#define USUAL_FINDING_BYTES ((size_t)1000)

static unsigned open_explanations;

static void fill_step(cJSON *json, const ExplainStep *step)
{
    static const char *const statuses[] = {
        [STEP_OK] = "ok",
        [STEP_WARNING] = "warning",
        [STEP_FAILED] = "failed",
        [STEP_SKIPPED] = "skipped",
    };
    json_add_string(json, "step", step->name);
    json_add_string(json, "status", statuses[step->status]);
    json_add_string(json, "detail", step->detail);
    json_add_string(json, "fix", step->fix);
    if (step->output)
        json_add_string(json, "output", step->output);
}

static void add_steps(cJSON *json, const char *name, const GPtrArray *steps)
{
    cJSON *list = cJSON_AddArrayToObject(json, name);
    for (unsigned i = 0; i < steps->len; i++)
        fill_step(json_append_object(list), steps->pdata[i]);
}

static void add_problem(cJSON *json, const Explanation *explanation)
{
    if (!explanation->problem) {
        cJSON_AddNullToObject(json, "problem");
        return;
    }
    cJSON *problem = cJSON_AddObjectToObject(json, "problem");
    fill_step(problem, explanation->problem);
    if (explanation->problem_key)
        json_add_string(problem, "key", explanation->problem_key);
}

static cJSON *explanation_json(const Explanation *explanation)
{
    cJSON *json = cJSON_CreateObject();
    json_add_string(json, "name", explanation->name);
    cJSON *list = cJSON_AddArrayToObject(json, "local");
    for (unsigned i = 0; i < explanation->local->len; i++) {
        const LocalExplanation *local = &g_array_index(explanation->local, LocalExplanation, i);
        cJSON *entry = json_append_object(list);
        json_add_string(entry, "key", local->service.spec->key);
        json_add_string(entry, "state", local->service.state);
        add_steps(entry, "steps", local->steps);
        local_json_add_history(entry, &local->service);
    }
    json_add_count(json, "local_omitted", explanation->local_omitted);
    add_steps(json, "lookup", explanation->lookup);
    cJSON_AddBoolToObject(json, "listed", explanation->listed);
    add_problem(json, explanation);
    return json;
}

/* It walks the findings twice: for the problems, and then for the notes. */
typedef struct {
    DoctorJob *job; /* which owns the report */
    const DoctorReport *report;
    unsigned position;
    bool has_begun, at_notes, has_element;
} DoctorReply;

static void append_finding(GString *out, const Finding *finding)
{
    g_autoptr(cJSON) json = cJSON_CreateObject();
    json_add_string(json, "kind", finding->kind);
    json_add_string(json, "service", finding->service);
    json_add_string(json, "path", finding->path);
    json_add_string(json, "detail", finding->detail);
    json_add_string(json, "fix", finding->fix);
    g_autofree char *text = json_print(json);
    g_string_append(out, text);
}

static bool doctor_reply_write(GString *out, void *data)
{
    DoctorReply *reply = data;
    const DoctorReport *report = reply->report;
    if (!reply->has_begun) {
        json_append_quoted(g_string_append(out, "{\"root\":"), report->root);
        g_string_append_printf(out, ",\"services\":%zu,\"nodes\":%zu,\"findings\":[",
                               report->services, report->nodes);
        reply->has_begun = true;
    } else if (reply->position < report->findings->len) {
        const Finding *finding = report->findings->pdata[reply->position++];
        if (finding->is_note != reply->at_notes)
            return true;
        append_finding(g_string_append(out, reply->has_element ? "," : ""), finding);
        reply->has_element = true;
    } else if (!reply->at_notes) {
        g_string_append(out, "],\"notes\":[");
        *reply = (DoctorReply){ reply->job, report, .has_begun = true, .at_notes = true };
    } else {
        g_string_append_printf(out, "],\"omitted\":%zu}\n", report->omitted);
        return false;
    }
    return true;
}

static size_t doctor_reply_memory(const void *data, G_GNUC_UNUSED GBytes **shared)
{
    const DoctorReply *reply = data;
    return reply->report->findings->len * USUAL_FINDING_BYTES;
}

static void doctor_reply_free(void *data)
{
    DoctorReply *reply = data;
    doctor_job_free(reply->job);
    g_free(reply);
}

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
    static const ChunkSource source = { doctor_reply_write, doctor_reply_free,
                                        doctor_reply_memory };
    DoctorReply *reply = g_new(DoctorReply, 1);
    *reply = (DoctorReply){ pending_work(pending), report };
    pending_set_work(pending, NULL);
    reply_chunked(request, MEDIA_JSON, &source, reply);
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
