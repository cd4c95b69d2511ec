/* The registrations and drains that callers were told would last. Each is a file of its own in the
 * state folder's "local", so a change costs the same however many there are, and one damaged file
 * costs one record. */
#pragma once

#include <zkside/local.h>

typedef struct Store Store;

typedef enum {
    STORE_REGISTRATION,
    STORE_DRAIN,
    STORE_HOST_DRAIN,
} StoreKind;

Drain *drain_new(const char *key, const char *name, const char *reason, int64_t since);
/* For a drain whose file cannot be read. */
Drain *drain_new_stand_in(const char *key, const char *name);
/* These two accept NULL. */
Drain *drain_ref(Drain *drain);
void drain_unref(Drain *drain);

/* Adds each stored ServiceSpec and Drain to its array, blocking. A file that cannot be read is
 * logged and left as it is. */
Store *store_new(const char *state_dir, GPtrArray *specs, GPtrArray *drains);
/* Writes again whatever has been deleted from the folder, blocking. A write that is under way goes
 * ahead, and its `done` is not called. */
void store_free(Store *store);

/* Why each unreadable file is so, sorted. The caller frees the array but not its texts. */
GPtrArray *store_faults(const Store *store);
/* Whether the key has, or may have, such a file that could not be read. */
bool store_is_unreadable(const Store *store, StoreKind kind, const char *key);

/* The records, which the caller frees. */
cJSON *store_service_record(const ServiceSpec *spec);
cJSON *store_drain_record(const Drain *drain);
ServiceSpec *store_read_service(const cJSON *record, GError **error);

/* Makes sure that the disk has this record for the key, or with `record` NULL that it has none, and
 * then calls `done`. Before that it calls `taken`, as soon as only a failing device can stop the
 * write. One write at a time. */
void store_write(Store *store, StoreKind kind, const char *key, const cJSON *record, Callback taken,
                 LocalDone done, void *data);
