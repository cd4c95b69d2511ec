/* A service's checks as its owner sees them. Heartbeats supply the results, so nothing is probed.
 */
#include <zkside/health.h>

#include <string.h>

#define ADDRESS "127.0.0.1"

static ServiceSpec *spec_with(unsigned port, const char *ttl)
{
    g_autofree char *text = g_strdup_printf(
        "{\"name\":\"orders\",\"port\":%u,\"checks\":[{\"ttl\":\"%s\"}]}", port, ttl);
    g_autoptr(GError) error = NULL;
    ServiceSpec *spec = service_spec_from_json("orders", text, strlen(text), &error);
    g_assert_no_error(error);
    return spec;
}

static unsigned changes;

static void on_change(G_GNUC_UNUSED void *data)
{
    changes++;
    loop_stop();
}

static Health *start(const char *ttl, const cJSON *saved)
{
    g_autoptr(ServiceSpec) spec = spec_with(8080, ttl);
    changes = 0;
    return health_new(spec, ADDRESS, saved, on_change, NULL);
}

static void make_flap(Health *health)
{
    health_heartbeat(health, true, NULL);
    for (int i = 0; i < 4; i++) {
        health_heartbeat(health, false, NULL);
        health_heartbeat(health, true, NULL);
    }
    g_assert_cmpint(health_state(health), ==, HEALTH_FLAPPING);
}

static void test_change_shows_at_once_and_is_announced_later(void)
{
    Health *health = start("1h", NULL);
    g_assert_cmpstr(health_reason(health), ==, "ttl check: no heartbeat yet");
    g_assert_true(health_heartbeat(health, true, NULL));
    g_assert_cmpint(health_state(health), ==, HEALTH_PASSING);
    g_assert_null(health_reason(health));
    g_assert_cmpuint(changes, ==, 0);
    loop_run();
    g_assert_cmpuint(changes, ==, 1);
    health_free(health);
}

static void test_saved_state_grants_one_fresh_ttl(void)
{
    Health *before = start("20ms", NULL);
    health_heartbeat(before, true, NULL);
    g_autoptr(cJSON) saved = health_save(before);
    health_free(before);

    Health *other = start("1h", saved);
    g_assert_cmpint(health_state(other), ==, HEALTH_STARTING);
    health_free(other);

    Health *after = start("20ms", saved);
    g_assert_cmpint(health_state(after), ==, HEALTH_PASSING);
    loop_run();
    g_assert_cmpstr(health_reason(after), ==, "ttl check: no heartbeat for 20ms");
    health_free(after);
}

static void test_service_that_is_damped_is_not_saved_as_passing(void)
{
    Health *before = start("1h", NULL);
    make_flap(before);
    g_autoptr(cJSON) saved = health_save(before);
    health_free(before);

    Health *after = start("1h", saved);
    g_assert_cmpint(health_state(after), ==, HEALTH_FAILING);
    g_assert_nonnull(health_reason(after));
    health_free(after);
}

static void test_restart_forgets_verdicts_and_flapping(void)
{
    Health *health = start("1h", NULL);
    make_flap(health);
    health_restart(health);
    g_assert_cmpint(health_state(health), ==, HEALTH_STARTING);
    health_heartbeat(health, true, NULL);
    g_assert_cmpint(health_state(health), ==, HEALTH_PASSING);
    health_free(health);
}

static void test_update_trusts_a_new_check_only_on_the_same_endpoint(void)
{
    g_autoptr(ServiceSpec) same = spec_with(8080, "1h");
    g_autoptr(ServiceSpec) other_check = spec_with(8080, "2h");
    g_autoptr(ServiceSpec) other_port = spec_with(8081, "3h");
    Health *health = start("1h", NULL);
    health_heartbeat(health, true, NULL);

    health_update(health, same, ADDRESS);
    g_assert_cmpuint(health_check(health, 0).passes, ==, 1);
    health_update(health, other_check, ADDRESS);
    g_assert_cmpuint(health_check(health, 0).passes, ==, 0);
    g_assert_cmpint(health_state(health), ==, HEALTH_PASSING);
    health_update(health, other_port, ADDRESS);
    g_assert_cmpint(health_state(health), ==, HEALTH_STARTING);
    health_free(health);
}

static void stall(void *data)
{
    g_usleep(60 * G_TIME_SPAN_MILLISECOND);
    timer_start(*(Timer **)data, 1);
}

static void test_silence_is_noticed_late_but_surely_by_a_loop_that_keeps_stalling(void)
{
    Health *health = start("50ms", NULL);
    health_heartbeat(health, true, NULL);
    loop_run();
    int64_t began = loop_now();
    health_heartbeat(health, true, NULL);
    Timer *staller = timer_new(stall, (void *)&staller);
    timer_start(staller, 1);
    loop_run();
    g_assert_cmpint(health_state(health), ==, HEALTH_FAILING);
    g_assert_cmpint(loop_now() - began, >, 300);
    timer_free(staller);
    health_free(health);
}

#define ADD(name) g_test_add_func("/health/" #name, test_##name)

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    ADD(change_shows_at_once_and_is_announced_later);
    ADD(saved_state_grants_one_fresh_ttl);
    ADD(service_that_is_damped_is_not_saved_as_passing);
    ADD(restart_forgets_verdicts_and_flapping);
    ADD(update_trusts_a_new_check_only_on_the_same_endpoint);
    ADD(silence_is_noticed_late_but_surely_by_a_loop_that_keeps_stalling);
    loop_open();
    int result = g_test_run();
    loop_close();
    return result;
}
