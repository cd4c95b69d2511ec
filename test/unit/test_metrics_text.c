#include "api/http/render/metrics_text.h"

static void test_a_label_value_cannot_end_its_sample(void)
{
    g_autoptr(GString) out = g_string_new(NULL);
    MetricsText text = { .out = out };
    metrics_family(&text, "up", "gauge", "Help.");
    metrics_sample(&text, LABELS("a", "\"} 1\nx\\", "b", "\xff"), 0.25);
    metrics_sample(&text, NULL, 123456789012.0);
    g_assert_cmpstr(out->str, ==,
                    "# HELP up Help.\n# TYPE up gauge\n"
                    "up{a=\"\\\"} 1\\nx\\\\\",b=\"\xef\xbf\xbd\"} 0.25\n"
                    "up 123456789012\n");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/metrics_text/a_label_value_cannot_end_its_sample",
                    test_a_label_value_cannot_end_its_sample);
    return g_test_run();
}
