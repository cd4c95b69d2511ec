#include "agent/catalog/roster.h"

#include <zkside/instance_json.h>

#define GRACE 60000

static Instance *instance(const char *id, uint16_t port)
{
    return instance_new(&(InstanceFields){
        .id = id, .name = "orders", .host = "127.0.0.1", .port = port, .healthy = port % 2 == 1 });
}

/* Ids are single letters, so that a set of them reads as a word. */
static void put_all(Roster *roster, const char *ids)
{
    for (; *ids; ids++)
        roster_put(roster, instance((char[]){ *ids, '\0' }, 1));
}

static void lose(Roster *roster, const char *ids, int64_t from, int64_t until)
{
    roster_begin_gap(roster, from);
    for (; *ids; ids++)
        roster_miss(roster, (char[]){ *ids, '\0' });
    roster_end_gap(roster, until, GRACE);
}

static char *shown(const Roster *roster)
{
    GString *ids = g_string_new(NULL);
    for (unsigned i = 0; i < roster->instances->len; i++)
        g_string_append(ids, ((Instance *)roster->instances->pdata[i])->id);
    return g_string_free(ids, false);
}

#define assert_shows(roster, expected)                                                             \
    do {                                                                                           \
        g_autofree char *ids = shown(roster);                                                      \
        g_assert_cmpstr(ids, ==, expected);                                                        \
    } while (0)

static void set_up(Roster *roster, const void *ids)
{
    roster_init(roster);
    put_all(roster, ids);
}

static void tear_down(Roster *roster, G_GNUC_UNUSED const void *ids)
{
    roster_clear(roster);
}

static void test_hold_ends_at_half(Roster *roster, G_GNUC_UNUSED const void *ids)
{
    lose(roster, "abcd", 0, 1000);
    assert_shows(roster, "abcde");
    put_all(roster, "x");
    assert_shows(roster, "abcdex");
    put_all(roster, "a");
    assert_shows(roster, "aex");
    g_assert_false(roster->holding);
}

static void test_grace_counts_connected_time(Roster *roster, G_GNUC_UNUSED const void *ids)
{
    lose(roster, "abc", 0, 1000);
    g_assert_cmpint(roster_deadline(roster), ==, 1000 + GRACE);
    roster_begin_gap(roster, 2000);
    g_assert_false(roster_tick(roster, 400000));
    roster_end_gap(roster, 502000, GRACE);
    g_assert_false(roster_tick(roster, 501000 + GRACE - 1));
    g_assert_true(roster_tick(roster, 501000 + GRACE));
    assert_shows(roster, "d");
}

static void test_a_new_loss_restarts_the_grace(Roster *roster, G_GNUC_UNUSED const void *ids)
{
    lose(roster, "abc", 0, 1000);
    lose(roster, "d", 50000, 51000);
    assert_shows(roster, "abcd");
    g_assert_cmpint(roster_deadline(roster), ==, 51000 + GRACE);
}

static void test_the_last_instance_lingers(Roster *roster, G_GNUC_UNUSED const void *ids)
{
    g_assert_true(roster_remove(roster, "a", 1000));
    g_assert_false(roster_remove(roster, "b", 1000));
    g_assert_null(roster_find_confirmed(roster, "b"));
    g_assert_false(roster_put(roster, instance("b", 1)));
    g_assert_cmpint(roster_deadline(roster), ==, ROSTER_NEVER);

    roster_remove(roster, "b", 2000);
    put_all(roster, "c");
    assert_shows(roster, "c");
    roster_remove(roster, "c", 3000);
    g_assert_false(roster_tick(roster, 3249));
    g_assert_true(roster_tick(roster, 3250));
    assert_shows(roster, "");
}

static void test_a_withdrawal_is_no_loss(Roster *roster, G_GNUC_UNUSED const void *ids)
{
    roster_begin_gap(roster, 0);
    roster_withdraw(roster, "a", 0);
    roster_withdraw(roster, "b", 0);
    lose(roster, "abc", 0, 1000);
    assert_shows(roster, "d");
}

static void test_a_withdrawal_hides_only_our_node(Roster *roster, G_GNUC_UNUSED const void *ids)
{
    roster_withdraw(roster, "a", 0);
    roster_tick(roster, 100000);
    roster_tick(roster, 200000);
    put_all(roster, "a");
    assert_shows(roster, "b");
    g_assert_true(roster_offer(roster, "a"));

    roster_withdraw(roster, "a", 200000);
    roster_remove(roster, "a", 200001);
    put_all(roster, "a");
    assert_shows(roster, "ab");

    roster_withdraw(roster, "z", 200002);
    roster_tick(roster, roster_deadline(roster));
    roster_tick(roster, roster_deadline(roster));
    g_assert_null(roster->withdrawn);
}

