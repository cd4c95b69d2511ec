#include <ftw.h>
#include <glib/gstdio.h>
#include <string.h>
#include <unistd.h>
#include <zkside/base/error.h>
#include <zkside/config.h>

#define LIST(...) ((const char *const[]){ __VA_ARGS__, NULL })
#define CONNECT "zookeeper: {connect: zk}\n"
#define SERVICE CONNECT "services:\n- name: a\n  port: 80\n"

static const char *const *const plain_environment = LIST("HOME=/home/u");

static int remove_entry(const char *path, G_GNUC_UNUSED const struct stat *status,
                        G_GNUC_UNUSED int type, G_GNUC_UNUSED struct FTW *walk)
{
    return remove(path);
}

/* GLib's own G_TEST_OPTION_ISOLATE_DIRS leaks, which the sanitizer would report. */
static void run_in_empty_folder(const void *test)
{
    g_autofree char *folder = g_dir_make_tmp("zkside-config-XXXXXX", NULL);
    g_assert_no_errno(chdir(folder));
    ((GTestFunc)test)();
    g_assert_no_errno(chdir("/"));
    g_assert_no_errno(nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS));
}

static void add_test(const char *name, GTestFunc test)
{
    g_test_add_data_func(name, (const void *)test, run_in_empty_folder);
}

static void write_bytes(const char *path, const char *bytes, gssize length)
{
    g_autofree char *dir = g_path_get_dirname(path);
    g_assert_no_errno(g_mkdir_with_parents(dir, 0700));
    g_remove(path);
    g_assert_true(g_file_set_contents(path, bytes, length, NULL));
}

static void write_file(const char *path, const char *text)
{
    write_bytes(path, text, -1);
}

static Config *must_load(const char *file, const char *const *environment, const char *const *flags)
{
    g_autoptr(GError) error = NULL;
    Config *config = config_load(&(ConfigSources){ file, environment, flags, false }, &error);
    g_assert_no_error(error);
    return config;
}

static Config *load(const char *text)
{
    write_file("z.yaml", text);
    return must_load("z.yaml", plain_environment, NULL);
}

/* `pattern` is a glob. No message may show "hunter2", the secret of these tests. */
static void assert_refused_in(const char *const *environment, const char *text, const char *pattern)
{
    write_file("z.yaml", text);
    g_autoptr(GError) error = NULL;
    g_assert_null(config_load(&(ConfigSources){ "z.yaml", environment, NULL, false }, &error));
    g_assert_error(error, ERROR_DOMAIN, ERROR_CONFIG);
    if (!g_pattern_match_simple(pattern, error->message) || strstr(error->message, "hunter2"))
        g_test_fail_printf("expected %s, got %s", pattern, error->message);
}

static void assert_refused(const char *text, const char *pattern)
{
    assert_refused_in(plain_environment, text, pattern);
}

static ServiceSpec *service(const Config *config, unsigned position)
{
    g_assert_cmpuint(position, <, config->services->len);
    return config->services->pdata[position];
}

static void test_defaults(void)
{
    g_autoptr(Config) config = load(CONNECT);
    g_assert_cmpstr(config->zookeeper.connect, ==, "zk:2181");
    g_assert_cmpstr(config->zookeeper.chroot, ==, "");
    g_assert_cmpstr(config->zookeeper.root, ==, "/services");
    g_assert_cmpstr(config->zookeeper.config_root, ==, "/config");
    g_assert_cmpint(config->zookeeper.session_timeout, ==, 15000);
    g_assert_cmpint(config->hold, ==, 40000);
    g_assert_cmpint(config->catalog.grace, ==, 60000);
    g_assert_cmpint(config->catalog.idle, ==, 600000);
    g_assert_cmpint(config->catalog.watch, ==, WATCH_ALL);
    g_assert_cmpint(config->on_stop, ==, ON_STOP_REMOVE);
    g_assert_cmpint(config->log.level, ==, LOG_LEVEL_INFO);
    g_assert_cmpstrv(config->api.listen, LIST("127.0.0.1:7181"));
    g_assert_null(config->monitor_listen[0]);
    g_assert_null(config->dns_listen[0]);
    g_assert_cmpstr(config->state_dir, ==, "/home/u/.local/state/zkside");
    g_assert_cmpstr(config->api.socket, ==, "/home/u/.local/state/zkside/api.sock");
}

