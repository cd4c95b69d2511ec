/* Decides the next step for one of this host's nodes, from what is desired for it and what was last
 * observed at its path. It does no I/O. Start-up, a reload, a change of health, an expired session
 * and a node that someone deleted all come down to this table:
 *
 *     observed \ desired   ABSENT   KEEP     PRESENT
 *     UNKNOWN, or stale    read     read     read
 *     MISSING              rest     rest     create
 *     RIGHT                delete   rest     rest
 *     WRONG                delete   update   update
 *     EARLIER              delete   rest     delete
 *     FOREIGN              rest     rest     rest
 *
 * Two steps come before a create: recording the node in the session store, and checking its name.
 * They also come before the delete that makes way for a create, to keep that gap short.
 *
 * A node that is *presumed missing* is created without the first read, which saves a round trip. If
 * it is there after all, the create fails and the read follows. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef enum {
    DESIRED_ABSENT,
    DESIRED_KEEP, /* a node that an earlier process left may stay, but none is made */
    DESIRED_PRESENT,
} Desired;

/* What ZooKeeper last showed at the node's path. */
typedef enum {
    OBSERVED_UNKNOWN,
    OBSERVED_MISSING,
    OBSERVED_RIGHT,   /* of our session, with the wanted data */
    OBSERVED_WRONG,   /* of our session, with other data */
    OBSERVED_EARLIER, /* of an earlier session of ours */
    OBSERVED_FOREIGN,
} Observed;

typedef struct {
    Desired desired;
    Observed observed;
    bool stale;            /* it may have changed since it was seen, or has no watch on it */
    bool presumed_missing; /* nothing suggests that it is there, or that it cannot be made */
    bool recorded;         /* the next process would know of the node and its session */
    bool name_clear;       /* its name is known not to nest with another service's */
} NodeFacts;

typedef enum {
    STEP_REST,
    STEP_READ,
    STEP_RECORD,
    STEP_CHECK_NAME,
    STEP_CREATE,
    STEP_UPDATE,
    STEP_DELETE,
} Step;

Step plan_step(const NodeFacts *facts);

/* Spaces out the writes to one node when they are refused, or undone again and again. Starts
 * zeroed. */
typedef struct {
    unsigned attempts;
    int64_t not_before;
} WritePace;

#define PACE_LONGEST_REPAIR_MS 1000

/* Notes a call that was just answered. `nodes` is the number that may be retrying beside this one,
 * and `random` lies in [0, 1). */
void pace_note(WritePace *pace, bool refused, unsigned nodes, int64_t now, double random);
