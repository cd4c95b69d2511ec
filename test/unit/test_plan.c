#include "agent/local/plan.h"

#include <glib.h>

#define SEEDS 500
#define EVENTS 200
#define STEPS_TO_REST 8

/* One node: what ZooKeeper has, beside what the writer believes. */
typedef struct {
    Observed actual;
    bool watched;
    NodeFacts facts;
    unsigned writes;
} World;

static bool is_of_this_session(Observed observed)
{
    return observed == OBSERVED_RIGHT || observed == OBSERVED_WRONG;
}

static void change_behind_our_back(World *world, Observed actual)
{
    world->actual = actual;
    world->facts.stale |= world->watched;
    world->watched = false;
}

/* Carries a step out. A lost reply leaves the writer not knowing what became of it. */
static void take(World *world, Step step, bool reply_lost)
{
    NodeFacts *facts = &world->facts;
    switch (step) {
    case STEP_REST:
        return;
    case STEP_RECORD:
        facts->recorded = true;
        return;
    case STEP_CHECK_NAME:
        facts->name_clear = true;
        return;
    case STEP_READ:
        facts->observed = reply_lost ? facts->observed : world->actual;
        facts->stale = reply_lost;
        world->watched = !reply_lost && world->actual != OBSERVED_MISSING;
        return;
    case STEP_CREATE:
        g_assert_cmpint(facts->desired, ==, DESIRED_PRESENT);
        g_assert_true(facts->recorded && facts->name_clear);
        facts->presumed_missing = false;
        change_behind_our_back(world,
                               world->actual == OBSERVED_MISSING ? OBSERVED_RIGHT : world->actual);
        break;
    case STEP_UPDATE:
        g_assert_cmpint(world->actual, ==, OBSERVED_WRONG);
        change_behind_our_back(world, OBSERVED_RIGHT);
        break;
    case STEP_DELETE:
        g_assert_true(world->actual == OBSERVED_EARLIER ||
                      (is_of_this_session(world->actual) && facts->desired == DESIRED_ABSENT));
        change_behind_our_back(world, OBSERVED_MISSING);
        break;
    }
    world->writes++;
    facts->observed = reply_lost ? OBSERVED_UNKNOWN : world->actual;
    facts->stale = true;
}

static void settle(World *world)
{
    for (unsigned steps = 0; plan_step(&world->facts) != STEP_REST; steps++) {
        g_assert_cmpuint(steps, <, STEPS_TO_REST);
        take(world, plan_step(&world->facts), false);
    }
}

static void disturb(World *world, GRand *random)
{
    bool ours = is_of_this_session(world->actual);
    switch (g_rand_int_range(random, 0, 8)) {
    case 0:
        world->facts.desired =
            (Desired)g_rand_int_range(random, DESIRED_ABSENT, DESIRED_PRESENT + 1);
        world->facts.recorded = world->facts.name_clear = false;
        break;
    case 1:
        change_behind_our_back(world, OBSERVED_MISSING);
        break;
    case 2:
        change_behind_our_back(world, ours ? OBSERVED_WRONG : world->actual);
        break;
    case 3:
        change_behind_our_back(world, OBSERVED_FOREIGN);
        break;
    case 4: /* a new session, while the last one's node may linger */
        change_behind_our_back(world, ours ? OBSERVED_EARLIER : world->actual);
        world->facts = (NodeFacts){ .desired = world->facts.desired,
                                    .presumed_missing = g_rand_boolean(random) };
        break;
    default:
        take(world, plan_step(&world->facts), g_rand_int_range(random, 0, 4) == 0);
    }
}

