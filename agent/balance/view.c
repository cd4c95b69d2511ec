#include "view.h"

#include <string.h>

/* Not the seed that chooses the instance, or the two choices would be linked. */
#define SIDE_SEED 1

View *view_new(const char *key, size_t *pool_bytes)
{
    View *view = g_new0(View, 1);
    view->key = g_strdup(key);
    view->age_link.data = view;
    view->pool_bytes = pool_bytes;
    /* At random, or a fleet of hosts that each make few picks would never reach a small canary. */
    view->credit = (unsigned)g_random_int_range(0, SHARE_WHOLE);
    return view;
}

void view_free(View *view)
{
    view_unload(view);
    cursor_clear(&view->list_cursor);
    for (int side = 0; side < SIDE_COUNT; side++)
        picker_clear(&view->pickers[side]);
    g_free(view->key);
    g_free(view);
}

static void count_bytes(View *view, size_t bytes)
{
    view->bytes += bytes;
    *view->pool_bytes += bytes;
}

/* The zone is preferred within each side, or hosts in a zone with no canary would give it nothing.
 */
static void load_sides(View *view, Instance *const *instances, size_t count, const SplitRule *split,
                       const char *zone)
{
    view->share = split->share;
    view->is_split = true;
    for (int side = 0; side < SIDE_COUNT; side++) {
        Instance **kept = g_memdup2(instances, count * sizeof(Instance *));
        size_t members = filter_side(kept, count, split, side == SIDE_CANARY);
        members = filter_prefer_zone(kept, members, zone);
        view->sides[side].instances = g_renew(Instance *, kept, members);
        view->sides[side].count = members;
        count_bytes(view, members * sizeof(Instance *));
        if (members == 0)
            view->is_split = false;
    }
}

void view_load(View *view, const Service *service, const ServiceRules *rules, const Query *query,
               Avoided avoided, const void *data)
{
    view_unload(view);
    Selection *selection = &view->selection;
    Instance **kept = g_new(Instance *, service->count);
    size_t count = filter_apply(service, rules, query, avoided, data, kept, &selection->why_empty);
    if (rules && rules->split && !query->all)
        load_sides(view, kept, count, rules->split, query->zone);
    selection->count = query->all ? count : filter_prefer_zone(kept, count, query->zone);
    selection->instances = kept = g_renew(Instance *, kept, selection->count);
    count_bytes(view, selection->count * sizeof(Instance *));

    uint64_t sum = 0;
    for (size_t i = 0; i < selection->count; i++)
        sum += kept[i]->content_hash;
    selection->index = index_from_hash(sum);
    view->service_version = service->version;
    view->loaded = true;
}

void view_unload(View *view)
{
    g_free((void *)view->selection.instances);
    view->selection = (Selection){ 0 };
    view->is_split = false;
    for (int side = 0; side < SIDE_COUNT; side++) {
        g_free((void *)view->sides[side].instances);
        view->sides[side] = (Selection){ 0 };
        picker_unload(&view->pickers[side]);
    }
    g_clear_pointer(&view->excluded, g_ptr_array_unref);
    if (view->join)
        join_stop_counting(view->join);
    g_clear_pointer(&view->join, join_unref);
    *view->pool_bytes -= view->bytes;
    view->bytes = 0;
    view->loaded = false;
}

size_t view_memory(const View *view)
{
    return view->bytes + (view->join ? join_memory(view->join) : 0);
}

const GPtrArray *view_excluded(View *view, const Query *query)
{
    if (view->excluded)
        return view->excluded;
    const Service *service = view->selection.service;
    g_autofree Instance **kept = g_memdup2(service->instances, service->count * sizeof *kept);
    size_t count = filter_named(kept, service->count, query->excluded);
    view->excluded = g_ptr_array_new();
    for (size_t i = 0; i < count; i++)
        g_ptr_array_add(view->excluded, kept[i]);
    count_bytes(view, count * sizeof *kept);
    return view->excluded;
}

size_t selection_rotate(Selection *selection)
{
    View *view = (View *)selection;
    if (selection->count == 0)
        return 0;
    return cursor_advance(&view->list_cursor, selection->instances, selection->count);
}

/* A key has a fixed place between 0 and the whole, and is the canary's once the share has passed
 * it. So keys move only towards the canary as its share grows. Every host must compute the same, in
 * every version. Picks with no key save up credit, which spreads the canary's turns evenly. */
SplitSide view_choose_side(View *view, const char *key)
{
    if (!view->is_split)
        return SIDE_STABLE;
    if (key)
        return text_hash(key, strlen(key), SIDE_SEED) % SHARE_WHOLE < view->share ? SIDE_CANARY
                                                                                  : SIDE_STABLE;
    view->credit += view->share;
    if (view->credit < SHARE_WHOLE)
        return SIDE_STABLE;
    view->credit -= SHARE_WHOLE;
    return SIDE_CANARY;
}

const Selection *view_side(const View *view, SplitSide side)
{
    return view->is_split ? &view->sides[side] : &view->selection;
}

const Selection *selection_side(const Selection *selection, bool canary)
{
    return view_side((const View *)selection, canary ? SIDE_CANARY : SIDE_STABLE);
}

const Instance *view_pick(View *view, SplitSide side, const char *key)
{
    Picker *picker = &view->pickers[view->is_split ? side : SIDE_STABLE];
    if (!picker->members) {
        const Selection *members = view_side(view, side);
        picker_load(picker, members->instances, members->count);
        count_bytes(view, members->count * (sizeof(Instance *) + sizeof(uint64_t)));
    }
    return key ? picker_for_key(picker, key) : picker_next(picker);
}

const Instance *selection_pick(Selection *selection, const char *key)
{
    View *view = (View *)selection;
    return selection->count > 0 ? view_pick(view, view_choose_side(view, key), key) : NULL;
}

Join *selection_join(Selection *selection, InstanceText text)
{
    View *view = (View *)selection;
    if (!view->join)
        view->join = join_new(selection->instances, selection->count, selection->index, text,
                              view->pool_bytes);
    return join_ref(view->join);
}
