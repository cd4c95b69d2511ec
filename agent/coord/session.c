#include "session.h"

#include <zkside/base/loop.h>

#define RECOVERY_DELAY 100

struct Session {
    Ensemble *ensemble;
    SessionRole role;
    SessionListener listener;
    void *data;

    Zk *zk;
    int64_t id;
    bool ready, closed;
    bool suspect; /* it may own nodes that we know nothing of, and is to be closed */
    int64_t unready_since;
    Timer *recovery;
    GQueue waiters; /* ReadyWaiter */

    Pings pings;
    Timer *next_ping;
    int64_t deadline;       /* the session deadline, by the writes that were committed */
    int64_t hoped_deadline; /* what it will be if the latest proof is committed */
};

typedef struct {
    Session *session;
    GList link;
    Timer *timer;
    SessionReady ready;
    void *data;
} ReadyWaiter;

typedef struct {
    Session *session;
    int64_t sent_at;
} TimedCall;

static Purpose purpose_of(const Session *session)
{
    return session->role == SESSION_OWNER ? PURPOSE_COORDINATION : PURPOSE_CONFIGURATION;
}

static void waiter_end(void *data)
{
    ReadyWaiter *waiter = data;
    Session *session = waiter->session;
    g_queue_unlink(&session->waiters, &waiter->link);
    timer_free(waiter->timer);
    g_autoptr(GError) error = session->ready ? NULL : session_problem(session);
    waiter->ready(error, waiter->data);
    g_free(waiter);
}

static void become_ready(Session *session)
{
    if (session->ready || session->closed)
        return;
    session->ready = true;
    session->listener(SESSION_READY, NULL, session->data);
    while (session->ready && session->waiters.head)
        waiter_end(session->waiters.head->data);
}

static void become_unready(Session *session)
{
    if (session->ready)
        session->unready_since = loop_now();
    session->ready = false;
}

static void recover_soon(Session *session)
{
    become_unready(session);
    timer_ensure(session->recovery, RECOVERY_DELAY);
}

static TimedCall *timed_call_new(Session *session)
{
    return g_memdup2(&(TimedCall){ session, loop_now() }, sizeof(TimedCall));
}

static void on_ping(const ZkReply *reply, void *data)
{
    g_autofree TimedCall *call = data;
    /* The top may be missing, or closed to us by an ACL. The server has heard us all the same. */
    if (reply->result == ZK_OK || reply->result == ZK_NO_NODE || reply->result == ZK_NOT_AUTHORISED)
        pings_add(&call->session->pings, (Ping){ call->sent_at, loop_now() });
}

/* Takes the place of the library's pings, of which it does not say when they were answered. */
static void send_ping(void *data)
{
    Session *session = data;
    if (session->closed || !zk_status(session->zk)->connected)
        return;
    zk_exists(session->zk, "/", false, on_ping, timed_call_new(session));
    timer_start(session->next_ping, pings_interval(zk_status(session->zk)->session_timeout));
}

static void on_proved(const ZkReply *reply, void *data)
{
    g_autofree TimedCall *proof = data;
    Session *session = proof->session;
    session->hoped_deadline = 0;
    if (reply->result == ZK_OK) {
        session_note_commit(session, proof->sent_at);
        /* After a long silence the deadline stays near until the server has reported a ping. */
        ValidityTerms terms = session_terms(session, COORD_MAX_TTL);
        terms.now = proof->sent_at;
        if (validity_is_usable(terms)) {
            become_ready(session);
            return;
        }
    }
    recover_soon(session);
}

static void prove(Session *session)
{
    TimedCall *proof = timed_call_new(session);
    session->hoped_deadline = validity_session_deadline(proof->sent_at, proof->sent_at,
                                                        zk_status(session->zk)->session_timeout);
    zk_prove_session(session->zk, on_proved, proof);
}

static void note_expiry(Session *session)
{
    session->id = 0;
    session->deadline = session->hoped_deadline = 0;
    session->listener(SESSION_EXPIRED, NULL, session->data);
}

static void start_afresh(Session *session)
{
    ensemble_close(session->ensemble, purpose_of(session), ZK_CLOSE_SESSION);
    session->zk = NULL;
    session->suspect = false;
    note_expiry(session);
    session_zk(session);
}

static void recover(void *data)
{
    Session *session = data;
    if (session->ready || session->closed || !zk_status(session->zk)->connected)
        return;
    if (session->suspect && loop_now() <= session->deadline)
        timer_start(session->recovery, RECOVERY_DELAY);
    else if (session->suspect)
        start_afresh(session);
    else if (session->role == SESSION_OWNER)
        prove(session);
    else
        become_ready(session);
}

