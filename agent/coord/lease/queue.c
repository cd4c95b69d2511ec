/* The queue recipe: Curator's SimpleDistributedQueue, with claims added.
 *
 * An *item* is the persistent node qn-N. The *claim* on it is the ephemeral node taken-N beside it,
 * which is a lease's node. Java consumers skip that name, and it sorts after the items, so they
 * rarely meet it. An *acknowledgement* deletes the item and its claim.
 *
 * Neither name is unique: when the path is deleted and made again, the numbers start again. So an
 * acknowledgement goes by the nodes' zxids, never by their names alone. */
#include "contenders.h"
#include "recipe_path.h"

#define ITEM_PREFIX "qn-"
#define CLAIM_PREFIX "taken-"
/* For half a second, a listing serves one further claim or addition per this many children. That
 * keeps their cost level as the queue grows. The price is that, in a long queue, an item that was
 * put back is seen a little late. */
#define CHILDREN_PER_USE 64

typedef struct {
    RecipePath *path;
    GArray *unclaimed; /* int32_t: item numbers from the last listing, the oldest last */
    size_t claims_left, additions_left; /* that need no new listing */
    GQueue additions;                   /* Addition: those that wait for a listing */
} Queue;

static Session *session_of(const Queue *queue)
{
    return recipe_path_session(queue->path);
}

static bool is_claim(const char *name)
{
    return g_str_has_prefix(name, CLAIM_PREFIX);
}

static bool parse_name(const char *name, const char *prefix, int32_t *number)
{
    return g_str_has_prefix(name, prefix) && sequence_parse(name + strlen(prefix), number);
}

/* The caller frees it. */
static char *item_path(const char *claim_path)
{
    const char *name = strrchr(claim_path, '/') + 1;
    return g_strdup_printf("%.*s" ITEM_PREFIX "%s", (int)(name - claim_path), claim_path,
                           name + strlen(CLAIM_PREFIX));
}

/* The recipe that made a child, if it is another one than this. */
static const char *other_format(const char *name)
{
    static const struct {
        const char *prefix, *title;
    } queues[] = {
        { "queue-", "Curator's DistributedQueue (or its id, priority or delay queue)" },
        { "entry-", "kazoo's Queue" },
        { "entries", "kazoo's LockingQueue" },
    };
    if (g_str_has_prefix(name, ITEM_PREFIX) || is_claim(name))
        return NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(queues); i++)
        if (g_str_has_prefix(name, queues[i].prefix))
            return queues[i].title;
    const ContenderKind *kind = contender_kind_of(name);
    return kind ? kind->title : NULL;
}

static bool check_format(const Queue *queue, const ZkReply *listing, GError **error)
{
    for (size_t i = 0; i < listing->child_count; i++) {
        const char *format = other_format(listing->children[i]);
        if (format)
            return error_set(
                error, ERROR_CONFLICT,
                "%s is in use as %s, not as a SimpleDistributedQueue; use another path",
                recipe_path_name(queue->path), format);
    }
    return true;
}

/* How many further uses a listing of so many children is good for. */
static size_t count_uses(Queue *queue, size_t children)
{
    if (children >= CHILDREN_PER_USE)
        recipe_path_refresh_soon(queue->path);
    return children / CHILDREN_PER_USE;
}

/* Adding an item */

typedef struct {
    RecipePath *path;
    Caller caller;
    GBytes *content;
    int64_t give_up_at;
} Addition;

static void addition_free(Addition *addition)
{
    recipe_path_unref(addition->path);
    g_bytes_unref(addition->content);
    g_free(addition);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Addition, addition_free)

static void count_items(const GError *error, void *data);

static void start_addition(Addition *addition)
{
    session_when_ready(recipe_path_session(addition->path), addition->give_up_at, count_items,
                       addition);
}

