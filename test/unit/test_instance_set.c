#include "agent/catalog/instance_set.h"

#include <zkside/instance_json.h>

#define GRACE 60000

static Instance *instance(const char *id, uint16_t port)
{
    return instance_new(&(InstanceFields){
        .id = id, .name = "orders", .host = "127.0.0.1", .port = port, .healthy = port % 2 == 1 });
}

/* Ids are single letters, so that a set of them reads as a word. */
static void put_all(InstanceSet *set, const char *ids)
{
    for (; *ids; ids++)
        instance_set_put(set, instance((char[]){ *ids, '\0' }, 1));
}

static void lose(InstanceSet *set, const char *ids, int64_t from, int64_t until)
{
    instance_set_begin_gap(set, from);
    for (; *ids; ids++)
        instance_set_miss(set, (char[]){ *ids, '\0' });
    instance_set_end_gap(set, until, GRACE);
}

static char *shown(const InstanceSet *set)
{
    InstanceSetView view = instance_set_view(set);
    GString *ids = g_string_new(NULL);
    for (unsigned i = 0; i < view.count; i++)
        g_string_append(ids, view.instances[i]->id);
    return g_string_free(ids, false);
}

#define assert_shows(set, expected)                                                                \
    do {                                                                                           \
        g_autofree char *ids = shown(set);                                                         \
        g_assert_cmpstr(ids, ==, expected);                                                        \
    } while (0)

typedef struct {
    const char *ids;
    void (*run)(InstanceSet *set);
} SetTest;

static void run_on_set(const void *data)
{
    const SetTest *test = data;
    InstanceSet *set = instance_set_new();
    put_all(set, test->ids);
    test->run(set);
    instance_set_free(set);
}

static void test_retention_ends_at_half(InstanceSet *set)
{
    lose(set, "abcd", 0, 1000);
    assert_shows(set, "abcde");
    put_all(set, "x");
    assert_shows(set, "abcdex");
    put_all(set, "a");
    assert_shows(set, "aex");
    g_assert_cmpuint(instance_set_view(set).retained_count, ==, 0);
}

static void test_grace_counts_connected_time(InstanceSet *set)
{
    lose(set, "abc", 0, 1000);
    g_assert_cmpint(instance_set_deadline(set), ==, 1000 + GRACE);
    instance_set_begin_gap(set, 2000);
    g_assert_false(instance_set_tick(set, 400000));
    instance_set_end_gap(set, 502000, GRACE);
    g_assert_false(instance_set_tick(set, 501000 + GRACE - 1));
    g_assert_true(instance_set_tick(set, 501000 + GRACE));
    assert_shows(set, "d");
}

static void test_a_new_loss_restarts_the_grace(InstanceSet *set)
{
    lose(set, "abc", 0, 1000);
    lose(set, "d", 50000, 51000);
    assert_shows(set, "abcd");
    g_assert_cmpint(instance_set_deadline(set), ==, 51000 + GRACE);
}

static void test_the_last_instance_lingers(InstanceSet *set)
{
    g_assert_true(instance_set_remove(set, "a", 1000));
    g_assert_false(instance_set_remove(set, "b", 1000));
    g_assert_null(instance_set_find_confirmed(set, "b"));
    g_assert_false(instance_set_put(set, instance("b", 1)));
    g_assert_cmpint(instance_set_deadline(set), ==, INSTANCE_SET_NEVER);

    instance_set_remove(set, "b", 2000);
    put_all(set, "c");
    assert_shows(set, "c");
    instance_set_remove(set, "c", 3000);
    g_assert_false(instance_set_tick(set, 3249));
    g_assert_true(instance_set_tick(set, 3250));
    assert_shows(set, "");
}

static void test_a_withdrawal_is_no_loss(InstanceSet *set)
{
    instance_set_begin_gap(set, 0);
    instance_set_withdraw(set, "a", 0);
    instance_set_withdraw(set, "b", 0);
    lose(set, "abc", 0, 1000);
    assert_shows(set, "d");
}

static void test_a_withdrawal_hides_only_our_node(InstanceSet *set)
{
    instance_set_withdraw(set, "a", 0);
    instance_set_tick(set, 100000);
    instance_set_tick(set, 200000);
    put_all(set, "a");
    assert_shows(set, "b");
    g_assert_true(instance_set_offer(set, "a"));

    instance_set_withdraw(set, "a", 200000);
    instance_set_remove(set, "a", 200001);
    put_all(set, "a");
    assert_shows(set, "ab");

    instance_set_withdraw(set, "z", 200002);
    instance_set_tick(set, instance_set_deadline(set));
    instance_set_tick(set, instance_set_deadline(set));
    g_assert_false(instance_set_view(set).has_withdrawals);
}

static void test_withdrawals_lapse_on_a_flapping_connection(InstanceSet *set)
{
    instance_set_withdraw(set, "z", 0);
    for (int64_t now = 0; now < 5 * INSTANCE_SET_WITHDRAWAL_MS; now += 2000) {
        lose(set, "", now, now + 500);
        instance_set_tick(set, now + 1999);
    }
    g_assert_false(instance_set_view(set).has_withdrawals);
}

