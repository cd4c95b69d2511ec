/* One HTTP request and its answer, over a connection of its own: what http and grpc probes share.
 * If no answer comes, the request finishes the attempt itself. */
#pragma once

#include "attempt.h"

#include <zkside/base/transfer.h>

#define PROBE_MAX_BODY ((size_t)64 * 1024)

typedef struct ProbeRequest ProbeRequest;

typedef struct {
    CURL *easy; /* for transfer_header() */
    long status;
    const GString *body;
    bool truncated; /* the body went on past PROBE_MAX_BODY */
} ProbeAnswer;

/* Finishes the attempt. */
typedef void (*ProbeJudge)(Attempt *attempt, const ProbeAnswer *answer);

ProbeRequest *probe_request_new(Attempt *attempt, const char *path, ProbeJudge judge);
/* For a kind to add options to, before probe_request_send(). */
CURL *probe_request_easy(const ProbeRequest *request);
/* "Name: value" */
void probe_request_add_header(ProbeRequest *request, const char *header);
void probe_request_send(ProbeRequest *request);
void probe_request_free(void *state);

/* "http[s]://host:port/path". The caller frees it. */
char *probe_request_url(const CheckSpec *check, const char *host, const char *path);
