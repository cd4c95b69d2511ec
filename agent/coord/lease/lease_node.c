/* Making and removing a lease's node, when any reply may be lost. */
#include "lease.h"

void lease_forget_node(Lease *lease)
{
    lease->node_state = NODE_NONE;
    lease->fence = 0;
    lease->discard = false;
    g_clear_pointer(&lease->node, g_free);
}

static void on_created(const ZkReply *reply, void *data)
{
    g_autoptr(Lease) lease = data;
    lease->calling = false;
    if (reply->result == ZK_OK) {
        text_replace(&lease->node, g_strdup(reply->created));
        lease->node_state = NODE_MADE;
        lease->fence = reply->stat.created_zxid;
        session_note_commit(lease_session(lease), lease->created_at);
    } else if (session_interrupted(lease_session(lease), reply)) {
        lease->node_state = NODE_UNSURE;
    } else {
        lease_forget_node(lease);
        bool item_went_elsewhere = lease->recipe == RECIPE_CLAIM &&
                                   (reply->result == ZK_NODE_EXISTS || reply->result == ZK_NO_NODE);
        if (!item_went_elsewhere) {
            g_autoptr(GError) error = reply_to_error(reply);
            lease_fail(lease, error);
        }
    }
    lease_settle(lease);
    site_advance(lease->site);
}

void lease_create_node(Lease *lease, const char *path, unsigned flags)
{
    lease->node = flags & ZK_SEQUENTIAL ? NULL : g_strdup(path);
    lease->calling = true;
    lease->blocked = false;
    lease->created_at = loop_now();
    zk_create(session_zk(lease_session(lease)), path, lease->label, strlen(lease->label),
              ZK_EPHEMERAL | flags, on_created, lease_ref(lease));
}

static void on_found(const ZkReply *reply, void *data)
{
    g_autoptr(Lease) lease = data;
    lease->calling = false;
    if (session_put_off(lease_session(lease), reply))
        return;
    /* A claim's name is not ours alone: by now it may be another agent's node. */
    if (lease_owns(lease, reply)) {
        lease->node_state = NODE_MADE;
        lease->fence = reply->stat.created_zxid;
    } else {
        lease_forget_node(lease);
    }
    lease_settle(lease);
    site_advance(lease->site);
}

static void on_deleted(const ZkReply *reply, void *data)
{
    g_autoptr(Lease) lease = data;
    lease->calling = false;
    if (session_put_off(lease_session(lease), reply)) {
        lease->node_state = NODE_UNSURE;
        return;
    }
    if (reply->result != ZK_OK && reply->result != ZK_NO_NODE) {
        static LogLimit limit;
        log_limited(&limit, LOG_LEVEL_WARNING,
                    "cannot delete %s (%s): it stays until the agent stops", reply->path,
                    zk_result_text(reply->result));
        if (lease->state == LEASE_ENDING)
            caller_fail_with(&lease->caller, reply);
    }
    lease_forget_node(lease);
    lease_settle(lease);
    if (lease->recipe == RECIPE_CLAIM)
        site_advance(lease->site);
}

static void finish(Lease *lease)
{
    lease->state = LEASE_GONE;
    timer_stop(lease->timer);
    g_queue_unlink(&lease->site->leases, &lease->link);
    g_hash_table_remove(lease->site->coord->leases, lease->id.text);
    caller_answer(&lease->caller, &(CoordReply){ 0 });
    lease_unref(lease);
}

void lease_settle(Lease *lease)
{
    if (lease->calling || lease->state == LEASE_GONE)
        return;
    if (lease->node_state == NODE_NONE) {
        if (lease->state == LEASE_ENDING)
            finish(lease);
        return;
    }
    Session *session = lease_session(lease);
    if (!session_is_ready(session))
        return;

    if (lease->node_state == NODE_UNSURE && !lease->node) {
        /* The line's next listing shows whether a node has its prefix. */
        site_advance(lease->site);
    } else if (lease->node_state == NODE_UNSURE) {
        lease->calling = true;
        zk_exists(session_zk(session), lease->node, false, on_found, lease_ref(lease));
    } else if (lease->state == LEASE_ENDING || lease->discard) {
        lease->calling = true;
        zk_delete(session_zk(session), lease->node, ZK_ANY_VERSION, on_deleted, lease_ref(lease));
        /* The next in line is ours too: look now, a round trip before the watch would fire. */
        if (zk_is_watching(session_zk(session), lease->node))
            site_advance(lease->site);
    }
}
