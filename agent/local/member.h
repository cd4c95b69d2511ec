/* One service of this host: runs its checks, says what should become of its node, and keeps its
 * state and history. */
#pragma once

#include "table.h"

typedef enum {
    SOURCE_FILE,
    SOURCE_API,
    SOURCE_ATTACHED,
} Source;

typedef struct {
    LocalServices *local;
    char *key;
    ServiceSpec *spec;
    Source source;
    const void *holder; /* of an attached service; NULL while it is away */
    Timer *expiry;      /* ends deregister_after, or the wait for the holder */

    Instance *instance;    /* NULL while there is no address */
    Health *health;        /* likewise */
    int64_t failing_since; /* 0 while its checks pass */
    int64_t expires_at, deferred_until;
    int64_t passed_at; /* of a heartbeat that came while there was no address; else 0 */
    bool inherited;    /* its verdicts are the last process's, and its node has not been seen */
    Node *node;        /* NULL also if read-only, or if another key has claimed it */
    bool shown;        /* the catalog has shown the node as it is now */
    Subscription *catalog_watch;

    LocalState state, logged;
    char *reason;
    bool withdrawn;
    StateChange history[LOCAL_HISTORY_LENGTH];
    size_t history_length;
} Member;

/* An unknown key is ERROR_UNKNOWN_SERVICE. */
Member *member_find(const LocalServices *local, const char *key, GError **error);
/* Adds an empty member to the table; member_put() must follow. */
Member *member_new(LocalServices *local, const char *key);
/* Adds a service, or changes the one with its key. `verdicts` is NULL, or from health_save(). */
Member *member_put(LocalServices *local, ServiceSpec *spec, Source source, const cJSON *verdicts);
/* Takes it out of the table, and its node out of ZooKeeper. */
void member_remove(Member *member);
/* Leaves its node, and its verdicts, for the next process. */
void member_free(Member *member);

/* The host's address or zone may have changed, or its node may have come free. */
void member_configure(Member *member);
/* Anything else that its state depends on may have changed. */
void member_refresh(Member *member);
/* Removes an attached service, unless a holder comes soon. */
void member_await_holder(Member *member);
/* False if it has no `ttl` check. */
bool member_heartbeat(Member *member, bool passed, const char *note);
/* Whether it has failed for its deregister_after. */
bool member_is_overdue(const Member *member);

/* The key that has the node which this service would have, or NULL. */
const char *member_rival(const LocalServices *local, const ServiceSpec *spec);
