/* Why a service is or is not listed, as a walk through steps. These functions do no I/O: what takes
 * a probe or a read has been gathered by explain_job.c. */
#pragma once

#include <zkside/diagnosis.h>

/* What to do about rules that cannot be read. */
#define RULES_FIX                                                                                  \
    "Mend the node or its ACL, or upgrade this agent if a newer one wrote it. Until then the "     \
    "rules that were last read stay in force."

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

/* From this host's configuration to a node in ZooKeeper. `confined` maps each advertised
 * "host:port" whose program listens on loopback only to that loopback address. Only a `trusted`
 * caller may see checks' targets and output. */
GPtrArray *explain_local(Agent *agent, const LocalService *service, GHashTable *confined,
                         bool trusted);
/* Whether the check is worth comparing with a connection to loopback. */
bool explain_was_refused(const CheckStatus *check);

/* From ZooKeeper to a caller on this host: fills in `lookup` and `listed`. `java_report` is the
 * doctor's on this service, or NULL for the reason `java_problem`. */
void explain_lookup(Explanation *explanation, Agent *agent, const DoctorReport *java_report,
                    const char *java_problem, const GPtrArray *similar_names);
