/* Help with a misspelt command, option or service. */
#pragma once

#include "api/cli/client/client.h"

/* ` Did you mean "X"?`, or "" if no candidate is close. The caller frees it. */
char *suggest_closest(const char *word, const char *const *candidates);

/* Whether the agent is sure that the registry has no such service. If so it fills `error`, with a
 * suggestion. Blocks. */
bool suggest_for_unknown_service(Client *client, const char *name, GError **error);
/* Warns of each name that the registry lacks while it has one like it. Blocks. */
void suggest_for_awaited_services(Client *client, char *const *names);
