/* Probes, as the kinds of check see them. A probe makes one attempt per address of its host, or a
 * single one if it has no host, and owns the timeout; a kind only knows how to make an attempt. */
#pragma once

#include <zkside/base/net.h>
#include <zkside/health.h>

#define PROBE_MAX_OUTPUT 2048

/* What is probed. Borrowed for as long as the probe runs. */
typedef struct {
    const CheckSpec *check;
    const ServiceSpec *service;
    const char *advertised;
} ProbeTarget;

const char *probe_target_host(const ProbeTarget *target);

/* How an attempt ended. When a host's addresses disagree, the last one here speaks for it: a host
 * has refused only if no address of it could still be listening. */
typedef enum {
    ATTEMPT_RUNNING,
    ATTEMPT_UNREACHABLE,
    ATTEMPT_REFUSED,
    ATTEMPT_NOT_RUN,
    ATTEMPT_TIMED_OUT,
    ATTEMPT_FAILED,
    ATTEMPT_PASSED,
} AttemptEnd;

typedef struct {
    Probe *probe;
    const ProbeTarget *target;
    Address address; /* with the port; zeroed for a kind that does not connect */
    void *state;     /* the kind's own */
    AttemptEnd end;
    char *summary;
    GString *output;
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

typedef struct {
    bool connects;
    /* The target for people to read, with no password. The caller frees it. */
    char *(*describe)(const ProbeTarget *target);
    /* NULL for a kind that is told its results. May finish the attempt at once. */
    void (*start)(Attempt *attempt);
    /* Releases `state`, whether or not the attempt has finished. */
    void (*stop)(Attempt *attempt);
} ProbeKind;

extern const ProbeKind probe_kind_http, probe_kind_tcp, probe_kind_grpc, probe_kind_command,
    probe_kind_ttl;

const ProbeKind *probe_kind(CheckKind kind);
/* `done` is called once, on a later turn, and frees the probe. */
Probe *probe_start(const ProbeTarget *target, ProbeDone done, void *data);