static void on_event(ZkEvent event, const char *path, void *data)
{
    Session *session = data;
    if (path) {
        session->listener(SESSION_WOKEN, path, session->data);
        return;
    }
    become_unready(session);
    if (event == ZK_EVENT_EXPIRED)
        note_expiry(session);
    if (event == ZK_EVENT_NEW_SESSION) {
        if (session->id && session->id != zk_session(session->zk).id)
            note_expiry(session);
        /* It was asked back after a long outage. If the ensemble was restored from a backup, nodes
         * that we deleted have returned with it, and would block their locks for ever. */
        session->suspect = session->id && session->role == SESSION_OWNER;
        session->id = zk_session(session->zk).id;
    }
    if (session->role == SESSION_OWNER)
        send_ping(session);
    if (session->suspect)
        timer_start(session->recovery, 0); /* a connection cannot be freed by its own listener */
    else if (event == ZK_EVENT_NEW_SESSION || event == ZK_EVENT_RECONNECTED)
        recover(session);
}

Session *session_new(Ensemble *ensemble, SessionRole role, SessionListener listener, void *data)
{
    Session *session = g_new(Session, 1);
    *session = (Session){
        .ensemble = ensemble,
        .role = role,
        .listener = listener,
        .data = data,
        .recovery = timer_new(recover, session),
        .next_ping = timer_new(send_ping, session),
    };
    return session;
}

void session_close(Session *session, ZkCloseMode close_mode)
{
    session->closed = true;
    session->ready = false;
    ensemble_close(session->ensemble, purpose_of(session), close_mode);
    session->zk = NULL;
    while (session->waiters.head)
        waiter_end(session->waiters.head->data);
}

void session_free(Session *session)
{
    timer_free(session->recovery);
    timer_free(session->next_ping);
    g_free(session);
}

Zk *session_zk(Session *session)
{
    if (!session->zk && !session->closed) {
        /* Never resumed: a new process knows nothing of the leases that the old one granted. */
        session->zk = ensemble_session(session->ensemble, purpose_of(session));
        session->unready_since = loop_now();
        zk_listen(session->zk, on_event, session);
    }
    return session->zk;
}

bool session_is_ready(Session *session)
{
    session_zk(session);
    return session->ready;
}

int64_t session_give_up_at(Session *session)
{
    return (session_is_ready(session) ? loop_now() : session->unready_since) + COORD_TIMEOUT;
}

GError *session_problem(const Session *session)
{
    if (session->closed)
        return g_error_new(ERROR_DOMAIN, ERROR_UNAVAILABLE, "the agent is stopping; try again");
    const char *problem = session->zk ? zk_status(session->zk)->problem : NULL;
    return g_error_new(ERROR_DOMAIN, ERROR_UNAVAILABLE,
                       "ZooKeeper is not answering (%s); try again, and see zkside status",
                       problem ? problem : "no reply in time");
}

void session_when_ready(Session *session, int64_t deadline, SessionReady ready, void *data)
{
    if (session_is_ready(session)) {
        ready(NULL, data);
        return;
    }
    ReadyWaiter *waiter = g_new(ReadyWaiter, 1);
    *waiter =
        (ReadyWaiter){ session, { .data = waiter }, timer_new(waiter_end, waiter), ready, data };
    g_queue_push_tail_link(&session->waiters, &waiter->link);
    if (session->closed)
        waiter_end(waiter);
    else
        timer_start_at(waiter->timer, deadline);
}

bool session_interrupted(Session *session, const ZkReply *reply)
{
    if (!zk_result_is_cut_off(reply->result) && reply->result != ZK_CLOSED)
        return false;
    /* The C client can drop a connection and make the next without an event for either. */
    recover_soon(session);
    return true;
}

bool session_put_off(Session *session, const ZkReply *reply)
{
    if (reply->result != ZK_THROTTLED)
        return session_interrupted(session, reply);
    recover_soon(session);
    return true;
}

void session_note_commit(Session *session, int64_t sent_at)
{
    const ZkStatus *status = zk_status(session->zk);
    pings_note_commit(&session->pings, sent_at, status->opened_at, status->session_timeout);
    int64_t deadline =
        validity_session_deadline(sent_at, session->pings.heard_at, status->session_timeout);
    session->deadline = MAX(session->deadline, deadline);
}

ValidityTerms session_terms(const Session *session, int64_t ttl)
{
    return (ValidityTerms){
        .now = loop_now(),
        .deadline = session->deadline,
        .session_timeout = zk_status(session->zk)->session_timeout,
        .ttl = ttl,
    };
}

void session_freshen(Session *session, int64_t ttl)
{
    ValidityTerms terms = session_terms(session, ttl);
    terms.deadline = MAX(terms.deadline, session->hoped_deadline);
    if (!validity_is_fresh(terms))
        prove(session);
}