static void test_any_history_settles_as_desired_and_spares_foreign_nodes(void)
{
    for (guint32 seed = 0; seed < SEEDS; seed++) {
        g_autoptr(GRand) random = g_rand_new_with_seed(seed);
        World world = { .actual = OBSERVED_MISSING };
        for (unsigned event = 0; event < EVENTS; event++) {
            disturb(&world, random);
            World calm = world;
            settle(&calm);
            if (world.actual == OBSERVED_FOREIGN)
                g_assert_cmpint(calm.actual, ==, OBSERVED_FOREIGN);
            else if (world.facts.desired == DESIRED_KEEP)
                g_assert_true((calm.actual == OBSERVED_MISSING) ==
                              (world.actual == OBSERVED_MISSING));
            else
                g_assert_cmpint(calm.actual, ==,
                                world.facts.desired == DESIRED_PRESENT ? OBSERVED_RIGHT
                                                                       : OBSERVED_MISSING);
            g_assert_cmpuint(calm.writes - world.writes, <=, world.facts.presumed_missing ? 3 : 2);
            g_assert_true(calm.watched || !is_of_this_session(calm.actual));
        }
    }
}

static unsigned writes_to_settle(Observed actual, Desired desired)
{
    World world = { .actual = actual, .facts.desired = desired };
    settle(&world);
    return world.writes;
}

static void test_only_the_difference_is_written(void)
{
    g_assert_cmpuint(writes_to_settle(OBSERVED_RIGHT, DESIRED_PRESENT), ==, 0);
    g_assert_cmpuint(writes_to_settle(OBSERVED_MISSING, DESIRED_ABSENT), ==, 0);
    g_assert_cmpuint(writes_to_settle(OBSERVED_FOREIGN, DESIRED_PRESENT), ==, 0);
    g_assert_cmpuint(writes_to_settle(OBSERVED_WRONG, DESIRED_PRESENT), ==, 1);
    g_assert_cmpuint(writes_to_settle(OBSERVED_EARLIER, DESIRED_PRESENT), ==, 2);
}

static void test_an_earlier_node_stays_until_its_successor_may_be_made(void)
{
    NodeFacts facts = { .desired = DESIRED_PRESENT, .observed = OBSERVED_EARLIER };
    g_assert_cmpint(plan_step(&facts), ==, STEP_RECORD);
    facts.recorded = true;
    g_assert_cmpint(plan_step(&facts), ==, STEP_CHECK_NAME);
    facts.name_clear = true;
    g_assert_cmpint(plan_step(&facts), ==, STEP_DELETE);
}

static void test_a_fight_is_slowed_but_each_repair_comes_within_a_second(void)
{
    WritePace pace = { 0 };
    int64_t now = 100000;
    for (unsigned write = 0; write < 100; write++) {
        pace_note(&pace, false, 2000, now, 0.999);
        int64_t delay = pace.not_before - now;
        g_assert_cmpint(delay, <=, write < 3 ? 0 : PACE_LONGEST_REPAIR_MS);
        g_assert_cmpint(delay, >=, write < 10 ? 0 : PACE_LONGEST_REPAIR_MS / 2);
        now = pace.not_before;
    }
    now += 10000;
    pace_note(&pace, false, 2000, now, 0.999);
    g_assert_cmpint(pace.not_before, ==, now);
}

static void test_refused_calls_keep_to_a_rate_however_many_nodes_there_are(void)
{
    for (unsigned nodes = 1; nodes <= 2000; nodes *= 3) {
        WritePace pace = { 0 };
        int64_t now = 0;
        for (unsigned call = 0; call < 20; call++) {
            now = pace.not_before;
            pace_note(&pace, true, nodes, now, 0);
        }
        g_assert_cmpint((int64_t)nodes * 1000 / (pace.not_before - now), <=, 150);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/plan/any-history-settles",
                    test_any_history_settles_as_desired_and_spares_foreign_nodes);
    g_test_add_func("/plan/only-the-difference", test_only_the_difference_is_written);
    g_test_add_func("/plan/earlier-node",
                    test_an_earlier_node_stays_until_its_successor_may_be_made);
    g_test_add_func("/plan/fight", test_a_fight_is_slowed_but_each_repair_comes_within_a_second);
    g_test_add_func("/plan/refusals",
                    test_refused_calls_keep_to_a_rate_however_many_nodes_there_are);
    return g_test_run();
}
