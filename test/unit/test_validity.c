#include "agent/coord/validity.h"

#include <glib.h>

static ValidityTerms terms_at(int64_t now, int64_t write_sent_at, int64_t timeout, int64_t ttl)
{
    return (ValidityTerms){ now, validity_session_deadline(write_sent_at, write_sent_at, timeout),
                            timeout, ttl };
}

static void test_validity_shrinks_as_its_write_ages(void)
{
    g_assert_cmpint(validity_length(terms_at(1000, 1000, 16000, 60000)), ==, 8000);
    g_assert_true(validity_is_fresh(terms_at(3000, 1000, 16000, 60000)));
    g_assert_false(validity_is_fresh(terms_at(3001, 1000, 16000, 60000)));
    g_assert_true(validity_is_usable(terms_at(5000, 1000, 16000, 60000)));
    g_assert_false(validity_is_usable(terms_at(5001, 1000, 16000, 60000)));
    g_assert_cmpint(validity_length(terms_at(60000, 1000, 16000, 60000)), ==, 0);
}

static void test_a_short_ttl_needs_no_new_write_while_it_fits(void)
{
    g_assert_cmpint(validity_length(terms_at(8000, 1000, 16000, 1000)), ==, 1000);
    g_assert_true(validity_is_fresh(terms_at(8000, 1000, 16000, 1000)));
    g_assert_false(validity_is_usable(terms_at(8001, 1000, 16000, 1000)));
}

static int64_t deadline_after_commit(Pings *pings, int64_t write_sent_at, int64_t timeout)
{
    pings_note_commit(pings, write_sent_at, 0, timeout);
    return validity_session_deadline(write_sent_at, pings->heard_at, timeout);
}

static void test_steady_pings_allow_half_the_timeout(void)
{
    Pings pings = { 0 };
    for (int64_t now = 0; now < 100000; now += 100) {
        if (now % pings_interval(15000) == 0)
            pings_add(&pings, (Ping){ now, now + 50 });
        g_assert_cmpint(deadline_after_commit(&pings, now + 50, 15000), ==, now + 50 + 7500);
    }
}

/* Pings are held up at random. The server reports at each half tick, and loses its leader right
 * after a commit. */
static void test_no_validity_outlives_the_session_or_the_ttl(void)
{
    for (int round = 0; round < 10000; round++) {
        int timeout = g_test_rand_int_range(400, 120000);
        int ttl = g_test_rand_int_range(100, 100000);
        int half_tick = g_test_rand_int_range(1, timeout / 4 + 1);
        Pings pings = { 0 };
        int64_t now = 0, heard = 0, arrivals[10];
        for (size_t i = 0; i < G_N_ELEMENTS(arrivals); i++) {
            arrivals[i] = now + g_test_rand_int_range(0, timeout * 2 / 3);
            pings_add(&pings, (Ping){ now, arrivals[i] });
            now = arrivals[i] + g_test_rand_int_range(0, timeout / 5);
            for (size_t k = 0; k <= i && arrivals[k] <= now - now % half_tick; k++)
                heard = arrivals[k];

            ValidityTerms terms = { now, deadline_after_commit(&pings, now, timeout), timeout,
                                    ttl };
            int64_t length = validity_length(terms);
            g_assert_cmpint(length, <=, MIN(ttl, timeout / 2));
            g_assert_true(length == 0 || now + length <= heard + timeout);
            g_assert_true(!validity_is_fresh(terms) || validity_is_usable(terms));
            g_assert_true(!validity_is_usable(terms) || length > 0);
        }
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/validity/ageing", test_validity_shrinks_as_its_write_ages);
    g_test_add_func("/validity/short-ttl", test_a_short_ttl_needs_no_new_write_while_it_fits);
    g_test_add_func("/validity/steady", test_steady_pings_allow_half_the_timeout);
    g_test_add_func("/validity/bounds", test_no_validity_outlives_the_session_or_the_ttl);
    return g_test_run();
}
