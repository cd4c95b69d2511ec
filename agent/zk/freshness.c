/* An open connection does not show that a copy is fresh. The server may hang, or be cut off from
 * its leader and go on answering from old data, and the agent itself may have been paused.
 *
 * So a *heartbeat* is sent every second. It is a sync, which passes through the leader and writes
 * nothing. Its reply comes after the watch events of every change made before it was sent, so it
 * confirms the copy as of that moment, and the copy counts as fresh for a *validity* from then.
 * Each look-up compares that deadline with the time, so no timer needs to have run first. */
#include <zkside/ensemble.h>

#include <zkside/base/duration.h>

#define VALIDITY_MS 2500
/* A late reply may come behind a backlog of watch events. Following one up takes the owner two
 * round trips: it lists the children, then reads the new ones. */
#define ROUND_TRIPS_TO_CATCH_UP 2

struct Freshness {
    Zk *zk;
    bool caught_up;       /* the owner has read everything on this connection */
    int64_t valid_until;  /* by the latest heartbeat that was answered */
    int64_t confirmed_at; /* when the copy was last known to be right */

    bool awaits_reply;
    int64_t sent_at;
    unsigned late_replies; /* since the validity ran out */
    Timer *next_heartbeat, *expiry;

    bool reported_fresh;
    Callback changed;
    void *data;
};

static bool is_fresh(const Freshness *freshness, int64_t now)
{
    return freshness->caught_up && now < freshness->valid_until;
}

static void report_change(void *data)
{
    Freshness *freshness = data;
    bool fresh = is_fresh(freshness, loop_now());
    if (fresh)
        timer_start_at(freshness->expiry, freshness->valid_until);
    if (fresh == freshness->reported_fresh)
        return;
    freshness->reported_fresh = fresh;
    if (freshness->changed)
        freshness->changed(freshness->data);
}

static void send_heartbeat(void *data);

static void on_heartbeat(const ZkReply *reply, void *data)
{
    Freshness *freshness = data;
    freshness->awaits_reply = false;
    if (reply->result == ZK_CLOSED)
        return;
    /* No longer than the session, which may have expired unnoticed after that. */
    int64_t validity = MIN(VALIDITY_MS, zk_status(freshness->zk)->session_timeout);
    timer_start_at(freshness->next_heartbeat, freshness->sent_at + validity * 2 / 5);
    if (reply->result != ZK_OK || !zk_status(freshness->zk)->connected)
        return;

    bool is_late = freshness->caught_up && loop_now() >= freshness->valid_until;
    if (is_late && ++freshness->late_replies <= ROUND_TRIPS_TO_CATCH_UP) {
        send_heartbeat(freshness);
        return;
    }
    freshness->late_replies = 0;
    freshness->valid_until = freshness->sent_at + validity;
    if (freshness->caught_up)
        freshness->confirmed_at = freshness->sent_at;
    report_change(freshness);
}

static void send_heartbeat(void *data)
{
    Freshness *freshness = data;
    if (freshness->awaits_reply || !zk_status(freshness->zk)->connected)
        return;
    freshness->awaits_reply = true;
    freshness->sent_at = loop_now();
    zk_heartbeat(freshness->zk, on_heartbeat, freshness);
}

static void on_event(ZkEvent event, G_GNUC_UNUSED const char *path, void *data)
{
    Freshness *freshness = data;
    if (event == ZK_EVENT_NEW_SESSION || event == ZK_EVENT_RECONNECTED) {
        send_heartbeat(freshness);
    } else if (event == ZK_EVENT_DISCONNECTED) {
        freshness->confirmed_at = freshness_confirmed_at(freshness);
        freshness->caught_up = false;
        freshness->valid_until = 0;
        report_change(freshness);
    }
}

Freshness *freshness_new(Zk *zk, Callback changed, void *data)
{
    Freshness *freshness = g_new(Freshness, 1);
    *freshness = (Freshness){
        .zk = zk,
        .confirmed_at = loop_now(),
        .next_heartbeat = timer_new(send_heartbeat, freshness),
        .expiry = timer_new(report_change, freshness),
        .changed = changed,
        .data = data,
    };
    zk_listen(zk, on_event, freshness);
    send_heartbeat(freshness);
    return freshness;
}

void freshness_free(Freshness *freshness)
{
    timer_free(freshness->next_heartbeat);
    timer_free(freshness->expiry);
    g_free(freshness);
}

void freshness_catch_up(Freshness *freshness)
{
    if (freshness->caught_up)
        return;
    freshness->caught_up = true;
    freshness->confirmed_at = loop_now();
    report_change(freshness);
}

void freshness_restore(Freshness *freshness, int64_t confirmed_at)
{
    freshness->confirmed_at = confirmed_at;
}

int64_t freshness_confirmed_at(const Freshness *freshness)
{
    int64_t now = loop_now();
    return is_fresh(freshness, now) ? now : freshness->confirmed_at;
}

int64_t freshness_stale_seconds(const Freshness *freshness)
{
    int64_t now = loop_now();
    return is_fresh(freshness, now) ? -1 : (now - freshness->confirmed_at) / SECONDS(1);
}