static void on_added(const ZkReply *reply, void *data)
{
    g_autoptr(Addition) addition = data;
    bool interrupted = session_interrupted(recipe_path_session(addition->path), reply);
    if (reply->result == ZK_DISCONNECTED)
        start_addition(g_steal_pointer(&addition));
    else if (interrupted)
        /* The format leaves no room for a mark by which the item could be found again. */
        caller_fail(&addition->caller, ERROR_OUTCOME_UNKNOWN,
                    "the connection to ZooKeeper broke, so the item may or may not be in %s; add "
                    "it again if a duplicate does no harm",
                    recipe_path_name(addition->path));
    else if (reply->result == ZK_OK)
        caller_answer(&addition->caller, &(CoordReply){ .item = strrchr(reply->created, '/') + 1 });
    else
        caller_fail_with(&addition->caller, reply);
}

static void add(Addition *addition)
{
    size_t length;
    const void *bytes = g_bytes_get_data(addition->content, &length);
    g_autofree char *path = g_strconcat(recipe_path_name(addition->path), "/" ITEM_PREFIX, NULL);
    /* Never null data: Java would delete such an item and return nothing. */
    zk_create(session_zk(recipe_path_session(addition->path)), path, bytes ? bytes : "", length,
              ZK_SEQUENTIAL | ZK_WITH_PARENTS, on_added, addition);
}

/* A producer that may not list the queue may still add to it. */
static void on_format_listed(const ZkReply *reply, void *data)
{
    g_autoptr(RecipePath) path = recipe_path_ref(data);
    Queue *queue = recipe_path_state(path);
    bool put_off = session_put_off(session_of(queue), reply);
    g_autoptr(GError) conflict = NULL;
    if (check_format(queue, reply, &conflict))
        queue->additions_left = count_uses(queue, reply->child_count);
    GQueue additions = queue->additions;
    g_queue_init(&queue->additions);
    for (Addition *addition; (addition = g_queue_pop_head(&additions));) {
        if (put_off)
            start_addition(addition);
        else if (conflict)
            count_items(conflict, addition);
        else
            add(addition);
    }
}

static void on_counted(const ZkReply *reply, void *data)
{
    Addition *addition = data;
    Queue *queue = recipe_path_state(addition->path);
    int32_t children = reply->result == ZK_OK ? reply->stat.child_count : 0;
    if (session_put_off(session_of(queue), reply)) {
        start_addition(addition);
    } else if (children >= COORD_MAX_QUEUE_ITEMS) {
        caller_fail(&addition->caller, ERROR_LIMIT,
                    "%s holds its limit of %d items; let the consumers catch up", reply->path,
                    COORD_MAX_QUEUE_ITEMS);
        addition_free(addition);
    } else if (queue->additions.head) {
        g_queue_push_tail(&queue->additions, addition);
    } else if (children == 0) {
        add(addition);
    } else if (queue->additions_left > 0) {
        queue->additions_left--;
        add(addition);
    } else {
        g_queue_push_tail(&queue->additions, addition);
        zk_children(session_zk(session_of(queue)), reply->path, false, on_format_listed,
                    addition->path);
    }
}

static void count_items(const GError *error, void *data)
{
    Addition *addition = data;
    if (error) {
        caller_refuse(&addition->caller, error);
        addition_free(addition);
        return;
    }
    zk_exists(session_zk(recipe_path_session(addition->path)), recipe_path_name(addition->path),
              false, on_counted, addition);
}

void queue_add(RecipePaths *paths, const char *path, const void *bytes, size_t length,
               Caller caller)
{
    Addition *addition = g_new(Addition, 1);
    *addition = (Addition){
        .path = recipe_path_obtain(paths, &queue_recipe, path),
        .caller = caller,
        .content = g_bytes_new(bytes, length),
    };
    addition->give_up_at = session_give_up_at(recipe_path_session(addition->path));
    start_addition(addition);
}

/* Claiming an item */

static int newest_first(const void *left, const void *right)
{
    return *(const int32_t *)right - *(const int32_t *)left;
}

/* Drops numbers that are not among the `needed` oldest, since sorting them all would be most of the
 * cost of a long listing. The oldest are nearly always close together. */
