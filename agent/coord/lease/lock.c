/* The lock recipe, as Curator has it. Standing in an election is the same recipe with another
 * marker. contenders.h defines contenders and blockers.
 *
 * A lease *joins* by making its node. Then the agent takes a *look* at the path, and moves each of
 * its *waiters* a step: one with no blocker is granted, and the others watch their blockers. When a
 * watch fires, it looks again. Replies come in order, so a look shows every node whose creation was
 * answered before it. A watch on a node that has gone meanwhile fails, which asks for another look.
 * So one look at a time serves all of the path's leases.
 *
 * A look is usually a listing, which costs as much as there are contenders. Two things keep the
 * cost of a grant level on a *crowded* path, where this agent has many waiters:
 *
 * - Only the first few waiters watch. Whoever is behind a blocked waiter is blocked too, so
 *   the rest, and those who join later, need no attention until they move up.
 * - Nobody can join ahead of a waiter, so an old listing stays right about who precedes it. A look
 *   is then a *probe*: it asks which of the contenders up to the first waiter still exist. */
#include "contenders.h"
#include "recipe_path.h"

#define WATCHING_WAITERS 16
/* Asking for one node costs about as much as listing this many. */
#define CONTENDERS_PER_READ 32
/* How often, at most, renewals have a path with more contenders than that listed. */
#define INSPECTION_INTERVAL SECONDS(1)

/* Curator begins a name with "_c_" and a UUID. This much of our UUIDs is the same throughout a
 * process, which marks the nodes as ours. */
#define MARK_LENGTH 18

typedef struct {
    Lease *lease;
    const Contender *contender;
} LockWaiter;

typedef struct {
    RecipePath *path;
    Family family; /* that the last listing showed; leases of this family may join at once */

    /* From the last listing. `contenders` is NULL if it failed. */
    GBytes *names;
    Contenders *contenders;
    GArray *waiters;       /* LockWaiter, in order */
    unsigned first_waiter; /* those before it have stopped waiting */
    int64_t listed_at;
    bool has_foreign_writer;

    bool crowded;
    bool must_list;          /* there is news that a probe would not show */
    bool stepping;           /* waiters are being moved, so the next look has to wait */
    size_t probing;          /* how many replies the probe still needs */
    const Contender *probed; /* the last contender that it asks for */
} Lock;

static const char *process_mark(void)
{
    static char mark[sizeof "_c_" + MARK_LENGTH];
    if (!*mark) {
        g_autofree char *uuid = g_uuid_string_random();
        g_snprintf(mark, sizeof mark, "_c_%.*s", MARK_LENGTH, uuid);
    }
    return mark;
}

static bool is_ours(const char *name)
{
    return g_str_has_prefix(name, process_mark());
}

static const char *last_level(const char *path)
{
    return strrchr(path, '/') + 1;
}

static Session *session_of(const Lock *lock)
{
    return recipe_path_session(lock->path);
}

static char *contender_path(const Lock *lock, const Contender *contender)
{
    return g_strconcat(recipe_path_name(lock->path), "/", contender->name, NULL);
}

static const ContenderKind *kind_of(const Lease *lease)
{
    return contender_kind_for(lease_recipe(lease));
}

static const Contender *contender_of(const Lock *lock, const Lease *lease)
{
    const char *node = lease_node(lease);
    return node && lock->contenders ? contenders_find(lock->contenders, last_level(node)) : NULL;
}

static void join(Lock *lock, Lease *lease)
{
    g_autofree char *uuid = g_uuid_string_random();
    g_autofree char *path = g_strconcat(recipe_path_name(lock->path), "/", process_mark(),
                                        uuid + MARK_LENGTH, "-", kind_of(lease)->marker, NULL);
    lease_create_node(lease, path, ZK_SEQUENTIAL | ZK_WITH_PARENTS);
}

/* Moving the waiters */

static void look(Lock *lock);

static void on_watch_set(const ZkReply *reply, void *data)
{
    g_autoptr(RecipePath) path = data;
    Lock *lock = recipe_path_state(path);
    if (reply->result == ZK_NO_NODE) {
        if (lock->contenders)
            contenders_mark_gone(lock->contenders, last_level(reply->path));
        look(lock);
    } else if (reply->result != ZK_OK && !session_interrupted(session_of(lock), reply)) {
        recipe_path_refresh_soon(path);
    }
}

