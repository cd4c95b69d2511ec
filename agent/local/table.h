/* The registry's insides, shared by the files that make it up: registry.c fills the table from
 * files and answers questions, changes.c and presence.c take callers' changes, and member.c runs
 * one service. */
#pragma once

#include "host_address.h"
#include "store.h"
#include "writer.h"

#include <zkside/local.h>

typedef struct Changes Changes;

struct LocalServices {
    Config *config;
    Config *first_config; /* for the keys that no reload changes */
    Catalog *catalog;
    SessionStore *session_store;
    Store *store;
    Writer *writer;
    HostAddress *host;
    Changes *changes;

    GHashTable *members;  /* key to Member */
    GHashTable *named;    /* service name to the set of its Members' keys */
    GHashTable *drains;   /* key to Drain */
    GHashTable *doubles;  /* the Members whose node another key has claimed */
    Timer *doubles_timer; /* lets them try again */
    size_t registered;

    Notifier *notifier;
    uint64_t version;

    bool stopping;
    Timer *stop_timer;
    Callback stopped;
    void *stopped_data;
};

static inline void local_publish(LocalServices *local, const char *key)
{
    local->version++;
    notifier_publish(local->notifier, key);
}
