/* A node has at most one call outstanding, and each is chosen from the facts as they are when it
 * is sent. Nothing is queued for later, so an outage cannot write old state back. */
#include "node.h"

#include <string.h>
#include <zkside/base/text.h>

void node_schedule(void *data)
{
    Node *node = data;
    if (node->link.data)
        return;
    node->link.data = node;
    g_queue_push_tail_link(&node->writer->due, &node->link);
    timer_ensure(node->writer->timer, 0);
}

bool node_is_withdrawn(const Node *node)
{
    return node->call != STEP_CREATE &&
           (node->sight == SIGHT_MISSING || node->sight == SIGHT_FOREIGN);
}

static uint64_t hash_of(const char *data, size_t length)
{
    return text_hash(data, length, 0);
}

Sight node_compare_data(const Node *node)
{
    if (!node->instance)
        return SIGHT_WRONG;
    g_autofree char *wanted = instance_to_spring(node->instance, node->registered_at);
    return hash_of(wanted, strlen(wanted)) == node->found_hash ? SIGHT_RIGHT : SIGHT_WRONG;
}

static Sight judge(Node *node, const ZkReply *reply)
{
    Writer *writer = node->writer;
    int64_t owner = reply->stat.owner;
    if (owner != 0 && owner == zk_session(writer->zk).id) {
        /* A resumed node keeps its time, or a restart would be a write. */
        if (node->registered_at == 0) {
            g_autoptr(cJSON) found = json_parse(reply->data, reply->length, NULL, NULL);
            node->registered_at = json_get_integer(found, "registrationTimeUTC", loop_epoch_now());
        }
        node->found_hash = hash_of(reply->data, reply->length);
        return node_compare_data(node);
    }
    return session_store_is_earlier_session(writer->session_store, owner) ? SIGHT_EARLIER
                                                                          : SIGHT_FOREIGN;
}

static void note_sight(Node *node, Sight sight, ZkStat stat)
{
    if (node->placed && sight != SIGHT_RIGHT) {
        static LogLimit limit;
        log_limited(&limit, LOG_LEVEL_INFO, "repairing %s, which was %s", node->path,
                    sight == SIGHT_MISSING ? "gone" : "changed");
        node->writer->repairs++;
    }
    node->placed = sight == SIGHT_RIGHT && node->wish == WISH_PRESENT;
    node->sight = sight;
    node->stat = stat;
}

static void note_answer(Node *node, ZkResult refusal)
{
    node->refusal = refusal;
    pace_note(&node->pace, refusal != ZK_OK, g_hash_table_size(node->writer->nodes), loop_now(),
              g_random_double());
}

static void on_read(const ZkReply *reply, void *data)
{
    Node *node = data;
    node->call = STEP_REST;
    if (reply->result == ZK_CLOSED)
        return;
    if (reply->result == ZK_OK) {
        note_sight(node, judge(node, reply), reply->stat);
    } else if (reply->result == ZK_NO_NODE) {
        note_sight(node, SIGHT_MISSING, (ZkStat){ 0 });
    } else {
        node->stale = true;
        if (!zk_result_is_cut_off(reply->result))
            note_answer(node, reply->result);
    }
    node_schedule(node);
}

static void on_written(const ZkReply *reply, void *data)
{
    Node *node = data;
    if (reply->result == ZK_CLOSED) {
        node->call = STEP_REST;
        node->sight = SIGHT_UNKNOWN;
        return;
    }
    Step call = node->call;
    ZkResult result = reply->result;
    bool overtaken = result == ZK_NODE_EXISTS || result == ZK_BAD_VERSION ||
                     (result == ZK_NO_NODE && call != STEP_CREATE);
    node->call = STEP_REST;
    /* A node that was just written has no watch; a read sets one. */
    node->stale = !(result == ZK_OK && call == STEP_DELETE);
    if (result == ZK_OK)
        note_sight(node, call == STEP_DELETE ? SIGHT_MISSING : node_compare_data(node),
                   call == STEP_DELETE ? (ZkStat){ 0 } : reply->stat);
    else if (overtaken || result == ZK_CONNECTION_LOST)
        node->sight = SIGHT_UNKNOWN;
    if (!zk_result_is_cut_off(result))
        note_answer(node, overtaken ? ZK_OK : result);
    node_schedule(node);
}

static void send_data(Node *node)
{
    Writer *writer = node->writer;
    if (node->call == STEP_CREATE)
        node->registered_at = loop_epoch_now();
    g_autofree char *data = instance_to_spring(node->instance, node->registered_at);
    size_t length = strlen(data);
    node->found_hash = hash_of(data, length);
    node->written = true;
    if (node->call == STEP_UPDATE) {
        zk_set(writer->zk, node->path, data, length, node->stat.version, on_written, node);
        return;
    }
    nesting_note_instance(writer->nesting, node->name);
    zk_create(writer->zk, node->path, data, length, ZK_EPHEMERAL | ZK_PROTECTED | ZK_WITH_PARENTS,
              on_written, node);
}

static void send_call(Node *node, Step step)
{
    int64_t delay = node->pace.not_before - loop_now();
    if (delay > 0 && (step != STEP_READ || node->refusal != ZK_OK)) {
        timer_start(node->retry, delay);
        return;
    }
    node->call = step;
    if (step == STEP_READ) {
        node->stale = false;
        zk_get(node->writer->zk, node->path, true, on_read, node);
    } else if (step == STEP_DELETE) {
        /* If the wish changes back now, the node must not pass for being in place. */
        node->sight = SIGHT_UNKNOWN;
        node->written = true;
        zk_delete(node->writer->zk, node->path, node->stat.version, on_written, node);
    } else {
        send_data(node);
    }
}

static bool check_name(Node *node)
{
    char *clash = NULL;
    NestingVerdict verdict = nesting_check(node->writer->nesting, node->name, node->path, &clash);
    if (verdict != NESTING_PENDING)
        text_replace(&node->clash, clash);
    if (verdict == NESTING_CLASH)
        timer_start(node->retry, NESTING_FRESH_MS);
    return verdict == NESTING_CLEAR;
}

void node_take_step(Node *node)
{
    Writer *writer = node->writer;
    SaveProgress record = session_store_node_progress(
        writer->session_store, node->path, MAX(node->revision, writer->session_revision));
    NodeFacts facts = {
        .wish = node->wish,
        .sight = node->sight,
        .stale = node->stale,
        .recorded = record == SAVE_DONE,
    };
    Step step = plan_step(&facts);
    if (step == STEP_CHECK_NAME) {
        facts.name_clear = check_name(node);
        step = plan_step(&facts);
    }

    if (step == STEP_REST) {
        node->refusal = ZK_OK;
        g_clear_pointer(&node->clash, g_free);
    } else if (step == STEP_RECORD && record == SAVE_FAILED) {
        timer_ensure(writer->replace_timer, 0);
    } else if (step == STEP_RECORD) {
        g_hash_table_add(writer->unrecorded, node);
        session_store_flush(writer->session_store);
    } else if (step != STEP_CHECK_NAME) {
        send_call(node, step);
    }
}
