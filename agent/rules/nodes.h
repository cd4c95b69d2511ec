/* What rules.c offers to the files that write the services' nodes. */
#pragma once

#include <zkside/rules.h>

Zk *rules_session(const Rules *rules);
/* The path of a service's node. The caller frees it. */
char *rules_path(const Rules *rules, const char *name);
/* The node as last read, marks included and ended rules left out; or NULL. `*is_untidy` says that
 * the node still has an ended rule, or holds nothing at all. */
const ServiceRules *rules_stored(const Rules *rules, const char *name, bool *is_untidy);
/* The services that have a node, sorted. The caller frees the array. */
GPtrArray *rules_stored_names(const Rules *rules);
/* ZooKeeper has confirmed this data, or with NULL the node's removal. So a host sees its own writes
 * before the mirror reports them. */
void rules_note_written(Rules *rules, const char *name, const char *data);
