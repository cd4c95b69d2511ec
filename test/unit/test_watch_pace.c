#include "api/cli/watch/rounds.h"

#include <glib.h>

static void run_round(RoundPace *pace, RoundResult result, int64_t end)
{
    round_pace_begin(pace);
    round_pace_end(pace, result, end);
}

static void test_a_quiet_watch_reacts_once_a_batch_has_gathered(void)
{
    RoundPace pace = { .interval = 1000 };
    g_assert_cmpint(round_pace_due(&pace), ==, PACE_NEVER);
    round_pace_note_change(&pace, 50);
    g_assert_cmpint(round_pace_due(&pace), ==, 50);
    run_round(&pace, ROUND_DONE, 60);
    g_assert_cmpint(round_pace_due(&pace), ==, PACE_NEVER);

    round_pace_note_change(&pace, 5000);
    round_pace_note_change(&pace, 5090);
    g_assert_cmpint(round_pace_due(&pace), ==, 5000 + PACE_GATHER_MS);
    run_round(&pace, ROUND_NEEDLESS, 5100);
    round_pace_note_change(&pace, 5200);
    g_assert_cmpint(round_pace_due(&pace), ==, 5200 + PACE_GATHER_MS);
}

static void test_failures_back_off_until_something_changes(void)
{
    RoundPace pace = { .interval = 1000 };
    int64_t now = 0;
    static const int64_t pauses[] = { 1000, 2000, 4000, 8000, 15000, 15000 };
    for (size_t i = 0; i < G_N_ELEMENTS(pauses); i++) {
        run_round(&pace, ROUND_FAILED, now);
        g_assert_cmpint(round_pace_due(&pace) - now, ==, pauses[i]);
        now += pauses[i];
    }
    run_round(&pace, ROUND_FAILED, now);
    round_pace_note_change(&pace, now + 10);
    g_assert_cmpint(round_pace_due(&pace), ==, now + 1000);
}

static void test_rounds_keep_their_distance_and_lose_no_change(void)
{
    RoundPace pace = { .interval = 300 };
    int64_t last_end = -1000, unserved_since = -1, round_ends = -1;
    unsigned rounds = 0;
    for (int64_t now = 0; now < 200000; now++) {
        if (g_test_rand_int_range(0, 200) == 0) {
            round_pace_note_change(&pace, now);
            unserved_since = unserved_since < 0 ? now : unserved_since;
        }
        if (now == round_ends) {
            round_pace_end(&pace, g_test_rand_bit() ? ROUND_DONE : ROUND_FAILED, now);
            last_end = now;
        }
        if (round_pace_due(&pace) <= now) {
            g_assert_cmpint(now, >, round_ends);
            g_assert_cmpint(now - last_end, >=, 300);
            round_pace_begin(&pace);
            round_ends = now + g_test_rand_int_range(1, 500);
            unserved_since = -1;
            rounds++;
        }
        g_assert_true(unserved_since < 0 || now - unserved_since <= 500 + 300);
    }
    g_assert_cmpuint(rounds, >, 100);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
#define ADD(name) g_test_add_func("/watch_pace/" #name, test_##name)
    ADD(a_quiet_watch_reacts_once_a_batch_has_gathered);
    ADD(failures_back_off_until_something_changes);
    ADD(rounds_keep_their_distance_and_lose_no_change);
    return g_test_run();
}
