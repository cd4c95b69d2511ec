/* zkside doctor */
#include <zkside/base/duration.h>
#include <zkside/base/text.h>

#include "api/cli/command.h"
#include "api/cli/output.h"

/* As long as the agent gives itself to read the registry. */
#define READING_TIME MINUTES(2)

/* Those with the same fix come together, so it is printed once. */
static void print_findings(const cJSON *findings, Tone tone)
{
    const cJSON *finding = NULL;
    cJSON_ArrayForEach(finding, findings) {
        output_text(tone, "%s", answer_text(finding, "kind"));
        output_line(TONE_PLAIN, " %s", answer_text(finding, "path"));
        output_line(TONE_PLAIN, "  %s", answer_text(finding, "detail"));
        if (!g_str_equal(answer_text(finding, "fix"), answer_text(finding->next, "fix"))) {
            output_line(TONE_FAINT, "What to do: %s", answer_text(finding, "fix"));
            output_newline();
        }
    }
}

static void print_report(const cJSON *report, int shown)
{
    print_findings(json_get(report, "findings"), TONE_BAD);
    print_findings(json_get(report, "notes"), TONE_FAINT);

    int omitted = (int)json_get_integer(report, "omitted", 0);
    int services = (int)json_get_integer(report, "services", 0);
    int nodes = (int)json_get_integer(report, "nodes", 0);
    output_text(TONE_PLAIN, "Read %d node%s of %d service%s under %s: ", nodes, text_plural(nodes),
                services, text_plural(services), answer_text(report, "root"));
    if (shown == 0)
        output_line(TONE_GOOD, "no problems.");
    else if (omitted == 0)
        output_line(TONE_BAD, "%d problem%s.", shown, text_plural(shown));
    else
        output_line(TONE_BAD, "%d problems, of which %d are shown.", shown + omitted, shown);
}

static int run_doctor(const Invocation *invocation, GError **error)
{
    output_progress("reading the registry");
    Call call = { .target = "/v1/doctor", .wait = READING_TIME };
    g_autoptr(Answer) answer = client_call(invocation->client, &call, error);
    output_progress_end();
    if (!answer)
        return EXIT_FAILURE;

    int count = cJSON_GetArraySize(json_get(answer->json, "findings"));
    if (invocation->json)
        output_json(answer->json);
    else
        print_report(answer->json, count);
    return count > 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

const Command doctor_command = {
    .name = "doctor",
    .summary = "Check the whole registry as a Java caller would read it",
    .description = "Names each node that makes Spring's look-up throw, endpoints that are "
                   "registered twice, and loopback addresses in a registry that hosts share. It "
                   "exits 1 if it finds any, and changes nothing.",
    .examples = "zkside doctor\n"
                "zkside doctor --json",
    .json = true,
    .run = run_doctor,
};
