/* The agent's metrics. The number of series is bounded: it depends on the routes, on this host's
 * own services, and on a limited number of those that it calls through the proxy. */
#pragma once

#include "api/http/server/request.h"

#include <zkside/agent.h>

/* The caller frees it. */
GString *metrics_render(Agent *agent, const Traffic *traffic);
