/* A probe is one run of a check. It makes an attempt for each address of its host, or just one if
 * the check connects to nothing. A kind of check (ProbeKind) only knows how to make an attempt, and
 * reports its result here. Addresses, the timeout and the schedule are the business of probe.c and
 * check.c. */
#pragma once

#include <zkside/base/net.h>
#include <zkside/base/tls.h>
#include <zkside/health.h>

#define PROBE_MAX_OUTPUT 2048

/* What is probed. Borrowed for as long as the probe runs. */
typedef struct {
    const CheckSpec *check;
    const ServiceSpec *service;
    const char *advertised;
} ProbeTarget;

const char *probe_target_host(const ProbeTarget *target);
/* The check's TLS files, or NULL if it uses no TLS. The caller releases them. */
TlsContext *probe_target_tls(const ProbeTarget *target);

/* How an attempt ended. When a host's addresses disagree, the result that comes last in this list
 * is the host's. So a host has refused only if none of its addresses could still be listening. */
typedef enum {
    ATTEMPT_RUNNING,
    ATTEMPT_UNREACHABLE,
    ATTEMPT_REFUSED,
    ATTEMPT_NOT_RUN,
    ATTEMPT_TIMED_OUT,
    ATTEMPT_FAILED,
    ATTEMPT_PASSED,
} AttemptEnd;

/* Its probe fills in the first four members. A kind only reads it, and changes it through the
 * functions below. */
typedef struct {
    const ProbeTarget *target;
    Address address; /* with the port; zeroed for a kind that does not connect */
    Timer *finished; /* started when it has a result */
    void *state;     /* the kind's own, until it is stopped */
    AttemptEnd end;
    char *summary;
    GString *output; /* or NULL */
} Attempt;

/* Records the result, unless there is one; the attempt is stopped on a later turn. Any local caller
 * may read the summary, so it must hold nothing of the target or of what the service sent. */
void attempt_finish(Attempt *attempt, AttemptEnd end, const char *format, ...) G_GNUC_PRINTF(3, 4);
/* Finishes with the errno of a call that makes or connects a socket. */
void attempt_finish_errno(Attempt *attempt, int number);
/* Finishes an attempt whose preparation failed, for a cause that is only known as text. It counts
 * against the service unless the agent is short of descriptors. */
void attempt_finish_unprepared(Attempt *attempt, const char *summary, const char *cause);
/* Keeps what fits in PROBE_MAX_OUTPUT. */
void attempt_add_output(Attempt *attempt, const char *bytes, size_t length);

/* A kind of check. Each is defined in a file probe_<kind>.c, and has a row in probe.c. */
typedef struct {
    bool connects;
    const char *advice; /* what `zkside explain` suggests when a probe has failed */
    /* The target for people to read, with no password. The caller frees it. */
    char *(*describe)(const ProbeTarget *target);
    /* Returns the kind's own state, or NULL if it keeps none. May finish the attempt at once. */
    void *(*start)(Attempt *attempt);
    /* Optional: a last chance to finish the attempt, just before it is timed out. */
    void (*conclude)(void *state);
    /* Releases the state, whether or not the attempt has finished. */
    void (*stop)(void *state);
} ProbeKind;

extern const ProbeKind probe_kind_http, probe_kind_tcp, probe_kind_grpc, probe_kind_command;

/* NULL for a ttl check, which is never probed: heartbeats give it its results. */
const ProbeKind *probe_kind(CheckKind kind);
/* `done` is called once, on a later turn, and frees the probe. */
Probe *probe_start(const ProbeTarget *target, ProbeDone done, void *data);