static void watch_blocker(Lock *lock, const Contender *blocker)
{
    Zk *zk = session_zk(session_of(lock));
    g_autofree char *path = contender_path(lock, blocker);
    if (zk_is_watching(zk, path))
        return;
    /* Not zk_exists(), whose watch would stay for ever if the node has gone. */
    if (zk_can_watch(zk, path))
        zk_get(zk, path, true, on_watch_set, recipe_path_ref(lock->path));
    else
        recipe_path_refresh_soon(lock->path);
}

static bool still_waits(const LockWaiter *waiter)
{
    const char *node = lease_node(waiter->lease);
    return lease_is_waiting(waiter->lease) && node &&
           g_str_equal(last_level(node), waiter->contender->name);
}

static const LockWaiter *first_waiter(Lock *lock)
{
    for (; lock->first_waiter < lock->waiters->len; lock->first_waiter++) {
        const LockWaiter *waiter = &g_array_index(lock->waiters, LockWaiter, lock->first_waiter);
        if (still_waits(waiter))
            return waiter;
    }
    return NULL;
}

/* `probed` is the last contender that a probe has asked for, or NULL after a listing. */
static void move_waiters(Lock *lock, const Contender *probed)
{
    unsigned blocked = 0;
    for (unsigned i = lock->first_waiter; i < lock->waiters->len; i++) {
        if (probed && blocked == WATCHING_WAITERS)
            break;
        const LockWaiter *waiter = &g_array_index(lock->waiters, LockWaiter, i);
        if (!still_waits(waiter) || !lease_needs_step(waiter->lease))
            continue;
        const Contender *blocker = contenders_blocker(lock->contenders, waiter->contender);
        if (waiter->contender->gone || (!blocker && probed && waiter->contender > probed))
            lock->must_list = true; /* its own node is gone, or is not known to be there */
        else if (!blocker)
            lease_offer(waiter->lease);
        else if (lease_block(waiter->lease) && blocked++ < WATCHING_WAITERS)
            watch_blocker(lock, blocker);
    }
    lock->crowded = blocked >= WATCHING_WAITERS;
    /* Those who joined after the listing are about to move up. */
    if (probed && !lock->crowded)
        lock->must_list = true;
}

static void finish_look(Lock *lock)
{
    lock->stepping = false;
    if (lock->must_list)
        look(lock);
}

/* Probes */

static void on_probed(const ZkReply *reply, void *data)
{
    g_autoptr(RecipePath) path = data;
    Lock *lock = recipe_path_state(path);
    if (reply->result == ZK_NO_NODE)
        contenders_mark_gone(lock->contenders, last_level(reply->path));
    else if (session_interrupted(session_of(lock), reply) || reply->result != ZK_OK)
        lock->must_list = true;
    if (--lock->probing > 0)
        return;
    lock->stepping = true;
    if (!lock->must_list && session_is_ready(session_of(lock)))
        move_waiters(lock, lock->probed);
    finish_look(lock);
}

/* False if a listing is needed, or would be cheaper. */
static bool probe(Lock *lock)
{
    /* The one exception to "nobody joins ahead": a Java writer can add a read node with its own
     * number, which stays when the write node goes. */
    if (!lock->crowded || lock->must_list || lock->has_foreign_writer)
        return false;
    const LockWaiter *waiter = first_waiter(lock);
    if (!waiter || waiter->contender->gone)
        return false;
    const Contender *front = &lock->contenders->all[lock->contenders->front];
    size_t reads = (size_t)(waiter->contender - front) + 1;
    if (reads > lock->contenders->count / CONTENDERS_PER_READ)
        return false;
    lock->probing = reads;
    lock->probed = waiter->contender;
    for (size_t i = 0; i < reads; i++) {
        g_autofree char *path = contender_path(lock, &front[i]);
        zk_exists(session_zk(session_of(lock)), path, false, on_probed,
                  recipe_path_ref(lock->path));
    }
    return true;
}

