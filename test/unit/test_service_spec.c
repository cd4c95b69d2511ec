#include <string.h>
#include <zkside/base/error.h>
#include <zkside/config.h>

#define LIST(...) ((const char *const[]){ __VA_ARGS__, NULL })

/* A service on port 80 with further `members`, in which ' stands for ". */
static ServiceSpec *try_read(const char *members, GError **error)
{
    g_autofree char *body =
        g_strconcat("{'name':'a','port':80", *members ? "," : "", members, "}", NULL);
    return service_spec_from_json("k", g_strdelimit(body, "'", '"'), strlen(body), error);
}

/* Also proves that the service survives being stored and read back. */
static ServiceSpec *read_service(const char *members)
{
    g_autoptr(GError) error = NULL;
    ServiceSpec *spec = try_read(members, &error);
    g_assert_no_error(error);
    g_autoptr(cJSON) json = service_spec_to_json(spec);
    g_autofree char *stored = json_print(json);
    g_autoptr(ServiceSpec) again = service_spec_from_json(NULL, stored, strlen(stored), &error);
    g_assert_no_error(error);
    g_assert_true(service_spec_equal(spec, again));
    return spec;
}

static const CheckSpec *check(const ServiceSpec *spec, unsigned position)
{
    g_assert_cmpuint(position, <, spec->checks->len);
    return spec->checks->pdata[position];
}

static void test_no_checks_key_means_a_tcp_check(void)
{
    g_autoptr(ServiceSpec) spec = read_service("'secure':true");
    g_autoptr(ServiceSpec) unchecked = read_service("'checks':[]");
    const CheckSpec *tcp = check(spec, 0);
    g_assert_true(tcp->kind == CHECK_TCP && tcp->implicit && !tcp->tls && tcp->port == 80);
    g_assert_true(tcp->interval == 3000 && tcp->timeout == 3000);
    g_assert_true(tcp->rise == 2 && tcp->fall == 3);
    g_assert_cmpstr(spec->key, ==, "k");
    g_assert_null(spec->origin);
    g_assert_cmpuint(unchecked->checks->len, ==, 0);
}

static void test_scalars_stay_as_typed_and_nothing_expands(void)
{
    g_autoptr(ServiceSpec) spec =
        read_service("'metadata':{'v':1.10,'id':9007199254740993,'on':true,'none':null,"
                     "'e':'\\ud83d\\ude00 \\' 5','home':'${HOME} $$','n':-1e3}");
    g_assert_cmpstrv(spec->metadata,
                     LIST("v", "1.10", "id", "9007199254740993", "on", "true", "none", "", "e",
                          "😀 \" 5", "home", "${HOME} $$", "n", "-1e3"));
}

static void test_a_path_goes_to_the_service_itself(void)
{
    g_autoptr(ServiceSpec) spec = read_service(
        "'secure':true,'checks':[{'http':'/is up?a=%41#b','server_name':'a.test',"
        "'ca_file':'/etc/ssl/ca.pem','status':[200,'3xx, 401-403'],'body_contains':' ok ',"
        "'headers':{'Accept':'text/plain'}},{'http':'/','port':9081,'tls':false},"
        "{'http':'/','host':'::1','headers':['A:b']}]");
    const CheckSpec *first = check(spec, 0);
    g_assert_true(first->tls && !first->host && first->port == 80);
    g_assert_cmpstr(first->path, ==, "/is%20up?a=%41");
    g_assert_cmpstr(first->body_contains, ==, " ok ");
    g_assert_cmpstrv(first->headers, LIST("Accept: text/plain"));
    const StatusRange statuses[] = { { 200, 200 }, { 300, 399 }, { 401, 403 } };
    g_assert_cmpmem(first->statuses->data, first->statuses->len * sizeof *statuses, statuses,
                    sizeof statuses);
    g_assert_true(!check(spec, 1)->tls && check(spec, 1)->port == 9081);
    g_assert_cmpstrv(check(spec, 2)->headers, LIST("A: b"));
}

