/* The agent's metrics. No label takes its value from the registry or from a request: the number of
 * series depends only on the routes and on this host's own services. */
#pragma once

#include "api/http/server/request.h"

#include <zkside/agent.h>

/* The caller frees it. */
GString *metrics_render(Agent *agent, const Traffic *traffic);
