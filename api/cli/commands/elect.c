/* zkside elect */
#include "api/cli/output.h"
#include "api/cli/wrap/lease_owner.h"

static struct {
    char *id, *recipe;
    int64_t ttl;
} flags = { .ttl = LEASE_USUAL_TTL };

static int show_election(const Invocation *invocation, GError **error)
{
    g_autoptr(GString) target = target_for_node("/v1/elections/", invocation->arguments[0]);
    g_autoptr(Answer) answer = client_get(invocation->client, target->str, error);
    if (!answer)
        return EXIT_FAILURE;
    output_staleness(answer->stale);
    if (invocation->json) {
        output_json(answer->json);
        return EXIT_SUCCESS;
    }
    const cJSON *candidates = json_get(answer->json, "candidates"), *candidate;
    if (!json_get_string(answer->json, "leader")) {
        output_note("nobody stands in this election");
        return EXIT_SUCCESS;
    }
    g_autoptr(Table) table = table_new("CANDIDATE\tROLE");
    cJSON_ArrayForEach(candidate, candidates) {
        bool leads = candidate == candidates->child;
        table_text(table, TONE_PLAIN, cJSON_GetStringValue(candidate));
        table_text(table, leads ? TONE_GOOD : TONE_FAINT, leads ? "leader" : "waiting");
    }
    table_print(table);
    return EXIT_SUCCESS;
}

static int run_elect(const Invocation *invocation, GError **error)
{
    if (!invocation->child && (flags.id || flags.recipe || flags.ttl != LEASE_USUAL_TTL))
        return cli_wrong_call(error, "to stand, name the program to run after --");
    if (!invocation->child)
        return show_election(invocation, error);
    if (invocation->json)
        return cli_wrong_call(error, "--json is for showing an election; drop it or the program");

    g_autoptr(GString) target =
        lease_owner_target("/v1/elections/", invocation->arguments[0], flags.ttl);
    target_add(target, "id", flags.id);
    target_add(target, "recipe", flags.recipe);
    g_autoptr(LeaseOwner) owner = lease_owner_new(invocation->client);
    for (;;) {
        int code = lease_owner_acquire(owner, target->str, LEASE_FOR_EVER, error);
        if (code != EXIT_SUCCESS)
            return code;
        code = lease_owner_run(owner, invocation->child, error);
        lease_owner_release(owner, 0);
        if (!lease_owner_may_try_again(owner))
            return code;
        output_note("standing again");
    }
}

const Command elect_command = {
    .name = "elect",
    .arguments = "PATH",
    .summary = "Run a program only while this host leads an election",
    .description =
        "Stands beside Curator's LeaderLatch or LeaderSelector candidates, and starts the program "
        "once it leads. If the lead is lost, the program is stopped before another candidate can "
        "lead, and this one stands again. When the program ends by itself, the lead is given up "
        "and its code returned.\n\n"
        "With no program, shows who leads and who waits.",
    .examples = "zkside elect /leaders/scheduler -- ./scheduler\n"
                "zkside elect /leaders/scheduler",
    .min_arguments = 1,
    .max_arguments = 1,
    .child = CHILD_OPTIONAL,
    .json = true,
    .options =
        (const Option[]){
            { "id", "ID",
              "This candidate's name (default: the agent's address, else the host's name)",
              .text = &flags.id },
            { "recipe", "RECIPE", "The Java candidates' recipe, latch or selector (default: latch)",
              .text = &flags.recipe },
            { "ttl", "DURATION", "Give up the lead this long after the last renewal (default: 15s)",
              .duration = &flags.ttl },
            { 0 },
        },
    .run = run_elect,
};
