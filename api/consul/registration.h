/* The body of /v1/agent/service/register, as a service of this host. */
#pragma once

#include <zkside/config.h>

/* Refuses, by its name, a field that cannot be honoured. `*starts_passing` says whether a TTL check
 * is to pass before its first heartbeat. */
ServiceSpec *registration_read(const char *text, size_t length, bool *starts_passing,
                               GError **error);
/* False unless `status`, which may be NULL, is one of a check's. A warning counts as passing. */
bool registration_read_status(const char *status, bool *passing);