/* A random history, beside a plain record of what ZooKeeper has. */
#define IDS 6
typedef struct {
    InstanceSet *set;
    bool in_gap;
    uint16_t port[IDS]; /* 0: no node */
    bool withdrawn[IDS];
    bool ever_withdrawn[IDS]; /* since it was last offered */
    int64_t now;
} World;

static char *describe(const InstanceSet *set)
{
    InstanceSetView view = instance_set_view(set);
    GString *text = g_string_new(NULL);
    for (unsigned i = 0; i < view.count; i++)
        g_string_append(text, instance_json(view.instances[i]));
    for (unsigned i = 0; i < view.retained_count; i++)
        g_string_append(text, view.retained[i]->id);
    return g_string_free(text, false);
}

static bool take_step(World *world, GRand *random)
{
    InstanceSet *set = world->set;
    int n = g_rand_int_range(random, 0, IDS);
    const char id[] = { (char)('a' + n), '\0' };
    switch (g_rand_int_range(random, 0, 12)) {
    case 0:
        world->in_gap = true;
        instance_set_begin_gap(set, world->now);
        return false;
    case 1:
        world->in_gap = false;
        return instance_set_end_gap(set, world->now, GRACE);
    case 2:
        world->withdrawn[n] = world->ever_withdrawn[n] = true;
        return instance_set_withdraw(set, id, world->now);
    case 3:
    case 4:
        world->withdrawn[n] = world->ever_withdrawn[n] = false;
        return instance_set_offer(set, id);
    case 5:
        world->now += g_rand_boolean(random) ? 200 : GRACE / 3;
        return instance_set_tick(set, world->now);
    case 6:
    case 7:
    case 8:
        if (world->port[n] == 0)
            return false;
        world->port[n] = 0;
        return world->in_gap ? instance_set_miss(set, id)
                             : instance_set_remove(set, id, world->now);
    default:
        /* A withdrawal covers the node that was there, or that was already on its way. */
        if (world->port[n] == 0 || instance_set_find_confirmed(set, id))
            world->withdrawn[n] = false;
        world->port[n] = (uint16_t)g_rand_int_range(random, 1, 4);
        bool changed = instance_set_put(set, instance(id, world->port[n]));
        if (!instance_set_find_confirmed(set, id)) {
            g_assert_true(world->ever_withdrawn[n] && instance_set_view(set).has_withdrawals);
            world->withdrawn[n] = true;
        }
        return changed;
    }
}

static void check(const World *world)
{
    const InstanceSet *set = world->set;
    InstanceSetView view = instance_set_view(set);
    size_t found = 0, healthy = 0;
    for (int n = 0; n < IDS; n++) {
        const Instance *confirmed =
            instance_set_find_confirmed(set, (char[]){ (char)('a' + n), 0 });
        g_assert_cmpuint(confirmed ? confirmed->port : 0, ==,
                         world->withdrawn[n] ? 0 : world->port[n]);
        if (confirmed)
            found++;
    }
    for (unsigned i = 0; i < view.count; i++) {
        const Instance *each = view.instances[i];
        if (each->healthy)
            healthy++;
        g_assert_false(world->withdrawn[each->id[0] - 'a']);
        g_assert_true(i == 0 || view.instances[i - 1]->id[0] < each->id[0]);
    }
    g_assert_cmpuint(healthy, ==, view.healthy_count);

    /* Anything that ZooKeeper does not have is shown for a reason, and not for long. */
    size_t extra = view.count - found;
    if (extra == 0 || world->in_gap)
        return;
    g_assert_true(view.retained_count > 0 || (extra == 1 && found == 0));
    g_assert_cmpint(instance_set_deadline(set), <=,
                    world->now + (view.retained_count > 0 ? GRACE : INSTANCE_SET_LINGER_MS));
}

static void test_random_histories(void)
{
    for (unsigned seed = 0; seed < 200; seed++) {
        g_autoptr(GRand) random = g_rand_new_with_seed(seed);
        World world = { .now = 1 };
        world.set = instance_set_new();
        for (int step = 0; step < 500; step++) {
            g_autofree char *before = describe(world.set);
            bool changed = take_step(&world, random);
            g_autofree char *after = describe(world.set);
            g_assert_cmpint(changed, ==, !g_str_equal(before, after));
            check(&world);
        }
        instance_set_free(world.set);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
#define ADD(test, ids)                                                                             \
    g_test_add_data_func("/instance_set/" #test, &(SetTest){ ids, test_##test }, run_on_set)
    ADD(retention_ends_at_half, "ecadb");
    ADD(grace_counts_connected_time, "abcd");
    ADD(a_new_loss_restarts_the_grace, "abcd");
    ADD(the_last_instance_lingers, "ab");
    ADD(a_withdrawal_is_no_loss, "abcd");
    ADD(a_withdrawal_hides_only_our_node, "ab");
    ADD(withdrawals_lapse_on_a_flapping_connection, "a");
    g_test_add_func("/instance_set/random_histories", test_random_histories);
    return g_test_run();
}
