/* The route table, in one part per subject. */
#pragma once

#include "api/http/server/request.h"

typedef enum {
    ACCESS_MONITOR, /* as ACCESS_READ, and also served on the monitor listener */
    ACCESS_READ,    /* open on loopback; elsewhere either token */
    ACCESS_TRUSTED, /* the Unix socket or the write token */
} Access;

typedef struct {
    const char *method; /* GET also serves HEAD */
    /* At most one placeholder. {name} and {path} may hold slashes; any other is one segment. */
    const char *path;
    Access access;
    /* The query parameters it takes, separated by spaces. One ending in "+" may repeat, and
     * "meta.*" stands for the metadata filters. NULL: none. */
    const char *parameters;
    void (*handle)(Request *request, Agent *agent);
} Route;

/* Each part ends with a zeroed row. */
extern const Route routes_lookup[];
extern const Route routes_events[];
extern const Route routes_agent[];
extern const Route routes_local[];
extern const Route routes_explain[];
extern const Route routes_prometheus[];
extern const Route routes_coord[];
extern const Route routes_files[];
