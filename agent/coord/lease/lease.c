#include "lease.h"

#include "lease_machine.h"

struct Lease {
    LeaseMachine machine;
    Session *session;
    LeaseListener listener;
    void *data;
    Timer *timer;
    Caller caller; /* of the grant, and later of the release */

    LeaseId id;
    Recipe recipe;
    char *path, *label, *warning;

    char *node;
    bool lacks_number; /* `node` is only the beginning of a sequential node's path */
    int64_t fence;     /* the node's creation zxid; 0 while unknown */
    int64_t create_sent_at;

    /* A claim's item. The name and the content are dropped once they are granted. */
    char *item;
    GBytes *content;
    int64_t item_zxid;
};

static void settle(Lease *lease);

static void set_timer(Lease *lease)
{
    if (lease->machine.due_at == LEASE_NEVER_DUE)
        timer_stop(lease->timer);
    else
        timer_start_at(lease->timer, lease->machine.due_at);
}

static void refuse_as_busy(Lease *lease)
{
    caller_fail(&lease->caller, ERROR_BUSY, "%s is taken; try again, or pass a longer wait",
                lease->path);
}

static void refuse_as_unavailable(const Lease *lease, Caller *caller)
{
    g_autoptr(GError) error = session_problem(lease->session);
    caller_refuse(caller, error);
}

static void on_due(void *data)
{
    g_autoptr(Lease) lease = lease_ref(data);
    LeaseState before = lease->machine.state;
    LeaseAnswer answer =
        lease_machine_time_out(&lease->machine, loop_now(), session_is_ready(lease->session),
                               session_give_up_at(lease->session));
    set_timer(lease);
    if (answer == LEASE_BUSY)
        refuse_as_busy(lease);
    else if (answer == LEASE_UNAVAILABLE)
        refuse_as_unavailable(lease, &lease->caller);
    else if (answer == LEASE_RELEASE_PENDING)
        caller_answer(&lease->caller, &(CoordReply){ .pending = true });
    if (lease->machine.state != before)
        settle(lease);
}

Lease *lease_new(Session *session, const LeaseAsk *ask, Caller caller, LeaseListener listener,
                 void *data)
{
    Lease *lease = g_rc_box_new(Lease);
    *lease = (Lease){
        .machine =
            lease_machine_start(loop_now(), ask->wait, ask->ttl, ask->recipe == RECIPE_CLAIM),
        .session = session,
        .listener = listener,
        .data = data,
        .timer = timer_new(on_due, lease),
        .caller = caller,
        .recipe = ask->recipe,
        .path = g_strdup(ask->path),
        .label = g_strdup(ask->label),
    };
    g_autofree char *id = g_uuid_string_random();
    g_strlcpy(lease->id.text, id, sizeof lease->id.text);
    set_timer(lease);
    return lease;
}

Lease *lease_ref(Lease *lease)
{
    return g_rc_box_acquire(lease);
}

static void lease_clear(void *data)
{
    Lease *lease = data;
    timer_free(lease->timer);
    g_clear_pointer(&lease->content, g_bytes_unref);
    g_free(lease->item);
    g_free(lease->node);
    g_free(lease->warning);
    g_free(lease->label);
    g_free(lease->path);
}

void lease_unref(Lease *lease)
{
    g_rc_box_release_full(lease, lease_clear);
}

const LeaseId *lease_id(const Lease *lease)
{
    return &lease->id;
}

Recipe lease_recipe(const Lease *lease)
{
    return lease->recipe;
}

const char *lease_label(const Lease *lease)
{
    return lease->label;
}

Session *lease_session(const Lease *lease)
{
    return lease->session;
}

const char *lease_node(const Lease *lease)
{
    return lease->lacks_number ? NULL : lease->node;
}

int64_t lease_item_zxid(const Lease *lease)
{
    return lease->item_zxid;
}

bool lease_is_waiting(const Lease *lease)
{
    return lease->machine.state == LEASE_WAITING;
}

bool lease_is_blocked(const Lease *lease)
{
    return lease->machine.blocked;
}

bool lease_needs_step(const Lease *lease)
{
    return lease_machine_needs_step(&lease->machine);
}

bool lease_is_valid(const Lease *lease)
{
    return lease_machine_is_valid(&lease->machine, loop_now());
}

bool lease_is_searching(const Lease *lease)
{
    return lease->machine.node == LEASE_NODE_UNSURE && lease->lacks_number;
}

