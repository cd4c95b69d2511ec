/* Building a list of steps. */
#pragma once

#include <zkside/diagnosis.h>

/* An empty array that owns its ExplainSteps. */
GPtrArray *step_list_new(void);
/* Appends a step and returns it. `name` is a constant, and `fix` may be NULL. */
ExplainStep *step_add(GPtrArray *steps, const char *name, StepStatus status, const char *fix,
                      const char *format, ...) G_GNUC_PRINTF(5, 6);
/* Adds nothing if `fault` is NULL. It fails only if the service `suffers`, and else is a warning.
 */
void step_add_ensemble(GPtrArray *steps, const EnsembleFault *fault, bool suffers);
/* The connection's step, for a status that may be NULL. */
void step_add_connection(GPtrArray *steps, const ZkStatus *status, const ZooKeeperConfig *config,
                         StepStatus when_down);
/* Or NULL. */
const ExplainStep *step_first_failure(const GPtrArray *steps);
