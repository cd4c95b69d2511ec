/* A *gap* lasts from losing the connection until the service has been read again. An instance whose
 * node went during a gap is *missing*. If too many are, that says more about the registry than
 * about the service, so they are *retained*: callers still see them, marked stale, for a *grace*
 * period.
 *
 *   An instance is   Callers see it   Until                                    Then it is
 *   confirmed        yes              its node is seen to go                   gone, or lingering
 *                                     its node is found missing in a gap       missing
 *                                     this host withdraws it                   hidden
 *   lingering        yes              its node is back                         confirmed
 *                                     250 ms pass, or another instance comes   gone
 *   missing          yes              its node is back                         confirmed
 *                                     the gap ends with half or more found     gone
 *                                     the gap ends with fewer found            retained
 *   retained         yes              its node is back                         confirmed
 *                                     half are found, or the grace ends        gone
 *   hidden           no               this host offers it again                confirmed
 *                                     its node goes                            gone
 *
 * Only a service's last instance lingers. One from the snapshot starts as missing. */
#include "instance_set.h"

#include <zkside/base/sorted.h>

/* Freeing 10,000 instances at once would hold the loop up. */
#define FREED_PER_TICK 256

struct InstanceSet {
    GPtrArray *instances; /* Instance, sorted by id */
    GPtrArray *missing;   /* those of them that are missing or retained, likewise sorted */
    GPtrArray *released;  /* the missing that are gone, until ticks have freed them; or NULL */
    size_t healthy;

    bool in_gap;
    bool losing; /* something went missing in this gap */
    bool retaining;
    size_t had; /* instances before the loss */
    int64_t gap_start, stale_since, retain_until;

    int64_t linger_until;  /* 0 unless the only instance lingers */
    GHashTable *withdrawn; /* id to Withdrawal; NULL while there are none */
    int64_t review_withdrawn_at;
};

typedef struct {
    Instance *hidden; /* what ZooKeeper has under this id, or NULL */
    bool gone;        /* that node has been seen to go */
    bool reviewed;    /* the last review found no node either */
} Withdrawal;

static void withdrawal_free(void *data)
{
    Withdrawal *withdrawal = data;
    g_clear_pointer(&withdrawal->hidden, instance_unref);
    g_free(withdrawal);
}

static Withdrawal *find_withdrawal(const InstanceSet *set, const char *id)
{
    return set->withdrawn ? g_hash_table_lookup(set->withdrawn, id) : NULL;
}

/* `*position` is where the id is, or belongs. */
static Instance *search(const GPtrArray *sorted, const char *id, unsigned *position)
{
    return sorted_find(sorted->pdata, sorted->len, offsetof(Instance, id), id, position);
}

static bool should_retain(const InstanceSet *set)
{
    size_t confirmed = set->linger_until != 0 ? 0 : set->instances->len - set->missing->len;
    return confirmed * 2 < set->had;
}

/* Gives the array's memory back too: after a start from the snapshot, it held every instance. */
static void clear_missing(InstanceSet *set)
{
    g_free(g_ptr_array_steal(set->missing, NULL));
    set->retaining = false;
}

static bool unmark_missing(InstanceSet *set, const char *id)
{
    unsigned position;
    if (!search(set->missing, id, &position))
        return false;
    g_ptr_array_remove_index(set->missing, position);
    if (set->missing->len == 0)
        clear_missing(set);
    return true;
}

/* Takes an instance out of sight and returns it, or NULL. */
static Instance *take(InstanceSet *set, const char *id)
{
    unsigned position;
    Instance *instance = search(set->instances, id, &position);
    if (!instance)
        return NULL;
    unmark_missing(set, id);
    set->linger_until = 0;
    if (instance->healthy)
        set->healthy--;
    return g_ptr_array_steal_index(set->instances, position);
}

static bool drop(InstanceSet *set, const char *id)
{
    g_autoptr(Instance) instance = take(set, id);
    return instance != NULL;
}

static bool end_linger(InstanceSet *set)
{
    return set->linger_until != 0 && drop(set, ((Instance *)set->instances->pdata[0])->id);
}

static bool release_missing(InstanceSet *set)
{
    if (set->missing->len == 0)
        return false;
    GPtrArray *all = set->instances;
    unsigned kept = 0, released = 0;
    if (!set->released)
        set->released = g_ptr_array_new_with_free_func((GDestroyNotify)instance_unref);
    for (unsigned i = 0; i < all->len; i++) {
        Instance *instance = g_steal_pointer(&all->pdata[i]);
        if (released < set->missing->len && instance == set->missing->pdata[released]) {
            released++;
            if (instance->healthy)
                set->healthy--;
            g_ptr_array_add(set->released, instance);
        } else {
            all->pdata[kept++] = instance;
        }
    }
    all->len = kept;
    if (set->released->len <= FREED_PER_TICK)
        g_clear_pointer(&set->released, g_ptr_array_unref);
    clear_missing(set);
    return true;
}

