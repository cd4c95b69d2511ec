/* Renewing and re-entering a lease. Each renewal looks at the node, since nothing else would show
 * that someone deleted it; the write that proves the session is shared by all of them. */
#include "lease.h"

typedef struct {
    Lease *lease;
    Caller caller;
    int64_t asked_at, deadline;
    bool enters;
} Renewal;

static void renewal_free(Renewal *renewal)
{
    lease_unref(renewal->lease);
    g_free(renewal);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Renewal, renewal_free)

static void check_node(const GError *error, void *data);

static bool is_still_held(Renewal *renewal)
{
    return lease_find_held(renewal->lease->site->coord, renewal->lease->id.text, &renewal->caller);
}

static void on_node_checked(const ZkReply *reply, void *data)
{
    g_autoptr(Renewal) renewal = data;
    Lease *lease = renewal->lease;
    Session *session = lease_session(lease);
    bool interrupted = session_interrupted(session, reply);
    if (!interrupted && reply->result != ZK_OK && reply->result != ZK_NO_NODE) {
        /* As from a server that sheds load. It says nothing of the node, and a promise may run. */
        caller_fail_with(&renewal->caller, reply);
        return;
    }
    if (!interrupted && lease->state == LEASE_HELD && !lease_owns(lease, reply)) {
        log_warning("a lease on %s is lost: its node was deleted", lease->site->path);
        lease_forget_node(lease);
        lease_end(lease);
    }
    if (!is_still_held(renewal))
        return;

    if (!interrupted && promise_is_usable(session_terms(session, lease->ttl))) {
        lease->entries += renewal->enters;
        lease_promise(lease, &renewal->caller, renewal->asked_at);
    } else if (loop_now() < renewal->deadline) {
        int64_t deadline = renewal->deadline;
        session_when_ready(session, deadline, check_node, g_steal_pointer(&renewal));
    } else {
        g_autoptr(GError) error = session_problem(session);
        caller_refuse(&renewal->caller, error);
    }
}

static void check_node(const GError *error, void *data)
{
    g_autoptr(Renewal) renewal = data;
    if (!is_still_held(renewal))
        return;
    if (error) {
        caller_refuse(&renewal->caller, error);
        return;
    }
    Lease *lease = renewal->lease;
    session_freshen(lease_session(lease), lease->ttl);
    zk_exists(session_zk(lease_session(lease)), lease->node, false, on_node_checked,
              g_steal_pointer(&renewal));
}

static void renew(Lease *lease, Caller caller, bool enters)
{
    /* The holder is alive, so its lock is not given away while ZooKeeper is out of reach. */
    lease_extend(lease);
    Renewal *renewal = g_new(Renewal, 1);
    *renewal = (Renewal){
        .lease = lease_ref(lease),
        .caller = caller,
        .asked_at = loop_now(),
        .deadline = session_deadline(lease_session(lease)),
        .enters = enters,
    };
    session_when_ready(lease_session(lease), renewal->deadline, check_node, renewal);
}

void coord_renew(Coord *coord, const char *id, CoordDone done, void *data)
{
    Caller caller = { done, data };
    Lease *lease = lease_find_held(coord, id, &caller);
    if (lease)
        renew(lease, caller, false);
}

void coord_reenter(Coord *coord, const char *id, const LeaseAsk *ask, CoordDone done, void *data)
{
    Caller caller = { done, data };
    Lease *lease = lease_find_held(coord, id, &caller);
    if (!lease)
        return;
    bool covers = lease->recipe == ask->recipe ||
                  (lease->recipe == RECIPE_WRITE && ask->recipe == RECIPE_READ);
    if (covers && g_str_equal(lease->site->path, ask->path))
        renew(lease, caller, true);
    else
        caller_fail(&caller, ERROR_CONFLICT,
                    "the lease is for %s and cannot re-enter another path or mode; ask without it",
                    lease->site->path);
}
