/* Follows services over the agent's event stream, through restarts of the agent. It reports only
 * whole states and real changes. */
#pragma once

#include <zkside/instance.h>

#include "api/cli/client/client.h"

/* The instances of a service that get traffic. */
typedef struct {
    char *name;
    GPtrArray *instances; /* Instance, sorted by id */
    bool stale;
} WatchedService;

/* {"name","instances"}. The caller frees it. */
char *watched_service_json(const WatchedService *service);

typedef struct {
    /* `before` is NULL the first time. `after` is valid until that service's next change. */
    void (*changed)(const WatchedService *before, const WatchedService *after, void *data);
    /* The first whole state has been reported. */
    void (*synced)(void *data);
    /* The feed has given up. */
    void (*failed)(const GError *error, void *data);
} FeedHandlers;

typedef struct WatchFeed WatchFeed;

/* Any feed waits for an agent that it has lost. With `waits_for_agent` it also waits for one that
 * is not there yet. */
WatchFeed *watch_feed_new(Client *client, const char *target, bool waits_for_agent,
                          const FeedHandlers *handlers, void *data);
void watch_feed_free(WatchFeed *feed);
