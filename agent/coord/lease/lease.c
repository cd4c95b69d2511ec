#include "lease.h"

/* The clock counts whole milliseconds, and a promise must not be cut short by rounding. */
#define CLOCK_SLACK 2

Lease *lease_ref(Lease *lease)
{
    return g_rc_box_acquire(lease);
}

static void lease_clear(void *data)
{
    Lease *lease = data;
    site_unref(lease->site);
    timer_free(lease->timer);
    g_clear_pointer(&lease->content, g_bytes_unref);
    g_free(lease->label);
    g_free(lease->node);
    g_free(lease->prefix);
}

void lease_unref(Lease *lease)
{
    g_rc_box_release_full(lease, lease_clear);
}

Session *lease_session(const Lease *lease)
{
    return lease->site->coord->owner;
}

Lease *lease_find_held(const Coord *coord, const char *id, Caller *caller)
{
    Lease *lease = g_hash_table_lookup(coord->leases, id);
    if (lease && lease->state == LEASE_HELD)
        return lease;
    caller_fail(caller, ERROR_LEASE_LOST,
                "the lease was released, ran out, or was lost with the agent's session or its "
                "node; stop the work that it guards, and ask for a new one");
    return NULL;
}

bool lease_needs_step(const Lease *lease)
{
    return lease->state == LEASE_WAITING && !lease->calling && !lease->discard &&
           lease->node_state != NODE_UNSURE;
}

bool lease_owns(const Lease *lease, const ZkReply *reply)
{
    return reply->result == ZK_OK &&
           reply->stat.owner == zk_session(session_zk(lease_session(lease))).id &&
           (!lease->fence || lease->fence == reply->stat.created_zxid);
}

static void set_due(Lease *lease, int64_t at)
{
    lease->due_at = at;
    timer_start_at(lease->timer, at);
}

void lease_extend(Lease *lease)
{
    set_due(lease, MAX(loop_now() + lease->ttl, lease->promised_until) + CLOCK_SLACK);
}

void lease_promise(Lease *lease, Caller *caller, int64_t asked_at)
{
    PromiseTerms terms = session_terms(lease_session(lease), lease->ttl);
    CoordReply reply = {
        .lease = lease->id.text,
        .fence = lease->fence,
        .waited = terms.now - asked_at,
        .valid_for = promise_length(terms),
    };
    lease->promised_until = MAX(lease->promised_until, terms.now + reply.valid_for);
    lease_extend(lease);

    g_autoptr(GBytes) content = g_steal_pointer(&lease->content);
    g_autofree char *item = content ? queue_item_name(lease->item) : NULL;
    reply.item = item;
    if (content)
        reply.data = g_bytes_get_data(content, &reply.length);
    caller_answer(caller, &reply);
}

static void grant(Lease *lease)
{
    lease->state = LEASE_HELD;
    lease->entries = 1;
    lease_promise(lease, &lease->caller, lease->asked_at);
}

static void on_offer_checked(const ZkReply *reply, void *data)
{
    g_autoptr(Lease) lease = data;
    Session *session = lease_session(lease);
    lease->calling = false;
    if (session_put_off(session, reply))
        return;
    if (!lease_owns(lease, reply)) {
        lease_forget_node(lease);
    } else if (lease->state == LEASE_WAITING) {
        lease->fence = reply->stat.created_zxid;
        if (promise_is_usable(session_terms(session, lease->ttl))) {
            grant(lease);
            return;
        }
    }
    lease_settle(lease);
    site_advance(lease->site);
}

void lease_offer(Lease *lease)
{
    Session *session = lease_session(lease);
    lease->blocked = false;
    if (lease->fence && promise_is_fresh(session_terms(session, lease->ttl))) {
        grant(lease);
        return;
    }
    /* After a long wait the write that made the node proves nothing any more. */
    session_freshen(session, lease->ttl);
    lease->calling = true;
    zk_exists(session_zk(session), lease->node, false, on_offer_checked, lease_ref(lease));
}

static void give_up(Lease *lease)
{
    caller_fail(&lease->caller, ERROR_BUSY, "%s is taken; try again, or pass a longer wait",
                lease->site->path);
    lease_end(lease);
}

bool lease_block(Lease *lease)
{
    lease->blocked = true;
    if (loop_now() < lease->asked_at + lease->wait)
        return true;
    give_up(lease);
    return false;
}

void lease_fail(Lease *lease, const GError *error)
{
    caller_refuse(&lease->caller, error);
    lease_end(lease);
}

void lease_end(Lease *lease)
{
    if (lease->state >= LEASE_ENDING)
        return;
    lease->state = LEASE_ENDING;
    timer_stop(lease->timer);
    lease_settle(lease);
}