static void test_every_key_reaches_its_setting(void)
{
    write_file("etc/digest", "\xef\xbb\xbfme:pass word\r\n");
    write_file("etc/token", "write\n\n");
    write_file("etc/reader", "read");
    write_file("etc/z.yaml",
               "zookeeper:\n  connect: a:1, b ,[::1]:3/x/y/\n  root: discovery/\n"
               "  config_root: /c\n  session_timeout: 1.5s\n  digest_file: digest\n"
               "address: '[2001:DB8::1]'\nzone: 1.10\nprefer_zone: yes\nread_only: 'true'\n"
               "on_stop: Drain\nhold: 0\nstate_dir: ../state\n"
               "api: {listen: [81, '0.0.0.0:82', localhost], socket: /run/s, token_file: token,"
               " read_token_file: reader}\n"
               "monitor: {listen: '[::]:83'}\ndns.listen: 127.0.0.1\n"
               "catalog: {watch: on-demand, grace: 2m}\nlog: {level: debug, format: json}\n");
    g_autoptr(Config) config = must_load("etc/z.yaml", plain_environment, NULL);
    g_autofree char *state_dir = g_canonicalize_filename("state", NULL);
    g_assert_cmpstr(config->zookeeper.connect, ==, "a:1,b:2181,[::1]:3");
    g_assert_cmpstr(config->zookeeper.chroot, ==, "/x/y");
    g_assert_cmpstr(config->zookeeper.root, ==, "/discovery");
    g_assert_cmpstr(config->zookeeper.config_root, ==, "/c");
    g_assert_cmpint(config->zookeeper.session_timeout, ==, 1500);
    g_assert_cmpstr(config->zookeeper.digest, ==, "me:pass word");
    g_assert_cmpstr(config->address, ==, "2001:db8::1");
    g_assert_cmpstr(config->zone, ==, "1.10");
    g_assert_true(config->prefer_zone && config->read_only);
    g_assert_cmpint(config->on_stop, ==, ON_STOP_DRAIN);
    g_assert_cmpint(config->hold, ==, 0);
    g_assert_cmpstr(config->state_dir, ==, state_dir);
    g_assert_cmpstrv(config->api.listen, LIST("127.0.0.1:81", "0.0.0.0:82", "localhost:7181"));
    g_assert_cmpstr(config->api.socket, ==, "/run/s");
    g_assert_cmpstr(config->api.token, ==, "write");
    g_assert_cmpstr(config->api.read_token, ==, "read");
    g_assert_cmpstrv(config->monitor_listen, LIST("[::]:83"));
    g_assert_cmpstrv(config->dns_listen, LIST("127.0.0.1:7153"));
    g_assert_cmpint(config->catalog.watch, ==, WATCH_ON_DEMAND);
    g_assert_cmpint(config->catalog.grace, ==, 120000);
    g_assert_cmpint(config->log.level, ==, LOG_LEVEL_DEBUG);
    g_assert_cmpint(config->log.format, ==, LOG_FORMAT_JSON);
}

static void test_flags_beat_variables_which_beat_the_file(void)
{
    write_file("z.yaml", "zookeeper:\n  connect: ${UNSET}\n  root: /file\n  config_root: /file\n");
    g_autoptr(Config) config = must_load(
        "z.yaml",
        LIST("HOME=/h", "ZKSIDE_ZOOKEEPER_CONNECT=variable", "ZKSIDE_ZOOKEEPER_ROOT=/${as-is}",
             "ZKSIDE_ZOOKEEPER_CONFIG_ROOT=", "ZKSIDE_API_LISTEN=off"),
        LIST("--zookeeper", "zookeeper.connect", "flag"));
    g_assert_cmpstr(config->zookeeper.connect, ==, "flag:2181");
    g_assert_cmpstr(config->zookeeper.root, ==, "/${as-is}");
    g_assert_cmpstr(config->zookeeper.config_root, ==, "/file");
    g_assert_null(config->api.listen[0]);
    assert_refused_in(LIST("ZKSIDE_HOLD=soon"), CONNECT, "ZKSIDE_HOLD: got \"soon\", expected *");
}

