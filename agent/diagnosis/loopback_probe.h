/* Finds out whether a program listens on loopback only: it refuses a connection to the advertised
 * address and accepts one to 127.0.0.1 or ::1. */
#pragma once

#include <zkside/health.h>

#define LOOPBACK_PROBE_TIMEOUT_MS 1000

typedef struct LoopbackProbe LoopbackProbe;

/* `done` is called once, on a later turn, and may free it. */
LoopbackProbe *loopback_probe_new(const char *advertised, uint16_t port, Callback done, void *data);
void loopback_probe_free(LoopbackProbe *probe);

/* The loopback address on which the program listens, if it is on no other; else NULL. */
const char *loopback_probe_only_on(const LoopbackProbe *probe);
