/* The address that this host advertises: the configured one, or the source of its route to
 * ZooKeeper, kept for as long as an interface has it. */
#pragma once

#include <zkside/base/loop.h>
#include <zkside/base/net.h>
#include <zkside/zk.h>

typedef struct HostAddress HostAddress;

/* `zk` supplies the servers' addresses. `earlier`, the last process's choice, may be NULL.
 * `changed` is called on later turns. */
HostAddress *host_address_new(const Config *config, const char *earlier, const Zk *zk,
                              Callback changed, void *data);
void host_address_free(HostAddress *host);

/* NULL while there is none. */
const char *host_address_get(const HostAddress *host);
/* Why it is that one, or why there is none. */
const char *host_address_reason(const HostAddress *host);

/* What the choice asks of the system. */
typedef struct {
    bool (*has_address)(const char *address);
    bool (*route_source)(const Address *destination, Address *source);
} Network;

/* Both strings are the caller's to free. */
typedef struct {
    char *address; /* or NULL */
    char *reason;  /* NULL if the current address stays */
} AddressChoice;

/* `servers` holds Address. `current` may be NULL. */
AddressChoice host_address_choose(const char *current, const GArray *servers,
                                  const Network *network);