static void test_dev_refuses_a_file_that_names_a_zookeeper(void)
{
    write_file("z.yaml", CONNECT);
    ConfigSources sources = { "z.yaml", plain_environment,
                              LIST("--dev", "zookeeper.connect", "127.0.0.1:1"), true };
    g_autoptr(GError) error = NULL;
    g_assert_null(config_load(&sources, &error));
    g_assert_true(g_str_has_prefix(error->message, "z.yaml:1: zookeeper.connect: --dev runs"));

    write_file("z.yaml", "zone: a\n");
    g_autoptr(Config) config = config_load(&sources, NULL);
    g_assert_cmpstr(config->zookeeper.connect, ==, "127.0.0.1:1");
}

static void test_variables_alone_suffice_in_a_pod(void)
{
    g_autoptr(Config) config =
        must_load(NULL,
                  LIST("ZKSIDE_ZOOKEEPER_CONNECT=zk", "ZKSIDE_PORT=tcp://192.0.2.1:7181", "HOME=/h",
                       "ZKSIDE_SERVICE_HOST=192.0.2.1", "ZKSIDE_API_PORT=tcp://192.0.2.1:1",
                       "PORT=81", "ZKSIDE_SERVICES=[{name: a, port: '${PORT}'}]"),
                  NULL);
    g_assert_cmpstr(service(config, 0)->key, ==, "a-81");
    g_assert_cmpstr(service(config, 0)->origin, ==, "ZKSIDE_SERVICES:1");
}

static void test_systemd_and_xdg_choose_the_folders(void)
{
    write_file("z.yaml", CONNECT);
    g_autoptr(Config) unit = must_load(
        "z.yaml", LIST("STATE_DIRECTORY=/s:/other", "RUNTIME_DIRECTORY=/r", "XDG_STATE_HOME=/x"),
        NULL);
    g_autoptr(Config) user = must_load("z.yaml", LIST("XDG_STATE_HOME=/x"), NULL);
    g_assert_cmpstr(unit->state_dir, ==, "/s");
    g_assert_cmpstr(unit->api.socket, ==, "/r/api.sock");
    g_assert_cmpstr(user->api.socket, ==, "/x/zkside/api.sock");

    g_auto(GStrv) sockets = config_default_sockets(
        LIST("XDG_STATE_HOME=/x", "ZKSIDE_STATE_DIR=/s", "RUNTIME_DIRECTORY=/run/an-application"));
    g_assert_cmpstrv(sockets, LIST("/s/api.sock", "/run/zkside/api.sock", "/x/zkside/api.sock",
                                   "/var/lib/zkside/api.sock"));
}

static void test_variables_expand_in_values(void)
{
    write_file("z.yaml", SERVICE "  address: ${IP:-}\n  metadata:\n"
                                 "    ${A}: ${A}-${EMPTY:-b}-${UNSET:-c:d}-$${A}-$A-${EMPTY}$\n");
    g_autoptr(Config) config = must_load("z.yaml", LIST("HOME=/h", "A=${B}", "EMPTY="), NULL);
    g_assert_null(service(config, 0)->address);
    g_assert_cmpstrv(service(config, 0)->metadata, LIST("${A}", "${B}-b-c:d-${A}-$A-$"));
}

static void test_files_as_people_save_them_read_alike(void)
{
    static const char clean[] = SERVICE "  metadata: {v: 1.10, icon: 😀}\n"
                                        "  checks: [{http: /h, rise: 1}]\n";
    g_autoptr(Config) expected = load(clean);
    g_autoptr(GString) windows = g_string_new(clean);
    g_string_replace(windows, "\n", " \r\n", 0);
    g_string_prepend(windows, "\xef\xbb\xbf# note\r\n---\r\napi:\r\n");
    const char *const *variants = LIST(
        windows->str,
        "x-check: &quick {rise: 1, http: /other}\nx-base: &base {port: '80', name: b}\n" CONNECT
        "services:\n- <<: [*base, {port: 1}]\n  name: /a\n  metadata: {icon: 😀, v: '1.10'}\n"
        "  checks: {http: /h, <<: *quick}\n-\n...\n---\n",
        "{\n\t\"zookeeper\":{\"connect\":[\"zk\"]},\n\t\"zone\": null,\n\t\"services\": [{\n"
        "\t\t\"name\":\t\"a\",\"port\":80.0,\"metadata\":{\"v\":1.10,\"icon\":\"\\ud83d\\ude00\"},"
        "\"checks\":[{\"http\":\"\\/h\",\"rise\":1}]}]\n}\n\t\n");
    for (; *variants; variants++) {
        g_autoptr(Config) config = load(*variants);
        g_assert_cmpuint(config->services->len, ==, 1);
        g_assert_true(service_spec_equal(service(config, 0), service(expected, 0)));
    }

    size_t length = 0;
    g_autofree char *wide = g_convert(clean, -1, "UTF-16", "UTF-8", NULL, &length, NULL);
    write_bytes("z.yaml", wide, (gssize)length);
    g_autoptr(Config) config = must_load("z.yaml", plain_environment, NULL);
    g_assert_true(service_spec_equal(service(config, 0), service(expected, 0)));
}

