#include "node.h"

#include <string.h>
#include <zkside/base/duration.h>
#include <zkside/base/text.h>

#define REREAD_MS SECONDS(2)
/* Keeps a host's rereads to about 70 a second, however many services it has. */
#define REREAD_PER_NODE_MS 15

struct InstanceNode {
    NodeContext *context;
    char *path, *name, *id;
    Callback due;
    void *data;

    Desired desired;
    Instance *instance;
    int64_t registered_at; /* 0 until the node has been made or found */
    uint64_t revision;     /* of the session store, when `desired` last changed */

    Observed observed;
    bool stale;      /* it may have changed since it was observed */
    bool maybe_ours; /* see NodeContext.orphans_until */
    ZkStat stat;
    uint64_t found_hash; /* of the data that was last read or written */
    bool expects_others, watches_absence;
    bool written;
    bool placed; /* it has been right since `desired` last changed */

    bool hidden; /* from this host's catalog */
    bool listed; /* it is in place, and the catalog shows it so */
    bool shown;  /* it has been listed since it came to be in place */
    char *dubbo; /* the clash with a Dubbo instance that the catalog shows, or NULL */
    Subscription *catalog_changes;

    Step call; /* STEP_REST while none is outstanding */
    ZkResult refusal;
    char *clash;
    WritePace pace;
    Timer *retry, *reread;
    Subscription *awaited; /* the session store, or the name check */
};

static void schedule(void *data)
{
    InstanceNode *node = data;
    node->due(node->data);
}

static void on_notice(G_GNUC_UNUSED const char *topic, void *node)
{
    schedule(node);
}

static void on_reread_due(void *node)
{
    node_note_change(node);
}

/* Our node gives way to Dubbo's, whichever came first: beside each other they break the Java
 * callers of both, and only ours can be taken away. */
static Desired effective_desire(const InstanceNode *node)
{
    return node->dubbo ? DESIRED_ABSENT : node->desired;
}

static bool is_anothers(const InstanceNode *node)
{
    return node->observed == OBSERVED_FOREIGN && !node->maybe_ours;
}

static uint64_t hash_of(const char *data, size_t length)
{
    return text_hash(data, length, 0);
}

/* For a node of our session: OBSERVED_RIGHT or OBSERVED_WRONG. */
static Observed compare_data(const InstanceNode *node)
{
    if (!node->instance)
        return OBSERVED_WRONG;
    g_autofree char *desired = instance_to_spring(node->instance, node->registered_at);
    return hash_of(desired, strlen(desired)) == node->found_hash ? OBSERVED_RIGHT : OBSERVED_WRONG;
}

static Observed judge(InstanceNode *node, const ZkReply *reply)
{
    int64_t owner = reply->stat.owner;
    if (owner != 0 && owner == zk_session(node->context->zk).id) {
        /* A resumed node keeps its time, or a restart would be a write. */
        if (node->registered_at == 0) {
            g_autoptr(cJSON) found = json_parse(reply->data, reply->length, NULL, NULL);
            node->registered_at = json_get_integer(found, "registrationTimeUTC", loop_epoch_now());
        }
        node->found_hash = hash_of(reply->data, reply->length);
        return compare_data(node);
    }
    bool earlier = session_store_is_earlier_session(node->context->session_store, owner);
    return earlier ? OBSERVED_EARLIER : OBSERVED_FOREIGN;
}

static void observe(InstanceNode *node, Observed observed, ZkStat stat)
{
    if (node->placed && observed != OBSERVED_RIGHT) {
        static LogLimit limit;
        log_limited(&limit, LOG_LEVEL_INFO, "repairing %s, which was %s", node->path,
                    observed == OBSERVED_MISSING ? "gone" : "changed");
        node->context->repairs++;
    }
    node->placed = observed == OBSERVED_RIGHT && effective_desire(node) == DESIRED_PRESENT;
    if (observed != OBSERVED_FOREIGN || stat.owner == 0 ||
        loop_now() >= node->context->orphans_until)
        node->maybe_ours = false;
    node->observed = observed;
    node->stat = stat;
}

