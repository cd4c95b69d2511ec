#include "agent/balance/suspicion.h"

static void test_a_false_report_ends_with_one_probe(void)
{
    Suspicion suspicion = { .reported = true };
    g_assert_cmpint(suspicion_queue(&suspicion), ==, PROBES_REPORTED);
    g_assert_cmpint(suspicion_observe(&suspicion, PROBE_PASSED, 1000, 0), ==, 1250);
    g_assert_false(suspicion.avoided);
    g_assert_false(suspicion_lasts(&suspicion));
}

static void test_a_dead_instance_is_probed_less_and_less_often_until_it_answers(void)
{
    Suspicion suspicion = { .reported = true };
    int64_t now = 0;
    const int64_t pauses[] = { 250, 500, 1000, 2000, 2500, 2500 };
    for (size_t i = 0; i < G_N_ELEMENTS(pauses); i++) {
        int64_t next = suspicion_observe(&suspicion, PROBE_REFUSED, now, 0);
        g_assert_cmpint(next - now, ==, pauses[i]);
        g_assert_true(suspicion.avoided && suspicion_lasts(&suspicion));
        g_assert_cmpint(suspicion_queue(&suspicion), ==, PROBES_REPEATED);
        now = next;
    }
    suspicion_observe(&suspicion, PROBE_PASSED, now, 0);
    g_assert_false(suspicion.avoided || suspicion_lasts(&suspicion));
}

static void test_a_retained_instance_is_probed_each_second(void)
{
    Suspicion suspicion = { .retained = true };
    g_assert_cmpint(suspicion_queue(&suspicion), ==, PROBES_FIRST);
    g_assert_cmpint(suspicion_observe(&suspicion, PROBE_PASSED, 0, 0), ==, 1000);
    g_assert_true(suspicion_lasts(&suspicion));
}

static void test_a_probe_that_could_not_run_is_no_verdict(void)
{
    Suspicion suspicion = { .reported = true };
    suspicion_observe(&suspicion, PROBE_NOT_RUN, 0, 0);
    g_assert_false(suspicion.avoided);
    g_assert_true(suspicion_lasts(&suspicion));

    suspicion_observe(&suspicion, PROBE_TIMED_OUT, 250, 0);
    suspicion_observe(&suspicion, PROBE_NOT_RUN, 500, 0);
    g_assert_true(suspicion.avoided);
}

static void test_probes_start_in_a_burst_and_then_at_a_steady_rate(void)
{
    ProbeRate rate = { 0 };
    for (int i = 0; i < 100; i++)
        g_assert_cmpint(probe_rate_take(&rate, 5000), ==, 0);
    g_assert_cmpint(probe_rate_take(&rate, 5000), ==, 10);
    g_assert_cmpint(probe_rate_take(&rate, 5010), ==, 0);
    g_assert_cmpint(probe_rate_take(&rate, 5013), ==, 7);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/suspicion/false-report", test_a_false_report_ends_with_one_probe);
    g_test_add_func("/suspicion/dead",
                    test_a_dead_instance_is_probed_less_and_less_often_until_it_answers);
    g_test_add_func("/suspicion/retained", test_a_retained_instance_is_probed_each_second);
    g_test_add_func("/suspicion/not-run", test_a_probe_that_could_not_run_is_no_verdict);
    g_test_add_func("/suspicion/rate", test_probes_start_in_a_burst_and_then_at_a_steady_rate);
    return g_test_run();
}