/* Pairs of a file and the error that it gets. */
// NOLINTBEGIN(bugprone-suspicious-missing-comma)
static void assert_all_refused(const char *const *cases)
{
    for (; *cases; cases += 2)
        assert_refused(cases[0], cases[1]);
}

static void test_errors_say_where_what_and_what_would_do(void)
{
    // clang-format off
    assert_all_refused(LIST(
        "", "z.yaml: zookeeper.connect: got nothing, expected *--zookeeper",
        SERVICE "  checks:\n  - tcp: 1\n    interval: 5x\n",
        "z.yaml:7: services[0].checks[0].interval: got \"5x\", expected a duration such as \"5s\"",
        CONNECT "hold: 40\n", "z.yaml:2: hold: got \"40\", *add a unit*",
        CONNECT "hold: 2d\n", "*expected a duration from 0s to 1d",
        CONNECT "read_only: flase\n", "*got \"flase\", expected true or false",
        CONNECT "on_stop: stay\n", "*expected one of remove, drain, keep",
        CONNECT "zone: [a]\n", "*zone: got a list, expected text",
        CONNECT "zone: a\nzone: b\n", "z.yaml:3: zone: given twice, first on line 2*",
        CONNECT "zone: ${ZONE}\n", "z.yaml:2: zone: the variable ZONE is not set*",
        CONNECT "zone: ${ZONE:a}\n", "*expected ${NAME} or ${NAME:-default}*",
        CONNECT "zone: {{ zone }}\n", "z.yaml:2: *placeholder*",
        CONNECT "zone: \"a\\0b\"\n", "z.yaml:2: *NUL*",
        CONNECT "zone: z\xfcrich\n", "z.yaml:2: *save the file as UTF-8",
        CONNECT "api:\n\tlisten: 1\n", "z.yaml:3: *spaces, not tabs",
        "```yaml\n" CONNECT "```\n", "z.yaml:1: *remove the ``` lines*",
        "// mine\n{\n\"zone\": 1\n}\n", "*a comment starts with #",
        "zookeeper:\n  connect:\u00a0zk\n", "z.yaml:2: replace the no-break spaces*",
        "zookeeper:\n\u00a0\u00a0connect: zk\n", "z.yaml:2: replace the no-break spaces*",
        CONNECT "zone:\u00a0a\nhold: 1s\n", "*replace the no-break spaces*",
        CONNECT "---\nzone: a\n", "z.yaml:3: a second document*",
        "port: 1\nname: a\n---\nname: b\n", "z.yaml:1: got a service, *services_dir*",
        "- {name: a, port: 1}\n", "z.yaml:1: got a service, *services_dir*",
        CONNECT "address: 0.0.0.0\n", "*got \"0.0.0.0\", but callers cannot reach*",
        CONNECT "dns: {listen: 'example.test:53'}\n", "*dns.listen: *an IP address or localhost*",
        CONNECT "monitor: {listen: 7181}\n", "*api.listen has 127.0.0.1:7181 already*",
        CONNECT "state_dir: ~/state\n", "*write ${HOME}",
        CONNECT "services_dir: missing\n", "z.yaml:2: services_dir: *missing*",
        CONNECT "services:\n- name: a\n", "z.yaml:3: services[0].port: got nothing, *",
        CONNECT "services: [{name: a, port: 80x}]\n", "*got \"80x\", expected a port from 1 to*",
        CONNECT "services: [{name: \"a\\e[1m\", port: 1}]\n", "*got \"a\\x1b[1m\", but *",
        "zookeeper: {connect: 'a/x,b/x'}\n", "*the chroot once, after the last server",
        "zookeeper: {connect: 'zk://a'}\n", "*expected servers such as*",
        "zookeeper: {connect: 'a b'}\n", "*expected servers such as*",
        "zookeeper: {connect: a, root: /}\n", "*zookeeper.root: *below the top"));
    // clang-format on
}

