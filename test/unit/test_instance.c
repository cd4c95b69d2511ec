#include <string.h>
#include <zkside/base/json.h>
#include <zkside/instance.h>
#include <zkside/instance_json.h>

#define SPRING_CLASS "org.springframework.cloud.zookeeper.discovery.ZookeeperInstance"
#define PAIRS(...) ((const char *const[]){ __VA_ARGS__, NULL })

static GString *sample(const char *name)
{
    g_autofree char *path = g_build_filename(TEST_DIR, "payloads", name, NULL);
    g_autofree char *contents = NULL;
    size_t length = 0;
    g_assert_true(g_file_get_contents(path, &contents, &length, NULL));
    return g_string_new_len(contents, (gssize)length);
}

static Instance *parse(const char *data)
{
    return instance_parse("orders", "node", data, strlen(data), NULL);
}

static Instance *parse_with_metadata(const char *members)
{
    g_autofree char *data = g_strdup_printf(
        "{\"n\":[-1,\"2\\\"3\"],\"address\":\"h\",\"port\":80,\"payload\":{\"metadata\":{%s}}}",
        members);
    return parse(data);
}

static void test_every_producer_is_read_as_expected(void)
{
    g_autoptr(GString) text = sample("expected.json");
    g_autoptr(cJSON) cases = json_parse(text->str, text->len, NULL, NULL);
    g_assert_cmpint(cJSON_GetArraySize(cases), >, 10);
    for (const cJSON *item = cases->child; item; item = item->next) {
        g_test_message("%s", item->string);
        g_autoptr(GString) data = sample(item->string);
        g_autoptr(GError) error = NULL;
        g_autoptr(Instance) instance = instance_parse("a/b", "node", data->str, data->len, &error);
        const cJSON *expected = json_get(item, "expect");
        g_assert_true((instance != NULL) == cJSON_IsObject(expected));
        g_assert_true((instance == NULL) == (error != NULL));
        if (!instance)
            continue;
        g_autoptr(cJSON) shown =
            json_parse(instance_json(instance), strlen(instance_json(instance)), NULL, NULL);
        for (const cJSON *field = expected->child; field; field = field->next)
            g_assert_true(cJSON_Compare(field, json_get(shown, field->string), true));
        g_assert_cmpstr(json_get_string(shown, "id"), ==, "node");
        g_assert_cmpstr(json_get_string(shown, "name"), ==, "a/b");
    }
}

static void test_json_is_one_escaped_line(void)
{
    g_autoptr(Instance) instance = instance_new(&(InstanceFields){
        "i\"d", "a/b", "2001:db8::1", 443, true, true, .metadata = PAIRS("", "", "note", "x\ny") });
    g_assert_cmpstr(instance_json(instance), ==,
                    "{\"id\":\"i\\\"d\",\"name\":\"a/b\",\"host\":\"2001:db8::1\",\"port\":443,"
                    "\"secure\":true,\"uri\":\"https://[2001:db8::1]:443\",\"healthy\":true,"
                    "\"metadata\":{\"\":\"\",\"note\":\"x\\ny\"}}");
    size_t pairs = 0;
    for (const char *key = NULL, *value = NULL; instance_next_metadata(instance, &key, &value);)
        pairs++;
    g_assert_cmpuint(pairs, ==, 2);
    g_assert_cmpstr(instance_metadata(instance, "note"), ==, "x\ny");
    g_assert_null(instance_metadata(instance, "x\ny"));
}

static void test_hashes_follow_content_and_endpoint(void)
{
    g_autoptr(Instance) one = parse_with_metadata("\"v\":\"1\"");
    g_autoptr(Instance) same = parse_with_metadata("\"v\":1");
    g_autoptr(Instance) changed = parse_with_metadata("\"v\":\"2\"");
    g_autoptr(Instance) moved = parse("h:81");
    g_assert_cmpuint(one->content_hash, ==, same->content_hash);
    g_assert_cmpuint(one->content_hash, !=, changed->content_hash);
    g_assert_cmpuint(instance_endpoint_hash(one), ==, instance_endpoint_hash(changed));
    g_assert_cmpuint(instance_endpoint_hash(one), !=, instance_endpoint_hash(moved));
}

