/* The parts of the configuration tree that callers have asked about, mirrored in memory.
 *
 * A *context* is the node whose descendants are one source of properties, such as "orders,prod". A
 * *branch* is a child of the configuration root with everything below it, and is what gets
 * mirrored. The two are the same unless the application's name is nested: the contexts
 * "team/orders" and "team/orders,prod" both lie in the branch "team". */
#pragma once

#include "agent/coord/session.h"

#include <zkside/coord_config.h>

typedef struct ConfigTree ConfigTree;

/* Borrows `root`. */
ConfigTree *config_tree_new(Session *session, const char *root);
/* Close the session first. */
void config_tree_free(ConfigTree *tree);

Notifier *config_tree_changes(const ConfigTree *tree);

/* As coord_properties(). */
Merge *config_tree_properties(ConfigTree *tree, const PropertiesQuery *query,
                              int64_t *stale_seconds, GError **error);
/* Whether the mirror shows a write to `path`, which is relative to the root: the write of `zxid` or
 * a later one, or with 0 the node's deletion. True also for a path that is not mirrored. */
bool config_tree_shows(const ConfigTree *tree, const char *path, int64_t zxid);

/* In config_values.c: as coord_call_value(). `session` and `root` are the tree's. */
void config_value_call(ConfigTree *tree, Session *session, const char *root, const ValueAsk *ask,
                       Caller caller);