static void test_an_unknown_key_gets_a_hint(void)
{
    // clang-format off
    assert_all_refused(LIST(
        "zookeper: {connect: a}\n", "z.yaml:1: zookeper: unknown key; did you mean \"zookeeper\"?",
        "zookeeper:\n  sessionTimeout: 1s\n", "z.yaml:2: zookeeper.sessionT*\"session_timeout\"?",
        "zookeeper:\n  connect-string: a\n", "*did you mean \"connect\"?",
        "zookeeper:\nconnect: a\n", "*did you mean \"zookeeper.connect\"?",
        SERVICE "  meta: {}\n", "*services[0].meta: *\"metadata\"?",
        CONNECT "log: {colour: on}\n", "*unknown key; expected one of level, format"));
    // clang-format on
}

static void test_errors_show_no_secret(void)
{
    write_file("two-lines", "hunter2\nhunter2\n");
    write_file("one-word", "hunter2\n");
    write_file("spaced", "hunter2 hunter2\n");
    // clang-format off
    assert_all_refused(LIST(
        "hunter2", "z.yaml:1: got text, expected a mapping*",
        CONNECT "api: {token: hunter2}\n", "*unknown key*",
        CONNECT "api: {token_file:hunter2}\n", "*api.token_file: *a colon and a space",
        CONNECT "api: {token_file: hunter2}\n", "*the name of a file, not the secret",
        CONNECT "api: {token_file: api.token}\n", "*cannot read /*/api.token: No such file*",
        CONNECT "api: {token_file: two-lines}\n", "*has several lines*",
        CONNECT "api: {token_file: spaced}\n", "*no spaces*",
        CONNECT "api: {token_file: one-word, read_token_file: one-word}\n", "*the same token*",
        CONNECT "zone: *hunter2\n", "*alias*",
        CONNECT "zone: !hunter2 a\n", "*tags*",
        "zookeeper: {connect: a, digest_file: one-word}\n", "*user:password",
        "zookeeper: {connect: a, sasl_file: one-word}\n", "*sasl_file: *user:password",
        "zookeeper: {connect: a, sasl_file: 'me:hunter2'}\n", "*the name of a file, not the secret",
        "zookeeper: {connect: a, ca_file: a}\n", "*zookeeper.tls: *ca_file would go unused*",
        "zookeeper: {connect: a, cert_file: a, key_file: a}\n", "*cert_file would go unused*",
        "zookeeper: {connect: a, tls: true, key_file: a}\n", "*cert_file: *both or neither",
        "zookeeper: {connect: a, kerberos: {principal: me}}\n", "*keytab; set both or neither",
        "zookeeper: {connect: a, kerberos: {principal: me, keytab: a.keytab}}\n", "*No such file*",
        "zookeeper: {connect: a, sasl_file: spaced, kerberos: {principal: me, keytab: spaced}}\n",
        "*one SASL identity*",
        "zookeeper: {connect: 'me:hunter2@zk'}\n", "*got \"...@zk\"*",
        SERVICE "  checks: [http: 'ftp://me:hunter2@h/?key=hunter2']\n", "*got \"...@h/?...\"*",
        SERVICE "  checks: [{http: /, headers: 'Key: hunter2'}]\n", "*got text, expected a map*",
        SERVICE "  checks: [{http: /, headers: [hunter2]}]\n", "*expected \"Name: value\"",
        SERVICE "  checks: [{http: /, headers: {Key:hunter2}}]\n", "*no valid name*",
        SERVICE "  checks: [{http: /, headers: {Key: \"hunter2\\nA: b\"}}]\n", "*line break*",
        SERVICE "  checks: [command: mysql -phunter2]\n", "*got text, expected a list*"));
    // clang-format on
    assert_refused_in(LIST("SECRET=hunter2"), CONNECT "hold: ${SECRET}\n", "*got \"${SECRET}\"*");
}

