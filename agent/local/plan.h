/* The next step that brings one node in line with what is wanted. No I/O: start-up, a reload, a
 * change of health, an expired session and a node that someone deleted all come down to this. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef enum {
    WISH_ABSENT,
    WISH_KEEP, /* a node that an earlier process left may stay, but none is made */
    WISH_PRESENT,
} Wish;

/* What ZooKeeper last showed at the node's path. */
typedef enum {
    SIGHT_UNKNOWN,
    SIGHT_MISSING,
    SIGHT_RIGHT,   /* of our session, with the wanted data */
    SIGHT_WRONG,   /* of our session, with other data */
    SIGHT_EARLIER, /* of an earlier session of ours */
    SIGHT_FOREIGN,
} Sight;

typedef struct {
    Wish wish;
    Sight sight;
    bool stale;      /* it may have changed since it was seen, or has no watch on it */
    bool recorded;   /* the next process would know of the node and its session */
    bool name_clear; /* its name is known not to nest with another service's */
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
} Pace;

#define PACE_LONGEST_REPAIR_MS 1000

/* Notes a call that was just answered. `nodes` is the number that may be retrying beside this one,
 * and `random` lies in [0, 1). */
void pace_note(Pace *pace, bool refused, unsigned nodes, int64_t now, double random);
