/* zkside lock */
#include "api/cli/wrap/lease_owner.h"

#include <zkside/api_limits.h>

static struct {
    char *mode, *lease;
    int64_t wait, ttl, at_least;
} flags = { .ttl = LEASE_USUAL_TTL };

static int run_lock(const Invocation *invocation, GError **error)
{
    if (flags.at_least > API_MAX_KEEP)
        return cli_wrong_call(error, "--at-least can be a day at most");
    g_autoptr(GString) target =
        lease_owner_target("/v1/locks/", invocation->arguments[0], flags.ttl);
    target_add(target, "mode", flags.mode);
    target_add(target, "lease", flags.lease);

    g_autoptr(LeaseOwner) owner = lease_owner_new(invocation->client);
    int code = lease_owner_acquire(owner, target->str, flags.wait, error);
    if (code != EXIT_SUCCESS)
        return code;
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
        "Exits with the program's code, or with 75 if the lock is busy.",
    .examples = "zkside lock /locks/migrate --wait 5m -- ./migrate.sh\n"
                "zkside lock /locks/report --at-least 30s -- ./nightly-report",
    .min_arguments = 1,
    .max_arguments = 1,
    .child = CHILD_REQUIRED,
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
            { 0 },
        },
    .run = run_lock,
};
