/* The life of a lease, as decisions with no I/O: the time comes in as an argument, and lease.c
 * makes the calls and keeps the timer.
 *
 * A *lease* is one caller's right to one ephemeral node: a contender for a lock or an election, or
 * a claim on a queue item. Its *owner* is the caller that it was granted to. The owner may *enter*
 * it again, and each entry takes one release. A release may ask to *keep* the lock taken for a
 * while.
 *
 *   State    Event                                          Next state
 *   WAITING  its turn comes, and it can be made valid       HELD
 *            its wait runs out, its caller leaves, an error ENDING
 *            its session expires                            WAITING, with no node
 *   HELD     a renewal, or a release that leaves an entry   HELD
 *            the last release, or no renewal within the ttl KEPT if a keep still runs, else ENDING
 *            its node is deleted, its session expires       ENDING
 *   KEPT     the keep runs out, its session expires         ENDING
 *   ENDING   its node is known to be gone                   GONE
 *
 * The node has a state of its own, because any reply from ZooKeeper may be lost. A lease is not
 * GONE until its node is NONE, so no node is left behind.
 *
 *   Node     Event                                          Next state
 *   NONE     the create succeeds                            MADE
 *            the create's reply is lost                     UNSURE
 *   MADE     the delete succeeds, a read does not find it   NONE
 *            the delete's reply is lost                     UNSURE
 *            a claim is to be deleted                       UNSURE
 *   UNSURE   a read finds it, or does not                   MADE, or NONE */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define LEASE_NEVER_DUE INT64_MAX

typedef enum {
    LEASE_WAITING,
    LEASE_HELD,
    LEASE_KEPT,
    LEASE_ENDING,
    LEASE_GONE,
} LeaseState;

typedef enum {
    LEASE_NODE_NONE,
    LEASE_NODE_MADE,
    LEASE_NODE_UNSURE,
} LeaseNodeState;

typedef struct {
    LeaseState state;
    LeaseNodeState node;
    /* A claim: others make nodes of the same name, so it looks at its node before deleting it. */
    bool shares_name;
    bool calling; /* a call about the node is on its way */
    bool discard; /* the node is of no use: delete it, and wait on */
    bool blocked; /* it was last seen waiting for someone else, not for ZooKeeper */
    uint64_t entries;

    int64_t asked_at, wait, ttl;
    int64_t due_at;      /* when to call lease_machine_time_out() */
    int64_t valid_until; /* the end of the longest validity that its owner was given */
    int64_t keep_until;
} LeaseMachine;

LeaseMachine lease_machine_start(int64_t now, int64_t wait, int64_t ttl, bool shares_name);

typedef enum {
    LEASE_DO_NOTHING,
    LEASE_CHECK_NODE,
    LEASE_DELETE_NODE,
    LEASE_FINISH,
} LeaseAction;

/* What its node needs next. `ready` is whether the session can take calls. */
LeaseAction lease_machine_next(const LeaseMachine *lease, bool ready);
/* Whether it waits for its recipe, with no call on its way and no node to clear up first. */
bool lease_machine_needs_step(const LeaseMachine *lease);
/* Whether the session must stay open, because someone still counts on the lock. */
bool lease_machine_is_valid(const LeaseMachine *lease, int64_t now);

void lease_machine_set_node(LeaseMachine *lease, LeaseNodeState node);
void lease_machine_discard_node(LeaseMachine *lease);

/* It has to wait for someone else. False if it has no time left to wait. */
bool lease_machine_block(LeaseMachine *lease, int64_t now);
/* Grants it, or lets its owner enter again. */
void lease_machine_enter(LeaseMachine *lease);
/* Starts its ttl again. Its owner is told that it is valid for `valid_for`, which may be 0. */
void lease_machine_extend(LeaseMachine *lease, int64_t now, int64_t valid_for);
/* If this ends it, the release is answered at `give_up_at` even if the node is still there. */
void lease_machine_release(LeaseMachine *lease, int64_t now, int64_t keep, int64_t give_up_at);
void lease_machine_end(LeaseMachine *lease);

/* What to tell the caller that waits, if there is one. */
typedef enum {
    LEASE_NO_ANSWER,
    LEASE_BUSY,
    LEASE_UNAVAILABLE,
    LEASE_RELEASE_PENDING,
} LeaseAnswer;

/* `give_up_at` is when a call that starts now would stop waiting for ZooKeeper. */
LeaseAnswer lease_machine_time_out(LeaseMachine *lease, int64_t now, bool ready,
                                   int64_t give_up_at);
