/* zkside's own REST API. */
#pragma once

#include <zkside/agent.h>
#include <zkside/http.h>

/* Opens the listeners that the agent's configuration names. */
bool rest_api_serve(HttpServer *server, Agent *agent, GError **error);