static bool is_looking(const Lock *lock)
{
    return lock->stepping || lock->probing > 0 || recipe_path_is_listing(lock->path);
}

static bool has_waiters(const Lock *lock)
{
    for (const GList *link = recipe_path_leases(lock->path); link; link = link->next)
        if (lease_is_waiting(link->data) || lease_is_searching(link->data))
            return true;
    return false;
}

static void look(Lock *lock)
{
    if (session_is_ready(session_of(lock)) && !is_looking(lock) && has_waiters(lock) &&
        !probe(lock))
        recipe_path_list(lock->path, false);
}

/* Listings */

static void forget_listing(Lock *lock)
{
    g_array_set_size(lock->waiters, 0);
    g_clear_pointer(&lock->contenders, contenders_free);
    g_clear_pointer(&lock->names, g_bytes_unref);
    lock->first_waiter = 0;
    lock->family = FAMILY_NONE;
    lock->crowded = lock->has_foreign_writer = false;
}

static void read_listing(Lock *lock, const ZkReply *listing, GError **error)
{
    lock->contenders = contenders_new(listing->children, listing->child_count, error);
    if (!lock->contenders)
        return;
    lock->names = listing->storage ? g_bytes_ref(listing->storage) : NULL;
    for (size_t i = 0; i < lock->contenders->count; i++) {
        const Contender *contender = &lock->contenders->all[i];
        lock->family = contender->kind->family;
        if (contender->kind == contender_kind_for(RECIPE_WRITE) && !is_ours(contender->name))
            lock->has_foreign_writer = true;
    }
}

/* Why an owner may not be alone, or NULL. `conflict` is why the children are no contenders of one
 * family. The caller frees it. */
static char *describe_intruder(const Lock *lock, const ZkReply *listing, const GError *conflict)
{
    const char *path = recipe_path_name(lock->path);
    for (size_t i = 0; i < listing->child_count; i++) {
        const char *name = listing->children[i];
        const ContenderKind *kind = is_ours(name) ? NULL : contender_kind_of(name);
        if (kind && kind->kazoo)
            return g_strdup_printf("%s also has a node of %s, which owns the lock at the same time "
                                   "unless it is made with extra_lock_patterns=[\"-lock-\"] and "
                                   "the mode here is exclusive",
                                   path, kind->title);
    }
    return conflict ? g_strdup_printf("%s has a child that does not wait for this lock", path)
                    : NULL;
}

static void warn_owners(const Lock *lock, const ZkReply *listing, const GError *conflict)
{
    g_autofree char *warning = describe_intruder(lock, listing, conflict);
    bool owned = false;
    for (const GList *link = recipe_path_leases(lock->path); link; link = link->next) {
        lease_set_warning(link->data, warning);
        owned = owned || lease_is_valid(link->data);
    }
    static LogLimit limit;
    if (warning && owned)
        log_limited(&limit, LOG_LEVEL_WARNING, "%s", warning);
}

/* Makes a lease that needs a step a waiter, has it join, or refuses it. */
static void place(Lock *lock, Lease *lease, const GError *conflict)
{
    g_autoptr(GError) error = conflict ? g_error_copy(conflict) : NULL;
    const Contender *contender = contender_of(lock, lease);
    if (error || !contenders_admit(lock->contenders, kind_of(lease), &error)) {
        g_prefix_error(&error, "%s: ", recipe_path_name(lock->path));
        lease_fail(lease, error);
    } else if (contender) {
        g_array_append_vals(lock->waiters, &(LockWaiter){ lease_ref(lease), contender }, 1);
    } else {
        /* Two families that find the path empty both join, and the next listing refuses both. */
        lock->family = kind_of(lease)->family;
        join(lock, lease);
        lock->must_list = true;
    }
}

static int waiter_compare(const void *left, const void *right)
{
    const LockWaiter *a = left, *b = right;
    return (int)(a->contender - b->contender);
}