static void test_services_that_cannot_stand_together_are_refused(void)
{
    // clang-format off
    assert_all_refused(LIST(
        SERVICE "- {name: b, port: 1, key: a-80}\n", "z.yaml:5: key: \"a-80\" *at z.yaml:3*",
        SERVICE "- {name: a, port: 80, key: k}\n", "z.yaml:5: \"a\" on port 80 is already at*",
        SERVICE "- {name: a, port: 80, address: H}\naddress: h\n", "*with the same address*",
        SERVICE "- {name: a/b/c, port: 1}\n", "z.yaml:5: name: \"a/b/c\" is nested under \"a\"*",
        SERVICE "read_only: true\n", "z.yaml:5: read_only: *service at z.yaml:3*"));
    // clang-format on
    g_autoptr(Config) config = load(SERVICE "- {name: a, port: 80, address: h}\n"
                                            "- {name: ab/c, port: 80}\n- {name: ab/d, port: 80}\n");
    g_assert_cmpstr(service(config, 1)->key, ==, "a-h-80");
    g_assert_cmpstr(service(config, 2)->key, ==, "ab_c-80");

    g_autoptr(Config) trial =
        must_load("z.yaml", plain_environment, LIST("--read-only", "read_only", "true"));
    g_assert_true(trial->read_only);
}

// NOLINTEND(bugprone-suspicious-missing-comma)

static void test_an_api_off_loopback_needs_a_token(void)
{
    assert_refused(CONNECT "api: {listen: ['[::1]:1', '[::]:2']}\n", "*reach [::]:2, *token*");
    assert_refused_in(LIST("HOME=/h", "ZKSIDE_API_LISTEN=192.0.2.1:1"), CONNECT,
                      "ZKSIDE_API_LISTEN: *needs a token*");
}

static void test_the_proxys_keys_reach_their_settings(void)
{
    g_autoptr(Config) plain = load(CONNECT);
    g_assert_null(plain->proxy.listen[0]);
    g_assert_cmpuint(plain->proxy.retries, ==, 2);

    g_autoptr(Config) config = load(
        CONNECT "proxy:\n  listen: [localhost, '0.0.0.0:81']\n  retries: 0\n  access_log: yes\n"
                "  pass_through: ['*.Example.COM', A.example.org., localhost, 10.0.0.0/8, '::1']\n"
                "  allow_from: 172.17.0.0/16, ::1\n"
                "  ca_file: /ca\n  cert_file: /cert\n  key_file: /key\n"
                "  forward: [{listen: [82, 83], service: /team/Redis}]\n");
    const ProxyConfig *proxy = &config->proxy;
    g_assert_cmpstrv(proxy->listen, LIST("localhost:7180", "0.0.0.0:81"));
    g_assert_cmpuint(proxy->retries, ==, 0);
    g_assert_true(proxy->access_log);
    g_assert_cmpstrv(proxy->pass_through,
                     LIST(".example.com", "a.example.org", "localhost", "10.0.0.0/8", "::1"));
    g_assert_cmpstrv(proxy->allow_from, LIST("172.17.0.0/16", "::1"));
    g_assert_cmpstr(proxy->ca_file, ==, "/ca");
    g_assert_cmpstr(proxy->cert_file, ==, "/cert");
    g_assert_cmpstr(proxy->key_file, ==, "/key");
    g_assert_cmpstrv(proxy->forward,
                     LIST("127.0.0.1:82", "team/Redis", "127.0.0.1:83", "team/Redis"));
}

static void test_a_proxy_that_could_not_work_is_refused(void)
{
    assert_refused(CONNECT "proxy.listen: 0.0.0.0", "*proxy.listen: *proxy.allow_from*");
    assert_refused(CONNECT "proxy.listen: 7181", "*another listener has 127.0.0.1:7181*");
    assert_refused(CONNECT "proxy.retries: 11", "*proxy.retries: got \"11\"*");
    assert_refused(CONNECT "proxy.cert_file: c", "*proxy.key_file; set both or neither");
    assert_refused(CONNECT "proxy.allow_from: [10.0.0.0/33]", "*expected an address, or a subnet*");
    assert_refused(CONNECT "proxy.pass_through: [orders]", "*is a service");
    assert_refused(CONNECT "proxy.pass_through: [.service.zk]", "*is a service");
    assert_refused(CONNECT "proxy.pass_through: [a.example.com:443]", "*expected a host*");
    assert_refused(CONNECT "proxy.pass_through: [http://example.com]", "*expected a host*");
    assert_refused(CONNECT "proxy.forward: [{listen: 81}]", "*service: *the name of a service");
    assert_refused(CONNECT "proxy.forward: [{service: a}]", "*listen: *an address and a port*");
    assert_refused(CONNECT "proxy.forward: [{listen: 127.0.0.1, service: a}]", "*listen: *port*");
    assert_refused(CONNECT "proxy.forward: [{listen: 0.0.0.0:81, service: a}]", "*allow_from*");
    assert_refused(CONNECT "proxy: {listen: 81, forward: [{listen: 81, service: a}]}",
                   "*proxy.forward: another listener has*");
}