static void test_every_field_counts_as_content(void)
{
    const InstanceFields variants[] = {
        { "i", "n", "h", 1, false, false, .metadata = PAIRS("a", "bc") },
        { "j", "n", "h", 1, false, false, .metadata = PAIRS("a", "bc") },
        { "i", "m", "h", 1, false, false, .metadata = PAIRS("a", "bc") },
        { "n", "i", "h", 1, false, false, .metadata = PAIRS("a", "bc") },
        { "i", "n", "g", 1, false, false, .metadata = PAIRS("a", "bc") },
        { "i", "n", "h", 2, false, false, .metadata = PAIRS("a", "bc") },
        { "i", "n", "h", 1, true, false, .metadata = PAIRS("a", "bc") },
        { "i", "n", "h", 1, false, true, .metadata = PAIRS("a", "bc") },
        { "i", "n", "h", 1, false, false, .metadata = PAIRS("ab", "c") },
        { "i", "n", "h", 1, false, false, .metadata = PAIRS("", "") },
        { "i", "n", "h", 1, false, false, .metadata = NULL },
        { "i", "n", "h", 1, .format = INSTANCE_FORMAT_DUBBO },
        { "i", "n", "h", 1, .uri = "http://h:1/a" },
        { "i", "n", "h", 1, .uri = "http://h:1/b" },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(variants); i++) {
        for (size_t j = 0; j < G_N_ELEMENTS(variants); j++) {
            g_autoptr(Instance) a = instance_new(&variants[i]), b = instance_new(&variants[j]);
            g_assert_cmpint(a->content_hash == b->content_hash, ==, i == j);
        }
    }
}

static void test_equal_metadata_is_shared_and_outlives_its_first_user(void)
{
    Instance *first = parse_with_metadata("\"v\":\"1\"");
    g_autoptr(Instance) second = parse_with_metadata("\"v\":\"1\"");
    g_assert_true(first->metadata == second->metadata);
    instance_unref(first);
    g_assert_cmpstr(instance_metadata(second, "v"), ==, "1");
}

static void test_metadata_is_read_as_java_reads_it(void)
{
    g_autoptr(Instance) instance =
        parse_with_metadata("\"a\":\"old\",\"v\":1.10,\"on\":true,\"no\":null,\"deep\":{\"x\":3},"
                            "\"id\":9007199254740993,\"a\":\"new\"");
    g_assert_cmpstr(strstr(instance_json(instance), "\"metadata\""), ==,
                    "\"metadata\":{\"a\":\"new\",\"v\":\"1.10\",\"on\":\"true\","
                    "\"id\":\"9007199254740993\"}}");
}

static void test_status_decides_health(void)
{
    static const struct {
        const char *status;
        bool healthy;
    } cases[] = { { "\"UP\"", true }, { "\"up\"", true },    { "\" \"", true },
                  { "null", true },   { "\"DOWN\"", false }, { "\" UP\"", false } };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *member = g_strconcat("\"instance_status\":", cases[i].status, NULL);
        g_autoptr(Instance) instance = parse_with_metadata(member);
        g_assert_cmpint(instance->healthy, ==, cases[i].healthy);
    }
}

static void test_weight_is_rounded_and_bounded(void)
{
    static const struct {
        const char *text;
        unsigned weight;
    } cases[] = { { "3", 3 },   { " 3 ", 3 }, { "0", 0 },       { "0.0", 0 }, { "0.1", 1 },
                  { "2.5", 3 }, { "-2", 1 },  { "1e9", 65535 }, { "", 1 },    { "heavy", 1 },
                  { "3x", 1 },  { "nan", 1 }, { "inf", 1 } };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(Instance) instance = instance_new(
            &(InstanceFields){ "id", "a", "h", 80, .metadata = PAIRS("weight", cases[i].text) });
        g_assert_cmpuint(instance->weight, ==, cases[i].weight);
    }
}

static void test_only_a_safe_address_makes_an_instance(void)
{
    const char *const *cases = PAIRS(
        "under_score", "under_score", "Host.example.", "Host.example.", "[2001:DB8:0::1]",
        "2001:db8::1", "0:0:0:0:0:0:0:1", "::1", "", "", "a b", "", "a\\nb", "", "a/b", "", "a;b",
        "", "a{b}", "", "u@h", "", "h:80", "", "-h", "", "a..b", "", "fe80::1%eth0", "", "$h", "");
    for (; *cases; cases += 2) {
        g_autofree char *data = g_strdup_printf("{\"address\":\"%s\",\"port\":80}", cases[0]);
        g_autoptr(Instance) instance = parse(data);
        g_assert_cmpstr(instance ? instance->host : "", ==, cases[1]);
    }
}