/* As after a deletion that an ACL refused. */
static bool has_strays(const Lock *lock, const ZkReply *listing)
{
    int64_t unaccounted = 0;
    for (size_t i = 0; i < listing->child_count; i++)
        if (is_ours(listing->children[i]))
            unaccounted++;
    for (const GList *link = recipe_path_leases(lock->path); link; link = link->next)
        if (lease_node(link->data))
            unaccounted--;
    return unaccounted > 0;
}

static void on_listed(void *state, const ZkReply *listing, const GError *error)
{
    Lock *lock = state;
    forget_listing(lock);
    lock->listed_at = loop_now();
    lock->must_list = false;
    lock->stepping = true;
    g_autoptr(GError) conflict = NULL;
    if (!error) {
        read_listing(lock, listing, &conflict);
        warn_owners(lock, listing, conflict);
    }

    g_autolist(Lease) leases = recipe_path_copy_leases(lock->path);
    for (GList *link = leases; link; link = link->next) {
        Lease *lease = link->data;
        if (lease_is_searching(lease) && error)
            recipe_path_refresh_soon(lock->path);
        else if (lease_is_searching(lease))
            lease_search(lease, listing);
        if (lease_needs_step(lease) && error)
            lease_fail(lease, error);
        else if (lease_needs_step(lease))
            place(lock, lease, conflict);
    }
    if (has_strays(lock, listing))
        recipe_path_sweep(lock->path);
    g_array_sort(lock->waiters, waiter_compare);
    move_waiters(lock, NULL);
    finish_look(lock);
}

/* Events */

static void on_woken(void *state)
{
    look(state);
}

static void refresh(void *state)
{
    Lock *lock = state;
    lock->must_list = true;
    look(lock);
}

static void take_newcomer(Lock *lock, Lease *lease)
{
    /* An unknown path is listed first: even a moment's node could upset its other users. */
    if (!lease_node(lease) && lock->family == kind_of(lease)->family) {
        join(lock, lease);
        if (lock->crowded)
            return;
    }
    /* A reader is not blocked if those ahead are readers whom the present look will grant. */
    if (lock->crowded && lease_node(lease) && !contender_of(lock, lease) &&
        !(kind_of(lease)->shared && is_looking(lock)))
        lease_block(lease);
    else
        refresh(lock);
}

/* An owner watches nothing, so its renewals are when it can notice an intruder. */
static void inspect(Lock *lock)
{
    bool cheap = !lock->contenders || lock->contenders->count <= CONTENDERS_PER_READ;
    if (!is_looking(lock) && (cheap || loop_now() - lock->listed_at >= INSPECTION_INTERVAL))
        recipe_path_list(lock->path, false);
}

static void on_lease_event(void *state, Lease *lease, LeaseEvent event)
{
    Lock *lock = state;
    const char *node = lease_node(lease);
    if (event == LEASE_RENEWING) {
        inspect(lock);
    } else if (lock->stepping) {
        if (lease_needs_step(lease) && !node)
            lock->must_list = true;
    } else if (lease_is_searching(lease)) {
        refresh(lock);
    } else if (lease_needs_step(lease)) {
        take_newcomer(lock, lease);
    } else if ((node && zk_is_watching(session_zk(session_of(lock)), node)) ||
               (lock->crowded && lease_is_blocked(lease))) {
        /* Its node is being deleted. If a waiter of ours watches it, looking now saves a round
         * trip. If it was a waiter itself, another may have to start watching. */
        look(lock);
    }
}

static void waiter_clear(void *data)
{
    lease_unref(((LockWaiter *)data)->lease);
}

static void *lock_new(RecipePath *path)
{
    Lock *lock = g_new(Lock, 1);
    *lock = (Lock){ .path = path, .waiters = g_array_new(false, false, sizeof(LockWaiter)) };
    g_array_set_clear_func(lock->waiters, waiter_clear);
    return lock;
}

static void lock_free(void *state)
{
    Lock *lock = state;
    forget_listing(lock);
    g_array_unref(lock->waiters);
    g_free(lock);
}

const RecipeKind lock_recipe = {
    .open = lock_new,
    .close = lock_free,
    .lease_event = on_lease_event,
    .woken = on_woken,
    .refresh = refresh,
    .listed = on_listed,
    .may_be_ours = is_ours,
    .names_are_unique = true,
};