static void test_a_socket_path_must_fit(void)
{
    g_autofree char *name = g_strnfill(106, 's');
    g_autofree char *fits = g_strconcat(CONNECT "api.socket: /", name, NULL);
    g_autofree char *too_long = g_strconcat(fits, "s", NULL);
    g_autofree char *too_deep = g_strconcat(CONNECT "state_dir: /", name, NULL);
    config_unref(load(fits));
    assert_refused(too_long, "z.yaml:2: api.socket: *has 108 bytes*");
    assert_refused(too_deep, "*set api.socket to a shorter one");
}

static void test_services_dir_is_read_in_order_without_droppings(void)
{
    write_file("d/b.yml", "- {name: b, port: 1}\n- {name: c, port: 1}\n---\nname: d\nport: 1\n");
    write_file("d/c.YAML", "services:\n- name: e\n  port: 1\n  checks: [command: [bin/ok, ./x]]\n");
    write_file("d/empty.yaml", "# nothing yet\n");
    for (const char *const *junk = LIST("d/.b.yml", "d/b.yml~", "d/#b.yml#", "d/b.yml.dpkg-old",
                                        "d/folder.yaml/x.yaml", "d/README");
         *junk; junk++)
        write_file(*junk, "][");
    /* As Kubernetes mounts a ConfigMap. */
    write_file("d/..2027_01_01/a.yaml", "name: a\nport: 1\n");
    g_assert_no_errno(symlink("..2027_01_01", "d/..data"));
    g_assert_no_errno(symlink("..data/a.yaml", "d/a.yaml"));

    g_autoptr(Config) config = load(CONNECT "services_dir: d\n");
    g_assert_cmpuint(config->services->len, ==, 5);
    for (unsigned i = 0; i < 5; i++)
        g_assert_cmpint(service(config, i)->name[0], ==, 'a' + i);
    g_assert_true(g_str_has_suffix(service(config, 3)->origin, "/d/b.yml:4"));
    g_autofree char *program = g_canonicalize_filename("d/bin/ok", NULL);
    const CheckSpec *check = service(config, 4)->checks->pdata[0];
    g_assert_cmpstrv(check->command, LIST(program, "./x"));

    g_assert_no_errno(symlink("gone", "d/z.yaml"));
    assert_refused(CONNECT "services_dir: d\n", "*/d/z.yaml: cannot read it: No such file*");
}

static void test_limits_are_named(void)
{
    g_autoptr(GString) many = g_string_new(CONNECT "services:\n");
    for (int port = 1; port <= CONFIG_MAX_SERVICES; port++)
        g_string_append_printf(many, "- {name: a, port: %d}\n", port);
    config_unref(load(many->str));
    assert_refused(g_string_append(many, "- {name: b, port: 1}\n")->str, "*limit of 2000 serv*");

    g_autofree char *huge = g_strnfill(CONFIG_MAX_FILE_BYTES + 1, '[');
    assert_refused(huge, "z.yaml: *over the limit of 4 MiB");
    assert_refused(huge + 1, "z.yaml:1: *nested more than 32 deep");
}

