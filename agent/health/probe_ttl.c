/* The ttl check: nothing is probed. Heartbeats give it its results, and silence is a failure. */
#include "probe.h"

#include <zkside/base/duration.h>

static char *describe(const ProbeTarget *target)
{
    g_autofree char *ttl = duration_format(target->check->ttl);
    return g_strdup_printf("a heartbeat every %s", ttl);
}

const ProbeKind probe_kind_ttl = { .describe = describe };