bool lease_may_own(const Lease *lease, const ZkReply *reply)
{
    if (lease->fence)
        return lease->fence == reply->stat.created_zxid;
    return lease->machine.node != LEASE_NODE_NONE && g_str_has_prefix(reply->path, lease->node);
}

bool lease_owns(const Lease *lease, const ZkReply *reply)
{
    return reply->result == ZK_OK && lease_may_own(lease, reply) &&
           reply->stat.owner == zk_session(session_zk(lease->session)).id;
}

/* Its node */

static void forget_node(Lease *lease)
{
    lease_machine_set_node(&lease->machine, LEASE_NODE_NONE);
    lease->fence = 0;
    lease->lacks_number = false;
    g_clear_pointer(&lease->node, g_free);
}

/* Takes `path`. */
static void learn_node(Lease *lease, char *path)
{
    text_replace(&lease->node, path);
    lease->lacks_number = false;
    lease_machine_set_node(&lease->machine, LEASE_NODE_MADE);
}

/* The result is the call's reference to the lease. */
static Lease *begin_call(Lease *lease)
{
    lease->machine.calling = true;
    return lease_ref(lease);
}

static Lease *end_call(Lease *lease)
{
    lease->machine.calling = false;
    return lease;
}

static void on_created(const ZkReply *reply, void *data)
{
    g_autoptr(Lease) lease = end_call(data);
    if (reply->result == ZK_OK) {
        learn_node(lease, g_strdup(reply->created));
        lease->fence = reply->stat.created_zxid;
        session_note_commit(lease->session, lease->create_sent_at);
    } else if (session_interrupted(lease->session, reply)) {
        lease_machine_set_node(&lease->machine, LEASE_NODE_UNSURE);
    } else {
        forget_node(lease);
        bool item_went_elsewhere = lease->recipe == RECIPE_CLAIM &&
                                   (reply->result == ZK_NODE_EXISTS || reply->result == ZK_NO_NODE);
        if (!item_went_elsewhere) {
            g_autoptr(GError) error = reply_to_error(reply);
            lease_fail(lease, error);
            return;
        }
    }
    settle(lease);
}

void lease_create_node(Lease *lease, const char *path, unsigned flags)
{
    forget_node(lease);
    lease->node = g_strdup(path);
    lease->lacks_number = flags & ZK_SEQUENTIAL;
    lease->machine.blocked = false;
    lease->create_sent_at = loop_now();
    zk_create(session_zk(lease->session), path, lease->label, strlen(lease->label),
              ZK_EPHEMERAL | flags, on_created, begin_call(lease));
}

void lease_search(Lease *lease, const ZkReply *listing)
{
    g_autofree char *beginning = g_path_get_basename(lease->node);
    forget_node(lease);
    for (size_t i = 0; i < listing->child_count && !lease->node; i++)
        if (g_str_has_prefix(listing->children[i], beginning))
            learn_node(lease, g_strconcat(lease->path, "/", listing->children[i], NULL));
    settle(lease);
}

/* False if the reply says nothing of the node. The session then becomes ready anew. */
static bool take_check(Lease *lease, const ZkReply *reply)
{
    if (session_put_off(lease->session, reply))
        return false;
    if (lease_owns(lease, reply)) {
        lease_machine_set_node(&lease->machine, LEASE_NODE_MADE);
        lease->fence = reply->stat.created_zxid;
    } else {
        forget_node(lease);
    }
    return true;
}

static void on_checked(const ZkReply *reply, void *data)
{
    g_autoptr(Lease) lease = end_call(data);
    if (take_check(lease, reply))
        settle(lease);
}

static void on_deleted(const ZkReply *reply, void *data)
{
    g_autoptr(Lease) lease = end_call(data);
    if (session_put_off(lease->session, reply)) {
        if (lease->node)
            lease_machine_set_node(&lease->machine, LEASE_NODE_UNSURE);
        return;
    }
    if (reply->result != ZK_OK && reply->result != ZK_NO_NODE) {
        static LogLimit limit;
        log_limited(&limit, LOG_LEVEL_WARNING,
                    "cannot delete %s (%s): it may stay until the agent stops", reply->path,
                    zk_result_text(reply->result));
        if (lease->machine.state == LEASE_ENDING)
            caller_fail_with(&lease->caller, reply);
    }
    forget_node(lease);
    settle(lease);
}