static void test_aliases_and_variables_cannot_blow_up(void)
{
    g_autoptr(GString) laughs = g_string_new("x-0: &0 [a, a]\n");
    for (int i = 1; i < 60; i++)
        g_string_append_printf(laughs, "x-%d: &%d [*%d, *%d]\n", i, i, i - 1, i - 1);
    assert_refused(laughs->str, "*too many values*");
    assert_refused("x-a: &a [*a]\n", "z.yaml:1: this alias names no finished anchor*");

    g_autofree char *big = g_strnfill(100000, 'b');
    big[0] = 'B';
    big[1] = '=';
    g_autoptr(GString) repeated = g_string_new(CONNECT "zone: ");
    for (int i = 0; i < 1000; i++)
        g_string_append(repeated, "${B}");
    assert_refused_in(LIST(big), repeated->str, "*expand to more than 16 MiB");
}

static void test_a_reload_keeps_and_names_fixed_keys(void)
{
    g_autoptr(Config) running = load(CONNECT);
    g_autoptr(Config) fresh = load("zookeeper: {connect: zk/other}\nzone: a\nhold: 1s\naddress: h\n"
                                   "dns: {listen: 53}\ncatalog: {grace: 1s}\n");
    g_auto(GStrv) changed = config_keep_fixed_keys(fresh, running);
    g_assert_cmpstrv(changed, LIST("zookeeper.connect", "address", "dns.listen", "catalog.grace"));
    g_assert_cmpstr(fresh->zookeeper.chroot, ==, "");
    g_assert_null(fresh->address);
    g_assert_null(fresh->dns_listen[0]);
    g_assert_cmpint(fresh->catalog.grace, ==, 60000);
    g_assert_cmpstr(fresh->zone, ==, "a");
    g_assert_cmpint(fresh->hold, ==, 1000);
}

static void test_a_reload_never_leaves_an_open_listener_unguarded(void)
{
    write_file("token", "secret");
    g_autoptr(Config) running = load(CONNECT "api: {listen: '0.0.0.0:1', token_file: token}\n");
    g_autoptr(Config) fresh = load(CONNECT);
    g_auto(GStrv) changed = config_keep_fixed_keys(fresh, running);
    g_assert_cmpstrv(changed, LIST("api.listen", "api.token_file"));
    g_assert_cmpstr(fresh->api.token, ==, "secret");
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    add_test("/config/defaults", test_defaults);
    add_test("/config/every-key-reaches-its-setting", test_every_key_reaches_its_setting);
    add_test("/config/flags-beat-variables-which-beat-the-file",
             test_flags_beat_variables_which_beat_the_file);
    add_test("/config/variables-alone-suffice-in-a-pod", test_variables_alone_suffice_in_a_pod);
    add_test("/config/systemd-and-xdg-choose-the-folders", test_systemd_and_xdg_choose_the_folders);
    add_test("/config/variables-expand-in-values", test_variables_expand_in_values);
    add_test("/config/files-as-people-save-them-read-alike",
             test_files_as_people_save_them_read_alike);
    add_test("/config/errors-say-where-what-and-what-would-do",
             test_errors_say_where_what_and_what_would_do);
    add_test("/config/an-unknown-key-gets-a-hint", test_an_unknown_key_gets_a_hint);
    add_test("/config/errors-show-no-secret", test_errors_show_no_secret);
    add_test("/config/services-that-cannot-stand-together-are-refused",
             test_services_that_cannot_stand_together_are_refused);
    add_test("/config/an-api-off-loopback-needs-a-token", test_an_api_off_loopback_needs_a_token);
    add_test("/config/the-proxys-keys-reach-their-settings",
             test_the_proxys_keys_reach_their_settings);
    add_test("/config/a-proxy-that-could-not-work-is-refused",
             test_a_proxy_that_could_not_work_is_refused);
    add_test("/config/a-socket-path-must-fit", test_a_socket_path_must_fit);
    add_test("/config/services-dir-is-read-in-order-without-droppings",
             test_services_dir_is_read_in_order_without_droppings);
    add_test("/config/limits-are-named", test_limits_are_named);
    add_test("/config/aliases-and-variables-cannot-blow-up",
             test_aliases_and_variables_cannot_blow_up);
    add_test("/config/a-reload-keeps-and-names-fixed-keys",
             test_a_reload_keeps_and_names_fixed_keys);
    add_test("/config/a-reload-never-leaves-an-open-listener-unguarded",
             test_a_reload_never_leaves_an_open_listener_unguarded);
    add_test("/config/dev-refuses-a-file-that-names-a-zookeeper",
             test_dev_refuses_a_file_that_names_a_zookeeper);
    return g_test_run();
}
