#include <zkside/base/duration.h>
#include <zkside/base/error.h>
#include <zkside/base/json.h>
#include <zkside/base/loop.h>
#include <zkside/base/net.h>
#include <zkside/base/notifier.h>
#include <zkside/base/state_file.h>
#include <zkside/base/text.h>

#include <glib/gstdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

static void test_durations_read_as_people_type_them(void)
{
    static const struct {
        const char *text;
        int64_t length;
    } good[] = {
        { "0", 0 },           { "250ms", 250 }, { "1.5s", 1500 },    { "10m", 600000 },
        { "1h30m", 5400000 }, { "5 s", 5000 },  { "2d", 172800000 }, { "15S", 15000 },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(good); i++) {
        int64_t length = -1, again = -1;
        g_assert_true(duration_parse(good[i].text, &length));
        g_assert_cmpint(length, ==, good[i].length);
        g_autofree char *text = duration_format(length);
        g_assert_true(duration_parse(text, &again));
        g_assert_cmpint(again, ==, length);
    }
    const char *bad[] = { "",       "5",   "s",
                          "5x",     "-1s", "1e3s",
                          "1.2.3s", "1s2", "99999999999999999999d" };
    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++)
        g_assert_false(duration_parse(bad[i], &(int64_t){ 0 }));
}

static void test_json_that_cjson_would_cut_short_is_refused(void)
{
    const char *bad[] = { "", "\"a\\u0000b\"", "\"a\\uZZZZb\"", "\"\xff\"", "{} x", "192.0.2.50" };
    for (size_t i = 0; i < G_N_ELEMENTS(bad); i++) {
        g_autoptr(GError) error = NULL;
        g_assert_null(json_parse(bad[i], strlen(bad[i]), NULL, &error));
        g_assert_error(error, ERROR_DOMAIN, ERROR_INVALID);
    }
    const char *text = "{\"a\":\"first\",\"A\":1,\"a\":\"\\\\u0000\"} ";
    g_autoptr(cJSON) json = json_parse(text, strlen(text), NULL, NULL);
    g_assert_cmpstr(json_get_string(json, "a"), ==, "\\u0000");
}

static void test_printable_text_has_no_control_characters(void)
{
    g_autofree char *text = text_printable("zürich\n\x1b[2J\xff\xc2\x9b\xe2\x80\xa8");
    g_assert_cmpstr(text, ==, "zürich\\n\\x1b[2J\\xff\\u009b\\u2028");
}

static void test_a_slip_finds_its_word(void)
{
    const char *const words[] = { "status", "services", "pick", NULL };
    g_assert_cmpstr(text_closest("stauts", words), ==, "status");
    g_assert_cmpstr(text_closest("Service", words), ==, "services");
    g_assert_null(text_closest("reload", words));
}

static void test_endpoints_split_into_host_and_port(void)
{
    static const struct {
        const char *text, *joined;
    } cases[] = {
        { "a.test:80", "a.test:80" },
        { "a.test", "a.test:7" },
        { "[::1]:80", "[::1]:80" },
        { "::1", "[::1]:7" },
        { "[::1]", "[::1]:7" },
        { "a:0", NULL },
        { "a:65536", NULL },
        { ":80", NULL },
        { "a:b:80", NULL },
        { "[a:80", NULL },
        { "a:", NULL },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *host = NULL;
        uint16_t port;
        g_autofree char *joined =
            net_split(cases[i].text, 7, &host, &port) ? net_join(host, port) : NULL;
        g_assert_cmpstr(joined, ==, cases[i].joined);
    }
}

static void stop_loop(G_GNUC_UNUSED void *data)
{
    loop_stop();
}

static void record_topic(const char *topic, void *heard)
{
    g_string_append_printf(heard, "%s ", topic ? topic : "all");
    if (!topic)
        loop_stop();
}

static void test_notices_are_coalesced_and_reach_only_their_topic(void)
{
    Notifier *notifier = notifier_new();
    g_autoptr(GString) heard = g_string_new(NULL);
    Subscription *kept = notifier_subscribe(notifier, "a", record_topic, heard);
    Subscription *dropped = notifier_subscribe(notifier, "a", record_topic, heard);
    notifier_publish(notifier, "a");
    notifier_publish(notifier, "b");
    notifier_publish(notifier, "a");
    notifier_publish(notifier, NULL);
    subscription_free(dropped);
    g_assert_cmpstr(heard->str, ==, "");
    loop_run();
    g_assert_cmpstr(heard->str, ==, "a all ");
    notifier_free(notifier);
    subscription_free(kept);
}

static void restart_at_once(void *timer)
{
    timer_start(*(Timer **)timer, 0);
}

static void test_a_timer_that_restarts_itself_does_not_starve_the_loop(void)
{
    g_autoptr(Timer) busy = timer_new(restart_at_once, &busy);
    timer_start(busy, 0);
    loop_post(stop_loop, NULL);
    loop_run();
    g_assert_true(timer_is_running(busy));
}

static void use_cpu(int64_t microseconds)
{
    for (clock_t end = clock() + microseconds * CLOCKS_PER_SEC / G_USEC_PER_SEC; clock() < end;)
        continue;
}

static void serve_flood(G_GNUC_UNUSED unsigned events, void *turns)
{
    ++*(unsigned *)turns;
    use_cpu(2000);
}

static void count_down(void *left)
{
    use_cpu(100);
    if (--*(unsigned *)left == 0)
        loop_stop();
}

