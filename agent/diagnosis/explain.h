/* Why a service is or is not listed, as a walk through steps. These are plain functions of facts
 * that inquiry.c has gathered. */
#pragma once

#include <zkside/local.h>

typedef enum {
    STEP_OK,
    STEP_WARNING,
    STEP_FAILED,
    STEP_SKIPPED
} StepStatus;

/* Appends {"step","status","detail","fix"} and returns it. `fix` may be NULL. */
cJSON *step_add(cJSON *steps, const char *step, StepStatus status, const char *fix,
                const char *format, ...) G_GNUC_PRINTF(5, 6);
/* The connection's step, for a status that may be NULL. */
void step_add_connection(cJSON *steps, const ZkStatus *status, const ZooKeeperConfig *config,
                         StepStatus when_down);

typedef struct {
    CheckStatus status;
    const char *only_on; /* the loopback address to which the checked port is confined, or NULL */
} CheckFacts;

typedef struct {
    const LocalService *service;
    const CheckFacts *checks;
    size_t check_count;
    HealthState health;
    const char *health_reason;
    const char *only_on; /* as for a check, but of the service's own port */
    LocalStatus local;
    const Config *config;
    int64_t now;
    bool trusted; /* the caller may see checks' targets and output */
} LocalFacts;

/* From this host's configuration to a node in ZooKeeper. Appends to the array `steps`. */
void explain_local(cJSON *steps, const LocalFacts *facts);

typedef struct {
    const char *name;
    const ZooKeeperConfig *config;
    const ZkStatus *connection;
    int64_t staleness;
    const Service *service; /* NULL if the catalog gave `error` */
    const GError *error;
    bool is_local;            /* this host is set up to register it */
    size_t offered;           /* how many instances callers get */
    const GPtrArray *names;   /* of all services, this host's too; NULL unless it may be misspelt */
    const GPtrArray *avoided; /* const Instance */
    const GArray *unreadable; /* UnreadableNode */
    const cJSON *java_report; /* the doctor's, on this service; NULL if there is `java_problem` */
    const char *java_problem;
} LookupFacts;

/* From ZooKeeper to a caller on this host. Appends to the array `steps`. */
void explain_lookup(cJSON *steps, const LookupFacts *facts);

/* A copy of the first step that failed, or NULL. */
cJSON *explain_first_failure(const cJSON *steps);
