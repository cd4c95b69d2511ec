/* One of the Ensemble's sessions as the recipes need it: whether calls can be made now, a way to
 * wait until they can, and how long the session surely lives (see validity.h).
 *
 * A *proof* is an empty transaction. Once it is committed, the session was alive after it was sent,
 * and the server has applied every earlier write. */
#pragma once

#include "caller.h"
#include "validity.h"

typedef struct Session Session;

typedef enum {
    /* Owns ephemeral nodes. It is ready only once a write has been committed since the last
     * interruption, so a read then shows what became of every earlier write. */
    SESSION_OWNER,
    /* Owns nothing and writes nothing unasked, so it may be replaced to shed its watches. */
    SESSION_OBSERVER,
} SessionRole;

typedef enum {
    SESSION_READY,   /* at first and after each interruption; watches may have been lost */
    SESSION_EXPIRED, /* its ephemeral nodes are gone */
    SESSION_WOKEN,   /* a watch on `path` fired */
} SessionEvent;

typedef void (*SessionListener)(SessionEvent event, const char *path, void *data);

Session *session_new(Ensemble *ensemble, SessionRole role, SessionListener listener, void *data);
/* Ends every outstanding call and wait. The session is never ready again. */
void session_close(Session *session, ZkCloseMode close_mode);
void session_free(Session *session);

/* Starts connecting, if this is the first use. */
Zk *session_zk(Session *session);
bool session_is_ready(Session *session);
/* When a call that starts now should give up on ZooKeeper: at once, late in an outage. */
int64_t session_give_up_at(Session *session);
/* Why it is not ready. The caller frees it. */
GError *session_problem(const Session *session);

/* Calls back once, possibly at once: with NULL while the session is ready, else at `deadline`. */
typedef void (*SessionReady)(const GError *error, void *data);
void session_when_ready(Session *session, int64_t deadline, SessionReady ready, void *data);
/* Whether the call failed for want of a connection. If so, SESSION_READY follows its return. */
bool session_interrupted(Session *session, const ZkReply *reply);
/* The same, but also true if a server that sheds load turned the call down. For calls about a node
 * of ours, which would be left behind if that passed for an answer. */
bool session_put_off(Session *session, const ZkReply *reply);

/* A write that was sent at `sent_at` has been committed. */
void session_note_commit(Session *session, int64_t sent_at);
ValidityTerms session_terms(const Session *session, int64_t ttl);
/* Commits a write unless one is recent. It is done when the next call's reply arrives. */
void session_freshen(Session *session, int64_t ttl);
