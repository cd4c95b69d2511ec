#include "agent/balance/view_pool.h"

#include <string.h>

static int compare_ids(const void *a, const void *b)
{
    return strcmp((*(Instance *const *)a)->id, (*(Instance *const *)b)->id);
}

static GPtrArray *members_new(void)
{
    return g_ptr_array_new_with_free_func((GDestroyNotify)instance_unref);
}

static Instance *add(GPtrArray *members, unsigned number, unsigned weight, const char *zone)
{
    g_autofree char *id = g_strdup_printf("%08x", number * 2654435761U);
    g_autofree char *weight_text = g_strdup_printf("%u", weight);
    Instance *instance = instance_new(&(InstanceFields){
        .id = id,
        .name = "orders",
        .host = "127.0.0.1",
        .port = (uint16_t)(1000 + number),
        .healthy = true,
        .metadata =
            (const char *const[]){ "weight", weight_text, zone ? "zone" : NULL, zone, NULL },
    });
    g_ptr_array_add(members, instance);
    g_ptr_array_sort(members, compare_ids);
    return instance;
}

static size_t pool_bytes;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(View, view_free)

static bool is_this_one(const Instance *instance, const void *avoided)
{
    return instance == avoided;
}

static Selection *load(View *view, const GPtrArray *members, Query query, const Instance *avoided)
{
    Service service = { .known = true,
                        .instances = (Instance **)members->pdata,
                        .count = members->len };
    view_load(view, &service, NULL, &query, is_this_one, avoided);
    return &view->selection;
}

static unsigned number_of(const Instance *instance)
{
    return instance->port - 1000U;
}

static void test_those_that_stay_get_exact_turns_while_others_come_and_go(void)
{
    enum {
        STAYING = 7
    };
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    g_autoptr(GPtrArray) members = members_new();
    g_autoptr(View) view = view_new("", &pool_bytes);
    for (unsigned i = 0; i < STAYING; i++)
        add(members, i, 1, NULL);

    unsigned counts[STAYING] = { 0 };
    for (unsigned step = 0; step < 5000; step++) {
        unsigned victim = (unsigned)g_rand_int_range(random, 0, (int)members->len);
        if (number_of(members->pdata[victim]) >= STAYING)
            g_ptr_array_remove_index(members, victim);
        else
            add(members, STAYING + step, (unsigned)g_rand_int_range(random, 1, 3), NULL);
        Selection *selection = load(view, members, (Query){ 0 }, NULL);
        for (int picks = g_rand_int_range(random, 0, 4); picks > 0; picks--) {
            unsigned number = number_of(selection_pick(selection, NULL));
            if (number < STAYING)
                counts[number]++;
        }
        for (unsigned a = 0; a < STAYING; a++) {
            for (unsigned b = 0; b < STAYING; b++)
                g_assert_cmpuint(counts[a], <=, counts[b] + 1);
        }
    }
    g_assert_cmpuint(counts[0], >, 100);
}

static void test_rotations_start_at_different_instances(void)
{
    g_autoptr(GPtrArray) members = members_new();
    for (unsigned i = 0; i < 4; i++)
        add(members, i, 1, NULL);
    unsigned seen = 0;
    for (int host = 0; host < 200; host++) {
        g_autoptr(View) view = view_new("", &pool_bytes);
        seen |= 1U << number_of(selection_pick(load(view, members, (Query){ 0 }, NULL), NULL));
    }
    g_assert_cmphex(seen, ==, 0xf);
}

static void test_every_prefix_of_weighted_picks_is_close_to_the_weights(void)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(2);
    for (int round = 0; round < 200; round++) {
        g_autoptr(GPtrArray) members = members_new();
        g_autoptr(View) view = view_new("", &pool_bytes);
        unsigned count = (unsigned)g_rand_int_range(random, 2, 9), weights[9], total = 0;
        for (unsigned i = 0; i < count; i++) {
            weights[i] = (unsigned)g_rand_int_range(random, i == 0, 12);
            total += weights[i];
            add(members, i, weights[i], NULL);
        }
        Selection *selection = load(view, members, (Query){ 0 }, NULL);
        unsigned counts[9] = { 0 };
        for (unsigned pick = 1; pick <= 3 * total; pick++) {
            counts[number_of(selection_pick(selection, NULL))]++;
            for (unsigned i = 0; i < count; i++)
                g_assert_cmpfloat_with_epsilon(counts[i], (double)pick * weights[i] / total, 1.5);
        }
        for (unsigned i = 0; i < count; i++)
            g_assert_cmpuint(counts[i], ==, 3 * weights[i]);
    }
}

