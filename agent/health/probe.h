/* A probe is one run of a check. It makes an attempt for each address of its host. */
#pragma once

#include "attempt.h"

/* NULL for a ttl check, which is never probed: heartbeats give it its results. */
const ProbeKind *probe_kind(CheckKind kind);
/* `done` is called once, on a later turn, and frees the probe. */
Probe *probe_start(const ProbeTarget *target, ProbeDone done, void *data);