InstanceSet *instance_set_new(void)
{
    InstanceSet *set = g_new0(InstanceSet, 1);
    set->instances = g_ptr_array_new_with_free_func((GDestroyNotify)instance_unref);
    set->missing = g_ptr_array_new();
    return set;
}

void instance_set_free(InstanceSet *set)
{
    g_ptr_array_unref(set->instances);
    g_ptr_array_unref(set->missing);
    g_clear_pointer(&set->released, g_ptr_array_unref);
    g_clear_pointer(&set->withdrawn, g_hash_table_unref);
    g_free(set);
}

InstanceSetView instance_set_view(const InstanceSet *set)
{
    return (InstanceSetView){
        .instances = (Instance *const *)set->instances->pdata,
        .count = set->instances->len,
        .healthy_count = set->healthy,
        .retained = (Instance *const *)set->missing->pdata,
        .retained_count = set->retaining ? set->missing->len : 0,
        .retained_since = set->stale_since,
        .count_before_loss = set->had,
        .has_withdrawals = set->withdrawn != NULL,
        .in_gap = set->in_gap,
        .gap_start = set->gap_start,
    };
}

static bool show(InstanceSet *set, Instance *instance)
{
    bool was_retaining = set->retaining;
    bool changed = unmark_missing(set, instance->id) && was_retaining;

    unsigned position;
    Instance *old = search(set->instances, instance->id, &position);
    if (old && old->content_hash == instance->content_hash) {
        set->linger_until = 0;
        instance_unref(instance);
    } else {
        if (old)
            drop(set, instance->id);
        else if (end_linger(set))
            position = 0;
        g_ptr_array_insert(set->instances, (int)position, instance);
        if (instance->healthy)
            set->healthy++;
        changed = true;
    }
    if (set->retaining && !set->in_gap && !should_retain(set))
        return release_missing(set) || changed;
    return changed;
}

bool instance_set_put(InstanceSet *set, Instance *instance)
{
    Withdrawal *withdrawal = find_withdrawal(set, instance->id);
    if (withdrawal && !withdrawal->gone) {
        g_clear_pointer(&withdrawal->hidden, instance_unref);
        withdrawal->hidden = instance;
        return false;
    }
    /* The node that we withdrew has gone, so this one belongs to the endpoint's next user. */
    if (withdrawal)
        g_hash_table_remove(set->withdrawn, instance->id);
    return show(set, instance);
}

static void note_gone(InstanceSet *set, const char *id)
{
    Withdrawal *withdrawal = find_withdrawal(set, id);
    if (withdrawal) {
        g_clear_pointer(&withdrawal->hidden, instance_unref);
        withdrawal->gone = true;
    }
}

bool instance_set_remove(InstanceSet *set, const char *id, int64_t now)
{
    if (set->instances->len == 1 && instance_set_find_confirmed(set, id)) {
        set->linger_until = now + INSTANCE_SET_LINGER_MS;
        return false;
    }
    return instance_set_discard(set, id);
}

bool instance_set_discard(InstanceSet *set, const char *id)
{
    note_gone(set, id);
    return drop(set, id);
}

bool instance_set_miss(InstanceSet *set, const char *id)
{
    unsigned position;
    if (set->in_gap && search(set->missing, id, &position))
        return false;
    if (!set->in_gap || !instance_set_find_confirmed(set, id))
        return instance_set_discard(set, id);
    Instance *instance = search(set->instances, id, &position);
    search(set->missing, id, &position);
    g_ptr_array_insert(set->missing, (int)position, instance);
    set->losing = true;
    return set->retaining;
}

void instance_set_restore(InstanceSet *set, GPtrArray *instances, int64_t confirmed_at)
{
    g_ptr_array_unref(set->instances);
    set->instances = g_ptr_array_ref(instances);
    g_ptr_array_extend(set->missing, instances, NULL, NULL);
    for (unsigned i = 0; i < instances->len; i++) {
        const Instance *instance = instances->pdata[i];
        if (instance->healthy)
            set->healthy++;
    }
    set->in_gap = false;
    instance_set_begin_gap(set, confirmed_at);
    set->losing = true;
}

