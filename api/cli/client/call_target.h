/* Builds the path and query of a call to the agent. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* The start of a call's target: `route`, then `name` (or NULL) escaped but for its slashes. */
GString *target_new(const char *route, const char *name);
/* Likewise for a ZooKeeper path, which may be given without its first slash. */
GString *target_for_node(const char *route, const char *path);
/* Adds a query parameter, unless `value` is NULL. */
void target_add(GString *target, const char *parameter, const char *value);
/* Adds one for each value; `values` may be NULL. */
void target_add_all(GString *target, const char *parameter, char *const *values);
void target_add_duration(GString *target, const char *parameter, int64_t duration);
/* Adds a filter for each KEY=VALUE of --meta; `pairs` may be NULL. */
bool target_add_metadata(GString *target, char *const *pairs, GError **error);
