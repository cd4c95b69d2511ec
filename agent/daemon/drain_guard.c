/* Two hosts that each count the other's instance could both leave. So a guard counts and drains
 * while it has a lock in ZooKeeper, and keeps that until its nodes are gone. The catalog may lag
 * behind the previous owner's drain, so under the lock only instances that ZooKeeper itself lists
 * are counted, by rules that have been read again.
 *
 *   Stage      It                                            Next
 *   finding    notes the endpoints that the drain removes    checking; with the lock, listing
 *   checking   counts each service in the catalog            locking
 *   locking    waits for the lock                            finding
 *   listing    asks ZooKeeper for each service's instances   counting
 *   counting   counts them as the replies come               draining
 *   draining   waits until each node is gone                 it succeeds
 *
 * If too few would be left, it gives up the lock and starts again, until its timeout has passed.
 * A host may have a thousand services, so a stage takes one in each *step*, and runs in slices. */
#include <zkside/base/error.h>
#include <zkside/drain_guard.h>

#define POLL_MS 20
#define WAITING_POLL_MS 100
/* Even with no timeout, an instance that another host has just registered gets time to show. */
#define SHORTEST_WAIT_MS 300
#define LOCK_WAIT_MS SECONDS(10)
#define STAGE_LIMIT_MS SECONDS(5)
/* How long the lock stays taken after a drain that ZooKeeper has not confirmed. */
#define UNCONFIRMED_KEEP_MS SECONDS(10)

typedef enum {
    STAGE_FINDING,
    STAGE_CHECKING,
    STAGE_LOCKING,
    STAGE_LISTING,
    STAGE_COUNTING,
    STAGE_DRAINING,
} Stage;

/* Counted by reference, since each call that it makes is answered even if the owner has let go. */
struct DrainGuard {
    Agent *agent;
    char **keys, *reason;
    size_t min_healthy;
    int64_t deadline;

    Stage stage;
    Timer *timer; /* the stage's next step waits while it runs */
    int64_t stage_ends;
    size_t keys_passed;   /* in this stage */
    char *last_key;       /* of those, or NULL */
    GTreeNode *next_name; /* in `leaving` */
    LeaseId lease;
    bool has_lock;
    GQueue asked; /* for each read that is under way, its name in `leaving`; NULL for the sync */
    unsigned outstanding; /* changes that are not on disk yet */
    GTree *leaving; /* a service's name to the set of its endpoints that the drain takes away */
    GError *error;

    LocalDone done; /* NULL once it has been called, or the owner has let go */
    void *data;
};

static void clear_guard(void *data)
{
    DrainGuard *guard = data;
    g_queue_clear(&guard->asked);
    g_tree_unref(guard->leaving);
    g_free(guard->last_key);
    g_clear_error(&guard->error);
    g_strfreev(guard->keys);
    g_free(guard->reason);
}

