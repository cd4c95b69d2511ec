/* What is behind `zkside services`, `zkside explain` and `zkside doctor`: why an instance gets no
 * traffic, why one service is or is not listed, and what in the whole registry would trouble a Java
 * caller. */
#pragma once

#include <zkside/agent.h>

/* Something that bears on whether, or how much, this host's callers use an instance. */
typedef enum {
    CONDITION_DISABLED,
    CONDITION_OUT_OF_SERVICE,
    CONDITION_WEIGHT_0,
    CONDITION_RETAINED,
    CONDITION_AVOIDED,
    CONDITION_OTHER_ZONE,
    CONDITION_CANARY,
    CONDITION_NO_SHARE,
    CONDITION_KIND_COUNT
} ConditionKind;

typedef struct {
    const char *name, *meaning;
} ConditionText;

extern const ConditionText condition_texts[CONDITION_KIND_COUNT];

typedef struct {
    const Instance *instance;
    ConditionKind kind;
    char *detail; /* NULL if the kind's meaning says it all */
} Condition;

/* The one source of what `services`, `explain` and the status page say about who gets traffic: each
 * Condition of the service's instances from position `from` up to `to`, in their order. `selection`
 * answers a query with no filter. Valid until the loop's next turn; the caller frees the array. */
GArray *service_conditions(const Agent *agent, const Selection *selection, size_t from, size_t to);

/* Valid until the loop's next turn. */
typedef struct {
    char **rules;              /* a sentence for each rule in force */
    const char *rules_problem; /* why they cannot be read, or NULL */
} ServiceStatus;

/* `selection` is as above. */
ServiceStatus service_status_of(const Agent *agent, const Selection *selection);
void service_status_clear(ServiceStatus *status);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ServiceStatus, service_status_clear)

typedef enum {
    STEP_OK,
    STEP_WARNING,
    STEP_FAILED,
    STEP_SKIPPED
} StepStatus;

/* One of the things that must hold for callers to get a service. */
typedef struct {
    const char *name;
    StepStatus status;
    char *detail;
    char *fix;    /* or NULL */
    char *output; /* of a probe, or NULL */
} ExplainStep;

typedef struct {
    LocalService service;
    GPtrArray *steps; /* ExplainStep: from this host's settings to a node in ZooKeeper */
} LocalExplanation;

/* Valid until the loop's next turn. */
typedef struct {
    const char *name;
    GArray *local; /* LocalExplanation; those in trouble come first */
    size_t local_omitted;
    GPtrArray *lookup;          /* ExplainStep: from ZooKeeper to a caller on this host */
    bool listed;                /* callers get at least one instance */
    const ExplainStep *problem; /* the first step that failed, or NULL */
    const char *problem_key;    /* the local service that it belongs to, or NULL */
} Explanation;

void explanation_free(Explanation *explanation);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Explanation, explanation_free)

/* An explanation is most wanted when something hangs. By this time the job's own probes have ended,
 * and whoever asked should make do with what it has. */
#define EXPLAIN_TIMEOUT_MS 2000

/* Gathers the facts for an explanation: some are at hand, and some take a probe or a read. */
typedef struct ExplainJob ExplainJob;

/* `subject` is a service's name, or else a local key. Unless the job is ready from the start,
 * `ready` is called on a later turn, when all facts are in. `trusted` is as for a doctor job. */
ExplainJob *explain_job_new(Agent *agent, const char *subject, bool trusted, Callback ready,
                            void *data);
void explain_job_free(ExplainJob *job);
bool explain_job_is_ready(const ExplainJob *job);
/* From what is known by now. Only a `trusted` caller is shown checks' targets and output. */
Explanation *explain_job_report(ExplainJob *job, bool trusted);

typedef struct {
    const char *kind;
    char *service, *path, *detail, *fix;
    bool is_note;       /* worth knowing, but no problem */
    bool breaks_spring; /* Spring's look-up of the service throws */
} Finding;

typedef struct {
    char *root;
    size_t services, nodes;
    GPtrArray *findings; /* Finding, by kind and then by path */
    size_t omitted;      /* problems past the limit for their kind */
} DoctorReport;

/* Reads the registry once, straight from ZooKeeper, as a Java caller does. */
typedef struct DoctorJob DoctorJob;

/* Called once, on a later turn, and may free the job. Either `report` or `error` is NULL. Both last
 * as long as the job. */
typedef void (*DoctorDone)(const DoctorReport *report, const GError *error, void *data);

/* Of one service, or with `name` NULL of all. Fails at once while there is no connection, or too
 * many jobs are running. Some places are reserved for `trusted` callers. */
DoctorJob *doctor_job_new(Agent *agent, const char *name, bool trusted, DoctorDone done, void *data,
                          GError **error);
/* `done` is not called afterwards. */
void doctor_job_free(DoctorJob *job);
