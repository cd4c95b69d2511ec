/* Decides what to write to the node of an instance, so that Java callers follow the rules. No I/O.
 *
 * Spring's load balancer skips an instance whose status is not UP. To *mark* an instance is to set
 * that status to OUT_OF_SERVICE, and to record a StatusMark with the service's rules. The mark
 * *holds* while ours is the last write to the node. After any other write the status is that
 * writer's, and we never undo it.
 *
 *   The node                     A rule disables it     None does
 *   has a mark that holds        leave it               restore the status, drop the mark
 *   is up, with no such mark     mark it                drop any mark
 *   is down by another's write   drop any mark          drop any mark
 *   is gone                      drop any mark          drop any mark
 *
 * A node that a zkside agent owns is never marked, since that agent withdraws it. */
#pragma once

#include <zkside/service_rules.h>
#include <zkside/zk.h>

/* Whether the node is worth reading, going by what the catalog has for it, which may be NULL. */
bool marks_is_due(const ServiceRules *rules, const char *id, const Instance *instance);

typedef enum {
    MARK_NOTHING,    /* all is as it should be */
    MARK_IMPOSSIBLE, /* it should be marked, but its data is not Spring's */
    MARK_CHANGED,    /* `rules` has changed; write it, with `*new_data` unless that is NULL */
} MarkOutcome;

/* `node` is the reply to a read, with ZK_OK or ZK_NO_NODE. The caller frees `*new_data`. */
MarkOutcome marks_decide(ServiceRules *rules, const char *name, const char *id, const ZkReply *node,
                         char **new_data);
