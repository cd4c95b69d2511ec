/* A local service as people and callers see it: which of LOCAL_STATES it is in, why, and its last
 * changes. It does no I/O but to log a change. */
#pragma once

#include "node.h"

#include <zkside/local.h>

typedef struct {
    const char *key;
    const Config *config;
    bool stopping;
    const Drain *drain; /* or NULL */
    bool still_listed;  /* as in LocalService */
    bool shared;
    const char *disabled;       /* why a rule keeps it out, or NULL */
    const Health *health;       /* NULL while there is no address */
    const char *address_reason; /* why there is none */
    const ZkStatus *connection; /* NULL while none is open */
    NodeStatus node;            /* zeroed while it has none */
    const char *rival;          /* the key that has claimed its node, or NULL */
    bool detached;              /* an attached service whose caller is away */
} StateFacts;

/* Starts zeroed. */
typedef struct {
    LocalState code;
    char *reason;
    StateChange history[LOCAL_HISTORY_LENGTH];
    size_t history_length;
    const char *logged; /* the name of the last state that was logged */
} ServiceState;

/* Works the state and its reason out again. True if the state has changed. */
bool service_state_update(ServiceState *state, const StateFacts *facts);
void service_state_clear(ServiceState *state);