static void test_timers_keep_up_while_sockets_fill_each_turn(void)
{
    unsigned timer_count = 400, left = timer_count, turns = 0;
    g_autoptr(GPtrArray) timers = g_ptr_array_new_with_free_func((GDestroyNotify)timer_free);
    for (unsigned i = 0; i < timer_count; i++) {
        g_ptr_array_add(timers, timer_new(count_down, &left));
        timer_start(timers->pdata[i], 1);
    }
    int always_ready = eventfd(1, EFD_CLOEXEC);
    Poller *poller = poller_new(always_ready, POLLER_READ, serve_flood, &turns);
    loop_run();
    poller_free(poller);
    close(always_ready);
    /* With one slice a turn, each timer would take a turn. */
    g_assert_cmpuint(turns, <, timer_count / 2);
    g_assert_cmpuint(turns, >, 10);
}

enum {
    POSTERS = 4,
    POSTS_EACH = 20000
};
static unsigned next_post[POSTERS], posts_run;

static void take_post(void *data)
{
    unsigned poster = GPOINTER_TO_UINT(data) % POSTERS, number = GPOINTER_TO_UINT(data) / POSTERS;
    unsigned expected = next_post[poster]++;
    g_assert_cmpuint(number, ==, expected);
    if (++posts_run == POSTERS * POSTS_EACH)
        loop_stop();
}

static void *post_many(void *poster)
{
    for (unsigned number = 0; number < POSTS_EACH; number++)
        loop_post(take_post, GUINT_TO_POINTER(number * POSTERS + GPOINTER_TO_UINT(poster)));
    return NULL;
}

/* A lost wake-up leaves the loop asleep, and the test to time out. */
static void test_posts_from_many_threads_all_run_in_order(void)
{
    GThread *threads[POSTERS];
    for (unsigned poster = 0; poster < POSTERS; poster++)
        threads[poster] = g_thread_new("poster", post_many, GUINT_TO_POINTER(poster));
    loop_run();
    for (unsigned poster = 0; poster < POSTERS; poster++) {
        g_thread_join(threads[poster]);
        g_assert_cmpuint(next_post[poster], ==, POSTS_EACH);
    }
}

static void *capture_text(void *text)
{
    return g_bytes_new(text, strlen(text));
}

static const StateFormat sample = { .kind = "sample", .version = 2 };

static bool write_text(const char *dir, void *text, GError **error)
{
    return state_file_write(dir, &sample, text, error);
}

static void on_saved(G_GNUC_UNUSED void *owner, G_GNUC_UNUSED void *text, const GError *error)
{
    g_assert_no_error(error);
    loop_stop();
}

static void assert_unreadable(const char *dir, const StateFormat *format, const char *why)
{
    g_autoptr(GError) error = NULL;
    g_assert_null(state_file_read(dir, format, &error));
    g_assert_error(error, ERROR_DOMAIN, ERROR_STORAGE);
    g_assert_nonnull(strstr(error->message, why));
}

static void test_a_state_file_is_read_only_when_whole_and_of_its_version(void)
{
    g_autofree char *dir = g_dir_make_tmp(NULL, NULL);
    g_autofree char *path = g_build_filename(dir, "sample", NULL);
    static const StateWriterHandlers handlers = {
        .name = "sample", .capture = capture_text, .write = write_text, .finish = on_saved
    };
    char state[] = "first";
    StateWriter *writer = state_writer_new(dir, &handlers, state);
    state_writer_save(writer);
    loop_run();
    state[0] = 'F';
    state_writer_save(writer);
    state_writer_free(writer);

    g_autoptr(GBytes) payload = state_file_read(dir, &sample, NULL);
    g_assert_cmpmem(g_bytes_get_data(payload, NULL), g_bytes_get_size(payload), "First", 5);
    assert_unreadable(dir, &(StateFormat){ .kind = "sample", .version = 1 }, "a newer zkside");
    GStatBuf status;
    g_assert_no_errno(g_stat(path, &status));
    g_assert_cmphex(status.st_mode & 0777, ==, 0600);
    g_assert_no_errno(truncate(path, status.st_size - 1));
    assert_unreadable(dir, &sample, "damaged");
    g_assert_no_errno(truncate(path, 0));
    assert_unreadable(dir, &sample, "not a zkside sample file");
    g_unlink(path);
    g_rmdir(dir);
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/base/durations", test_durations_read_as_people_type_them);
    g_test_add_func("/base/json", test_json_that_cjson_would_cut_short_is_refused);
    g_test_add_func("/base/printable", test_printable_text_has_no_control_characters);
    g_test_add_func("/base/closest", test_a_slip_finds_its_word);
    g_test_add_func("/base/endpoints", test_endpoints_split_into_host_and_port);
    g_test_add_func("/base/notifier", test_notices_are_coalesced_and_reach_only_their_topic);
    g_test_add_func("/base/timer", test_a_timer_that_restarts_itself_does_not_starve_the_loop);
    g_test_add_func("/base/late-timers", test_timers_keep_up_while_sockets_fill_each_turn);
    g_test_add_func("/base/posts", test_posts_from_many_threads_all_run_in_order);
    g_test_add_func("/base/state-file",
                    test_a_state_file_is_read_only_when_whole_and_of_its_version);
    loop_open();
    int status = g_test_run();
    loop_close();
    return status;
}
