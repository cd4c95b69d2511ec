/* A caller's hold on one ephemeral node: a place in a line, or a claim on a queue item.
 *
 * The site decides which node a waiting lease makes and when its turn has come. Everything else is
 * here: the wait, the grant, the time to live, and seeing the node off. A lease stays in the table
 * until its node is known to be gone, however many replies are lost, so none is left behind. */
#pragma once

#include "site.h"

typedef enum {
    LEASE_WAITING,
    LEASE_HELD,
    LEASE_KEPT,   /* released, but its lock stays taken for a while */
    LEASE_ENDING, /* only its node remains */
    LEASE_GONE,
} LeaseState;

typedef enum {
    NODE_NONE,
    NODE_MADE,
    NODE_UNSURE, /* the reply to its creation or deletion was lost */
} NodeState;

typedef struct {
    Site *site;
    GList link; /* in site->leases */
    LeaseId id;
    Recipe recipe;
    char *label;
    LeaseState state;
    Caller caller; /* of the grant, and later of the release */
    Timer *timer;

    int64_t asked_at, wait, ttl;
    int64_t due_at;         /* when the present state runs out */
    int64_t promised_until; /* the end of the longest promise made */
    bool blocked;           /* it was last seen waiting for someone else, not for ZooKeeper */
    uint64_t entries;

    NodeState node_state;
    char *node;    /* its path; NULL while the server's choice of number is unknown */
    char *prefix;  /* a line: the node's unique name up to that number */
    int64_t fence; /* the node's creation zxid; 0 while unknown */
    bool calling;  /* a call that decides its next step is on its way */
    bool discard;  /* the node is of no use: remove it, and wait on */
    int64_t created_at;

    int32_t item;    /* a claim: the item's number */
    GBytes *content; /* a claim: the item's data, until it is granted */
} Lease;

Lease *lease_ref(Lease *lease);
void lease_unref(Lease *lease);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Lease, lease_unref)

Session *lease_session(const Lease *lease);
/* The granted lease of this id. If there is none, it answers the caller. */
Lease *lease_find_held(const Coord *coord, const char *id, Caller *caller);
/* Whether it waits, with no call on its way and no node to clear up first. */
bool lease_needs_step(const Lease *lease);

/* `path` is the node's, or with ZK_SEQUENTIAL its beginning. The site is advanced afterwards. */
void lease_create_node(Lease *lease, const char *path, unsigned flags);
/* There is no node, or none any more. */
void lease_forget_node(Lease *lease);
/* Does what its node still needs: finds out whether it exists, and removes it if it should not. */
void lease_settle(Lease *lease);

/* It has to wait for someone else. False if its time is up, which ends it. */
bool lease_block(Lease *lease);
/* Its turn has come: grants it as soon as a usable promise can be made. */
void lease_offer(Lease *lease);
/* Promises a held lease anew, to a caller that asked at `asked_at`. */
void lease_promise(Lease *lease, Caller *caller, int64_t asked_at);
/* Gives a held lease its time to live again. */
void lease_extend(Lease *lease);
/* Whether the reply to zk_exists() shows the very node that the lease made. */
bool lease_owns(const Lease *lease, const ZkReply *reply);

void lease_fail(Lease *lease, const GError *error);
void lease_end(Lease *lease);

/* The owner session's listener; `data` is the Coord. */
void leases_notice(SessionEvent event, const char *path, void *data);
bool leases_are_promised(const Coord *coord);
/* Forgets every lease, once the session is closed. */
void leases_drop(Coord *coord);

/* For Coord.mark. The caller frees it. */
char *line_mark_new(void);
/* Looks for nodes of ours that no lease stands for, in the lines that we have stood in. */
void lines_sweep(Coord *coord);

#define QUEUE_ITEM_PREFIX "qn-"
/* The node name of a queue item. The caller frees it. */
char *queue_item_name(int32_t item);