static void test_only_a_usable_port_makes_an_instance(void)
{
    for (const char *const *port = PAIRS("0", "65536", "-1", "80.5", "\"x\"", "true", "4294967376");
         *port; port++) {
        g_autofree char *data = g_strdup_printf("{\"address\":\"h\",\"port\":%s}", *port);
        g_assert_null(parse(data));
    }
}

static void test_what_follows_the_data_is_ignored(void)
{
    static const char terminated[] = "{\"address\":\"h\",\"port\":80} more";
    g_autoptr(Instance) object = instance_parse("a", "b", terminated, sizeof terminated, NULL);
    g_autoptr(Instance) line = parse("[::1]:80\r\n");
    g_assert_cmpuint(object->port, ==, 80);
    g_assert_cmpstr(line->host, ==, "::1");
    g_assert_null(parse("just-a-host"));
    g_assert_null(instance_parse("a", "b", NULL, 0, NULL));
}

static void test_data_over_the_limit_is_refused(void)
{
    g_autofree char *data = g_strnfill(INSTANCE_MAX_DATA + 1, ' ');
    g_autofree char *object = g_strdup("{\"address\":\"h\",\"port\":80}");
    for (size_t i = 0; object[i]; i++)
        data[i] = object[i];
    g_autoptr(Instance) at_limit = instance_parse("a", "b", data, INSTANCE_MAX_DATA, NULL);
    g_assert_nonnull(at_limit);
    g_assert_null(parse(data));
}

static void test_we_write_what_spring_writes(void)
{
    g_autoptr(GString) spring = sample("spring-out-of-service.json");
    g_autoptr(Instance) instance = instance_parse("orders", "5b1f0c7e-3a4d-4e8b-9c21-a0b1c2d30003",
                                                  spring->str, spring->len, NULL);
    g_autofree char *ours = instance_to_spring(instance, 1700000000123);
    g_assert_cmpstr(ours, ==, spring->str);
}

static void test_a_secure_ipv6_instance_suits_every_java_caller(void)
{
    g_autoptr(Instance) instance = instance_new(&(InstanceFields){
        "id", "a", "2001:db8::1", 8443, true, true, .metadata = PAIRS("zone", "z") });
    g_autofree char *data = instance_to_spring(instance, 1);
    g_assert_nonnull(strstr(data, "\"address\":\"[2001:db8::1]\",\"port\":8443,\"sslPort\":8443,"));
    g_assert_nonnull(strstr(data, "\"metadata\":{\"instance_status\":\"UP\",\"zone\":\"z\"}"));
    g_assert_null(instance_java_fault(data, strlen(data)));
    g_autoptr(Instance) back = parse(data);
    g_assert_cmpuint(instance_endpoint_hash(back), ==, instance_endpoint_hash(instance));
}

/* The notation is explained in java-verdicts.txt. */
static GString *node_data(const char *written)
{
    if (*written == '@')
        return sample(written + 1);
    GString *data = g_string_new(written);
    g_string_replace(data, "<SPRING>", SPRING_CLASS, 0);
    for (size_t i = 0; i < data->len; i++) {
        if (data->str[i] == '<') {
            data->str[i] = (char)g_ascii_strtoull(data->str + i + 1, NULL, 16);
            g_string_erase(data, (gssize)i + 1, 3);
        }
    }
    return data;
}

static void test_java_faults_match_the_recorded_verdicts(void)
{
    g_autoptr(GString) text = sample("java-verdicts.txt");
    g_auto(GStrv) lines = g_strsplit(text->str, "\n", -1);
    g_assert_cmpuint(g_strv_length(lines), >, 100);
    for (char **line = lines; *line; line++) {
        if (!**line || **line == '#')
            continue;
        g_autoptr(GString) data = node_data(strchr(*line, ' ') + 1);
        g_autofree char *fault = instance_java_fault(data->str, data->len);
        if ((fault != NULL) != g_str_has_prefix(*line, "throws")) {
            g_test_message("%s: %s", *line, fault ? fault : "no fault found");
            g_test_fail();
        }
    }
}

static void test_an_endpoint_has_one_lasting_id(void)
{
    g_autofree char *id = instance_id_for("orders", "2001:db8::a", 8080);
    g_autofree char *respelt = instance_id_for("orders", "[2001:DB8:0::A]", 8080);
    g_autofree char *other = instance_id_for("orders", "2001:db8::a", 8081);
    g_assert_cmpstr(id, ==, "21371f5b-316d-5a78-8e72-2427893ef39f");
    g_assert_cmpstr(id, ==, respelt);
    g_assert_cmpstr(id, !=, other);
}