static void drop_newer(GArray *numbers, size_t needed)
{
    int32_t *all = (int32_t *)(void *)numbers->data, oldest = INT32_MAX;
    for (unsigned i = 0; i < numbers->len; i++)
        oldest = MIN(oldest, all[i]);
    unsigned near = 0;
    for (unsigned i = 0; i < numbers->len; i++) {
        int32_t number = all[i];
        if ((size_t)(number - oldest) < 2 * needed) {
            all[i] = all[near];
            all[near++] = number;
        }
    }
    if (near >= needed)
        g_array_set_size(numbers, near);
}

/* Returns how many there are, which may be more than it keeps. */
static size_t find_unclaimed(Queue *queue, const ZkReply *listing)
{
    g_autoptr(GHashTable) claimed = g_hash_table_new(NULL, NULL);
    int32_t number;
    for (size_t i = 0; i < listing->child_count; i++)
        if (parse_name(listing->children[i], CLAIM_PREFIX, &number))
            g_hash_table_add(claimed, GINT_TO_POINTER(number));
    /* Our own claims may still be on their way. One that was granted is in the listing, unless it
     * was deleted, and then its number may be a new item's. */
    for (const GList *link = recipe_path_leases(queue->path); link; link = link->next) {
        const char *node = lease_is_waiting(link->data) ? lease_node(link->data) : NULL;
        if (node && parse_name(strrchr(node, '/') + 1, CLAIM_PREFIX, &number))
            g_hash_table_add(claimed, GINT_TO_POINTER(number));
    }

    g_array_set_size(queue->unclaimed, 0);
    for (size_t i = 0; i < listing->child_count; i++)
        if (parse_name(listing->children[i], ITEM_PREFIX, &number) &&
            !g_hash_table_contains(claimed, GINT_TO_POINTER(number)))
            g_array_append_val(queue->unclaimed, number);
    size_t count = queue->unclaimed->len;
    size_t leases = g_list_length((GList *)recipe_path_leases(queue->path));
    drop_newer(queue->unclaimed, leases + count / CHILDREN_PER_USE);
    g_array_sort(queue->unclaimed, newest_first);
    return count;
}

static bool claim_oldest(Queue *queue, Lease *lease)
{
    GArray *unclaimed = queue->unclaimed;
    if (unclaimed->len == 0)
        return false;
    g_autofree char *path =
        g_strdup_printf("%s/" CLAIM_PREFIX "%010d", recipe_path_name(queue->path),
                        g_array_index(unclaimed, int32_t, unclaimed->len - 1));
    g_array_set_size(unclaimed, unclaimed->len - 1);
    lease_create_node(lease, path, 0);
    return true;
}

static bool wants_item(const Lease *lease)
{
    return lease_needs_step(lease) && !lease_node(lease);
}

static void advance(void *state)
{
    Queue *queue = state;
    Zk *zk = session_zk(session_of(queue));
    bool wanted = false;
    for (const GList *link = recipe_path_leases(queue->path); link; link = link->next) {
        Lease *lease = link->data;
        if (lease_needs_step(lease) && lease_node(lease)) {
            g_autofree char *item = item_path(lease_node(lease));
            lease_read_item(lease, item);
        } else if (wants_item(lease) && queue->claims_left > 0 && claim_oldest(queue, lease)) {
            queue->claims_left--;
        } else if (wants_item(lease)) {
            wanted = true;
        }
    }
    /* Setting the watch again is free, and mends one that the server has dropped. */
    if (wanted)
        recipe_path_list(queue->path, zk_is_watching(zk, recipe_path_name(queue->path)));
}

static void refresh(void *state)
{
    Queue *queue = state;
    queue->claims_left = queue->additions_left = 0;
    advance(queue);
}

static void on_path_awaited(const ZkReply *reply, void *data)
{
    g_autoptr(RecipePath) path = data;
    Session *session = recipe_path_session(path);
    if (!session_interrupted(session, reply) && session_is_ready(session) &&
        reply->result != ZK_NO_NODE)
        recipe_path_list(path, true);
}