static void drain_guard_unref(DrainGuard *guard)
{
    g_rc_box_release_full(guard, clear_guard);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(DrainGuard, drain_guard_unref)

static void unlock(DrainGuard *guard, int64_t keep)
{
    if (guard->has_lock)
        coord_release(guard->agent->coord, guard->lease.text, keep, NULL, NULL);
    guard->has_lock = false;
}

static void finish(DrainGuard *guard)
{
    LocalDone done = guard->done;
    guard->done = NULL;
    timer_stop(guard->timer);
    g_autoptr(GError) error = g_steal_pointer(&guard->error);
    done(error, guard->data);
}

/* Its first step comes after `delay`. */
static void enter(DrainGuard *guard, Stage stage, int64_t delay)
{
    if (stage == STAGE_FINDING)
        g_tree_remove_all(guard->leaving);
    guard->stage = stage;
    guard->keys_passed = 0;
    g_clear_pointer(&guard->last_key, g_free);
    guard->next_name = g_tree_node_first(guard->leaving);
    timer_start(guard->timer, delay);
}

/* Of the services to drain. NULL after the last. */
static const char *next_key(const DrainGuard *guard)
{
    LocalService service;
    if (guard->keys)
        return guard->keys[guard->keys_passed];
    return local_next(guard->agent->local, guard->last_key, &service) ? service.spec->key : NULL;
}

static void pass_key(DrainGuard *guard, const char *key)
{
    guard->keys_passed++;
    text_replace(&guard->last_key, g_strdup(key));
}

static char *take_name(DrainGuard *guard)
{
    char *name = g_tree_node_key(guard->next_name);
    guard->next_name = g_tree_node_next(guard->next_name);
    return name;
}

/* A drain takes nothing from a service whose instance is out already. Nor does a host's drain from
 * a shared service, which another host takes over. */
static void note_if_leaving(DrainGuard *guard, const LocalService *service)
{
    bool is_out = !service->instance || service->drain ||
                  (service->withdrawn && service->code != LOCAL_REGISTERING);
    if (is_out || (service->spec->shared && !guard->keys))
        return;
    GHashTable *endpoints = g_tree_lookup(guard->leaving, service->spec->name);
    if (!endpoints) {
        endpoints = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
        g_tree_insert(guard->leaving, g_strdup(service->spec->name), endpoints);
    }
    g_hash_table_add(endpoints, instance_endpoint(service->instance));
}

/* Counts the endpoints that would still get traffic. Unless `listed` is NULL, only instances with
 * one of those ids count. */
static bool check_enough(const DrainGuard *guard, const char *name, GHashTable *listed,
                         GError **error)
{
    Agent *agent = guard->agent;
    const Selection *selection = balancer_select(
        agent->balancer, &(Query){ .name = name, .zone = "any", .only_looks = true }, error);
    if (!selection)
        return false;
    if (catalog_staleness(agent->catalog, selection->service) >= 0)
        return error_set(error, ERROR_UNAVAILABLE,
                         "the instances of %s cannot be counted while ZooKeeper does not answer",
                         name);

    GHashTable *leaving = g_tree_lookup(guard->leaving, name);
    g_autoptr(GHashTable) left = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    for (size_t i = 0; i < selection->count && g_hash_table_size(left) < guard->min_healthy; i++) {
        const Instance *instance = selection->instances[i];
        g_autofree char *endpoint = instance_endpoint(instance);
        bool is_listed = listed ? g_hash_table_contains(listed, instance->id)
                                : catalog_find_instance(agent->catalog, name, instance->id) != NULL;
        if (is_listed && instance->weight > 0 && !g_hash_table_contains(leaving, endpoint) &&
            !balancer_why_avoided(agent->balancer, instance))
            g_hash_table_add(left, g_steal_pointer(&endpoint));
    }
    unsigned count = g_hash_table_size(left);
    return count >= guard->min_healthy ||
           error_set(error, ERROR_TOO_FEW,
                     "%s would be left with %u healthy instance%s, and %zu must stay", name, count,
                     text_plural(count), guard->min_healthy);
}

static void refuse(DrainGuard *guard)
{
    g_prefix_error(&guard->error, "nothing was drained: ");
    finish(guard);
}

static void wait_or_refuse(DrainGuard *guard)
{
    unlock(guard, 0);
    if (loop_now() >= guard->deadline) {
        refuse(guard);
        return;
    }
    g_clear_error(&guard->error);
    enter(guard, STAGE_FINDING, WAITING_POLL_MS);
}

static void on_stored(const GError *error, void *data)
{
    g_autoptr(DrainGuard) guard = data;
    guard->outstanding--;
    if (error && !guard->error)
        guard->error = g_error_copy(error);
}

static void submit(DrainGuard *guard, ChangeKind kind, const char *key)
{
    guard->outstanding++;
    const ChangeRequest request = { .kind = kind, .key = key, .reason = guard->reason };
    local_change(guard->agent->local, &request, on_stored, g_rc_box_acquire(guard));
}

static void start_draining(DrainGuard *guard)
{
    enter(guard, STAGE_DRAINING, POLL_MS);
    guard->stage_ends = loop_now() + STAGE_LIMIT_MS;
    if (!guard->keys)
        submit(guard, CHANGE_DRAIN_HOST, NULL);
    for (char **key = guard->keys; key && *key; key++)
        submit(guard, CHANGE_DRAIN, *key);
}

static void await_next_withdrawal(DrainGuard *guard)
{
    const char *key = guard->error || !guard->has_lock ? NULL : next_key(guard);
    if (key && guard->outstanding == 0 && local_is_withdrawn(guard->agent->local, key)) {
        pass_key(guard, key);
        return;
    }
    bool settled = guard->outstanding == 0 && !key;
    if (!settled && loop_now() < guard->stage_ends) {
        timer_start(guard->timer, POLL_MS);
        return;
    }
    if (guard->outstanding > 0 && !guard->error)
        error_set(&guard->error, ERROR_OUTCOME_UNKNOWN,
                  "the drain has not reached the disk yet, and may still be made");
    unlock(guard, settled ? 0 : UNCONFIRMED_KEEP_MS);
    finish(guard);
}

static void decide_if_counted(DrainGuard *guard)
{
    if (guard->stage != STAGE_COUNTING || guard->asked.length > 0)
        return;
    if (guard->error)
        wait_or_refuse(guard);
    else
        start_draining(guard);
}

/* The reply to the sync, or to the listing of one service. */
static void on_read(const ZkReply *reply, void *data)
{
    g_autoptr(DrainGuard) guard = data;
    if (!guard->done)
        return;
    if (!guard->error && reply->result != ZK_OK && reply->result != ZK_NO_NODE)
        error_set(&guard->error, ERROR_UNAVAILABLE, "the instances cannot be counted: %s",
                  zk_result_text(reply->result));
    /* Replies come in the order of the calls. */
    const char *name = g_queue_pop_head(&guard->asked);
    if (name && !guard->error) {
        g_autoptr(GHashTable) listed = g_hash_table_new(g_str_hash, g_str_equal);
        for (size_t i = 0; i < reply->child_count; i++)
            g_hash_table_add(listed, (char *)reply->children[i]);
        check_enough(guard, name, listed, &guard->error);
    }
    decide_if_counted(guard);
}

static void list_next(DrainGuard *guard)
{
    Agent *agent = guard->agent;
    if (!guard->next_name) {
        enter(guard, STAGE_COUNTING, STAGE_LIMIT_MS);
        decide_if_counted(guard);
        return;
    }
    char *name = take_name(guard);
    g_autofree char *path = g_build_path("/", agent->config->zookeeper.root, name, NULL);
    rules_reread(agent->rules, name);
    g_queue_push_tail(&guard->asked, name);
    zk_children(ensemble_session(agent->ensemble, PURPOSE_WATCHING), path, false, on_read,
                g_rc_box_acquire(guard));
}

static void on_locked(const CoordReply *reply, void *data)
{
    g_autoptr(DrainGuard) guard = data;
    guard->has_lock = !reply->error;
    if (guard->has_lock)
        g_strlcpy(guard->lease.text, reply->lease, sizeof guard->lease.text);
    if (!guard->done) {
        unlock(guard, 0);
    } else if (reply->error) {
        /* To the caller of a drain, a conflict would mean that the drain stands. */
        ErrorCode code = error_code(reply->error);
        error_set(&guard->error, code == ERROR_CONFLICT ? ERROR_UNAVAILABLE : code,
                  "the lock " DRAIN_GUARD_LOCK " cannot be taken: %s", reply->error->message);
        wait_or_refuse(guard);
    } else {
        enter(guard, STAGE_FINDING, 0);
    }
}

static void check_next_in_catalog(DrainGuard *guard)
{
    if (guard->next_name) {
        if (!check_enough(guard, take_name(guard), NULL, &guard->error))
            wait_or_refuse(guard);
    } else if (g_tree_nnodes(guard->leaving) == 0) {
        start_draining(guard);
    } else {
        const LeaseAsk ask = { .path = DRAIN_GUARD_LOCK,
                               .recipe = RECIPE_EXCLUSIVE,
                               .wait = LOCK_WAIT_MS,
                               .ttl = DRAIN_GUARD_OVERHEAD_MS };
        enter(guard, STAGE_LOCKING, DRAIN_GUARD_OVERHEAD_MS);
        guard->lease = coord_acquire(guard->agent->coord, &ask, on_locked, g_rc_box_acquire(guard));
    }
}

static void find_next_leaving(DrainGuard *guard)
{
    const char *key = next_key(guard);
    LocalService service;
    if (!key && !guard->has_lock) {
        enter(guard, STAGE_CHECKING, 0);
    } else if (!key) {
        enter(guard, STAGE_LISTING, 0);
        g_queue_push_tail(&guard->asked, NULL);
        zk_sync(ensemble_session(guard->agent->ensemble, PURPOSE_WATCHING), on_read,
                g_rc_box_acquire(guard));
    } else if (local_find(guard->agent->local, key, &service, &guard->error)) {
        note_if_leaving(guard, &service);
        pass_key(guard, key);
    } else {
        refuse(guard);
    }
}

/* The step of a stage that only waits for ZooKeeper, so its time has run out. */
static void give_up(DrainGuard *guard)
{
    g_clear_error(&guard->error);
    error_set(&guard->error, ERROR_UNAVAILABLE, "ZooKeeper does not answer");
    refuse(guard);
}

static void on_timer(void *data)
{
    static void (*const steps[])(DrainGuard *) = {
        [STAGE_FINDING] = find_next_leaving, [STAGE_CHECKING] = check_next_in_catalog,
        [STAGE_LOCKING] = give_up,           [STAGE_LISTING] = list_next,
        [STAGE_COUNTING] = give_up,          [STAGE_DRAINING] = await_next_withdrawal,
    };
    g_autoptr(DrainGuard) guard = g_rc_box_acquire((DrainGuard *)data);
    for (int64_t end = loop_slice_end(); guard->done && !timer_is_running(guard->timer);) {
        if (loop_slice_is_over(end))
            timer_start(guard->timer, 0);
        else
            steps[guard->stage](guard);
    }
}

DrainGuard *drain_guard_new(Agent *agent, const GuardedDrain *drain, LocalDone done, void *data)
{
    DrainGuard *guard = g_rc_box_new(DrainGuard);
    *guard = (DrainGuard){
        .agent = agent,
        .keys = g_strdupv(drain->keys),
        .reason = g_strdup(drain->reason),
        .min_healthy = drain->min_healthy,
        .deadline = loop_now() + MAX(drain->timeout, SHORTEST_WAIT_MS),
        .timer = timer_new(on_timer, guard),
        .leaving = text_tree_new(g_free, (GDestroyNotify)g_hash_table_unref),
        .done = done,
        .data = data,
    };
    timer_start(guard->timer, 0);
    return guard;
}

void drain_guard_free(DrainGuard *guard)
{
    guard->done = NULL;
    if (guard->stage == STAGE_LOCKING)
        coord_withdraw(guard->agent->coord, guard->lease.text);
    unlock(guard, guard->stage == STAGE_DRAINING ? UNCONFIRMED_KEEP_MS : 0);
    timer_free(guard->timer);
    drain_guard_unref(guard);
}
