/* The catalog's services by name. It is told what the mirror, the snapshot and this host know, and
 * keeps each name's Service up to date. A *child* is a node under a service: an instance, or else
 * an unreadable node. Paths are relative to the registry's root. */
#pragma once

#include "snapshot.h"

#include <zkside/catalog.h>
#include <zkside/mirror.h>

typedef struct ServiceTable ServiceTable;

/* Changes are published on `notifier`, and `changed` is called for each. */
ServiceTable *service_table_new(const Config *config, Notifier *notifier, Callback changed,
                                void *data);
void service_table_free(ServiceTable *table);

/* Whether the name has been read on the present connection, and if not, when its gap began. */
typedef bool (*IsCurrent)(const char *name, int64_t *gap_start, void *data);
/* Call it once, first. `on_demand`: a service's instances count only while it is followed. */
void service_table_set_mirror(ServiceTable *table, const Mirror *mirror, bool on_demand,
                              IsCurrent is_current, void *data);

/* Answers */

/* NULL for a name that nothing is known about. */
const Service *service_table_find(const ServiceTable *table, const char *name);
/* As catalog_find(), for any name. NULL with no error if it is not loaded. */
const Service *service_table_look_up(ServiceTable *table, const char *name, GError **error);
/* As catalog_observe_names(). */
void service_table_observe_names(ServiceTable *table, NameObserver observer, void *data);
/* As catalog_next(). */
const Service *service_table_next(const ServiceTable *table, const char *after);
/* As catalog_check_listable(). False with no error if the names are not loaded. */
bool service_table_check_listable(const ServiceTable *table, GError **error);
const Instance *service_table_find_instance(const ServiceTable *table, const char *name,
                                            const char *id);
GArray *service_table_unreadable(ServiceTable *table, const char *name);
/* All but `snapshot_problem`. */
CatalogStatus service_table_status(const ServiceTable *table);

/* From the mirror */

/* The node at this path is a service. */
void service_table_put_service(ServiceTable *table, const char *name);
void service_table_remove_service(ServiceTable *table, const char *name);
/* Takes `instance`. */
void service_table_put_instance(ServiceTable *table, Instance *instance);
/* The instance is as the table has it. False if the table does not have it. */
bool service_table_confirm_instance(ServiceTable *table, const char *name, const char *id);
/* `reason` is NULL for a child that an ACL refuses. True if it was not known to be so. */
bool service_table_put_unreadable(ServiceTable *table, const char *name, const char *id,
                                  const char *reason);
void service_table_remove_child(ServiceTable *table, const char *name, const char *id, bool live);
/* True if that is news. */
bool service_table_set_refused(ServiceTable *table, const char *path, bool refused);

/* Gaps */

/* As service_table_next(), among all names that have an entry, known or not. */
const char *service_table_next_name(const ServiceTable *table, const char *after);
void service_table_begin_gap(ServiceTable *table, const char *name, int64_t confirmed_at);
void service_table_end_gap_if_current(ServiceTable *table, const char *name);
void service_table_note_names_loaded(ServiceTable *table);
void service_table_publish_all(ServiceTable *table);

/* From this host */

void service_table_withdraw(ServiceTable *table, const char *name, const char *id);
void service_table_offer(ServiceTable *table, const char *name, const char *id);
bool service_table_has_withdrawals(const ServiceTable *table, const char *name);

/* With `catalog.watch: on-demand` */

/* The root's children, which are known whether or not they are watched. */
void service_table_set_names(ServiceTable *table, const char *const *names, size_t count);
/* The mirror has started to follow a name, has read it, or has stopped following it. */
void service_table_watch(ServiceTable *table, const char *name);
void service_table_note_loaded(ServiceTable *table, const char *name);
void service_table_unwatch(ServiceTable *table, const char *name);

/* The snapshot */

/* Fills an empty table. On demand, only the services that are watched get their instances. */
void service_table_restore(ServiceTable *table, const Snapshot *snapshot);
