/* What is behind `zkside explain` and `zkside doctor`: why one service is or is not listed, and
 * what in the whole registry would trouble a Java caller. */
#pragma once

#include <zkside/agent.h>

/* An explanation is most wanted when something hangs. By this time an inquiry's own probes have
 * ended, and whoever asked should make do with what it has. */
#define EXPLAIN_TIMEOUT_MS 2000

typedef struct ExplainJob ExplainJob;

/* `subject` is a service's name, or else a local key. Unless the inquiry is ready from the start,
 * `ready` is called on a later turn, when all facts are in. */
ExplainJob *explain_job_new(Agent *agent, const char *subject, Callback ready, void *data);
void explain_job_free(ExplainJob *job);
bool explain_job_is_ready(const ExplainJob *job);
/* The body of GET /v1/explain/{name}, from what is known by now. The caller frees it. */
cJSON *explain_job_report(ExplainJob *job, bool trusted);

typedef struct DoctorJob DoctorJob;

/* Called once, on a later turn, and may free the checkup. `report` is the body of GET /v1/doctor,
 * or NULL if there is an `error`. */
typedef void (*DoctorDone)(const cJSON *report, const GError *error, void *data);

/* Reads the whole registry. Fails at once while there is no connection, or too many are running. */
DoctorJob *doctor_job_new(Agent *agent, DoctorDone done, void *data, GError **error);
/* `done` is not called afterwards. */
void doctor_job_free(DoctorJob *job);
