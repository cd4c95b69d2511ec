/* Takes instances out of traffic only if enough of each service are left elsewhere. */
#pragma once

#include <zkside/agent.h>

/* The lock that the guards of all hosts take turns with. */
#define DRAIN_GUARD_LOCK "/zkside-drains"
/* The most that a guard takes beyond its `timeout`. */
#define DRAIN_GUARD_OVERHEAD_MS SECONDS(30)

typedef struct DrainGuard DrainGuard;

typedef struct {
    char **keys;        /* NULL drains the whole host */
    const char *reason; /* or NULL */
    size_t min_healthy;
    int64_t timeout; /* how long to wait for there to be enough */
} GuardedDrain;

/* `done` is called once, on a later turn, and may free the guard. After ERROR_TOO_FEW nothing has
 * changed. With no error the drain is on disk. */
DrainGuard *drain_guard_new(Agent *agent, const GuardedDrain *drain, LocalDone done, void *data);
/* `done` is not called afterwards. A drain that has not begun is not made. */
void drain_guard_free(DrainGuard *guard);

/* As rules_edit(), but a change that disables an instance takes its turn with the drains, unless it
 * is forced. So `done` may also be called at once. */
void drain_guard_edit_rules(Agent *agent, const RulesEdit *edit, RulesEdited done, void *data);
