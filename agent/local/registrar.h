/* Keeps this host's nodes in ZooKeeper as they are desired, through the registration session. It
 * knows nothing of checks or drains.
 *
 * A service *claims* a node under its key, and then says what it desires for it. When the service
 * goes or its endpoint changes, it *releases* the node. The registrar keeps a released node until
 * ZooKeeper has confirmed that it is gone, however long that takes. */
#pragma once

#include "node.h"

typedef struct Registrar Registrar;

/* Something may have changed for a node of this key. Never called from inside a call of ours. */
typedef void (*RegistrarNotice)(const char *key, void *data);

/* Takes up the nodes that the last process left; those not claimed in this turn are removed. It
 * connects once there is a node. */
Registrar *registrar_new(const char *root, Ensemble *ensemble, Catalog *catalog,
                         SessionStore *session_store, RegistrarNotice notice, void *data);
void registrar_free(Registrar *registrar, ZkCloseMode close_mode);

/* The key that has claimed the node of this name and id, or NULL. */
const char *registrar_claimant(const Registrar *registrar, const char *name, const char *id);
/* The node must have no claimant. Follow it with node_set_desired(). */
InstanceNode *registrar_claim(Registrar *registrar, const char *key, const char *name,
                              const char *id);
void registrar_release(Registrar *registrar, InstanceNode *node);
/* Notices when the node of this id has been released. */
Subscription *registrar_await_release(Registrar *registrar, const char *id, Notice notice,
                                      void *data);

/* Whether a node that this key released may still be in ZooKeeper. */
bool registrar_is_removing(const Registrar *registrar, const char *key);
/* Whether ZooKeeper has confirmed that it has no node of ours. */
bool registrar_is_all_withdrawn(const Registrar *registrar);
/* NULL while none is open. */
const ZkStatus *registrar_connection(const Registrar *registrar);
uint64_t registrar_repairs(const Registrar *registrar);