static void test_a_url_is_taken_apart(void)
{
    g_autoptr(ServiceSpec) spec = read_service(
        "'checks':[{'http':'HTTPS://me:p%40ss@[::1]?x=1'},{'http':'http://h:81/a%2Fb'}]");
    g_assert_true(check(spec, 0)->tls && check(spec, 0)->port == 443);
    g_assert_cmpstr(check(spec, 0)->host, ==, "::1");
    g_assert_cmpstr(check(spec, 0)->credentials, ==, "me:p@ss");
    g_assert_cmpstr(check(spec, 0)->path, ==, "/?x=1");
    g_assert_true(!check(spec, 1)->tls && check(spec, 1)->port == 81);
    g_assert_cmpstr(check(spec, 1)->path, ==, "/a%2Fb");
}

static void test_tcp_and_grpc_targets(void)
{
    g_autoptr(ServiceSpec) spec = read_service("'checks':[{'tcp':81},{'tcp':'[::1]:82'},{'tcp':"
                                               "null},{'grpc':''},{'grpc':'a.B','port':83}]");
    g_assert_true(!check(spec, 0)->host && check(spec, 0)->port == 81);
    g_assert_cmpstr(check(spec, 1)->host, ==, "::1");
    g_assert_cmpuint(check(spec, 2)->port, ==, 80);
    g_assert_cmpstr(check(spec, 3)->grpc_service, ==, "");
    g_assert_cmpstr(check(spec, 4)->grpc_service, ==, "a.B");
    g_assert_cmpuint(check(spec, 4)->port, ==, 83);
}

static void test_a_ttl_check_brings_deregister_after(void)
{
    g_autoptr(ServiceSpec) ttl = read_service("'checks':[{'ttl':'10s'}]");
    g_autoptr(ServiceSpec) kept =
        read_service("'checks':[{'ttl':'1s'}],'deregister_after':'never'");
    g_autoptr(ServiceSpec) probed = read_service("");
    g_assert_cmpint(check(ttl, 0)->ttl, ==, 10000);
    g_assert_cmpint(ttl->deregister_after, ==, 600000);
    g_assert_cmpint(kept->deregister_after, ==, 0);
    g_assert_cmpint(probed->deregister_after, ==, 0);
}

static void test_every_difference_counts_but_the_order_of_metadata(void)
{
    const char *const *bodies = LIST(
        "", "'secure':true", "'address':'h'", "'deregister_after':'1s'", "'checks':[]",
        "'metadata':{'a':1}", "'metadata':{'a':2}", "'checks':[{'tcp':80}]",
        "'checks':[{'tcp':80,'fall':1}]", "'checks':[{'http':'/'}]", "'checks':[{'http':'/a'}]",
        "'checks':[{'http':'/','status':200}]", "'checks':[{'http':'/','headers':{'A':1}}]",
        "'checks':[{'http':'http://a:1@h/'}]", "'checks':[{'http':'http://a:2@h/'}]");
    for (const char *const *a = bodies; *a; a++) {
        for (const char *const *b = bodies; *b; b++) {
            g_autoptr(ServiceSpec) left = read_service(*a);
            g_autoptr(ServiceSpec) right = read_service(*b);
            g_assert_cmpint(service_spec_equal(left, right), ==, a == b);
        }
    }
    g_autoptr(ServiceSpec) one = read_service("'metadata':{'a':1,'b':2}");
    g_autoptr(ServiceSpec) other = read_service("'metadata':{'b':2,'a':1}");
    g_assert_true(service_spec_equal(one, other));
}

