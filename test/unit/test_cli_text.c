/* The small languages of the command line: targets, event streams and --check. */
#include "api/cli/commands/service_flags.h"
#include "api/cli/wrap/proxy_variables.h"

#include <string.h>

static void test_a_target_keeps_names_and_values_apart(void)
{
    g_autoptr(GString) target = target_new("/v1/pick/", "a/b?c #%é");
    target_add(target, "zone", NULL);
    target_add(target, "meta.a&b", "1+1=2");
    target_add_duration(target, "wait", 1000);
    g_assert_cmpstr(target->str, ==,
                    "/v1/pick/a/b%3Fc%20%23%25%C3%A9?meta.a%26b=1%2B1%3D2&wait=1s");
}

static void test_events_are_the_same_however_the_stream_is_cut(void)
{
    static const char stream[] = ": hello\n\nevent: one\ndata: 1\n\n:\n\n"
                                 "id: 7\ndata:a\ndata:  b\n\nevent: unfinished\ndata: 3\n";
    for (size_t piece = 1; piece < sizeof stream; piece++) {
        g_autoptr(GString) buffer = g_string_new(NULL);
        g_autoptr(GString) name = g_string_new(NULL);
        g_autoptr(GString) data = g_string_new(NULL);
        g_autoptr(GString) seen = g_string_new(NULL);
        for (size_t at = 0; at < strlen(stream); at += piece) {
            g_string_append_len(buffer, stream + at, (gssize)MIN(piece, strlen(stream) - at));
            while (client_next_event(buffer, name, data))
                g_string_append_printf(seen, "<%s|%s>", name->str, data->str);
        }
        g_assert_cmpstr(seen->str, ==, "<one|1><message|a\n b>");
    }
}

static void test_a_check_reads_as_people_type_it(void)
{
    static const char *const cases[][2] = {
        { "http=/health", "{'http':'/health'}" },
        { "http: /health", "{'http':'/health'}" },
        { "/health?a=1,2", "{'http':'/health?a=1,2'}" },
        { "https://localhost:1/h,fall=2", "{'http':'https://localhost:1/h','fall':'2'}" },
        { "http=/,status=200,4xx, body-contains=a,b",
          "{'http':'/','status':['200','4xx'],'body_contains':'a,b'}" },
        { "/,header=A: 1,header=B:x=y", "{'http':'/','headers':{'A':'1','B':'x=y'}}" },
        { "tcp,interval=1s", "{'tcp':'80','interval':'1s'}" },
        { "tcp=[::1]:81", "{'tcp':'[::1]:81'}" },
        { "8081", "{'tcp':'8081'}" },
        { "tcp:8081", "{'tcp':'8081'}" },
        { "db:5432,fall=1", "{'tcp':'db:5432','fall':'1'}" },
        { "[::1]:81", "{'tcp':'[::1]:81'}" },
        { "tcp:db:5432", "{'tcp':'db:5432'}" },
        { "ttl:10", "{'ttl':'10'}" },
        { "grpc", "{'grpc':''}" },
        { "ttl:10s", "{'ttl':'10s'}" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(cJSON) check = service_flags_parse_check(cases[i][0], "80", NULL);
        g_autofree char *text = json_print(check);
        g_assert_cmpstr(g_strdelimit(text, "\"", '\''), ==, cases[i][1]);
    }

    static const char *const wrong[] = {
        "",
        ",fall=1",
        "/,header=A",
        "http=/health interval=1s",
        "http=/health;fall=1",
        "localhost:8080/health",
        "{http: /health}",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(wrong); i++) {
        g_autoptr(GError) error = NULL;
        g_assert_null(service_flags_parse_check(wrong[i], "80", &error));
        g_assert_true(g_str_has_prefix(error->message, "--check: expected"));
    }
}

static void test_a_program_is_sent_to_a_listener_that_it_can_reach(void)
{
    /* The listeners, where the agent is, and the program's http_proxy. */
    static const char *const cases[][3] = {
        { "\"0.0.0.0:1\"", "/run/api.sock", "http://127.0.0.1:1" },
        { "\"[::]:1\"", "http://localhost:2", "http://[::1]:1" },
        { "\"192.0.2.7:1\",\"127.0.0.1:3\"", "/run/api.sock", "http://127.0.0.1:3" },
        { "\"192.0.2.7:1\"", "/run/api.sock", "http://192.0.2.7:1" },
        { "\"127.0.0.1:3\",\"0.0.0.0:1\"", "http://192.0.2.7:2", "http://192.0.2.7:1" },
        { "\"127.0.0.1:3\"", "http://192.0.2.7:2", NULL },
        { "", "/run/api.sock", NULL },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *text = g_strdup_printf("{\"proxy\":{\"listen\":[%s]}}", cases[i][0]);
        g_autoptr(cJSON) status = cJSON_Parse(text);
        g_auto(GStrv) environment = NULL;
        bool set = proxy_variables_set(&environment, status, cases[i][1], NULL);
        g_assert_true(set == (cases[i][2] != NULL));
        g_assert_cmpstr(g_environ_getenv(environment, "http_proxy"), ==, cases[i][2]);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/cli/target", test_a_target_keeps_names_and_values_apart);
    g_test_add_func("/cli/events", test_events_are_the_same_however_the_stream_is_cut);
    g_test_add_func("/cli/check", test_a_check_reads_as_people_type_it);
    g_test_add_func("/cli/proxy", test_a_program_is_sent_to_a_listener_that_it_can_reach);
    return g_test_run();
}
