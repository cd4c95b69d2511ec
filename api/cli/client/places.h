/* Where the agent may be, and the token to show it. */
#pragma once

#include <zkside/config.h>

#define PLACES_DEFAULT_URL "http://" CONFIG_DEFAULT_LISTEN

typedef struct {
    char **candidates; /* socket paths and URLs, most likely first; never empty */
    char *token;       /* or NULL; a secret */
    char *token_file;  /* or NULL */
} Places;

/* `agent` and `token_file` are the flags, or NULL. Touches no socket. */
Places *places_new(const char *agent, const char *token_file, const char *const *environment,
                   GError **error);
void places_free(Places *places);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Places, places_free)

/* For a token that has been replaced in its file. After a failure the old one stays. */
bool places_reread_token(Places *places, GError **error);

bool place_is_url(const char *place);

/* The first socket that accepts a connection, else the last candidate. `*denied` is set to a
 * socket that this user may not use, or NULL. */
const char *places_choose(const Places *places, const char **denied);