void lease_resume(Lease *lease)
{
    Zk *zk = session_zk(lease->session);
    switch (lease_machine_next(&lease->machine, session_is_ready(lease->session))) {
    case LEASE_DO_NOTHING:
        break;
    case LEASE_CHECK_NODE:
        if (!lease->lacks_number)
            zk_exists(zk, lease->node, false, on_checked, begin_call(lease));
        break;
    case LEASE_DELETE_NODE:
        zk_delete(zk, lease->node, ZK_ANY_VERSION, on_deleted, begin_call(lease));
        break;
    case LEASE_FINISH:
        lease->machine.state = LEASE_GONE;
        timer_stop(lease->timer);
        caller_answer(&lease->caller, &(CoordReply){ 0 });
        lease->listener(lease, LEASE_FINISHED, lease->data);
        break;
    }
}

/* Does what the node needs next, and tells the recipe. */
static void settle(Lease *lease)
{
    g_autoptr(Lease) kept = lease_ref(lease);
    lease_resume(kept);
    if (kept->machine.state != LEASE_GONE)
        kept->listener(kept, LEASE_CHANGED, kept->data);
}

/* Its end */

void lease_end(Lease *lease)
{
    lease_machine_end(&lease->machine);
    set_timer(lease);
    settle(lease);
}

void lease_fail(Lease *lease, const GError *error)
{
    caller_refuse(&lease->caller, error);
    lease_end(lease);
}

void lease_lose(Lease *lease)
{
    forget_node(lease);
    lease_end(lease);
}

void lease_expire(Lease *lease)
{
    if (!lease->machine.calling)
        forget_node(lease);
    if (!lease_is_waiting(lease))
        lease_end(lease);
}

void lease_withdraw(Lease *lease)
{
    if (!lease_is_waiting(lease))
        return;
    refuse_as_busy(lease);
    lease_end(lease);
}

void lease_release(Lease *lease, int64_t keep, Caller caller)
{
    lease_machine_release(&lease->machine, loop_now(), keep, session_give_up_at(lease->session));
    set_timer(lease);
    if (lease->machine.state == LEASE_ENDING) {
        lease->caller = caller;
        settle(lease);
    } else {
        caller_answer(&caller, &(CoordReply){ .pending = lease->machine.state == LEASE_KEPT });
    }
}

/* Its grant */

bool lease_block(Lease *lease)
{
    if (lease_machine_block(&lease->machine, loop_now()))
        return true;
    lease_withdraw(lease);
    return false;
}

static ValidityTerms terms_of(const Lease *lease)
{
    return session_terms(lease->session, lease->machine.ttl);
}

/* Tells a caller that asked at `asked_at` how long the lease is valid. */
static void answer_owner(Lease *lease, Caller *caller, int64_t asked_at)
{
    ValidityTerms terms = terms_of(lease);
    g_autofree char *item = g_steal_pointer(&lease->item);
    g_autoptr(GBytes) content = g_steal_pointer(&lease->content);
    CoordReply reply = {
        .lease = lease->id.text,
        .fence = lease->fence,
        /* Both times are cut to milliseconds, and a wait that is told too long would put the
         * caller's deadline late. */
        .waited = MAX(terms.now - asked_at - 1, 0),
        .valid_for = validity_length(terms),
        .warning = lease->warning,
        .item = item,
    };
    if (content)
        reply.data = g_bytes_get_data(content, &reply.length);
    lease_machine_extend(&lease->machine, terms.now, reply.valid_for);
    set_timer(lease);
    caller_answer(caller, &reply);
}

static void grant(Lease *lease)
{
    lease_machine_enter(&lease->machine);
    answer_owner(lease, &lease->caller, lease->machine.asked_at);
}

static void on_offer_checked(const ZkReply *reply, void *data)
{
    g_autoptr(Lease) lease = end_call(data);
    if (!take_check(lease, reply))
        return;
    if (lease_is_waiting(lease) && lease->node && validity_is_usable(terms_of(lease)))
        grant(lease);
    else
        settle(lease);
}

void lease_offer(Lease *lease)
{
    lease->machine.blocked = false;
    if (lease->fence && validity_is_fresh(terms_of(lease))) {
        grant(lease);
        return;
    }
    /* After a long wait, the write that made the node proves nothing about the session. */
    session_freshen(lease->session, lease->machine.ttl);
    zk_exists(session_zk(lease->session), lease->node, false, on_offer_checked, begin_call(lease));
}

