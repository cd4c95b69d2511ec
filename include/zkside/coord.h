/* Coordination shared with Java: locks, elections, ids and queues (and, in coord_config.h,
 * configuration). Costs nothing, not even a connection, until it is used. Paths are absolute
 * ZooKeeper paths, as Java code names them. */
#pragma once

#include <zkside/base/duration.h>
#include <zkside/base/notifier.h>
#include <zkside/base/text.h>
#include <zkside/ensemble.h>

#define COORD_MAX_LEASES 2000 /* held and waited for */
#define COORD_MAX_ELECTIONS 256
#define COORD_MAX_CANDIDATES 1000
#define COORD_MAX_CANDIDATE_BYTES 255
#define COORD_MAX_ID_BLOCK 1000000
/* A Java client cannot list much more: its packets end at 1 MB. */
#define COORD_MAX_QUEUE_ITEMS 50000

#define COORD_DEFAULT_TTL SECONDS(15)
#define COORD_MIN_TTL 100
#define COORD_MAX_TTL MINUTES(60)
/* How long a call waits for ZooKeeper to be reachable, beyond any wait that it asked for. */
#define COORD_TIMEOUT SECONDS(5)

typedef struct Coord Coord;

Coord *coord_new(Config *config, Ensemble *ensemble);
/* Leaves its session open while a lease is valid. Open calls are answered with an error. */
void coord_free(Coord *coord);

typedef struct {
    char *node;  /* its name */
    char *label; /* its data, as text: a host, or a candidate's id */
    const char *mode;
    int64_t fence;
    int64_t created_at; /* milliseconds since the epoch, on the ensemble's clock */
} ContenderView;

/* Who was at a lock's or an election's path at one time. */
typedef struct {
    char *path;
    GArray *contenders;       /* ContenderView: the first ones, in order; the owners come first */
    unsigned owners, waiting; /* of all, not only of those */
    bool is_election;
    bool is_public; /* a ZooKeeper client with no credentials could have read all this */
    GError *error;
} LockReading;

/* Call it before showing anything of a reading. A caller that is not `trusted` may see only a
 * public one. */
bool lock_reading_check(const LockReading *reading, bool trusted, GError **error);

/* Valid during the callback. Each call fills in the members that concern it. */
typedef struct {
    const GError *error;

    const char *lease;
    int64_t fence;
    /* Nobody else gets the lease's lock until `waited` plus `valid_for` after the call was made. */
    int64_t waited, valid_for;
    const char *warning; /* for the lease's owner, or NULL */
    bool pending;        /* a release that ZooKeeper has yet to confirm */

    const char *item; /* a queue item's node name */
    const char *data; /* an item's or a value's bytes */
    size_t length;
    int32_t version;
    bool created;
    const char *const *names; /* of the configuration root's children; `length` counts them */

    int64_t first, count; /* of a block of ids */

    const LockReading *reading;
} CoordReply;

/* Called exactly once per call, possibly from inside it. */
typedef void (*CoordDone)(const CoordReply *reply, void *data);

typedef enum {
    RECIPE_EXCLUSIVE, /* InterProcessMutex */
    RECIPE_READ,      /* InterProcessReadWriteLock */
    RECIPE_WRITE,
    RECIPE_LATCH,    /* LeaderLatch */
    RECIPE_SELECTOR, /* LeaderSelector */
    RECIPE_CLAIM,    /* the oldest item of a SimpleDistributedQueue */
} Recipe;

typedef struct {
    const char *path;
    Recipe recipe;
    const char *label; /* who asks, as others see it; NULL: this host */
    int64_t wait, ttl;
} LeaseAsk;

typedef struct {
    char text[37];
} LeaseId;

/* ERROR_BUSY when `wait` runs out. The result names the lease to be, for coord_withdraw(). */
LeaseId coord_acquire(Coord *coord, const LeaseAsk *ask, CoordDone done, void *data);
/* Gives up waiting. Does nothing to a lease that has been granted. */
void coord_withdraw(Coord *coord, const char *lease);
/* With an `ask`, which the lease must cover, the lease then takes one more release to free. */
void coord_renew(Coord *coord, const char *lease, const LeaseAsk *ask, CoordDone done, void *data);
/* The lock stays taken for `keep` more, with no renewals, whatever becomes of the lease's other
 * entries. `done` may be NULL. */
void coord_release(Coord *coord, const char *lease, int64_t keep, CoordDone done, void *data);

/* Copies `bytes`. */
void coord_enqueue(Coord *coord, const char *path, const void *bytes, size_t length, CoordDone done,
                   void *data);
/* Deletes a claimed item and ends its lease. */
void coord_acknowledge(Coord *coord, const char *lease, CoordDone done, void *data);

void coord_take_ids(Coord *coord, const char *path, int64_t count, CoordDone done, void *data);

/* Each answers with a new `reading`: of up to COORD_MAX_CANDIDATES contenders, or of the first. */
void coord_read_lock(Coord *coord, const char *path, CoordDone done, void *data);
void coord_read_owner(Coord *coord, const char *path, CoordDone done, void *data);

typedef struct {
    const GArray *candidates; /* ContenderView, the leader first */
    Index index;
    int64_t stale_seconds; /* negative: current */
} ElectionView;

/* Follows the election from now on; ERROR_NOT_READY until it has been read. A caller that is not
 * `trusted` gets only what a ZooKeeper client with no credentials could read. The view is valid
 * until the loop's next turn. */
bool coord_election(Coord *coord, const char *path, bool trusted, ElectionView *view,
                    GError **error);
/* Answers once coord_election() would go by ACLs that were read after this call. In an outage, when
 * its view is marked stale, that is at once. */
void coord_refresh_election(Coord *coord, const char *path, CoordDone done, void *data);
/* Its topics are the elections' paths. */
Notifier *coord_election_changes(Coord *coord);
