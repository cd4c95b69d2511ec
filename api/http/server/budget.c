#include "budget.h"

struct Budget {
    size_t used;
    GQueue charges;
    GHashTable *sharers; /* GBytes → the number of charges that name it */
};

Budget *budget_new(void)
{
    Budget *budget = g_new0(Budget, 1);
    budget->sharers = g_hash_table_new(NULL, NULL);
    return budget;
}

void budget_free(Budget *budget)
{
    g_hash_table_unref(budget->sharers);
    g_free(budget);
}

/* A reply that is larger than the whole budget must still reach a caller that reads it. */
static size_t counted(size_t bytes)
{
    return MIN(bytes, BUDGET_BYTES / 2);
}

static unsigned sharers_of(const Budget *budget, GBytes *shared)
{
    return GPOINTER_TO_UINT(g_hash_table_lookup(budget->sharers, shared));
}

void budget_charge(Budget *budget, Charge *charge, void *owner, size_t own, GBytes *shared)
{
    budget_release(budget, charge);
    *charge = (Charge){ .link.data = owner, .own = counted(own) };
    g_queue_push_tail_link(&budget->charges, &charge->link);
    budget->used += charge->own;
    if (!shared)
        return;
    charge->shared = g_bytes_ref(shared);
    unsigned others = sharers_of(budget, shared);
    g_hash_table_insert(budget->sharers, shared, GUINT_TO_POINTER(others + 1));
    if (others == 0)
        budget->used += counted(g_bytes_get_size(shared));
}

void budget_release(Budget *budget, Charge *charge)
{
    if (!g_steal_pointer(&charge->link.data))
        return;
    g_queue_unlink(&budget->charges, &charge->link);
    budget->used -= charge->own;
    if (!charge->shared)
        return;
    unsigned others = sharers_of(budget, charge->shared) - 1;
    if (others > 0) {
        g_hash_table_insert(budget->sharers, charge->shared, GUINT_TO_POINTER(others));
    } else {
        g_hash_table_remove(budget->sharers, charge->shared);
        budget->used -= counted(g_bytes_get_size(charge->shared));
    }
    g_clear_pointer(&charge->shared, g_bytes_unref);
}

size_t budget_used(const Budget *budget)
{
    return budget->used;
}

const GList *budget_owners(const Budget *budget)
{
    return budget->charges.head;
}
