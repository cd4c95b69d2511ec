/* Why a service is or is not listed, as a walk through steps. These are plain functions of facts
 * that explain_job.c has gathered. */
#pragma once

#include "step.h"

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
    const EnsembleFault *fault; /* or NULL */
    const Config *config;
    int64_t now;
    bool trusted; /* the caller may see checks' targets and output */
} LocalFacts;

/* From this host's configuration to a node in ZooKeeper. Appends to `steps`. */
void explain_local(GPtrArray *steps, const LocalFacts *facts);

typedef struct {
    const char *name;
    const ZooKeeperConfig *config;
    const ZkStatus *connection;
    const EnsembleFault *fault; /* or NULL */
    int64_t staleness;
    const Service *service; /* NULL if the catalog gave `error` */
    const GError *error;
    bool is_local;            /* this host is set up to register it */
    size_t offered;           /* how many instances callers get */
    const GPtrArray *names;   /* of all services, this host's too; NULL unless it may be misspelt */
    const GPtrArray *avoided; /* a const Instance, and then the reason as text, for each */
    const GArray *unreadable; /* UnreadableNode */
    const DoctorReport
        *java_report; /* the doctor's, on this service; NULL if there is `java_problem` */
    const char *java_problem;
} LookupFacts;

/* From ZooKeeper to a caller on this host. Appends to `steps`. */
void explain_lookup(GPtrArray *steps, const LookupFacts *facts);
