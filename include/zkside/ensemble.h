/* The agent's ZooKeeper sessions, one for each purpose, and the clock that tells whether what was
 * read through one of them is still fresh. Separate sessions keep the purposes from harming each
 * other: reading a large registry cannot delay a lock's renewal, and a session that is replaced to
 * shed its watches takes no ephemeral node with it. */
#pragma once

#include <zkside/base/loop.h>
#include <zkside/zk.h>

typedef struct Ensemble Ensemble;

typedef enum {
    PURPOSE_WATCHING,      /* the catalog, and one-off reads of the registry */
    PURPOSE_REGISTRATION,  /* owns this host's instance nodes */
    PURPOSE_COORDINATION,  /* owns the nodes of leases */
    PURPOSE_CONFIGURATION, /* the configuration tree, and elections that are only observed */
    PURPOSE_COUNT,
} Purpose;

/* "watching", as in the log, the status and the metrics. */
const char *purpose_name(Purpose purpose);

/* Opens no session. */
Ensemble *ensemble_new(Config *config);
/* Closes the sessions that are still open. */
void ensemble_free(Ensemble *ensemble);

/* The session for a purpose. The first call starts connecting. */
Zk *ensemble_session(Ensemble *ensemble, Purpose purpose);
/* As ensemble_session(), but a first call asks for `session`, which an earlier process left. */
Zk *ensemble_resume(Ensemble *ensemble, Purpose purpose, ZkSession session);
/* As zk_free(), if the session is open. Whoever listens to a session calls this before freeing the
 * listener's data. The next ensemble_session() opens a new one. */
void ensemble_close(Ensemble *ensemble, Purpose purpose, ZkCloseMode close_mode);

/* NULL while the session is not open. */
const ZkStatus *ensemble_status(const Ensemble *ensemble, Purpose purpose);

/* Fails, with the cause, if a call on this open session would get no answer at present. */
bool ensemble_check_answering(Ensemble *ensemble, Purpose purpose, GError **error);

/* Something that is wrong with ZooKeeper although the sessions are connected: a server that is
 * silent or too old, a quota that is used up, or sessions that see different trees. */
typedef struct {
    const char *detail, *fix;
} EnsembleFault;

/* NULL if there is none. Valid until the next call. */
const EnsembleFault *ensemble_fault(Ensemble *ensemble);

/* The staleness clock of a copy of ZooKeeper's data that is kept in memory. The copy is fresh while
 * its owner has caught up with the present connection and the leader keeps answering. */
typedef struct Freshness Freshness;

/* Starts stale. `changed`, which may be NULL, is called when the copy turns stale or fresh. Close
 * the session before freeing this. */
Freshness *freshness_new(Zk *zk, Callback changed, void *data);
void freshness_free(Freshness *freshness);

/* The owner has read everything. That holds until the connection is lost. */
void freshness_catch_up(Freshness *freshness);
/* For a copy that was loaded from disk: it was last known to be right at `confirmed_at`. */
void freshness_restore(Freshness *freshness, int64_t confirmed_at);

/* When the copy was last known to be right, on loop_now()'s clock: now, if it is fresh. */
int64_t freshness_confirmed_at(const Freshness *freshness);
/* Whole seconds since then, or -1 while it is fresh. */
int64_t freshness_stale_seconds(const Freshness *freshness);