static void end_wait(Lease *lease)
{
    Session *session = lease_session(lease);
    if (lease->blocked && session_is_ready(session)) {
        give_up(lease);
        return;
    }
    /* Whether it is free is not known yet, which is always so at first with no `wait`. */
    int64_t last = MIN(session_deadline(session), lease->asked_at + lease->wait + COORD_TIMEOUT);
    if (loop_now() < last) {
        set_due(lease, last);
        return;
    }
    g_autoptr(GError) error = session_problem(session);
    lease_fail(lease, error);
}

static void on_due(void *data)
{
    g_autoptr(Lease) lease = lease_ref(data);
    if (loop_now() < lease->due_at)
        set_due(lease, lease->due_at);
    else if (lease->state == LEASE_WAITING)
        end_wait(lease);
    else if (lease->state == LEASE_ENDING)
        caller_answer(&lease->caller, &(CoordReply){ .pending = true });
    else
        lease_end(lease);
}

LeaseId coord_acquire(Coord *coord, const LeaseAsk *ask, CoordDone done, void *data)
{
    Caller caller = { done, data };
    if (!coord_admit(coord, ask->path, &caller))
        return (LeaseId){ "" };
    if (g_hash_table_size(coord->leases) >= COORD_MAX_LEASES) {
        caller_fail(&caller, ERROR_LIMIT,
                    "this agent has its limit of %d leases held or waited for; release some",
                    COORD_MAX_LEASES);
        return (LeaseId){ "" };
    }

    const char *host = coord->config->address ? coord->config->address : g_get_host_name();
    g_autoptr(Lease) lease = g_rc_box_new(Lease);
    *lease = (Lease){
        .site =
            site_obtain(coord, ask->recipe == RECIPE_CLAIM ? &queue_kind : &line_kind, ask->path),
        .link.data = lease,
        .recipe = ask->recipe,
        .label = g_strdup(ask->label ? ask->label : host),
        .caller = caller,
        .timer = timer_new(on_due, lease),
        .asked_at = loop_now(),
        .wait = ask->wait,
        .ttl = ask->ttl,
    };
    g_autofree char *id = g_uuid_string_random();
    g_strlcpy(lease->id.text, id, sizeof lease->id.text);
    g_hash_table_insert(coord->leases, lease->id.text, lease_ref(lease));
    g_queue_push_tail_link(&lease->site->leases, &lease->link);
    set_due(lease, lease->asked_at + lease->wait);
    site_advance(lease->site);
    return lease->id;
}

void coord_withdraw(Coord *coord, const char *id)
{
    Lease *lease = g_hash_table_lookup(coord->leases, id);
    if (lease && lease->state == LEASE_WAITING)
        give_up(lease);
}

void coord_release(Coord *coord, const char *id, int64_t keep, CoordDone done, void *data)
{
    Caller caller = { done, data };
    Lease *lease = lease_find_held(coord, id, &caller);
    if (!lease)
        return;
    if (--lease->entries > 0) {
        caller_answer(&caller, &(CoordReply){ 0 });
    } else if (keep > 0) {
        lease->state = LEASE_KEPT;
        lease->promised_until = loop_now() + keep;
        set_due(lease, lease->promised_until + CLOCK_SLACK);
        caller_answer(&caller, &(CoordReply){ .pending = true });
    } else {
        lease->state = LEASE_ENDING;
        lease->caller = caller;
        set_due(lease, session_deadline(coord->owner));
        lease_settle(lease);
    }
}

static GList *all_leases(const Coord *coord)
{
    GList *leases = g_hash_table_get_values(coord->leases);
    for (GList *link = leases; link; link = link->next)
        lease_ref(link->data);
    return leases;
}

void leases_notice(SessionEvent event, const char *path, void *data)
{
    Coord *coord = data;
    if (event == SESSION_WOKEN) {
        sites_wake(coord, path);
        return;
    }
    g_autolist(Lease) leases = all_leases(coord);
    for (GList *link = leases; link; link = link->next) {
        Lease *lease = link->data;
        /* Those who wait line up again in the next session. */
        if (event == SESSION_EXPIRED && !lease->calling)
            lease_forget_node(lease);
        if (event == SESSION_EXPIRED && lease->state != LEASE_WAITING)
            lease_end(lease);
        lease_settle(lease);
    }
    sites_advance(coord);
    if (event == SESSION_READY)
        lines_sweep(coord);
}

bool leases_are_promised(const Coord *coord)
{
    g_autolist(Lease) leases = all_leases(coord);
    for (const GList *link = leases; link; link = link->next) {
        const Lease *lease = link->data;
        if (lease->state < LEASE_ENDING && lease->promised_until + CLOCK_SLACK > loop_now())
            return true;
    }
    return false;
}

void leases_drop(Coord *coord)
{
    g_autoptr(GError) error = session_problem(coord->owner);
    g_autolist(Lease) leases = all_leases(coord);
    for (GList *link = leases; link; link = link->next) {
        lease_forget_node(link->data);
        lease_fail(link->data, error);
        lease_settle(link->data);
    }
    sites_cancel_revisits(coord);
}
