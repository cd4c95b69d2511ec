/* Owns a lease for a command: waits for it, renews it while a program runs, and ends that program
 * while the lease is still valid. Each call runs the loop until its step is over. */
#pragma once

#include "api/cli/command.h"

#include <sysexits.h>

#define LEASE_FOR_EVER (-1)
#define LEASE_USUAL_TTL (-1)

typedef struct LeaseOwner LeaseOwner;

/* Catches the signals that stop a wrapper, until it is freed. */
LeaseOwner *lease_owner_new(Client *client);
void lease_owner_free(LeaseOwner *owner);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(LeaseOwner, lease_owner_free)

/* A call's target for a lease on a ZooKeeper path. */
GString *lease_owner_target(const char *route, const char *path, int64_t ttl);

/* Posts to `target` until it is granted, riding out outages for as long as `wait` lasts. Returns 0,
 * or the exit code: EX_TEMPFAIL if others had it all that time. */
int lease_owner_acquire(LeaseOwner *owner, const char *target, int64_t wait, GError **error);
const cJSON *lease_owner_grant(const LeaseOwner *owner);
/* From the program's start, the lock at `target` stays taken for `at_least` after its grant, even
 * if we are killed. `target` names no lease, and must last until lease_owner_run() returns. */
void lease_owner_keep_once_started(LeaseOwner *owner, const char *target, int64_t at_least);

/* Returns the program's exit code, but never 0 if the lease was lost under it. */
int lease_owner_run(LeaseOwner *owner, char *const *argv, GError **error);
/* Whether the program ended because the lease was lost, and no signal has told us to stop. */
bool lease_owner_may_try_again(const LeaseOwner *owner);

/* The lock stays taken until `at_least` after its grant. A failure is only warned of, since the
 * lease runs out by itself. */
void lease_owner_release(LeaseOwner *owner, int64_t at_least);
bool lease_owner_acknowledge(LeaseOwner *owner, GError **error);