static void await_items(Queue *queue, const ZkReply *listing)
{
    Zk *zk = session_zk(session_of(queue));
    if (zk_is_watching(zk, listing->path))
        return;
    if (!zk_can_watch(zk, listing->path))
        recipe_path_refresh_soon(queue->path);
    else if (listing->result == ZK_NO_NODE)
        zk_exists(zk, listing->path, true, on_path_awaited, recipe_path_ref(queue->path));
    else
        recipe_path_list(queue->path, true);
}

static void on_listed(void *state, const ZkReply *listing, const GError *error)
{
    Queue *queue = state;
    g_autoptr(GError) conflict = NULL;
    if (!check_format(queue, listing, &conflict))
        error = conflict;
    size_t unclaimed = find_unclaimed(queue, listing);
    queue->claims_left = 0;

    bool waiting = false;
    g_autolist(Lease) leases = recipe_path_copy_leases(queue->path);
    for (GList *link = leases; link; link = link->next) {
        Lease *lease = link->data;
        if (wants_item(lease) && error)
            lease_fail(lease, error);
        else if (wants_item(lease) && !claim_oldest(queue, lease) && lease_block(lease))
            waiting = true;
    }
    if (!error)
        queue->claims_left = count_uses(queue, unclaimed);
    if (waiting)
        await_items(queue, listing);
}

static void on_lease_event(void *state, Lease *lease, LeaseEvent event)
{
    Queue *queue = state;
    /* Someone has taken an item between our listing and our claim, so the listing is too old. */
    if (event == LEASE_DISCARDING)
        queue->claims_left = 0;
    /* A claim that is gone may have put an item back. One that only waited has changed nothing. */
    if (event == LEASE_FINISHED ? !lease_is_blocked(lease) : lease_needs_step(lease))
        advance(queue);
}

static void *queue_new(RecipePath *path)
{
    Queue *queue = g_new(Queue, 1);
    *queue = (Queue){ .path = path, .unclaimed = g_array_new(false, false, sizeof(int32_t)) };
    return queue;
}

static void queue_free(void *state)
{
    Queue *queue = state;
    /* A watch on a queue that nobody adds to would otherwise count against the limit for ever. */
    Session *session = session_of(queue);
    const char *path = recipe_path_name(queue->path);
    if (session_is_ready(session) && zk_is_watching(session_zk(session), path))
        zk_unwatch(session_zk(session), path);
    g_array_unref(queue->unclaimed);
    g_free(queue);
}

const RecipeKind queue_recipe = {
    .open = queue_new,
    .close = queue_free,
    .lease_event = on_lease_event,
    .woken = advance,
    .refresh = refresh,
    .listed = on_listed,
    .may_be_ours = is_claim,
};

/* Acknowledging an item. A transaction can test a node's version, but not its zxid. So this takes
 * three steps, and starts again whenever one of them finds a change:
 *
 * 1. Read both nodes, and see that they are the ones that were granted.
 * 2. Write the claim. That gives it a version which a new claim of the same name would not have.
 * 3. Delete both at their versions, in one transaction. */

typedef struct {
    Lease *claim;
    Caller caller;
    int64_t give_up_at;
    char *claim_path, *item_path;
    ZkResult item_result;
    ZkStat item;
    bool may_be_done; /* the reply to step 3 was lost */
} Acknowledgement;

static void acknowledgement_free(Acknowledgement *ack)
{
    lease_unref(ack->claim);
    g_free(ack->claim_path);
    g_free(ack->item_path);
    g_free(ack);
}

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Acknowledgement, acknowledgement_free)

static void read_both(const GError *error, void *data);

/* Takes `ack`. */
static void retry_or_fail(Acknowledgement *ack, const ZkReply *reply)
{
    Session *session = lease_session(ack->claim);
    bool changed =
        reply->result == ZK_OK || reply->result == ZK_NO_NODE || reply->result == ZK_BAD_VERSION;
    if (session_put_off(session, reply) || (changed && loop_now() < ack->give_up_at)) {
        session_when_ready(session, ack->give_up_at, read_both, ack);
        return;
    }
    if (changed)
        caller_fail(&ack->caller, ERROR_UNAVAILABLE, "%s or its claim has changed; try again",
                    ack->item_path);
    else
        caller_fail_with(&ack->caller, reply);
    acknowledgement_free(ack);
}

