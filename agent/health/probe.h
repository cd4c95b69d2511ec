/* A probe is one run of a check. It makes an attempt for each address of its host. */
#pragma once

#include "attempt.h"

/* The target for people to read, with no password. The caller frees it. */
char *probe_describe(const ProbeTarget *target);
/* `done` is called once, on a later turn, and frees the probe. */
Probe *probe_start(const ProbeTarget *target, ProbeDone done, void *data);
