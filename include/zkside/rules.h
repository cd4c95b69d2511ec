/* The fleet's traffic rules: a copy in memory of every service's node under zookeeper.rules_root,
 * which is saved so that it holds while ZooKeeper is away, and the changes that operators make. */
#pragma once

#include <zkside/catalog.h>
#include <zkside/service_rules.h>

typedef struct Rules Rules;

/* Loads the saved rules, and follows them on the catalog's session. Each change is published on
 * catalog_changes() under the service's name. Free the catalog, which closes that session, first.
 */
Rules *rules_new(const Config *config, Ensemble *ensemble, Catalog *catalog);
void rules_free(Rules *rules);

/* The rules in force for a service, or NULL. Valid until the loop's next turn. */
const ServiceRules *rules_find(const Rules *rules, const char *name);
/* The rule that disables an instance, which need not be registered; or NULL. Valid likewise. */
const DisableRule *rules_disabling(const Rules *rules, const Instance *instance);
/* Changes whenever the rules in force do, and when they become known. */
uint64_t rules_version(const Rules *rules);
/* Notices of just those changes. The topic is a service's name. */
Notifier *rules_changes(const Rules *rules);
/* False from a start with nothing saved until ZooKeeper has been read or has refused. The end of
 * that is published for every name. */
bool rules_are_known(const Rules *rules);
/* Not known, and being read at this moment: worth a short wait. */
bool rules_are_loading(const Rules *rules);

/* Reads the service's node ahead of its watch. When the next call on the catalog's session is
 * answered, rules_find() shows what it held. */
void rules_reread(Rules *rules, const char *name);

/* Why the service's node cannot be read, or NULL. The rules last read then stay in force. With
 * `name` NULL, why none can be. */
const char *rules_problem(const Rules *rules, const char *name);
/* The services that have rules or a problem, sorted. The caller frees the array. */
GPtrArray *rules_names(const Rules *rules);

/* An operator's change, which replaces all of a service's rules. */
typedef struct {
    const char *name;
    ServiceRules *wanted; /* taken */
    /* The index of the rules that it replaces; "*" for any; NULL if there must be none. */
    const char *expected;
    bool force; /* even if it leaves no instance, or replaces a node that cannot be read */
} RulesEdit;

/* `done` is called once, on a later turn. After a success rules_find() shows the change. */
typedef void (*RulesEdited)(const GError *error, void *data);
void rules_edit(Rules *rules, Catalog *catalog, const RulesEdit *edit, RulesEdited done,
                void *data);

/* Makes Java callers follow too: it sets the status of disabled Spring instances to OUT_OF_SERVICE,
 * and back when their rule is gone. */
typedef struct StatusMarker StatusMarker;

/* Free the catalog first, as for Rules. */
StatusMarker *status_marker_new(const Config *config, Rules *rules, Catalog *catalog);
void status_marker_free(StatusMarker *marker);
/* This agent has changed the service's rules, so it acts at once, ahead of the others. */
void status_marker_hurry(StatusMarker *marker, const char *name);
/* Whether this agent has a status to set or restore in the service. `marker` may be NULL. */
bool status_marker_is_busy(const StatusMarker *marker, const char *name);
