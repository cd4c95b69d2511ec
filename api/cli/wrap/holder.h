/* Holds a lease for a command: waits for it, renews it while a program runs, and ends that program
 * before the lease's promise does. Each call runs the loop until its step is over. */
#pragma once

#include "api/cli/command.h"

#include <sysexits.h>

#define HOLDER_FOR_EVER (-1)
#define HOLDER_USUAL_TTL (-1)

typedef struct Holder Holder;

/* Catches the signals that stop a wrapper, until it is freed. */
Holder *holder_new(Client *client);
void holder_free(Holder *holder);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Holder, holder_free)

/* A call's target for a lease on a ZooKeeper path. */
GString *holder_target(const char *route, const char *path, int64_t ttl);

/* Posts to `target` until it is granted, riding out outages for as long as `wait` lasts. Returns 0,
 * or the exit code: EX_TEMPFAIL if others had it all that time. */
int holder_acquire(Holder *holder, const char *target, int64_t wait, GError **error);
const cJSON *holder_grant(const Holder *holder);

/* Returns the program's exit code, but never 0 if the lease was lost under it. */
int holder_run(Holder *holder, char *const *argv, GError **error);
bool holder_is_lost(const Holder *holder);
bool holder_was_stopped(const Holder *holder);

/* The lock stays taken until `at_least` after its grant. A failure is only warned of, since the
 * lease runs out by itself. */
void holder_release(Holder *holder, int64_t at_least);
bool holder_acknowledge(Holder *holder, GError **error);