static void assert_verdicts(bool (*check)(const char *, GError **), const char *const *texts,
                            bool expected)
{
    for (; *texts; texts++) {
        g_autoptr(GError) error = NULL;
        g_test_message("%s", *texts);
        g_assert_cmpint(check(*texts, &error), ==, expected);
        g_assert_true((error == NULL) == expected);
    }
}

static void test_names(void)
{
    g_autofree char *too_long = g_strnfill(256, 'a');
    const char *const *foreign = PAIRS("my service", "a,b", "a%2Fb", "...");
    assert_verdicts(instance_check_name,
                    PAIRS("orders", "druid:broker", "a/b/c/d/e/f/g/h", "zürich", too_long + 1),
                    true);
    assert_verdicts(instance_check_name, PAIRS("my service", "a,b", "a%2Fb", "a\"b"), false);
    assert_verdicts(instance_check_lookup_name, foreign, true);
    assert_verdicts(instance_check_lookup_name,
                    PAIRS("", "/a", "a/", "a//b", ".", "a/../b", "a\n", "\xff", "😀", too_long,
                          "a/b/c/d/e/f/g/h/i"),
                    false);
}

static void test_hosts_that_may_be_advertised(void)
{
    assert_verdicts(instance_check_host,
                    PAIRS("192.0.2.7", "::1", "[2001:db8::1]", "web-1.example.test", "a.test.",
                          "3f2a9c", "localhost"),
                    true);
    assert_verdicts(instance_check_host,
                    PAIRS("", "0.0.0.0", "::", "a_b", "a b", "h:80", "http://h", "a-.b", "a.1b",
                          "192.0.2", "192.0.2.256", "8080", "fe80::1%eth0", "."),
                    false);
}

static void test_uri_spec_counts_only_if_safe_for_that_host_and_port(void)
{
    static const struct {
        const char *spec, *uri; /* NULL: the plain one */
    } cases[] = {
        { "{scheme}://{address}:{port}/shop/", "http://h:80/shop/" },
        { "https://{address}:{port}", "https://h:80" },
        { "http://H/a%20b", "http://H/a%20b" },
        { "redis://{address}:{port}/0", "redis://h:80/0" },
        { "https://{address}", NULL },
        { "https://{address}:81", NULL },
        { "https://{address}:65616", NULL },
        { "https://{address}:+80", NULL },
        { "https://other:{port}", NULL },
        { "https://{address}:{port}@other", NULL },
        { "https://user:80@{address}:{port}", NULL },
        { "https://[{address}]:{port}", NULL },
        { "file://{address}:{port}/etc/passwd", NULL },
        { "javascript://{address}:{port}/%0aalert", NULL },
        { "{address}:{port}", NULL },
        { "http://{address}:{port}/a b", NULL },
        { "http://{address}:{port}/a;b", NULL },
        { "http://{address}:{port}/$(id)", NULL },
        { "http://{address}:{port}/a\\nb", NULL },
        { "http://{address}:{port}/a?b", NULL },
        { "http://{address}:{port}/%zz", NULL },
        { "http://{address}:{port}/a/..", NULL },
        { "http://{address}:{port}/{", NULL },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *data =
            g_strdup_printf("{\"address\":\"h\",\"port\":80,\"uriSpec\":\"%s\"}", cases[i].spec);
        g_autoptr(Instance) instance = parse(data);
        g_autofree char *uri = instance_uri(instance);
        g_assert_cmpstr(uri, ==, cases[i].uri ? cases[i].uri : "http://h:80");
        g_assert_cmpint(instance->secure, ==, g_str_has_prefix(uri, "https"));
    }
}

static void test_with_two_ports_the_path_goes_on_the_tls_port(void)
{
    g_autoptr(Instance) instance = parse("{\"address\":\"::1\",\"port\":80,\"sslPort\":8443,"
                                         "\"uriSpec\":\"{scheme}://{address}:{port}/shop/\"}");
    g_assert_cmpstr(instance_custom_uri(instance), ==, "https://[::1]:8443/shop/");
    g_assert_cmpuint(instance_http_port(instance), ==, 8443);
}

