/* zkside lock */
#include "api/cli/output.h"
#include "api/cli/wrap/lease_owner.h"

#include <zkside/api_limits.h>
#include <zkside/base/duration.h>

static struct {
    char *mode, *lease;
    int64_t wait, ttl, at_least;
    bool show;
} flags = { .ttl = LEASE_USUAL_TTL };

static int add_rows(Table *table, const cJSON *contenders, Tone tone, const char *role)
{
    const cJSON *contender;
    cJSON_ArrayForEach(contender, contenders) {
        g_autofree char *age = duration_format_age(json_get_integer(contender, "age_ms", 0));
        table_text(table, TONE_PLAIN, json_get_string(contender, "host"));
        table_text(table, tone, role);
        table_text(table, TONE_PLAIN, json_get_string(contender, "mode"));
        table_text(table, TONE_PLAIN, age);
        table_text(table, TONE_FAINT, json_get_string(contender, "fence"));
    }
    return cJSON_GetArraySize(contenders);
}

static int show_lock(const Invocation *invocation, GError **error)
{
    if (invocation->child || flags.mode || flags.lease || flags.wait || flags.at_least ||
        flags.ttl != LEASE_USUAL_TTL)
        return cli_wrong_call(error, "--show only looks; drop the program and the other options");
    g_autoptr(GString) target = target_for_node("/v1/locks/", invocation->arguments[0]);
    g_autoptr(Answer) answer = client_get(invocation->client, target->str, error);
    if (!answer)
        return EXIT_FAILURE;
    int64_t count = json_get_integer(answer->json, "count", 0);
    if (invocation->json) {
        output_json(answer->json);
    } else if (count == 0) {
        output_note("nobody has this lock");
    } else {
        g_autoptr(Table) table = table_new("HOST\tROLE\tMODE\tAGE\tFENCE");
        count -= add_rows(table, json_get(answer->json, "owners"), TONE_GOOD, "owner");
        count -= add_rows(table, json_get(answer->json, "waiting"), TONE_FAINT, "waiting");
        table_print(table);
        if (count > 0)
            output_note("and %" G_GINT64_FORMAT " more", count);
    }
    return EXIT_SUCCESS;
}

static int run_lock(const Invocation *invocation, GError **error)
{
    if (flags.show)
        return show_lock(invocation, error);
    if (!invocation->child)
        return cli_wrong_call(error, "expected \"--\" and then the program to run, or --show");
    if (invocation->json)
        return cli_wrong_call(error, "--json is for --show; drop it or the program");
    if (flags.at_least > API_MAX_KEEP)
        return cli_wrong_call(error, "--at-least can be a day at most");
    g_autoptr(GString) target =
        lease_owner_target("/v1/locks/", invocation->arguments[0], flags.ttl);
    target_add(target, "mode", flags.mode);
    g_autofree char *target_without_lease = g_strdup(target->str);
    target_add(target, "lease", flags.lease);

    g_autoptr(LeaseOwner) owner = lease_owner_new(invocation->client);
    int code = lease_owner_acquire(owner, target->str, flags.wait, error);
    if (code != EXIT_SUCCESS)
        return code;
    lease_owner_keep_once_started(owner, target_without_lease, flags.at_least);
    code = lease_owner_run(owner, invocation->child, error);
    /* A job that never started is left to another host. */
    lease_owner_release(owner, *error ? 0 : flags.at_least);
    return code;
}

const Command lock_command = {
    .name = "lock",
    .arguments = "PATH",
    .summary = "Run a program as the owner of a lock",
    .description =
        "The lock excludes Curator's InterProcessMutex on the same path, or with --mode its "
        "InterProcessReadWriteLock. The program gets ZKSIDE_FENCE, a number that rises with each "
        "owner, and ZKSIDE_LEASE. If the lease cannot be renewed, the program is stopped before "
        "anyone else can have the lock.\n\n"
        "Exits with the program's code, or with 75 if the lock is busy, and then says who has "
        "it.",
    .examples = "zkside lock /locks/migrate --wait 5m -- ./migrate.sh\n"
                "zkside lock /locks/report --at-least 30s -- ./nightly-report\n"
                "zkside lock /locks/report --show",
    .min_arguments = 1,
    .max_arguments = 1,
    .child = CHILD_OPTIONAL,
    .json = true,
    .options =
        (const Option[]){
            { "wait", "DURATION", "How long to wait for it (default: 0)", .duration = &flags.wait },
            { "at-least", "DURATION", "Keep the lock this long, however soon the program ends",
              .duration = &flags.at_least },
            { "mode", "MODE", "One of exclusive, read or write (default: exclusive)",
              .text = &flags.mode },
            { "ttl", "DURATION", "Free the lock this long after the last renewal (default: 15s)",
              .duration = &flags.ttl },
            { "lease", "LEASE", "Re-enter the lock of this lease, as in ZKSIDE_LEASE",
              .text = &flags.lease },
            { "show", NULL, "Only show who has the lock and who waits", .flag = &flags.show },
            { 0 },
        },
    .run = run_lock,
};
