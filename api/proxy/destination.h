/* Decides where a request goes, from its head alone. No I/O.
 *
 * A host with no dot, or under service.zk or localhost, is a service and is never looked up
 * anywhere else. No other host is a service, so that nobody can capture api.example.com by
 * registering that name. */
#pragma once

#include "refusal.h"

#include <zkside/config.h>
#include <zkside/instance.h>

/* Starts zeroed. */
typedef struct {
    bool is_service; /* otherwise a host that `pass_through` names */
    /* It comes from a path and is spelt as in the registry; a host name has no letter case. */
    bool is_exact;
    char name[SERVICE_NAME_MAX_BYTES + 1]; /* the service or the host */
    uint16_t port;                         /* of such a host */
    bool secure;                           /* the caller has asked for https */
    bool caller_is_remote;

    char **metadata; /* as in a Query; or NULL */
    char *zone, *key;

    /* What the caller has written in place of the instance, in the request's text. */
    Span authority, prefix;
} Destination;

/* The connection that a request has come by. */
typedef struct {
    uint16_t port;                /* the listener's */
    bool caller_is_remote;        /* it is not on loopback */
    const char *own_address;      /* the address that a remote caller has connected to, or NULL */
    const Destination *connected; /* what an earlier CONNECT has named, or NULL */
} Arrival;

/* Also leaves in `request` the target that the instance should see. */
bool destination_find(Destination *destination, Head *request, const Arrival *arrival,
                      const ProxyConfig *config, Refusal *refusal);
void destination_copy(Destination *to, const Destination *from);
void destination_clear(Destination *destination);

/* If the response's Location names the instance, turns it into the form that the caller uses. */
void destination_rewrite_location(const Destination *destination, const Head *request,
                                  Head *response);