static void test_bad_bodies_are_refused_with_the_cause(void)
{
    // clang-format off
    const char *const *cases = LIST(
        "'checks':[{'command':['/bin/true']}]", "checks[0].command: *only in the agent's own*",
        "'checks':[{'http':'https://h','ca_file':'etc/ca.pem'}]", "*expected an absolute path*",
        "'checks':[{'http':'/','server_name':'h'}]", "*does not use TLS*",
        "'checks':[{'http':'http://h','port':1}]", "*port: the URL says this already*",
        "'checks':[{'http':'health'}]", "*expected a path such as*",
        "'checks':[{'http':'file:///etc/hostname'}]", "*expected a path such as*",
        "'checks':[{'http':null}]", "*needs a value*",
        "'checks':[{'http':'/','status':'2x0'}]", "*expected statuses*",
        "'checks':[{'http':'/','status':'299-200'}]", "*expected statuses*",
        "'checks':[{'http':'/','tcp':1}]", "*already \"http\"*",
        "'checks':[{'tcp':1,'headers':{}}]", "*does not apply to a \"tcp\" check*",
        "'checks':[{'tcp':'host'}]", "*expected a port, or host:port",
        "'checks':[{'tcp':1,'rise':0}]", "*from 1 to 1000",
        "'checks':[{'ttl':'0s'}]", "*from 10ms to 7d",
        "'checks':[{}]", "checks[0]: expected one of the keys*",
        "'key':'other'", "key: got \"other\", expected \"k\", as in the URL*",
        "'port':81", "port: given twice*",
        "'prot':81", "prot: unknown key; did you mean \"port\"?",
        "'metadata':{'a':{'b':1}}", "metadata.a: got a mapping, *",
        "'metadata':{'a':1,'a':2}", "metadata.a: given twice*",
        "'metadata':{'a':'\\u0000'}", "*NUL",
        "'metadata':{'a':'\\ud83d'}", "*not valid JSON*",
        "'address':'a_b'", "*Java cannot call*");
    // clang-format on
    for (; *cases; cases += 2) {
        g_autoptr(GError) error = NULL;
        g_assert_null(try_read(cases[0], &error));
        g_assert_error(error, ERROR_DOMAIN, ERROR_INVALID);
        if (!g_pattern_match_simple(cases[1], error->message))
            g_test_fail_printf("expected %s, got %s", cases[1], error->message);
    }
}

static void test_a_key_is_one_path_segment(void)
{
    static const char body[] = "{\"name\":\"a/b\",\"port\":1,\"address\":\"[::1]\"}";
    for (const char *const *key = LIST("", "..", "a/b", "a b", "a\n", "\xff"); *key; key++)
        g_assert_null(service_spec_from_json(*key, body, strlen(body), NULL));
    g_autoptr(ServiceSpec) spec = service_spec_from_json(NULL, body, strlen(body), NULL);
    g_assert_cmpstr(spec->key, ==, "a_b-::1-1");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/service_spec/no-checks-key-means-a-tcp-check",
                    test_no_checks_key_means_a_tcp_check);
    g_test_add_func("/service_spec/scalars-stay-as-typed-and-nothing-expands",
                    test_scalars_stay_as_typed_and_nothing_expands);
    g_test_add_func("/service_spec/a-path-goes-to-the-service-itself",
                    test_a_path_goes_to_the_service_itself);
    g_test_add_func("/service_spec/a-url-is-taken-apart", test_a_url_is_taken_apart);
    g_test_add_func("/service_spec/tcp-and-grpc-targets", test_tcp_and_grpc_targets);
    g_test_add_func("/service_spec/a-ttl-check-brings-deregister-after",
                    test_a_ttl_check_brings_deregister_after);
    g_test_add_func("/service_spec/every-difference-counts-but-the-order-of-metadata",
                    test_every_difference_counts_but_the_order_of_metadata);
    g_test_add_func("/service_spec/bad-bodies-are-refused-with-the-cause",
                    test_bad_bodies_are_refused_with_the_cause);
    g_test_add_func("/service_spec/a-key-is-one-path-segment", test_a_key_is_one_path_segment);
    return g_test_run();
}
