#include "agent/balance/outlier.h"

#include <zkside/proxy_traffic.h>

#define MS INT64_C(1000)
#define START (1000000 * MS)

/* One request that takes `took`, ending at `now`. */
static bool serve(Outlier *outlier, TryOutcome outcome, int64_t took, int64_t now)
{
    outlier_begin(outlier, now - took);
    return outlier_end(outlier, outcome, now - took, now);
}

static unsigned failures_until_ejection(Outlier *outlier, int64_t now)
{
    unsigned count = 1;
    while (count < 100 && !serve(outlier, TRY_UNAVAILABLE, 0, now))
        count++;
    return count;
}

static void test_only_failures_in_a_row_eject(void)
{
    Outlier outlier = { 0 };
    for (int i = 0; i < 20; i++) {
        TryOutcome outcome = i % 5 == 4 ? TRY_REJECTED : TRY_RESET;
        g_assert_false(serve(&outlier, outcome, MS, START));
    }
    g_assert_cmpuint(failures_until_ejection(&outlier, START), ==, 5);
}

static void test_each_relapse_doubles_the_ejection_until_it_is_forgiven(void)
{
    Outlier outlier = { 0 };
    int64_t now = START;
    const int64_t seconds[] = { 1, 2, 4, 8, 16, 30, 30 };
    for (size_t i = 0; i < G_N_ELEMENTS(seconds); i++) {
        g_assert_cmpuint(failures_until_ejection(&outlier, now), ==, i == 0 ? 5 : 2);
        int64_t duration = outlier_eject(&outlier, now);
        g_assert_cmpint(duration, ==, seconds[i] * 1000 * MS);
        outlier_readmit(&outlier, now += duration);
    }
    now += 61000 * MS;
    g_assert_cmpuint(failures_until_ejection(&outlier, now), ==, 5);
    g_assert_cmpint(outlier_eject(&outlier, now), ==, 1000 * MS);
}

static void test_its_share_grows_while_it_recovers(void)
{
    const struct {
        int64_t after;
        unsigned taken;
    } steps[] = { { 0, 100 }, { 2500 * MS, 500 }, { 5000 * MS, 1000 } };
    for (size_t i = 0; i < G_N_ELEMENTS(steps); i++) {
        Outlier outlier = { 0 };
        outlier_readmit(&outlier, START);
        unsigned taken = 0;
        for (int turn = 0; turn < 1000; turn++) {
            if (outlier_takes_turn(&outlier, START + steps[i].after))
                taken++;
        }
        g_assert_cmpfloat_with_epsilon(taken, steps[i].taken, 1.5);
    }
}

static bool is_backed_up(const Outlier *outlier, const Outlier *peer, int64_t now)
{
    return outlier_lags(outlier, now) && outlier_is_backed_up(outlier, peer, 1, now);
}

static void test_silence_backs_it_up_and_long_polls_do_not(void)
{
    Outlier outlier = { 0 }, peer = { 0 };
    serve(&outlier, TRY_SUCCEEDED, MS, START);
    serve(&peer, TRY_SUCCEEDED, MS, START);
    outlier_begin(&outlier, START);
    outlier_begin(&outlier, START);
    g_assert_false(is_backed_up(&outlier, &peer, START + 9000 * MS));

    outlier_begin(&outlier, START);
    g_assert_false(is_backed_up(&outlier, &peer, START + 2 * MS));
    g_assert_true(is_backed_up(&outlier, &peer, START + 4 * MS));
    g_assert_false(outlier_is_frozen(&outlier, START + 900 * MS));
    g_assert_true(outlier_is_frozen(&outlier, START + 1100 * MS));

    /* Any answer shows that those three were long polls. */
    serve(&outlier, TRY_SUCCEEDED, MS, START + 2000 * MS);
    g_assert_false(is_backed_up(&outlier, &peer, START + 9000 * MS));
}

static void test_a_far_slower_instance_is_backed_up_only_while_it_has_more_waiting(void)
{
    Outlier slow = { 0 }, peer = { 0 };
    serve(&slow, TRY_SUCCEEDED, 200 * MS, START);
    serve(&peer, TRY_SUCCEEDED, 10 * MS, START);
    g_assert_false(is_backed_up(&slow, &peer, START));
    outlier_begin(&slow, START);
    g_assert_true(is_backed_up(&slow, &peer, START));
    outlier_begin(&peer, START);
    g_assert_false(is_backed_up(&slow, &peer, START));
}

static void test_a_peer_that_fails_fast_draws_no_traffic(void)
{
    Outlier sound = { 0 }, peer = { 0 };
    serve(&sound, TRY_SUCCEEDED, 200 * MS, START);
    serve(&peer, TRY_SUCCEEDED, MS, START);
    serve(&peer, TRY_REJECTED, MS, START);
    outlier_begin(&sound, START);
    g_assert_false(is_backed_up(&sound, &peer, START));
}

static unsigned retries_allowed(ServiceTraffic *row, int64_t now)
{
    unsigned count = 0;
    while (service_traffic_may_retry(row, now))
        count++;
    return count;
}

static void test_the_retry_budget_is_earned_by_requests_and_by_time(void)
{
    ServiceTraffic row = { 0 };
    g_assert_cmpuint(retries_allowed(&row, 1000), ==, 100);
    for (int i = 0; i < 51; i++)
        service_traffic_add_request(&row);
    g_assert_cmpuint(retries_allowed(&row, 1000), ==, 10);
    g_assert_cmpuint(retries_allowed(&row, 3000), ==, 20);
    g_assert_cmpuint(retries_allowed(&row, 999000), ==, 100);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/outlier/ejection", test_only_failures_in_a_row_eject);
    g_test_add_func("/outlier/relapse",
                    test_each_relapse_doubles_the_ejection_until_it_is_forgiven);
    g_test_add_func("/outlier/recovery", test_its_share_grows_while_it_recovers);
    g_test_add_func("/outlier/silence", test_silence_backs_it_up_and_long_polls_do_not);
    g_test_add_func("/outlier/slow",
                    test_a_far_slower_instance_is_backed_up_only_while_it_has_more_waiting);
    g_test_add_func("/outlier/fails-fast", test_a_peer_that_fails_fast_draws_no_traffic);
    g_test_add_func("/outlier/budget", test_the_retry_budget_is_earned_by_requests_and_by_time);
    return g_test_run();
}
