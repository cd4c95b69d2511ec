/* One lease and its node in ZooKeeper. lease_machine.h defines the terms and has the state table;
 * this file makes the calls that the machine asks for, and answers the callers.
 *
 * The lease's recipe (lock.c or queue.c) decides which node a waiting lease makes, and when its
 * turn has come. It hears of the lease through a listener. */
#pragma once

#include "agent/coord/session.h"

typedef struct Lease Lease;

typedef enum {
    LEASE_CHANGED,    /* a call about its node has been answered, or it has begun to end */
    LEASE_RENEWING,   /* a read that is sent now is answered before the renewal */
    LEASE_DISCARDING, /* a claim has found its item gone */
    LEASE_FINISHED,   /* its node is gone; the last event */
} LeaseEvent;

typedef void (*LeaseListener)(Lease *lease, LeaseEvent event, void *data);

/* `ask` has a label. The caller is answered with the grant, or with why there is none. */
Lease *lease_new(Session *session, const LeaseAsk *ask, Caller caller, LeaseListener listener,
                 void *data);
Lease *lease_ref(Lease *lease);
void lease_unref(Lease *lease);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Lease, lease_unref)

const LeaseId *lease_id(const Lease *lease);
Recipe lease_recipe(const Lease *lease);
const char *lease_label(const Lease *lease);
Session *lease_session(const Lease *lease);
/* Its node's path, or NULL if it has none or does not know the node's number. */
const char *lease_node(const Lease *lease);
/* A granted claim: the zxid of the last write to the item that its owner was given. */
int64_t lease_item_zxid(const Lease *lease);

bool lease_is_waiting(const Lease *lease);
/* Whether it was last seen waiting for someone else. That stays true of one that gave up. */
bool lease_is_blocked(const Lease *lease);
/* As lease_machine_needs_step() and lease_machine_is_valid(). */
bool lease_needs_step(const Lease *lease);
bool lease_is_valid(const Lease *lease);
/* Whether a reply about its node's path shows the very node that the lease made. */
bool lease_owns(const Lease *lease, const ZkReply *reply);
/* Whether a node that exists is the lease's, or may yet turn out to be. */
bool lease_may_own(const Lease *lease, const ZkReply *reply);

/* For its recipe */

/* `path` is the node's. With ZK_SEQUENTIAL it is the beginning, which must be unique. */
void lease_create_node(Lease *lease, const char *path, unsigned flags);
/* Whether the reply to a sequential create was lost, so that it needs lease_search(). */
bool lease_is_searching(const Lease *lease);
/* Looks for its node among the children of its path. */
void lease_search(Lease *lease, const ZkReply *listing);
/* It has to wait for someone else. False if its time is up, which ends it. */
bool lease_block(Lease *lease);
/* Its turn has come: grants it as soon as it can be made valid for long enough. */
void lease_offer(Lease *lease);
/* For a claim that has its node: reads the item, and offers the lease with it. If the item has
 * gone, the lease deletes its node and goes on waiting. */
void lease_read_item(Lease *lease, const char *path);
/* What its owner is to be told with the grant and each renewal; NULL for nothing. */
void lease_set_warning(Lease *lease, const char *warning);
/* Each ends it. Its node is deleted, except that lease_lose() knows it to be gone already. `error`
 * goes to a caller that still waits. */
void lease_end(Lease *lease);
void lease_fail(Lease *lease, const GError *error);
void lease_lose(Lease *lease);

/* For its callers */

/* Whether it has an owner. If not, or if `lease` is NULL, answers the caller. */
bool lease_check_held(const Lease *lease, Caller *caller);
/* Does nothing once it has been granted. */
void lease_withdraw(Lease *lease);
/* The rest are for a lease that is held. This one only starts its ttl again. */
void lease_extend(Lease *lease);
/* With `again`, the owner also enters it again, if it covers that request. */
void lease_renew(Lease *lease, const LeaseAsk *again, Caller caller);
void lease_release(Lease *lease, int64_t keep, Caller caller);

/* For its session's events */

void lease_resume(Lease *lease);
/* Its node has gone with the session. One that waits makes another in the next session. */
void lease_expire(Lease *lease);