static void test_a_change_of_members_moves_only_the_keys_that_it_must(void)
{
    enum {
        KEYS = 20000
    };
    g_autoptr(GPtrArray) members = members_new();
    g_autoptr(View) view = view_new("", &pool_bytes);
    for (unsigned i = 0; i < 8; i++)
        add(members, i, i < 4 ? 1 : 3, NULL);

    static unsigned before[KEYS];
    unsigned counts[9] = { 0 };
    Selection *selection = load(view, members, (Query){ 0 }, NULL);
    for (unsigned k = 0; k < KEYS; k++) {
        g_autofree char *key = g_strdup_printf("user-%u", k);
        counts[before[k] = number_of(selection_pick(selection, key))]++;
    }
    for (unsigned i = 0; i < 8; i++)
        g_assert_cmpfloat_with_epsilon(counts[i] / (i < 4 ? 1.0 : 3.0), KEYS / 16.0, KEYS / 160.0);

    add(members, 8, 4, NULL);
    selection = load(view, members, (Query){ 0 }, NULL);
    for (unsigned k = 0; k < KEYS; k++) {
        g_autofree char *key = g_strdup_printf("user-%u", k);
        unsigned now = number_of(selection_pick(selection, key));
        g_assert_true(now == before[k] || now == 8);
        counts[8] += now == 8;
    }
    g_assert_cmpfloat_with_epsilon(counts[8], KEYS / 5.0, KEYS / 50.0);
}

/* Hosts that run different versions must agree, so this may never change. */
static void test_keys_go_where_they_always_have(void)
{
    g_autoptr(GPtrArray) members = members_new();
    for (unsigned number = 0; number < 10; number++)
        add(members, number, 1 + number % 3, NULL);
    g_autoptr(View) view = view_new("orders", &pool_bytes);
    Selection *selection = load(view, members, (Query){ 0 }, NULL);
    g_autoptr(GString) chosen = g_string_new(NULL);
    for (char key[] = "a"; key[0] <= 'z'; key[0]++)
        g_string_append_printf(chosen, "%u", number_of(selection_pick(selection, key)));
    g_assert_cmpstr(chosen->str, ==, "75807717532265787811552565");
}

static void test_a_zone_is_left_only_when_it_has_nobody(void)
{
    g_autoptr(GPtrArray) members = members_new();
    g_autoptr(View) view = view_new("", &pool_bytes);
    const Instance *near = add(members, 0, 1, "Zürich");
    add(members, 1, 1, "basel");
    add(members, 2, 1, NULL);

    Selection *selection = load(view, members, (Query){ .zone = "zÜrich" }, NULL);
    g_assert_cmpuint(selection->count, ==, 1);
    g_assert_true(selection->instances[0] == near);
    g_assert_cmpuint(load(view, members, (Query){ .zone = "bern" }, NULL)->count, ==, 3);
    g_assert_cmpuint(load(view, members, (Query){ .zone = "zürich" }, near)->count, ==, 2);
    Query retry = { .zone = "zürich", .excluded = (const char *const[]){ "127.0.0.1:1000", NULL } };
    g_assert_cmpuint(load(view, members, retry, NULL)->count, ==, 2);
}

static void test_the_last_instance_is_never_avoided(void)
{
    g_autoptr(GPtrArray) members = members_new();
    g_autoptr(View) view = view_new("", &pool_bytes);
    const Instance *only = add(members, 0, 1, NULL);
    g_assert_true(selection_pick(load(view, members, (Query){ 0 }, only), NULL) == only);
}

static void test_a_pool_forgets_the_least_recently_used_query(void)
{
    ViewPool pool;
    view_pool_init(&pool, 2);
    view_pool_use(&pool, "a", VIEW_LASTING);
    view_pool_use(&pool, "b", VIEW_LASTING);
    view_pool_use(&pool, "a", VIEW_LASTING);
    view_pool_use(&pool, "c", VIEW_LASTING);
    g_assert_true(g_hash_table_contains(pool.views, "a"));
    g_assert_false(g_hash_table_contains(pool.views, "b"));
    view_pool_clear(&pool);
}

static void test_a_flood_of_retries_pushes_no_rotation_out(void)
{
    ViewPool pool;
    view_pool_init(&pool, 2);
    view_pool_use(&pool, "rotating", VIEW_LASTING);
    view_pool_use(&pool, "rotating", VIEW_PASSING);
    for (char key[] = "a"; key[0] <= 'z'; key[0]++)
        view_pool_use(&pool, key, VIEW_PASSING);
    g_assert_true(g_hash_table_contains(pool.views, "rotating"));
    view_pool_clear(&pool);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/balance/exact-turns",
                    test_those_that_stay_get_exact_turns_while_others_come_and_go);
    g_test_add_func("/balance/random-start", test_rotations_start_at_different_instances);
    g_test_add_func("/balance/smooth-weights",
                    test_every_prefix_of_weighted_picks_is_close_to_the_weights);
    g_test_add_func("/balance/sticky", test_a_change_of_members_moves_only_the_keys_that_it_must);
    g_test_add_func("/balance/sticky-for-good", test_keys_go_where_they_always_have);
    g_test_add_func("/balance/zone", test_a_zone_is_left_only_when_it_has_nobody);
    g_test_add_func("/balance/last-instance", test_the_last_instance_is_never_avoided);
    g_test_add_func("/balance/pool", test_a_pool_forgets_the_least_recently_used_query);
    g_test_add_func("/balance/retries", test_a_flood_of_retries_pushes_no_rotation_out);
    return g_test_run();
}
