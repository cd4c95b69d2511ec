/* The proxy's last minutes, on a supplied clock. */
#include <zkside/base/duration.h>
#include <zkside/proxy_traffic.h>

static ProxyTraffic *traffic;

static void pass(unsigned periods)
{
    int64_t ended = (int64_t)traffic->periods + periods;
    proxy_traffic_advance(traffic, traffic->started_at + ended * SECONDS(TRAFFIC_PERIOD_SECONDS));
}

static void answer(ServiceTraffic *row, unsigned count, int64_t took_us)
{
    for (unsigned i = 0; i < count; i++) {
        service_traffic_add_request(row);
        service_traffic_add_latency(row, took_us);
    }
}

static void test_each_period_has_its_own_figures_until_it_is_too_old(void)
{
    pass(100);
    ServiceTraffic *row = proxy_traffic_of(traffic, "orders");
    answer(row, 99, 2000);
    answer(row, 1, 202000);
    g_assert_true(proxy_traffic_sum(traffic, row, 0, TRAFFIC_PERIODS).is_idle);
    pass(1);
    answer(row, 2, 50000);
    row->errors++;
    pass(1);

    TrafficSum first = proxy_traffic_sum(traffic, row, 1, 1);
    g_assert_cmpuint(first.requests, ==, 100);
    g_assert_cmpuint(first.errors, ==, 0);
    g_assert_cmpint(first.mean_us, ==, 4000);
    g_assert_cmpint(first.p99_within_us, ==, 2500);
    TrafficSum both = proxy_traffic_sum(traffic, row, 0, TRAFFIC_PERIODS);
    g_assert_cmpuint(both.requests, ==, 102);
    g_assert_cmpuint(both.errors, ==, 1);
    g_assert_cmpint(both.p99_within_us, ==, 100000);

    pass(TRAFFIC_PERIODS - 1);
    g_assert_cmpuint(proxy_traffic_sum(traffic, row, 0, TRAFFIC_PERIODS).requests, ==, 2);
    pass(1000);
    g_assert_true(proxy_traffic_sum(traffic, row, 0, TRAFFIC_PERIODS).is_idle);
}

static void test_counters_may_pass_32_bits(void)
{
    ServiceTraffic *row = proxy_traffic_of(traffic, "busy");
    row->requests = row->latency_buckets[0] = UINT32_MAX - 1;
    pass(1);
    answer(row, 5, 10);
    pass(1);
    g_assert_cmpuint(proxy_traffic_sum(traffic, row, 0, 1).requests, ==, 5);
    g_assert_cmpint(proxy_traffic_sum(traffic, row, 0, 1).mean_us, ==, 10);
}

static void test_an_instance_is_forgotten_a_minute_after_its_last_try(void)
{
    g_autoptr(Instance) instance = instance_new(
        &(InstanceFields){ .id = "a", .name = "orders", .host = "127.0.0.1", .port = 1 });
    proxy_traffic_add_try(traffic, instance, true);
    pass(TRAFFIC_RECENT_PERIODS - 1);
    proxy_traffic_add_try(traffic, instance, false);
    g_assert_cmpuint(proxy_traffic_recent_tries(traffic, instance).tries, ==, 2);
    g_assert_cmpuint(proxy_traffic_recent_tries(traffic, instance).errors, ==, 1);
    pass(1);
    g_assert_cmpuint(proxy_traffic_recent_tries(traffic, instance).tries, ==, 1);
    g_assert_cmpuint(proxy_traffic_recent_tries(traffic, instance).errors, ==, 0);
    pass(TRAFFIC_RECENT_PERIODS - 1);
    g_assert_cmpuint(g_hash_table_size(traffic->by_instance), ==, 0);
}

#define ADD(name) g_test_add_func("/proxy_traffic/" #name, test_##name)

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    ADD(each_period_has_its_own_figures_until_it_is_too_old);
    ADD(counters_may_pass_32_bits);
    ADD(an_instance_is_forgotten_a_minute_after_its_last_try);
    loop_open();
    traffic = proxy_traffic_new();
    int result = g_test_run();
    proxy_traffic_free(traffic);
    loop_close();
    return result;
}