/* A call that got no answer is simply made again. If it was throttled, the session delays it. */
static void note_answer(InstanceNode *node, ZkResult refusal)
{
    if (zk_result_is_unanswered(refusal))
        return;
    node->refusal = refusal;
    pace_note(&node->pace, refusal != ZK_OK, node->context->node_count, loop_now(),
              g_random_double());
}

static void on_read(const ZkReply *reply, void *data)
{
    InstanceNode *node = data;
    node->call = STEP_REST;
    if (reply->result == ZK_CLOSED)
        return;
    if (reply->result == ZK_OK) {
        observe(node, judge(node, reply), reply->stat);
    } else if (reply->result == ZK_NO_NODE) {
        observe(node, OBSERVED_MISSING, (ZkStat){ 0 });
    } else {
        node->stale = true;
        note_answer(node, reply->result);
    }
    schedule(node);
}

static void on_absence_watched(const ZkReply *reply, void *data)
{
    InstanceNode *node = data;
    node->call = STEP_REST;
    if (reply->result == ZK_CLOSED)
        return;
    if (reply->result == ZK_OK || zk_result_is_unanswered(reply->result))
        node_note_change(node);
    schedule(node);
}

/* Reading a node that is missing leaves no watch. */
static void watch_absence(InstanceNode *node)
{
    if (!node->expects_others || node->observed != OBSERVED_MISSING || node->watches_absence)
        return;
    node->watches_absence = true;
    node->call = STEP_READ;
    zk_exists(node->context->zk, node->path, true, on_absence_watched, node);
}

static void on_written(const ZkReply *reply, void *data)
{
    InstanceNode *node = data;
    Step call = node->call;
    ZkResult result = reply->result;
    node->call = STEP_REST;
    if (result == ZK_CLOSED) {
        node->observed = OBSERVED_UNKNOWN;
        return;
    }
    /* Someone else changed the node between our read and our write. */
    bool overtaken = result == ZK_NODE_EXISTS || result == ZK_BAD_VERSION ||
                     (result == ZK_NO_NODE && call != STEP_CREATE);
    bool deleted = result == ZK_OK && call == STEP_DELETE;
    /* A node that was just written has no watch; a read sets one. */
    node->stale = !deleted;
    if (deleted)
        observe(node, OBSERVED_MISSING, (ZkStat){ 0 });
    else if (result == ZK_OK)
        observe(node, compare_data(node), reply->stat);
    else if (overtaken || result == ZK_CONNECTION_LOST)
        node->observed = OBSERVED_UNKNOWN;
    note_answer(node, overtaken ? ZK_OK : result);
    schedule(node);
}

static void send_data(InstanceNode *node)
{
    Zk *zk = node->context->zk;
    if (node->call == STEP_CREATE)
        node->registered_at = loop_epoch_now();
    g_autofree char *data = instance_to_spring(node->instance, node->registered_at);
    size_t length = strlen(data);
    node->found_hash = hash_of(data, length);
    node->written = true;
    if (node->call == STEP_UPDATE) {
        zk_set(zk, node->path, data, length, node->stat.version, on_written, node);
        return;
    }
    name_check_note_instance(node->context->name_checker, node->name);
    zk_create(zk, node->path, data, length, ZK_EPHEMERAL | ZK_PROTECTED | ZK_WITH_PARENTS,
              on_written, node);
}

static void send_call(InstanceNode *node, Step step)
{
    int64_t delay = node->pace.not_before - loop_now();
    if (delay > 0 && (step != STEP_READ || node->refusal != ZK_OK)) {
        timer_start(node->retry, delay);
        return;
    }
    node->call = step;
    if (step == STEP_READ) {
        node->stale = false;
        zk_get(node->context->zk, node->path, true, on_read, node);
    } else if (step == STEP_DELETE) {
        /* If it is desired again before the reply, it must not pass for being in place. */
        node->observed = OBSERVED_UNKNOWN;
        node->written = true;
        zk_delete(node->context->zk, node->path, node->stat.version, on_written, node);
    } else {
        send_data(node);
    }
}

