#include "agent/health/verdict.h"

#include <string.h>

#define SEEDS 200

/* Plays results (Passed, Failed, Timed out, Refused, Not run) and compares the verdict after each
 * (^ up, _ down). */
static void assert_timeline(unsigned rise, unsigned fall, const char *results, const char *expected)
{
    static const char letters[] = "PFTRN";
    static const ProbeOutcome outcomes[] = { PROBE_PASSED, PROBE_FAILED, PROBE_TIMED_OUT,
                                             PROBE_REFUSED, PROBE_NOT_RUN };
    Verdict verdict = { 0 };
    g_autoptr(GString) seen = g_string_new(NULL);
    for (const char *result = results; *result; result++) {
        verdict_observe(&verdict, outcomes[strchr(letters, *result) - letters], rise, fall);
        g_string_append_c(seen, verdict.up ? '^' : '_');
    }
    g_assert_cmpstr(seen->str, ==, expected);
}

static void test_first_pass_is_enough_and_rise_is_for_recovery(void)
{
    assert_timeline(3, 2, "RRFPFTPPFPPP", "___^^______^");
}

static void test_refusal_withdraws_at_once(void)
{
    assert_timeline(2, 3, "PRPP", "^__^");
}

static void test_failing_every_third_probe_changes_nothing(void)
{
    assert_timeline(2, 3, "PPFPPTPPFPPF", "^^^^^^^^^^^^");
}

static void test_probe_that_did_not_run_counts_for_nothing(void)
{
    assert_timeline(2, 2, "NPNNNFNFNPNP", "_^^^^^^____^");
}

static void test_trust_ends_with_the_first_result(void)
{
    Verdict failed = { .up = true };
    verdict_observe(&failed, PROBE_FAILED, 2, 3);
    g_assert_false(failed.up);

    Verdict passed = { .up = true };
    verdict_observe(&passed, PROBE_PASSED, 2, 3);
    verdict_observe(&passed, PROBE_FAILED, 2, 3);
    g_assert_true(passed.up);
}

static void test_all_checks_must_be_up(void)
{
    const Verdict up = { .up = true, .has_passed = true };
    const Verdict down = { .has_passed = true };
    const Verdict fresh = { 0 };
    g_assert_cmpint(verdict_combine(HEALTH_PASSING, &up), ==, HEALTH_PASSING);
    g_assert_cmpint(verdict_combine(HEALTH_PASSING, &fresh), ==, HEALTH_STARTING);
    g_assert_cmpint(verdict_combine(HEALTH_STARTING, &up), ==, HEALTH_STARTING);
    g_assert_cmpint(verdict_combine(HEALTH_STARTING, &down), ==, HEALTH_FAILING);
    g_assert_cmpint(verdict_combine(HEALTH_FAILING, &fresh), ==, HEALTH_FAILING);
}

/* The rule once more, stated over the whole history instead of a counter. */
static void test_verdict_follows_the_latest_run_of_results(void)
{
    for (guint32 seed = 0; seed < SEEDS; seed++) {
        g_autoptr(GRand) random = g_rand_new_with_seed(seed);
        unsigned rise = (unsigned)g_rand_int_range(random, 1, 5);
        unsigned fall = (unsigned)g_rand_int_range(random, 1, 5);
        bool passed[300];
        unsigned passes = 0;
        bool up = false;
        Verdict verdict = { 0 };
        for (unsigned i = 0; i < G_N_ELEMENTS(passed); i++) {
            passed[i] = g_rand_boolean(random);
            bool refused = !passed[i] && g_rand_int_range(random, 0, 8) == 0;
            passes += passed[i];
            unsigned run = 1;
            while (run <= i && passed[i - run] == passed[i])
                run++;
            if (passed[i] ? passes == 1 || run >= rise : refused || run >= fall)
                up = passed[i];

            ProbeOutcome failure = refused ? PROBE_REFUSED : PROBE_FAILED;
            verdict_observe(&verdict, passed[i] ? PROBE_PASSED : failure, rise, fall);
            g_assert_cmpint(verdict.up, ==, up);
        }
    }
}

/* Takes the service down for a second, and returns how long it was then damped. */
static int64_t bounce(Flapping *flapping, int64_t *now)
{
    g_assert_cmpint(flapping_observe(flapping, HEALTH_FAILING, *now), ==, HEALTH_FAILING);
    *now += SECONDS(1);
    int64_t back_at = *now;
    while (flapping_observe(flapping, HEALTH_PASSING, *now) == HEALTH_FLAPPING)
        *now += 100;
    return *now - back_at;
}