static void on_both_deleted(const ZkReply *reply, void *data)
{
    g_autoptr(Acknowledgement) ack = data;
    if (reply->result == ZK_OK) {
        lease_lose(ack->claim);
        caller_answer(&ack->caller, &(CoordReply){ 0 });
        return;
    }
    if (reply->result == ZK_CONNECTION_LOST)
        ack->may_be_done = true;
    retry_or_fail(g_steal_pointer(&ack), reply);
}

static void on_claim_written(const ZkReply *reply, void *data)
{
    Acknowledgement *ack = data;
    if (lease_owns(ack->claim, reply))
        zk_delete_pair(session_zk(lease_session(ack->claim)), ack->item_path, ack->item.version,
                       ack->claim_path, reply->stat.version, on_both_deleted, ack);
    else
        retry_or_fail(ack, reply);
}

static bool is_answer(ZkResult result)
{
    return result == ZK_OK || result == ZK_NO_NODE;
}

static void on_item_checked(const ZkReply *reply, void *data)
{
    Acknowledgement *ack = data;
    ack->item_result = reply->result;
    ack->item = reply->stat;
}

static void on_claim_checked(const ZkReply *reply, void *data)
{
    g_autoptr(Acknowledgement) ack = data;
    Lease *claim = ack->claim;
    if (!is_answer(reply->result) || !is_answer(ack->item_result)) {
        ZkReply item = { .result = ack->item_result, .path = ack->item_path };
        retry_or_fail(g_steal_pointer(&ack), is_answer(reply->result) ? &item : reply);
        return;
    }
    bool item_is_gone = ack->item_result == ZK_NO_NODE;
    bool item_is_same = !item_is_gone && ack->item.modified_zxid == lease_item_zxid(claim);
    if (!lease_owns(claim, reply))
        lease_lose(claim);
    if (ack->may_be_done && !item_is_same && !lease_node(claim)) {
        caller_answer(&ack->caller, &(CoordReply){ 0 });
        return;
    }
    if (!lease_check_held(claim, &ack->caller))
        return;

    if (item_is_same) {
        const char *label = lease_label(claim);
        zk_set(session_zk(lease_session(claim)), reply->path, label, strlen(label),
               reply->stat.version, on_claim_written, g_steal_pointer(&ack));
    } else if (item_is_gone) {
        /* A Java consumer has taken it, since those pass claims by. */
        lease_end(claim);
        caller_answer(&ack->caller, &(CoordReply){ 0 });
    } else {
        lease_end(claim);
        caller_fail(&ack->caller, ERROR_LEASE_LOST,
                    "%s has been rewritten since it was claimed, so it stays in the queue",
                    ack->item_path);
    }
}

static void read_both(const GError *error, void *data)
{
    Acknowledgement *ack = data;
    if (error) {
        if (ack->may_be_done || lease_check_held(ack->claim, &ack->caller))
            caller_refuse(&ack->caller, error);
        acknowledgement_free(ack);
        return;
    }
    Zk *zk = session_zk(lease_session(ack->claim));
    zk_exists(zk, ack->item_path, false, on_item_checked, ack);
    zk_exists(zk, ack->claim_path, false, on_claim_checked, ack);
}

void queue_acknowledge(Lease *claim, Caller caller)
{
    lease_extend(claim);
    Acknowledgement *ack = g_new(Acknowledgement, 1);
    *ack = (Acknowledgement){
        .claim = lease_ref(claim),
        .caller = caller,
        .give_up_at = session_give_up_at(lease_session(claim)),
        .claim_path = g_strdup(lease_node(claim)),
        .item_path = item_path(lease_node(claim)),
    };
    session_when_ready(lease_session(claim), ack->give_up_at, read_both, ack);
}
