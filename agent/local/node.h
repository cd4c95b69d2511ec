/* One instance node of this host. It holds what is desired for the node and what was observed,
 * makes the call that plan.h chooses, and reads the reply.
 *
 * A node has at most one call outstanding, and each is chosen from the facts as they are when it is
 * sent. Nothing is queued for later, so an outage cannot write old state back. */
#pragma once

#include "name_check.h"
#include "plan.h"
#include "session_store.h"

#include <zkside/catalog.h>

typedef struct InstanceNode InstanceNode;

/* What all nodes work with. Their owner keeps it up to date. */
typedef struct {
    Catalog *catalog;
    SessionStore *session_store;
    Zk *zk;
    NameChecker *name_checker;
    bool connected;
    uint64_t session_revision; /* of the session store, that records the present session */
    /* The last process may have left a session that we have no record of, as after a reboot. Until
     * this time, by which that has expired, a foreign node that was there from the start may be its
     * node: it is left alone, but does not count as withdrawn. */
    int64_t orphans_until;
    unsigned node_count;
    uint64_t repairs; /* counted by the nodes */
} NodeContext;

/* `inherited` says that an earlier process may have made it. `due` asks for node_advance() on a
 * later turn. It starts as DESIRED_ABSENT. */
InstanceNode *node_new(NodeContext *context, const char *path, const char *name, const char *id,
                       bool inherited, Callback due, void *data);
/* It must have no call outstanding. */
void node_free(InstanceNode *node);

void node_set_desired(InstanceNode *node, Desired desired, Instance *instance);
/* Whether to watch the path also while nothing is there, so as to see another agent make the node.
 */
void node_expect_others(InstanceNode *node, bool expected);
/* Its watch has fired. */
void node_note_change(InstanceNode *node);
/* The connection has come or gone. */
void node_note_connection(InstanceNode *node, bool new_session);
/* Starts the next step, if there is one. False if only a new session may make the node. */
bool node_advance(InstanceNode *node);

typedef struct {
    const char *path;
    Observed observed;
    int64_t owner;
    bool shown;     /* it is in place, and this host's catalog has shown it */
    bool withdrawn; /* known not to be there as ours */
    bool written;   /* by this process or an earlier one, at any time */
    bool
        watches_absence; /* a watch may be left on a path with no node, where it would never fire */
    bool disposable;     /* withdrawn or never written, with no call outstanding */
    ZkResult refusal;    /* or ZK_OK */
    const char *clash;   /* why its name may not be used, or NULL */
} NodeStatus;

NodeStatus node_status(const InstanceNode *node);
