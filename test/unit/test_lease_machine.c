#include "agent/coord/lease/lease_machine.h"

#include <zkside/coord.h>

#define TTL 1000
#define FAR_OFF 1000000

/* Granted at the time 0, and valid for `valid_for`. */
static LeaseMachine held(bool is_claim, int64_t valid_for)
{
    LeaseMachine lease = lease_machine_start(0, 0, TTL, is_claim);
    lease_machine_set_node(&lease, LEASE_NODE_MADE);
    lease_machine_enter(&lease);
    lease_machine_extend(&lease, 0, valid_for);
    return lease;
}

static LeaseState state_at(LeaseMachine *lease, int64_t now)
{
    lease_machine_time_out(lease, now, true, FAR_OFF);
    return lease->state;
}

static void test_a_blocked_waiter_is_busy_when_its_wait_ends(void)
{
    LeaseMachine lease = lease_machine_start(0, 500, TTL, false);
    g_assert_true(lease_machine_block(&lease, 499));
    g_assert_cmpint(lease_machine_time_out(&lease, 499, true, FAR_OFF), ==, LEASE_NO_ANSWER);
    g_assert_false(lease_machine_block(&lease, 500));
    g_assert_cmpint(lease_machine_time_out(&lease, 500, true, FAR_OFF), ==, LEASE_BUSY);
    g_assert_cmpint(lease_machine_next(&lease, false), ==, LEASE_FINISH);
}

static void test_a_waiter_gives_zookeeper_time_to_answer(void)
{
    LeaseMachine lease = lease_machine_start(0, 500, TTL, false);
    lease_machine_block(&lease, 0);
    g_assert_cmpint(lease_machine_time_out(&lease, 500, false, FAR_OFF), ==, LEASE_NO_ANSWER);
    g_assert_cmpint(lease.due_at, ==, 500 + COORD_TIMEOUT);
    g_assert_cmpint(lease_machine_time_out(&lease, lease.due_at, false, FAR_OFF), ==,
                    LEASE_UNAVAILABLE);

    LeaseMachine late_in_outage = lease_machine_start(9000, 0, TTL, false);
    g_assert_cmpint(lease_machine_time_out(&late_in_outage, 9000, false, 5000), ==,
                    LEASE_UNAVAILABLE);
}

static void test_a_lease_lasts_a_ttl_after_its_last_renewal(void)
{
    LeaseMachine lease = held(false, 400);
    lease_machine_extend(&lease, 900, 0);
    g_assert_false(lease_machine_is_valid(&lease, 900));
    g_assert_cmpint(state_at(&lease, 1900), ==, LEASE_HELD);
    g_assert_cmpint(state_at(&lease, 1910), ==, LEASE_ENDING);
    g_assert_cmpint(lease_machine_next(&lease, false), ==, LEASE_DO_NOTHING);
    g_assert_cmpint(lease_machine_next(&lease, true), ==, LEASE_DELETE_NODE);
}

static void test_a_release_is_answered_even_if_the_node_cannot_be_deleted_yet(void)
{
    LeaseMachine lease = held(false, 400);
    lease_machine_release(&lease, 100, 0, 5100);
    g_assert_false(lease_machine_is_valid(&lease, 100));
    lease_machine_set_node(&lease, LEASE_NODE_UNSURE);
    g_assert_cmpint(lease_machine_time_out(&lease, 5100, false, 0), ==, LEASE_RELEASE_PENDING);
    g_assert_cmpint(lease_machine_next(&lease, true), ==, LEASE_CHECK_NODE);
    lease_machine_set_node(&lease, LEASE_NODE_NONE);
    g_assert_cmpint(lease_machine_next(&lease, true), ==, LEASE_FINISH);
}

