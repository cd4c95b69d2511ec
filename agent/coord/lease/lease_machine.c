#include "lease_machine.h"

#include <zkside/coord.h>

/* The clock counts whole milliseconds, and rounding must not cut a lease's validity short. */
#define CLOCK_SLACK 2

LeaseMachine lease_machine_start(int64_t now, int64_t wait, int64_t ttl, bool shares_name)
{
    return (LeaseMachine){
        .shares_name = shares_name,
        .asked_at = now,
        .wait = wait,
        .ttl = ttl,
        .due_at = now + wait,
    };
}

LeaseAction lease_machine_next(const LeaseMachine *lease, bool ready)
{
    if (lease->calling || lease->state == LEASE_GONE)
        return LEASE_DO_NOTHING;
    if (lease->node == LEASE_NODE_NONE)
        return lease->state == LEASE_ENDING ? LEASE_FINISH : LEASE_DO_NOTHING;
    if (!ready)
        return LEASE_DO_NOTHING;
    if (lease->node == LEASE_NODE_UNSURE)
        return LEASE_CHECK_NODE;
    return lease->state == LEASE_ENDING || lease->discard ? LEASE_DELETE_NODE : LEASE_DO_NOTHING;
}

bool lease_machine_needs_step(const LeaseMachine *lease)
{
    return lease->state == LEASE_WAITING && !lease->calling && !lease->discard &&
           lease->node != LEASE_NODE_UNSURE;
}

bool lease_machine_is_valid(const LeaseMachine *lease, int64_t now)
{
    return lease->state < LEASE_ENDING &&
           now < MAX(lease->valid_until, lease->keep_until) + CLOCK_SLACK;
}

void lease_machine_set_node(LeaseMachine *lease, LeaseNodeState node)
{
    lease->node = node;
    if (node == LEASE_NODE_NONE)
        lease->discard = false;
}

static void doubt_shared_node(LeaseMachine *lease)
{
    if (lease->shares_name && lease->node == LEASE_NODE_MADE)
        lease->node = LEASE_NODE_UNSURE;
}

void lease_machine_discard_node(LeaseMachine *lease)
{
    lease->discard = lease->node != LEASE_NODE_NONE;
    doubt_shared_node(lease);
}

bool lease_machine_block(LeaseMachine *lease, int64_t now)
{
    lease->blocked = true;
    return now < lease->asked_at + lease->wait;
}

void lease_machine_enter(LeaseMachine *lease)
{
    lease->state = LEASE_HELD;
    lease->entries++;
}

void lease_machine_extend(LeaseMachine *lease, int64_t now, int64_t valid_for)
{
    if (valid_for > 0)
        lease->valid_until = MAX(lease->valid_until, now + valid_for);
    lease->due_at = MAX(now + lease->ttl, lease->valid_until) + CLOCK_SLACK;
}

void lease_machine_end(LeaseMachine *lease)
{
    if (lease->state >= LEASE_ENDING)
        return;
    lease->state = LEASE_ENDING;
    lease->due_at = LEASE_NEVER_DUE;
    doubt_shared_node(lease);
}

/* It has no owner any more. A keep counts whichever entry asked for it. */
static void keep_or_end(LeaseMachine *lease, int64_t now)
{
    if (now >= lease->keep_until) {
        lease_machine_end(lease);
        return;
    }
    lease->state = LEASE_KEPT;
    lease->valid_until = 0;
    lease->due_at = lease->keep_until + CLOCK_SLACK;
}

void lease_machine_release(LeaseMachine *lease, int64_t now, int64_t keep, int64_t give_up_at)
{
    lease->keep_until = MAX(lease->keep_until, now + keep);
    if (--lease->entries > 0)
        return;
    keep_or_end(lease, now);
    if (lease->state == LEASE_ENDING)
        lease->due_at = give_up_at;
}

static LeaseAnswer time_out_waiting(LeaseMachine *lease, int64_t now, bool ready,
                                    int64_t give_up_at)
{
    if (lease->blocked && ready) {
        lease_machine_end(lease);
        return LEASE_BUSY;
    }
    /* It is not known yet whether the lock is free. With no wait, that is always so at first. */
    lease->due_at = MIN(give_up_at, lease->asked_at + lease->wait + COORD_TIMEOUT);
    if (now < lease->due_at)
        return LEASE_NO_ANSWER;
    lease_machine_end(lease);
    return LEASE_UNAVAILABLE;
}

LeaseAnswer lease_machine_time_out(LeaseMachine *lease, int64_t now, bool ready, int64_t give_up_at)
{
    if (now < lease->due_at)
        return LEASE_NO_ANSWER;
    if (lease->state == LEASE_WAITING)
        return time_out_waiting(lease, now, ready, give_up_at);
    if (lease->state < LEASE_ENDING) {
        keep_or_end(lease, now);
        return LEASE_NO_ANSWER;
    }
    lease->due_at = LEASE_NEVER_DUE;
    return LEASE_RELEASE_PENDING;
}