static void test_withdrawals_lapse_on_a_flapping_connection(Roster *roster,
                                                            G_GNUC_UNUSED const void *ids)
{
    roster_withdraw(roster, "z", 0);
    for (int64_t now = 0; now < 5 * ROSTER_WITHDRAWAL_MS; now += 2000) {
        lose(roster, "", now, now + 500);
        roster_tick(roster, now + 1999);
    }
    g_assert_null(roster->withdrawn);
}

/* A random history, beside a plain record of what ZooKeeper has. */
#define IDS 6
typedef struct {
    Roster roster;
    uint16_t port[IDS]; /* 0: no node */
    bool withdrawn[IDS];
    int64_t now;
} World;

static char *describe(const Roster *roster)
{
    GString *text = g_string_new(NULL);
    for (unsigned i = 0; i < roster->instances->len; i++)
        g_string_append(text, instance_json(roster->instances->pdata[i]));
    for (unsigned i = 0; roster->holding && i < roster->missing->len; i++)
        g_string_append(text, ((Instance *)roster->missing->pdata[i])->id);
    return g_string_free(text, false);
}

static bool take_step(World *world, GRand *random)
{
    Roster *roster = &world->roster;
    int n = g_rand_int_range(random, 0, IDS);
    const char id[] = { (char)('a' + n), '\0' };
    switch (g_rand_int_range(random, 0, 12)) {
    case 0:
        roster_begin_gap(roster, world->now);
        return false;
    case 1:
        return roster_end_gap(roster, world->now, GRACE);
    case 2:
        world->withdrawn[n] = true;
        return roster_withdraw(roster, id, world->now);
    case 3:
    case 4:
        world->withdrawn[n] = false;
        return roster_offer(roster, id);
    case 5:
        world->now += g_rand_boolean(random) ? 200 : GRACE / 3;
        return roster_tick(roster, world->now);
    case 6:
    case 7:
    case 8:
        if (world->port[n] == 0)
            return false;
        world->port[n] = 0;
        return roster->in_gap ? roster_miss(roster, id) : roster_remove(roster, id, world->now);
    default:
        /* A withdrawal covers the node that was there, or that was already on its way. */
        world->withdrawn[n] &= world->port[n] != 0 && !roster_find_confirmed(roster, id);
        world->port[n] = (uint16_t)g_rand_int_range(random, 1, 4);
        bool changed = roster_put(roster, instance(id, world->port[n]));
        if (!roster_find_confirmed(roster, id)) {
            g_assert_true(g_hash_table_contains(roster->withdrawn, id));
            world->withdrawn[n] = true;
        }
        return changed;
    }
}

static void check(const World *world)
{
    const Roster *roster = &world->roster;
    size_t found = 0, healthy = 0;
    for (int n = 0; n < IDS; n++) {
        const Instance *confirmed = roster_find_confirmed(roster, (char[]){ (char)('a' + n), 0 });
        g_assert_cmpuint(confirmed ? confirmed->port : 0, ==,
                         world->withdrawn[n] ? 0 : world->port[n]);
        found += confirmed != NULL;
    }
    for (unsigned i = 0; i < roster->instances->len; i++) {
        const Instance *each = roster->instances->pdata[i];
        healthy += each->healthy;
        g_assert_false(world->withdrawn[each->id[0] - 'a']);
        g_assert_true(i == 0 || ((Instance *)roster->instances->pdata[i - 1])->id[0] < each->id[0]);
    }
    g_assert_cmpuint(healthy, ==, roster->healthy);

    /* Anything that ZooKeeper does not have is shown for a reason, and not for long. */
    size_t extra = roster->instances->len - found;
    if (extra == 0 || roster->in_gap)
        return;
    g_assert_true(roster->holding || (extra == 1 && found == 0));
    g_assert_cmpint(roster_deadline(roster), <=,
                    world->now + (roster->holding ? GRACE : ROSTER_LINGER_MS));
}

static void test_random_histories(void)
{
    for (unsigned seed = 0; seed < 200; seed++) {
        g_autoptr(GRand) random = g_rand_new_with_seed(seed);
        World world = { .now = 1 };
        roster_init(&world.roster);
        for (int step = 0; step < 500; step++) {
            g_autofree char *before = describe(&world.roster);
            bool changed = take_step(&world, random);
            g_autofree char *after = describe(&world.roster);
            g_assert_cmpint(changed, ==, !g_str_equal(before, after));
            check(&world);
        }
        roster_clear(&world.roster);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
#define ADD(test, ids) g_test_add("/roster/" #test, Roster, ids, set_up, test_##test, tear_down)
    ADD(hold_ends_at_half, "ecadb");
    ADD(grace_counts_connected_time, "abcd");
    ADD(a_new_loss_restarts_the_grace, "abcd");
    ADD(the_last_instance_lingers, "ab");
    ADD(a_withdrawal_is_no_loss, "abcd");
    ADD(a_withdrawal_hides_only_our_node, "ab");
    ADD(withdrawals_lapse_on_a_flapping_connection, "a");
    g_test_add_func("/roster/random_histories", test_random_histories);
    return g_test_run();
}
