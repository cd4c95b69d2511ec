/* Who may call what. */
#pragma once

#include "api/http/routes/routes.h"

typedef struct {
    bool is_socket, is_loopback, is_monitor;
} Entrance;

/* Headers, each NULL if absent. */
typedef struct {
    const char *host, *origin, *authorization;
} Credentials;

/* `*trusted` says whether the caller came by the Unix socket or holds the write token. */
bool access_check(const Config *config, Entrance entrance, const Credentials *credentials,
                  Access needed, bool *trusted, GError **error);