static void test_dubbo_uri_is_its_http_endpoint_if_it_has_one(void)
{
    static const struct {
        const char *endpoints, *uri;
        uint16_t http_port;
    } cases[] = {
        { "[{'port':80,'protocol':'dubbo'},{'port':81,'protocol':'tri'}]", "http://h:81", 81 },
        { "[{'port':81,'protocol':'rest'},{'port':80,'protocol':'tri'}]", "http://h:80", 80 },
        { "[{'port':80,'protocol':'dubbo'}]", "dubbo://h:80", 0 },
        { "[{'port':-1,'protocol':'tri'},{'port':81},7]", "dubbo://h:80", 0 },
        { "broken", "dubbo://h:80", 0 },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autoptr(GString) members = g_string_new(NULL);
        g_string_printf(members, "\"dubbo.endpoints\":\"%s\"", cases[i].endpoints);
        g_string_replace(members, "'", "\\\"", 0);
        g_autoptr(Instance) instance = parse_with_metadata(members->str);
        g_autofree char *uri = instance_uri(instance);
        g_assert_cmpstr(uri, ==, cases[i].uri);
        g_assert_cmpuint(instance->port, ==, 80);
        g_assert_cmpuint(instance_http_port(instance), ==, cases[i].http_port);
    }
}

static void test_the_payloads_class_decides_the_format(void)
{
    static const struct {
        const char *class;
        InstanceFormat format;
    } cases[] = {
        { SPRING_CLASS, INSTANCE_FORMAT_CURATOR },
        { "org.apache.dubbo.registry.zookeeper.ZookeeperInstance", INSTANCE_FORMAT_DUBBO },
        { "com.example.Details", INSTANCE_FORMAT_CUSTOM_PAYLOAD },
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *data =
            g_strdup_printf("{\"address\":\"h\",\"port\":80,\"payload\":{\"@class\":\"%s\","
                            "\"metadata\":{\"dubbo.endpoints\":\"[]\"}}}",
                            cases[i].class);
        g_autoptr(Instance) instance = parse(data);
        g_assert_cmpint(instance->format, ==, cases[i].format);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/instance/every-producer-is-read-as-expected",
                    test_every_producer_is_read_as_expected);
    g_test_add_func("/instance/json-is-one-escaped-line", test_json_is_one_escaped_line);
    g_test_add_func("/instance/hashes-follow-content-and-endpoint",
                    test_hashes_follow_content_and_endpoint);
    g_test_add_func("/instance/metadata-is-read-as-java-reads-it",
                    test_metadata_is_read_as_java_reads_it);
    g_test_add_func("/instance/status-decides-health", test_status_decides_health);
    g_test_add_func("/instance/weight-is-rounded-and-bounded", test_weight_is_rounded_and_bounded);
    g_test_add_func("/instance/only-a-safe-address-makes-an-instance",
                    test_only_a_safe_address_makes_an_instance);
    g_test_add_func("/instance/only-a-usable-port-makes-an-instance",
                    test_only_a_usable_port_makes_an_instance);
    g_test_add_func("/instance/what-follows-the-data-is-ignored",
                    test_what_follows_the_data_is_ignored);
    g_test_add_func("/instance/data-over-the-limit-is-refused",
                    test_data_over_the_limit_is_refused);
    g_test_add_func("/instance/we-write-what-spring-writes", test_we_write_what_spring_writes);
    g_test_add_func("/instance/a-secure-ipv6-instance-suits-every-java-caller",
                    test_a_secure_ipv6_instance_suits_every_java_caller);
    g_test_add_func("/instance/java-faults-match-the-recorded-verdicts",
                    test_java_faults_match_the_recorded_verdicts);
    g_test_add_func("/instance/an-endpoint-has-one-lasting-id",
                    test_an_endpoint_has_one_lasting_id);
    g_test_add_func("/instance/names", test_names);
    g_test_add_func("/instance/hosts-that-may-be-advertised", test_hosts_that_may_be_advertised);
    g_test_add_func("/instance/content", test_every_field_counts_as_content);
    g_test_add_func("/instance/sharing", test_equal_metadata_is_shared_and_outlives_its_first_user);
    g_test_add_func("/instance/uri-spec", test_uri_spec_counts_only_if_safe_for_that_host_and_port);
    g_test_add_func("/instance/two-ports", test_with_two_ports_the_path_goes_on_the_tls_port);
    g_test_add_func("/instance/dubbo-uri", test_dubbo_uri_is_its_http_endpoint_if_it_has_one);
    g_test_add_func("/instance/format", test_the_payloads_class_decides_the_format);
    return g_test_run();
}