static bool check_name(InstanceNode *node)
{
    NameChecker *checker = node->context->name_checker;
    char *clash = NULL;
    NameVerdict verdict = name_check(checker, node->name, &clash);
    if (verdict == NAME_PENDING)
        node->awaited = name_check_subscribe(checker, node->name, on_notice, node);
    else
        text_replace(&node->clash, clash);
    if (verdict == NAME_CLASH)
        timer_start(node->retry, NAME_CHECK_FRESH_MS);
    return verdict == NAME_CLEAR;
}

/* True if that calls for another node_advance(). */
static bool compare_with_catalog(InstanceNode *node)
{
    Catalog *catalog = node->context->catalog;
    bool was_listed = node->listed, had_dubbo = node->dubbo != NULL;
    text_replace(&node->dubbo,
                 node->desired == DESIRED_ABSENT
                     ? NULL
                     : name_check_for_dubbo(node->context->name_checker, catalog, node->name));
    if (node->dubbo)
        node->placed = false;

    bool in_place = effective_desire(node) != DESIRED_ABSENT && node->observed == OBSERVED_RIGHT;
    const Instance *seen = in_place ? catalog_find_instance(catalog, node->name, node->id) : NULL;
    node->listed = seen && seen->content_hash == node->instance->content_hash;
    node->shown = node->listed || (node->shown && in_place);
    /* A server uses a watch up without an event if the node's ACL is closed to us at that moment.
     * The catalog finds such changes, so when it disagrees with us, the node is read again. */
    if (in_place && was_listed && !node->listed)
        node->stale = true;
    return node->listed != was_listed || (node->dubbo != NULL) != had_dubbo;
}

static void on_catalog_changed(G_GNUC_UNUSED const char *name, void *node)
{
    if (compare_with_catalog(node))
        schedule(node);
}

/* A host sees its own writes: a node that should be absent is hidden from its catalog at once, and
 * one that is in place counts only when the catalog shows it. */
static void sync_with_catalog(InstanceNode *node)
{
    Catalog *catalog = node->context->catalog;
    if (node->desired == DESIRED_ABSENT)
        g_clear_pointer(&node->catalog_changes, subscription_free);
    else if (!node->catalog_changes)
        node->catalog_changes =
            notifier_subscribe(catalog_changes(catalog), node->name, on_catalog_changed, node);
    compare_with_catalog(node);

    /* Another owner's node is not ours to hide. */
    bool hidden = effective_desire(node) == DESIRED_ABSENT && !is_anothers(node);
    if (hidden && !node->hidden)
        catalog_withdraw(catalog, node->name, node->id);
    else if (!hidden && node->hidden)
        catalog_offer(catalog, node->name, node->id);
    node->hidden = hidden;
}

/* Where the catalog would not show a lost watch, only reading the node again does. */
static void reread_if_in_doubt(InstanceNode *node)
{
    bool unconfirmed = node->observed == OBSERVED_RIGHT && !node->listed;
    bool awaited = node->desired != DESIRED_ABSENT || node->maybe_ours;
    if (unconfirmed || (node->observed == OBSERVED_FOREIGN && awaited))
        timer_ensure(node->reread,
                     MAX(REREAD_MS, (int64_t)node->context->node_count * REREAD_PER_NODE_MS));
    else
        timer_stop(node->reread);
}

bool node_advance(InstanceNode *node)
{
    const NodeContext *context = node->context;
    g_clear_pointer(&node->awaited, subscription_free);
    sync_with_catalog(node);
    if (!context->connected || node->call != STEP_REST)
        return true;

    /* A new node is nearly always missing, so its name is checked during the other steps. */
    bool is_new =
        !node->written && node->observed == OBSERVED_UNKNOWN && node->desired == DESIRED_PRESENT;
    if (is_new)
        name_check_start(context->name_checker, node->name);
    NodeFacts facts = {
        .desired = effective_desire(node),
        .observed = node->observed,
        .stale = node->stale,
        .presumed_missing =
            is_new && !catalog_find_instance(context->catalog, node->name, node->id),
    };
    if (plan_step(&facts) == STEP_RECORD) {
        SaveProgress progress = session_store_node_progress(
            context->session_store, node->path, MAX(node->revision, context->session_revision));
        if (progress == SAVE_FAILED)
            return false;
        facts.recorded = progress == SAVE_DONE;
    }
    if (plan_step(&facts) == STEP_CHECK_NAME)
        facts.name_clear = check_name(node);
    /* It stays out, and only a read can tell its caller that it is withdrawn. */
    if (node->clash && !facts.name_clear)
        facts.presumed_missing = false;

    Step step = plan_step(&facts);
    if (step == STEP_REST) {
        node->refusal = ZK_OK;
        reread_if_in_doubt(node);
        watch_absence(node);
        g_clear_pointer(&node->clash, g_free);
    } else if (step == STEP_RECORD) {
        session_store_flush(context->session_store);
        node->awaited = session_store_subscribe(context->session_store, on_notice, node);
    } else if (step != STEP_CHECK_NAME) {
        send_call(node, step);
    }
    return true;
}

