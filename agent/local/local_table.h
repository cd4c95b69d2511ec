/* This host's services and drains in memory, by key, and the rules for what a caller may add. A
 * drain belongs to a key, so it can be there without a service. */
#pragma once

#include "registration.h"
#include "store.h"

typedef struct LocalTable LocalTable;

/* `store` tells which keys have a drain that could not be read. */
LocalTable *local_table_new(RegistrationContext *context, const Store *store);
/* Leaves the nodes and verdicts for the next process. */
void local_table_free(LocalTable *table);

unsigned local_table_size(const LocalTable *table);
/* An unknown key is ERROR_UNKNOWN_SERVICE. */
Registration *local_table_find(const LocalTable *table, const char *key, GError **error);
/* Whether the key has a service from this source. */
bool local_table_has(const LocalTable *table, const char *key, ServiceSource source);
/* The one whose key sorts next after `after`; the first for NULL, and NULL after the last. */
Registration *local_table_next(const LocalTable *table, const char *after);
/* As local_keys(). */
char **local_table_keys(const LocalTable *table, const char *word);

/* Adds a service, or changes the one with its key, as registration_update() does. */
Registration *local_table_put(LocalTable *table, ServiceSpec *spec, ServiceSource source,
                              const void *caller, const cJSON *verdicts);
void local_table_remove(LocalTable *table, const char *key);

/* NULL if there is none. */
const Drain *local_table_drain(const LocalTable *table, const char *key);
/* Takes `drain`. NULL undrains the key. */
void local_table_set_drain(LocalTable *table, const char *key, Drain *drain);
/* Likewise, for the whole host. The services hear of it on later turns. */
void local_table_set_host_drain(LocalTable *table, Drain *drain);
/* As local_drains(). */
GPtrArray *local_table_drains(const LocalTable *table, bool only_unused);

/* Each of these fails with the message for the caller. */
bool local_table_check_writable(const LocalTable *table, GError **error);
bool local_table_check_not_from_file(const LocalTable *table, const char *key, GError **error);
/* Whether a service from this source may have the key. */
bool local_table_check_key(const LocalTable *table, const char *key, ServiceSource source,
                           GError **error);
/* All that registering takes. */
bool local_table_check_service(const LocalTable *table, const ServiceSpec *spec,
                               ServiceSource source, GError **error);
bool local_table_check_room_for_drain(const LocalTable *table, const char *key, GError **error);
/* A reason or a note, which may be NULL. */
bool local_table_check_text(const char *what, const char *text, GError **error);