void instance_set_begin_gap(InstanceSet *set, int64_t now)
{
    if (set->in_gap)
        return;
    set->in_gap = true;
    set->losing = false;
    set->gap_start = now;
    if (!set->retaining) {
        set->had = set->instances->len;
        set->stale_since = now;
    }
}

bool instance_set_end_gap(InstanceSet *set, int64_t now, int64_t grace)
{
    if (!set->in_gap)
        return false;
    set->in_gap = false;
    /* The review is put off by the length of the gap. If it started again, a connection that flaps
     * would keep withdrawals for ever. */
    set->review_withdrawn_at =
        MIN(set->review_withdrawn_at + (now - set->gap_start), now + INSTANCE_SET_WITHDRAWAL_MS);
    if (set->missing->len == 0 || grace == 0 || !should_retain(set))
        return release_missing(set);

    /* Nobody can register while ZooKeeper is away, so the grace stands still then. Only a new loss
     * restarts it: a connection that flaps must not retain instances for ever. */
    if (set->losing)
        set->retain_until = now + grace;
    else
        set->retain_until += now - set->gap_start;
    bool changed = !set->retaining;
    set->retaining = true;
    return changed;
}

bool instance_set_withdraw(InstanceSet *set, const char *id, int64_t now)
{
    if (!set->withdrawn) {
        set->withdrawn = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, withdrawal_free);
        set->review_withdrawn_at = now + INSTANCE_SET_WITHDRAWAL_MS;
    }
    Withdrawal *withdrawal = find_withdrawal(set, id);
    if (withdrawal) {
        withdrawal->gone = withdrawal->reviewed = false;
        return false;
    }
    withdrawal = g_new0(Withdrawal, 1);
    g_hash_table_insert(set->withdrawn, g_strdup(id), withdrawal);

    bool confirmed = instance_set_find_confirmed(set, id) != NULL;
    g_autoptr(Instance) instance = take(set, id);
    if (!instance)
        return false;
    if (confirmed)
        withdrawal->hidden = instance_ref(instance);
    /* Its absence is no sign of a loss. */
    if (set->had > 0)
        set->had--;
    return true;
}

bool instance_set_offer(InstanceSet *set, const char *id)
{
    Withdrawal *withdrawal = find_withdrawal(set, id);
    if (!withdrawal)
        return false;
    Instance *hidden = g_steal_pointer(&withdrawal->hidden);
    g_hash_table_remove(set->withdrawn, id);
    if (hidden && set->in_gap)
        set->had++;
    return hidden && show(set, hidden);
}

int64_t instance_set_deadline(const InstanceSet *set)
{
    if (set->released)
        return 0;
    int64_t deadline = set->linger_until != 0 ? set->linger_until : INSTANCE_SET_NEVER;
    if (set->retaining && !set->in_gap)
        deadline = MIN(deadline, set->retain_until);
    if (set->withdrawn && !set->in_gap)
        deadline = MIN(deadline, set->review_withdrawn_at);
    return deadline;
}

static gboolean has_lapsed(G_GNUC_UNUSED void *id, void *value, G_GNUC_UNUSED void *data)
{
    Withdrawal *withdrawal = value;
    bool lapsed = withdrawal->reviewed && !withdrawal->hidden;
    withdrawal->reviewed = !withdrawal->hidden;
    return lapsed;
}

bool instance_set_tick(InstanceSet *set, int64_t now)
{
    if (set->released && set->released->len > FREED_PER_TICK)
        g_ptr_array_set_size(set->released, (int)set->released->len - FREED_PER_TICK);
    else
        g_clear_pointer(&set->released, g_ptr_array_unref);
    bool changed = now >= set->linger_until && end_linger(set);
    if (set->in_gap)
        return changed;
    if (set->retaining && now >= set->retain_until)
        changed = release_missing(set) || changed;
    if (set->withdrawn && now >= set->review_withdrawn_at) {
        set->review_withdrawn_at = now + INSTANCE_SET_WITHDRAWAL_MS;
        g_hash_table_foreach_remove(set->withdrawn, has_lapsed, NULL);
        if (g_hash_table_size(set->withdrawn) == 0)
            g_clear_pointer(&set->withdrawn, g_hash_table_unref);
    }
    return changed;
}

Instance *instance_set_find(const InstanceSet *set, const char *id)
{
    return search(set->instances, id, &(unsigned){ 0 });
}

const Instance *instance_set_find_confirmed(const InstanceSet *set, const char *id)
{
    unsigned position;
    if (set->linger_until != 0 || search(set->missing, id, &position))
        return NULL;
    return search(set->instances, id, &position);
}
