/* zkside explain */
#include "api/cli/client/host_services.h"

#define MAX_OUTPUT_LINES 10

static Tone tone_of(const char *status)
{
    if (g_str_equal(status, "ok"))
        return TONE_GOOD;
    if (g_str_equal(status, "failed"))
        return TONE_BAD;
    return g_str_equal(status, "warning") ? TONE_WARNING : TONE_FAINT;
}

/* Under a step's detail. */
static void print_aside(const char *prefix, const char *text)
{
    output_line(TONE_FAINT, "%27s%s%s", "", prefix, text);
}

static void print_steps(const cJSON *steps)
{
    const cJSON *step = NULL;
    cJSON_ArrayForEach(step, steps) {
        const char *status = answer_text(step, "status");
        output_text(tone_of(status), "  %-9s", status);
        output_line(TONE_PLAIN, "%-15s %s", answer_text(step, "step"), answer_text(step, "detail"));

        g_auto(GStrv) lines = g_strsplit(answer_text(step, "output"), "\n", 0);
        for (size_t i = 0; lines[i] && i <= MAX_OUTPUT_LINES; i++)
            print_aside("> ",
                        i < MAX_OUTPUT_LINES ? g_strchomp(lines[i]) : "(--json has the rest)");
        if (g_str_equal(status, "warning") && *answer_text(step, "fix"))
            print_aside("", answer_text(step, "fix"));
    }
    output_newline();
}

static void print_history(const cJSON *history)
{
    output_line(TONE_HEADING, "  Recent changes");
    const cJSON *change = NULL;
    cJSON_ArrayForEach(change, history) {
        g_autofree char *time = answer_time(change, "at");
        g_autofree char *description = host_service_describe(change);
        output_line(TONE_PLAIN, "  %s  %s", time, description);
    }
    output_newline();
}

static bool has_warning(const cJSON *steps)
{
    const cJSON *step = NULL;
    cJSON_ArrayForEach(step, steps) {
        if (g_str_equal(answer_text(step, "status"), "warning"))
            return true;
    }
    return false;
}

static void print_conclusion(const cJSON *report)
{
    const char *name = answer_text(report, "name");
    const cJSON *problem = json_get(report, "problem");
    if (!cJSON_IsObject(problem)) {
        bool warned = has_warning(json_get(report, "lookup"));
        const cJSON *service = NULL;
        cJSON_ArrayForEach(service, json_get(report, "local"))
            warned = warned || has_warning(json_get(service, "steps"));
        output_line(warned ? TONE_WARNING : TONE_GOOD, "%s is listed%s.", name,
                    warned ? ", but see the warnings above" : "");
        return;
    }
    const char *step = answer_text(problem, "step");
    const char *detail = answer_text(problem, "detail");
    if (json_get_bool(report, "listed"))
        output_line(TONE_BAD, "%s is listed, but %s fails at \"%s\": %s", name,
                    answer_text(problem, "key"), step, detail);
    else
        output_line(TONE_BAD, "%s is not listed. It fails at \"%s\": %s", name, step, detail);
    output_line(TONE_PLAIN, "%s", answer_text(problem, "fix"));
}

static void print_report(const cJSON *report)
{
    const cJSON *service = NULL;
    cJSON_ArrayForEach(service, json_get(report, "local")) {
        output_line(TONE_HEADING, "On this host: %s (%s)", answer_text(service, "key"),
                    answer_text(service, "state"));
        print_steps(json_get(service, "steps"));
        print_history(json_get(service, "history"));
    }
    int omitted = (int)json_get_integer(report, "local_omitted", 0);
    if (omitted > 0) {
        output_line(TONE_FAINT, "This host has %d more; name one by its key.", omitted);
        output_newline();
    }
    output_line(TONE_HEADING, "As callers see it");
    print_steps(json_get(report, "lookup"));
    print_conclusion(report);
}

static int run_explain(const Invocation *invocation, GError **error)
{
    g_autoptr(GString) target = target_new("/v1/explain/", invocation->arguments[0]);
    g_autoptr(Answer) answer = client_get(invocation->client, target->str, error);
    if (!answer)
        return EXIT_FAILURE;
    if (invocation->json)
        output_json(answer->json);
    else
        print_report(answer->json);
    return cJSON_IsObject(json_get(answer->json, "problem")) ? EXIT_FAILURE : EXIT_SUCCESS;
}

const Command explain_command = {
    .name = "explain",
    .arguments = "NAME",
    .summary = "Say why a service is or is not listed",
    .description = "Walks from this host's configuration through checks, drain and ZooKeeper to "
                   "what callers get. It names the first step that fails and what to do, and then "
                   "exits 1. NAME may also be the key of one of this host's services.",
    .examples = "zkside explain orders\n"
                "zkside explain orders-8080 --json",
    .min_arguments = 1,
    .max_arguments = 1,
    .json = true,
    .run = run_explain,
};
