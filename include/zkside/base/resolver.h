/* The one name resolver: cached, bounded and off the loop. ZooKeeper's names have threads of their
 * own, so no number of hanging look-ups for probes or DNS answers can delay a reconnect. */
#pragma once

#include <zkside/base/net.h>

typedef struct {
    const Address *addresses; /* in the system's order of preference, with port 0 */
    size_t count;
    const char *failure; /* why `count` is 0, else NULL */
} Resolution;

typedef enum {
    RESOLVE_CACHED, /* an old answer serves while it is refreshed behind the caller's back */
    RESOLVE_URGENT, /* always asks again, ahead of all others; the last good answer if that fails */
} ResolveMode;

typedef struct Lookup Lookup;
typedef void (*Resolved)(const Resolution *resolution, void *data);

/* Calls `resolved` once, on a later turn, within RESOLVER_TIMEOUT_MS; that frees the look-up.
 * Numeric hosts are answered without a thread. */
#define RESOLVER_TIMEOUT_MS 3000
Lookup *resolver_lookup(const char *host, ResolveMode mode, Resolved resolved, void *data);
void lookup_cancel(Lookup *lookup);

/* The cached answer, valid until the next call or turn; NULL if there is none yet, in which case
 * a look-up has been started. */
const Resolution *resolver_peek(const char *host);

/* Drops the cache, without waiting for look-ups that hang. Cancel one's own look-ups first. */
void resolver_close(void);
