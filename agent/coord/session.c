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
    GQueue waiters; /* Waiter */

    Contacts contacts;
    Timer *next_contact;
    int64_t horizon;       /* by the writes that were committed */
    int64_t hoped_horizon; /* by the latest proof that was sent */
};

typedef struct {
    Session *session;
    GList link;
    Timer *timer;
    SessionReady ready;
    void *data;
} Waiter;

typedef struct {
    Session *session;
    int64_t sent_at;
} Sending;

static Purpose purpose_of(const Session *session)
{
    return session->role == SESSION_OWNER ? PURPOSE_COORDINATION : PURPOSE_CONFIGURATION;
}

static void waiter_end(void *data)
{
    Waiter *waiter = data;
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

static Sending *sending_new(Session *session)
{
    return g_memdup2(&(Sending){ session, loop_now() }, sizeof(Sending));
}

static void on_contact(const ZkReply *reply, void *data)
{
    g_autofree Sending *sending = data;
    /* The top may be missing, or closed to us by an ACL. The server has heard us all the same. */
    if (reply->result == ZK_OK || reply->result == ZK_NO_NODE || reply->result == ZK_NOT_AUTHORISED)
        contacts_add(&sending->session->contacts, (Contact){ sending->sent_at, loop_now() });
}

/* Takes the place of the library's pings, of which it does not say when they were answered. */
static void make_contact(void *data)
{
    Session *session = data;
    if (session->closed || !zk_status(session->zk)->connected)
        return;
    zk_exists(session->zk, "/", false, on_contact, sending_new(session));
    timer_start(session->next_contact, contacts_interval(zk_status(session->zk)->session_timeout));
}

static void on_proved(const ZkReply *reply, void *data)
{
    g_autofree Sending *proof = data;
    Session *session = proof->session;
    session->hoped_horizon = 0;
    if (reply->result == ZK_OK) {
        session_note_commit(session, proof->sent_at);
        /* After a long silence it is of no use until the leader has had a report. */
        PromiseTerms terms = session_terms(session, COORD_MAX_TTL);
        terms.now = proof->sent_at;
        if (promise_is_usable(terms)) {
            become_ready(session);
            return;
        }
    }
    recover_soon(session);
}

static void prove(Session *session)
{
    Sending *proof = sending_new(session);
    session->hoped_horizon =
        promise_horizon(proof->sent_at, proof->sent_at, zk_status(session->zk)->session_timeout);
    zk_prove_session(session->zk, on_proved, proof);
}

static void note_expiry(Session *session)
{
    session->id = 0;
    session->horizon = session->hoped_horizon = 0;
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
    if (session->suspect && loop_now() <= session->horizon)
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
         * that we deleted have returned with it, and would block their lines for ever. */
        session->suspect = session->id && session->role == SESSION_OWNER;
        session->id = zk_session(session->zk).id;
    }
    if (session->role == SESSION_OWNER)
        make_contact(session);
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
        .next_contact = timer_new(make_contact, session),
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
    timer_free(session->next_contact);
    g_free(session);
}

Zk *session_zk(Session *session)
{
    if (!session->zk && !session->closed) {
        /* Never resumed: a new process knows nothing of the promises that the old one made. */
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

int64_t session_deadline(Session *session)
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
    Waiter *waiter = g_new(Waiter, 1);
    *waiter = (Waiter){ session, { .data = waiter }, timer_new(waiter_end, waiter), ready, data };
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
    contacts_note_commit(&session->contacts, sent_at, status->opened_at, status->session_timeout);
    int64_t horizon = promise_horizon(sent_at, session->contacts.heard_at, status->session_timeout);
    session->horizon = MAX(session->horizon, horizon);
}

PromiseTerms session_terms(const Session *session, int64_t ttl)
{
    return (PromiseTerms){
        .now = loop_now(),
        .horizon = session->horizon,
        .session_timeout = zk_status(session->zk)->session_timeout,
        .ttl = ttl,
    };
}

void session_freshen(Session *session, int64_t ttl)
{
    PromiseTerms terms = session_terms(session, ttl);
    terms.horizon = MAX(terms.horizon, session->hoped_horizon);
    if (!promise_is_fresh(terms))
        prove(session);
}
