/* One HTTP request and its answer, over a connection of its own: what http and grpc probes share.
 * If no answer comes, the request finishes the attempt itself. */
#pragma once

#include "probe.h"

#include <zkside/base/transfer.h>

/* A body is read to its end, since closing with bytes unread resets the connection, which servers
 * log as an error. Past this size it is judged on what has come. */
#define PROBE_MAX_BODY_MIB 8

typedef struct ProbeRequest ProbeRequest;

typedef struct {
    CURL *easy; /* for transfer_header() */
    long status;
    const GString *head; /* the body's first 64 KiB */
    bool truncated;      /* the body was not read to its end */
} ProbeAnswer;

typedef struct {
    /* Optional: each piece of the body, decompressed. */
    void (*read)(const char *bytes, size_t length, void *data);
    /* Finishes the attempt. */
    void (*judge)(Attempt *attempt, const ProbeAnswer *answer, void *data);
    void *data;
} ProbeReader;

ProbeRequest *probe_request_new(Attempt *attempt, const char *path, ProbeReader reader);
/* For a kind to add options to, before probe_request_send(). */
CURL *probe_request_easy(const ProbeRequest *request);
/* "Name: value" */
void probe_request_add_header(ProbeRequest *request, const char *header);
void probe_request_send(ProbeRequest *request);
/* For when time is up: judges a long body that is still coming, as that of a stream. */
void probe_request_conclude(ProbeRequest *request);
void probe_request_free(void *state);

/* "http[s]://host:port/path". The caller frees it. */
char *probe_request_url(const CheckSpec *check, const char *host, const char *path);