static void test_damping_grows_to_a_bound_and_calm_ends_it(void)
{
    static const int seconds[] = { 0, 0, 0, 5, 10, 20, 40, 60, 60 };
    Flapping flapping = { 0 };
    int64_t now = 1;
    flapping_observe(&flapping, HEALTH_PASSING, now);
    for (size_t i = 0; i < G_N_ELEMENTS(seconds); i++)
        g_assert_cmpint(bounce(&flapping, &now), ==, SECONDS(seconds[i]));
    for (int i = 0; i < 100; i++)
        g_assert_cmpint(bounce(&flapping, &now), ==, FLAP_LONGEST_DAMPING);

    now += FLAP_CALM;
    g_assert_cmpint(bounce(&flapping, &now), ==, 0);
}

static void test_restarts_with_calm_between_them_never_flap(void)
{
    Flapping flapping = { 0 };
    int64_t now = 1;
    flapping_observe(&flapping, HEALTH_PASSING, now);
    for (int i = 0; i < 50; i++) {
        now += FLAP_CALM;
        g_assert_cmpint(bounce(&flapping, &now), ==, 0);
        g_assert_cmpint(bounce(&flapping, &now), ==, 0);
    }
}

static void test_flapping_only_ever_delays_a_return_and_by_a_bounded_time(void)
{
    unsigned damped = 0;
    for (guint32 seed = 0; seed < SEEDS; seed++) {
        g_autoptr(GRand) random = g_rand_new_with_seed(seed);
        Flapping flapping = { 0 };
        HealthState state = HEALTH_STARTING;
        bool passing = false;
        int64_t now = 1;
        int64_t since = now;
        for (int step = 0; step < 1000; step++) {
            now += g_rand_int_range(random, 0, 8000);
            if (g_rand_int_range(random, 0, 2 + (gint32)seed % 20) == 0) {
                passing = !passing;
                since = now;
            }
            HealthState before = state;
            state = flapping_observe(&flapping, passing ? HEALTH_PASSING : HEALTH_FAILING, now);
            if (state == HEALTH_FLAPPING)
                damped++;
            if (!passing)
                g_assert_cmpint(state, ==, HEALTH_FAILING);
            else if (before == HEALTH_PASSING || now - since >= FLAP_LONGEST_DAMPING)
                g_assert_cmpint(state, ==, HEALTH_PASSING);
        }
    }
    g_assert_cmpuint(damped, >, 0);
}

static void test_schedule_keeps_its_period(void)
{
    g_autoptr(GRand) random = g_rand_new_with_seed(1);
    for (int i = 0; i < 10000; i++) {
        int64_t interval = g_rand_int_range(random, 1, 60000);
        int64_t after = g_rand_int(random);
        double phase = schedule_phase(g_rand_int(random));
        int64_t first = schedule_next(after, interval, phase);
        g_assert_cmpint(first, >, after);
        g_assert_cmpint(first, <=, after + interval);
        g_assert_cmpint(schedule_next(first, interval, phase), ==, first + interval);
    }
}

static void test_checks_that_start_together_spread_evenly(void)
{
    unsigned per_tenth_second[30] = { 0 };
    const int64_t start = 123456;
    for (uint32_t i = 0; i < 1000; i++)
        per_tenth_second[(schedule_next(start, 3000, schedule_phase(77 + i)) - start - 1) / 100]++;
    for (size_t i = 0; i < G_N_ELEMENTS(per_tenth_second); i++) {
        g_assert_cmpuint(per_tenth_second[i], >=, 30);
        g_assert_cmpuint(per_tenth_second[i], <=, 37);
    }
}

#define ADD(name) g_test_add_func("/verdict/" #name, test_##name)

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    ADD(first_pass_is_enough_and_rise_is_for_recovery);
    ADD(refusal_withdraws_at_once);
    ADD(failing_every_third_probe_changes_nothing);
    ADD(probe_that_did_not_run_counts_for_nothing);
    ADD(trust_ends_with_the_first_result);
    ADD(all_checks_must_be_up);
    ADD(verdict_follows_the_latest_run_of_results);
    ADD(damping_grows_to_a_bound_and_calm_ends_it);
    ADD(restarts_with_calm_between_them_never_flap);
    ADD(flapping_only_ever_delays_a_return_and_by_a_bounded_time);
    ADD(schedule_keeps_its_period);
    ADD(checks_that_start_together_spread_evenly);
    return g_test_run();
}
