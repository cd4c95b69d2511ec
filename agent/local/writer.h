/* This host's nodes, and the connection that makes them: follows the plan for each node until
 * ZooKeeper shows what is wanted, and again whenever either changes. */
#pragma once

#include "plan.h"
#include "session_store.h"

#include <zkside/catalog.h>

typedef struct Writer Writer;
typedef struct Node Node;

/* Something may have changed for a node of this key. Never called from inside a writer_ call. */
typedef void (*WriterNotice)(const char *key, void *data);

/* Takes up the nodes that the last process left; those not claimed in this turn are removed. It
 * connects once there is a node. `config` must outlive it. */
Writer *writer_new(const ZooKeeperConfig *config, Ensemble *ensemble, Catalog *catalog,
                   SessionStore *session_store, WriterNotice notice, void *data);
void writer_free(Writer *writer, ZkCloseMode close_mode);

/* The key that has claimed the node of this name and id, or NULL. */
const char *writer_claimant(const Writer *writer, const char *name, const char *id);
/* The node must have no claimant. Follow it with writer_want(). */
Node *writer_claim(Writer *writer, const char *key, const char *name, const char *id);
void writer_want(Node *node, Wish wish, Instance *instance);
/* Ends the claim. The node is removed from ZooKeeper, however long that takes. */
void writer_release(Node *node);
/* Whether a node that this key released may still be in ZooKeeper. */
bool writer_has_remains(const Writer *writer, const char *key);
/* Whether ZooKeeper has confirmed that it has no node of ours. */
bool writer_is_clear(const Writer *writer);

typedef struct {
    const char *path;
    Sight sight;
    int64_t owner;
    bool withdrawn;    /* known not to be there as ours */
    ZkResult refusal;  /* or ZK_OK */
    const char *clash; /* why its name may not be used, or NULL */
} NodeStatus;

NodeStatus writer_node_status(const Node *node);
/* NULL while none is open. */
const ZkStatus *writer_connection(const Writer *writer);
uint64_t writer_repairs(const Writer *writer);
