/* One service of this host. It runs the service's checks, tells the registrar what it desires for
 * its node, and keeps its state. */
#pragma once

#include "host_address.h"
#include "registrar.h"
#include "visits.h"

#include <zkside/local.h>

typedef struct Registration Registration;

typedef enum {
    SOURCE_FILE,
    SOURCE_API,
    SOURCE_ATTACHED,
} ServiceSource;

/* What all registrations work with. Their owner keeps it up to date. */
typedef struct {
    Config *config;
    Catalog *catalog;
    Drain *host_drain; /* or NULL */
    HostAddress *host;
    Visits *visits;
    Registrar *registrar;
    const Rules *rules;
    SessionStore *session_store;
    bool stopping;
    LocalCounts counts; /* they count themselves */

    /* What callers see of this key has changed. */
    void (*changed)(const char *key, void *data);
    /* It is overdue, or its caller has not come back. This may remove it. */
    void (*expired)(Registration *registration, void *data);
    void *data;
} RegistrationContext;

/* registration_update() must follow. `drain` is borrowed, and may be NULL. */
Registration *registration_new(RegistrationContext *context, const char *key, const Drain *drain);
/* Frees it, and takes its node out of ZooKeeper. */
void registration_remove(Registration *registration);
/* Frees it, and leaves its node and its verdicts for the next process. */
void registration_free(Registration *registration);

/* `caller` identifies an attached caller, or is NULL. `verdicts` is NULL, or from health_save(). */
void registration_update(Registration *registration, ServiceSpec *spec, ServiceSource source,
                         const void *caller, const cJSON *verdicts);
/* With NULL it is undrained, and needs a new pass. */
void registration_set_drain(Registration *registration, const Drain *drain);
/* The host's drain has come, changed or gone. Until this call, it goes by the one before. */
void registration_note_host_drain(Registration *registration);
/* For an attached service whose metadata is patched: what its caller sent. Otherwise NULL. */
void registration_set_unpatched(Registration *registration, ServiceSpec *spec);
ServiceSpec *registration_unpatched(const Registration *registration);
/* Takes `dropped`, as in LocalService. */
void registration_set_dropped(Registration *registration, char **dropped);
/* An attached service expires, unless a caller attaches soon. */
void registration_await_caller(Registration *registration);
/* False if it has no `ttl` check. */
bool registration_heartbeat(Registration *registration, bool passed, const char *note);
/* The host's address or zone may have changed. */
void registration_configure(Registration *registration);
/* Anything else that its state depends on may have changed. */
void registration_refresh(Registration *registration);

ServiceSpec *registration_spec(const Registration *registration);
ServiceSource registration_source(const Registration *registration);
const void *registration_caller(const Registration *registration);
LocalService registration_view(Registration *registration);
bool registration_is_withdrawn(const Registration *registration);
/* Whether it has failed for its deregister_after, and still does. */
bool registration_is_overdue(const Registration *registration);

/* The other key that has the node which this service would have, or NULL. */
const char *registration_rival(const RegistrationContext *context, const ServiceSpec *spec);