static void test_a_keep_outlasts_an_entry_that_is_never_released(void)
{
    LeaseMachine lease = held(false, 400);
    lease_machine_enter(&lease);
    lease_machine_release(&lease, 100, 60000, FAR_OFF);
    g_assert_cmpint(lease.state, ==, LEASE_HELD);
    g_assert_cmpint(state_at(&lease, 2000), ==, LEASE_KEPT);
    g_assert_true(lease_machine_is_valid(&lease, 60100));
    g_assert_cmpint(state_at(&lease, 60100), ==, LEASE_KEPT);
    g_assert_cmpint(state_at(&lease, 60110), ==, LEASE_ENDING);
}

static void test_the_longest_keep_counts(void)
{
    LeaseMachine lease = held(false, 400);
    lease_machine_enter(&lease);
    lease_machine_release(&lease, 100, 5000, FAR_OFF);
    lease_machine_release(&lease, 200, 100, FAR_OFF);
    g_assert_cmpint(state_at(&lease, 5100), ==, LEASE_KEPT);
    g_assert_cmpint(state_at(&lease, 5110), ==, LEASE_ENDING);
}

static void test_a_claim_looks_at_its_node_before_deleting_it(void)
{
    LeaseMachine claim = held(true, 400);
    lease_machine_release(&claim, 100, 0, FAR_OFF);
    g_assert_cmpint(lease_machine_next(&claim, true), ==, LEASE_CHECK_NODE);
    lease_machine_set_node(&claim, LEASE_NODE_MADE);
    g_assert_cmpint(lease_machine_next(&claim, true), ==, LEASE_DELETE_NODE);
}

static void test_a_waiter_goes_on_once_its_useless_node_is_gone(void)
{
    LeaseMachine lease = lease_machine_start(0, 500, TTL, false);
    lease_machine_set_node(&lease, LEASE_NODE_MADE);
    lease_machine_discard_node(&lease);
    g_assert_false(lease_machine_needs_step(&lease));
    g_assert_cmpint(lease_machine_next(&lease, true), ==, LEASE_DELETE_NODE);
    lease_machine_set_node(&lease, LEASE_NODE_NONE);
    g_assert_true(lease_machine_needs_step(&lease));
}

/* Its owner renews, enters and releases at random, but never gives up its first entry. */
static void test_no_timer_ends_a_lease_while_it_is_valid_or_kept(void)
{
    for (int round = 0; round < 2000; round++) {
        LeaseMachine lease = held(false, 0);
        int64_t now = 0, counted_on_until = 0;
        while (state_at(&lease, now) != LEASE_ENDING) {
            int64_t length = g_test_rand_int_range(0, TTL);
            if (lease.state == LEASE_HELD && g_test_rand_bit()) {
                lease_machine_extend(&lease, now, length);
                counted_on_until = MAX(counted_on_until, now + length);
            } else if (lease.state == LEASE_HELD) {
                lease_machine_enter(&lease);
                lease_machine_release(&lease, now, 3 * length, FAR_OFF);
                counted_on_until = MAX(counted_on_until, now + 3 * length);
            }
            now += g_test_rand_int_range(1, TTL);
        }
        g_assert_cmpint(now, >=, counted_on_until);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/lease/busy", test_a_blocked_waiter_is_busy_when_its_wait_ends);
    g_test_add_func("/lease/unavailable", test_a_waiter_gives_zookeeper_time_to_answer);
    g_test_add_func("/lease/ttl", test_a_lease_lasts_a_ttl_after_its_last_renewal);
    g_test_add_func("/lease/pending",
                    test_a_release_is_answered_even_if_the_node_cannot_be_deleted_yet);
    g_test_add_func("/lease/nested-keep", test_a_keep_outlasts_an_entry_that_is_never_released);
    g_test_add_func("/lease/longest-keep", test_the_longest_keep_counts);
    g_test_add_func("/lease/claim", test_a_claim_looks_at_its_node_before_deleting_it);
    g_test_add_func("/lease/discard", test_a_waiter_goes_on_once_its_useless_node_is_gone);
    g_test_add_func("/lease/random", test_no_timer_ends_a_lease_while_it_is_valid_or_kept);
    return g_test_run();
}
