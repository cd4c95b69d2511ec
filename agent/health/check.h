/* One running check: when it probes, and what it has seen. */
#pragma once

#include "verdict.h"

typedef struct Check Check;

/* Starts `spec`, a check of `service`. `observed` is called after each result. */
Check *check_new(ServiceSpec *service, const CheckSpec *spec, const char *advertised,
                 Callback observed, void *data);
void check_free(Check *check);
/* Whether it does just what a new check with these arguments would. */
bool check_matches(const Check *check, const ServiceSpec *service, const CheckSpec *spec,
                   const char *advertised);
/* False, doing nothing, unless it is a ttl check. */
bool check_heartbeat(Check *check, bool passed, const char *note);

CheckStatus check_status(const Check *check);
Verdict check_verdict(const Check *check);
/* For a new check that carries on from an earlier one. */
void check_set_verdict(Check *check, Verdict verdict);
