/* The variables that send a program's calls through the agent's proxy. */
#pragma once

#include <zkside/base/json.h>

/* Sets them in `*environment`. `status` is an answer of /v1/status, and `place` is the socket or
 * URL that gave it. Fails if that agent has no proxy that a program here could reach. */
bool proxy_variables_set(char ***environment, const cJSON *status, const char *place,
                         GError **error);