static void on_item_read(const ZkReply *reply, void *data)
{
    g_autoptr(Lease) lease = end_call(data);
    if (session_put_off(lease->session, reply))
        return;
    if (!lease_is_waiting(lease)) {
        settle(lease);
    } else if (reply->result == ZK_OK) {
        text_replace(&lease->item, g_path_get_basename(reply->path));
        g_clear_pointer(&lease->content, g_bytes_unref);
        lease->content = g_bytes_new(reply->data, reply->length);
        lease->item_zxid = reply->stat.modified_zxid;
        lease_offer(lease);
    } else if (reply->result == ZK_NO_NODE) {
        lease_machine_discard_node(&lease->machine);
        lease->listener(lease, LEASE_DISCARDING, lease->data);
        settle(lease);
    } else {
        g_autoptr(GError) error = reply_to_error(reply);
        lease_fail(lease, error);
    }
}

void lease_read_item(Lease *lease, const char *path)
{
    zk_get(session_zk(lease->session), path, false, on_item_read, begin_call(lease));
}

void lease_set_warning(Lease *lease, const char *warning)
{
    text_replace(&lease->warning, g_strdup(warning));
}

/* Its renewals. Each reads the node, since nothing else would show that someone has deleted it. */

typedef struct {
    Lease *lease;
    Caller caller;
    int64_t asked_at, give_up_at;
    bool enters;
} Renewal;

static void renewal_free(Renewal *renewal)
{
    lease_unref(renewal->lease);
    g_free(renewal);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Renewal, renewal_free)

bool lease_check_held(const Lease *lease, Caller *caller)
{
    if (lease && lease->machine.state == LEASE_HELD)
        return true;
    caller_fail(caller, ERROR_LEASE_LOST,
                "the lease was released, ran out, or was lost with the agent's session or its "
                "node; stop the work that it guards, and ask for a new one");
    return false;
}

void lease_extend(Lease *lease)
{
    lease_machine_extend(&lease->machine, loop_now(), 0);
    set_timer(lease);
}

static void start_renewal(const GError *error, void *data);

static void on_renewal_checked(const ZkReply *reply, void *data)
{
    g_autoptr(Renewal) renewal = data;
    Lease *lease = renewal->lease;
    bool interrupted = session_interrupted(lease->session, reply);
    if (!interrupted && reply->result != ZK_OK && reply->result != ZK_NO_NODE) {
        /* As from a server that sheds load. It says nothing of the node, so the lease goes on. */
        caller_fail_with(&renewal->caller, reply);
        return;
    }
    if (!interrupted && lease->machine.state == LEASE_HELD && !lease_owns(lease, reply)) {
        log_warning("a lease on %s is lost: its node was deleted", lease->path);
        lease_lose(lease);
    }
    if (!lease_check_held(lease, &renewal->caller))
        return;

    int64_t give_up_at = renewal->give_up_at;
    if (!interrupted && validity_is_usable(terms_of(lease))) {
        if (renewal->enters)
            lease_machine_enter(&lease->machine);
        answer_owner(lease, &renewal->caller, renewal->asked_at);
    } else if (loop_now() < give_up_at) {
        session_when_ready(lease->session, give_up_at, start_renewal, g_steal_pointer(&renewal));
    } else {
        refuse_as_unavailable(lease, &renewal->caller);
    }
}

static void start_renewal(const GError *error, void *data)
{
    g_autoptr(Renewal) renewal = data;
    Lease *lease = renewal->lease;
    if (!lease_check_held(lease, &renewal->caller))
        return;
    if (error) {
        caller_refuse(&renewal->caller, error);
        return;
    }
    session_freshen(lease->session, lease->machine.ttl);
    lease->listener(lease, LEASE_RENEWING, lease->data);
    zk_exists(session_zk(lease->session), lease->node, false, on_renewal_checked,
              g_steal_pointer(&renewal));
}

static bool covers(const Lease *lease, const LeaseAsk *ask)
{
    return g_str_equal(lease->path, ask->path) &&
           (lease->recipe == ask->recipe ||
            (lease->recipe == RECIPE_WRITE && ask->recipe == RECIPE_READ));
}

void lease_renew(Lease *lease, const LeaseAsk *again, Caller caller)
{
    if (again && !covers(lease, again)) {
        caller_fail(&caller, ERROR_CONFLICT,
                    "the lease is for %s and cannot re-enter another path or mode; ask without it",
                    lease->path);
        return;
    }
    /* The owner is alive, so its lock is not given away while ZooKeeper is out of reach. */
    lease_extend(lease);
    Renewal *renewal = g_new(Renewal, 1);
    *renewal = (Renewal){
        .lease = lease_ref(lease),
        .caller = caller,
        .asked_at = loop_now(),
        .give_up_at = session_give_up_at(lease->session),
        .enters = again != NULL,
    };
    session_when_ready(lease->session, renewal->give_up_at, start_renewal, renewal);
}
