/* The hold: the wait, after a node is gone, for callers' cached lists to run out. */
#pragma once

#include <zkside/base/json.h>
#include <zkside/base/loop.h>

#define HOLD_AS_AGENT (-1)
#define HOLD_HELP "How long to hold (default: the agent's hold setting)"

/* The `hold` setting, from an answer of /v1/status; with `status` NULL, its usual value. */
int64_t hold_of_agent(const cJSON *status);

/* Says that it holds, counts down on a terminal, and calls `done` on a later turn. */
typedef struct Hold Hold;
Hold *hold_start(int64_t duration, Callback done, void *data);
void hold_free(Hold *hold);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Hold, hold_free)
