#include "diagnosis_json.h"

#include "local_json.h"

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

cJSON *explanation_json(const Explanation *explanation)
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

cJSON *doctor_report_json(const DoctorReport *report)
{
    cJSON *json = cJSON_CreateObject();
    json_add_string(json, "root", report->root);
    json_add_count(json, "services", report->services);
    json_add_count(json, "nodes", report->nodes);
    cJSON *problems = cJSON_AddArrayToObject(json, "findings");
    cJSON *notes = cJSON_AddArrayToObject(json, "notes");
    for (unsigned i = 0; i < report->findings->len; i++) {
        const Finding *finding = report->findings->pdata[i];
        cJSON *entry = json_append_object(finding->is_note ? notes : problems);
        json_add_string(entry, "kind", finding->kind);
        json_add_string(entry, "service", finding->service);
        json_add_string(entry, "path", finding->path);
        json_add_string(entry, "detail", finding->detail);
        json_add_string(entry, "fix", finding->fix);
    }
    json_add_count(json, "omitted", report->omitted);
    return json;
}
