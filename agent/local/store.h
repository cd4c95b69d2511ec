/* The registrations and drains that callers were promised would last. Each is a state file of its
 * own under "local", so a change costs the same however many there are. Everything here blocks. */
#pragma once

#include <zkside/local.h>

typedef enum {
    STORE_REGISTRATION,
    STORE_DRAIN,
} StoreKind;

Drain *drain_new(const char *key, const char *name, const char *reason, int64_t since);
void drain_free(Drain *drain);

/* Adds each ServiceSpec and Drain to its array. Any file that cannot be read is an error. */
bool store_load(const char *state_dir, GPtrArray *specs, GPtrArray *drains, GError **error);

/* The records, which the caller frees. */
cJSON *store_service_record(const ServiceSpec *spec);
cJSON *store_drain_record(const Drain *drain);
ServiceSpec *store_read_service(const cJSON *record, GError **error);

/* Durably replaces the key's record, or with `record` NULL removes it. Any thread may call it. */
bool store_write(const char *state_dir, StoreKind kind, const char *key, const cJSON *record,
                 GError **error);