void node_set_desired(InstanceNode *node, Desired desired, Instance *instance)
{
    if (desired == node->desired && instance == node->instance)
        return;
    g_autoptr(Instance) replaced = node->instance;
    node->instance = instance ? instance_ref(instance) : NULL;
    node->desired = desired;
    node->revision = session_store_revision(node->context->session_store);
    node->pace = (WritePace){ 0 };
    if (node->observed == OBSERVED_RIGHT || node->observed == OBSERVED_WRONG)
        node->observed = compare_data(node);
    node->placed = node->observed == OBSERVED_RIGHT && desired == DESIRED_PRESENT;
    /* Offering is also what makes an on-demand catalog watch the name. */
    if (desired != DESIRED_ABSENT && !node->hidden)
        catalog_offer(node->context->catalog, node->name, node->id);
    sync_with_catalog(node);
    schedule(node);
}

void node_expect_others(InstanceNode *node, bool expected)
{
    if (expected && !node->expects_others)
        schedule(node);
    node->expects_others = expected;
}

void node_note_change(InstanceNode *node)
{
    node->watches_absence = false;
    node->stale = true;
    schedule(node);
}

void node_note_connection(InstanceNode *node, bool new_session)
{
    /* Missed watches fire only after this, and a delete must not act on an old owner. */
    if (node->context->connected)
        node->stale = true;
    if (new_session) {
        node->observed = OBSERVED_UNKNOWN;
        node->watches_absence = false;
    }
    node->pace = (WritePace){ 0 };
    schedule(node);
}

NodeStatus node_status(const InstanceNode *node)
{
    bool withdrawn =
        node->call != STEP_CREATE && (node->observed == OBSERVED_MISSING || is_anothers(node));
    bool untouched = !node->written && node->observed == OBSERVED_UNKNOWN;
    return (NodeStatus){
        .path = node->path,
        .observed = node->observed,
        .owner = node->stat.owner,
        .shown = node->shown && node->observed == OBSERVED_RIGHT,
        .withdrawn = withdrawn,
        .written = node->written,
        .watches_absence = node->watches_absence,
        .disposable = node->call == STEP_REST && (withdrawn || untouched),
        .refusal = node->refusal,
        .clash = node->dubbo ? node->dubbo : node->clash,
    };
}

InstanceNode *node_new(NodeContext *context, const char *path, const char *name, const char *id,
                       bool inherited, Callback due, void *data)
{
    InstanceNode *node = g_new(InstanceNode, 1);
    *node = (InstanceNode){
        .context = context,
        .path = g_strdup(path),
        .name = g_strdup(name),
        .id = g_strdup(id),
        .due = due,
        .data = data,
        .maybe_ours = true,
        .written = inherited,
        .retry = timer_new(schedule, node),
        .reread = timer_new(on_reread_due, node),
    };
    return node;
}

void node_free(InstanceNode *node)
{
    g_clear_pointer(&node->awaited, subscription_free);
    g_clear_pointer(&node->catalog_changes, subscription_free);
    g_clear_pointer(&node->instance, instance_unref);
    timer_free(node->retry);
    timer_free(node->reread);
    g_free(node->dubbo);
    g_free(node->clash);
    g_free(node->id);
    g_free(node->name);
    g_free(node->path);
    g_free(node);
}
