#include "api/cli/client/places.h"

#include <glib/gstdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static const char *const no_variables[] = { NULL };

static int bind_socket(const char *path)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    g_strlcpy(address.sun_path, path, sizeof address.sun_path);
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    g_assert_cmpint(fd, >=, 0);
    g_assert_cmpint(bind(fd, (struct sockaddr *)&address, sizeof address), ==, 0);
    return fd;
}

static void test_a_named_agent_is_the_only_candidate(void)
{
    static const char *const cases[][2] = {
        { "/run/a.sock", "/run/a.sock" },
        { "api.sock", "api.sock" },
        { "./a:1", "./a:1" },
        { "127.0.0.1:9", "http://127.0.0.1:9" },
        { "[::1]:9", "http://[::1]:9" },
        { "http://localhost:9/", "http://localhost:9" },
        { "https://localhost/zkside", "https://localhost/zkside" },
    };
    const char *const variables[] = { "ZKSIDE_AGENT=/other.sock", NULL };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(Places) places = places_new(cases[i][0], NULL, variables, NULL);
        g_assert_cmpstrv(places->candidates, ((const char *[]){ cases[i][1], NULL }));
    }
}

static void test_a_strange_url_is_refused(void)
{
    static const char *const urls[] = {
        "",        "ftp://localhost",       "file:///etc",
        "http://", "http://localhost/?a=b", "http://a:b@localhost"
    };
    for (size_t i = 0; i < G_N_ELEMENTS(urls); i++) {
        g_autoptr(GError) error = NULL;
        g_assert_null(places_new(urls[i], NULL, no_variables, &error));
        g_assert_nonnull(error);
    }
}

static void test_by_default_sockets_come_before_tcp(void)
{
    const char *const variables[] = { "ZKSIDE_AGENT=", "HOME=/home/a", NULL };
    g_autoptr(Places) places = places_new(NULL, NULL, variables, NULL);
    unsigned count = g_strv_length(places->candidates);
    g_assert_cmpuint(count, >, 1);
    for (unsigned i = 0; i + 1 < count; i++)
        g_assert_false(place_is_url(places->candidates[i]));
    g_assert_cmpstr(places->candidates[count - 1], ==, "http://127.0.0.1:7181");
}

static void test_the_first_live_socket_is_chosen(void)
{
    g_autofree char *dir = g_dir_make_tmp(NULL, NULL);
    g_autofree char *missing = g_build_filename(dir, "missing", NULL);
    g_autofree char *stale = g_build_filename(dir, "stale", NULL);
    g_autofree char *live = g_build_filename(dir, "live", NULL);
    Places places = { .candidates = (char *[]){ missing, stale, live, "http://last", NULL } };
    close(bind_socket(stale));
    int listener = bind_socket(live);
    g_assert_cmpint(listen(listener, 1), ==, 0);

    const char *denied = NULL;
    g_assert_cmpstr(places_choose(&places, &denied), ==, live);
    close(listener);
    g_assert_cmpstr(places_choose(&places, &denied), ==, "http://last");
    g_assert_null(denied);

    g_unlink(stale);
    g_unlink(live);
    g_rmdir(dir);
}

static void test_a_token_cannot_add_a_header(void)
{
    const char *const clean[] = { "ZKSIDE_TOKEN= secret\r\n", NULL };
    g_autoptr(Places) places = places_new("a.sock", NULL, clean, NULL);
    g_assert_cmpstr(places->token, ==, "secret");

    const char *const two_lines[] = { "ZKSIDE_TOKEN=secret\r\nHost: x", NULL };
    g_assert_null(places_new("a.sock", NULL, two_lines, NULL));
}

static void test_a_token_file_saved_on_windows_reads_as_the_agent_reads_it(void)
{
    g_autofree char *file = NULL;
    close(g_file_open_tmp(NULL, &file, NULL));
    g_assert_true(g_file_set_contents(file, "\xef\xbb\xbfsecret\r\n", -1, NULL));
    g_autoptr(Places) places = places_new("a.sock", file, (const char *const[]){ NULL }, NULL);
    g_unlink(file);
    g_assert_nonnull(places);
    g_assert_cmpstr(places->token, ==, "secret");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/places/named", test_a_named_agent_is_the_only_candidate);
    g_test_add_func("/places/strange-url", test_a_strange_url_is_refused);
    g_test_add_func("/places/default-order", test_by_default_sockets_come_before_tcp);
    g_test_add_func("/places/first-live", test_the_first_live_socket_is_chosen);
    g_test_add_func("/places/token", test_a_token_cannot_add_a_header);
    g_test_add_func("/places/token-file",
                    test_a_token_file_saved_on_windows_reads_as_the_agent_reads_it);
    return g_test_run();
}
