/* The agent's keys. Each takes its value from a flag, else a variable, else the file, and only the
 * winner is read: a file may name a variable or a secret that an overriding caller lacks. */
#include <zkside/config.h>

#include <string.h>
#include <sys/un.h>
#include <zkside/base/duration.h>
#include <zkside/base/net.h>
#include <zkside/base/path.h>
#include <zkside/base/text.h>
#include <zkside/base/tls.h>

#include "places.h"
#include "readers.h"
#include "service_spec.h"

#define RELOADS 1U
#define SERVICES_VARIABLE "ZKSIDE_SERVICES"
#define MEMBER(member) KEY_MEMBER(Config, member)
#define CHOICES(...) .choices = ((const char *const[]){ __VA_ARGS__, NULL })

/* The rows that are referred to below. */
enum {
    KEY_CONNECT,
    KEY_RULES_ROOT,
    KEY_TLS,
    KEY_CERT,
    KEY_SASL,
    KEY_PRINCIPAL,
    KEY_READ_ONLY,
    KEY_STATE_DIR,
    KEY_API_LISTEN,
    KEY_SOCKET,
    KEY_TOKEN,
    KEY_READ_TOKEN,
    KEY_MONITOR_LISTEN,
    KEY_CONSUL_LISTEN,
    KEY_PROXY_LISTEN,
    KEY_FORWARD,
    KEY_PROXY_CERT,
    KEY_SERVICES_DIR,
    KEY_SERVICES
};

static const char *const watch_modes[] = { "all", "on-demand", NULL };

static const Key keys[] = {
    [KEY_CONNECT] = { "zookeeper.connect", read_connect, MEMBER(zookeeper.connect) },
    [KEY_RULES_ROOT] = { "zookeeper.rules_root", read_znode, MEMBER(zookeeper.rules_root) },
    [KEY_TLS] = { "zookeeper.tls", read_bool, MEMBER(zookeeper.tls) },
    [KEY_CERT] = { "zookeeper.cert_file", read_path, MEMBER(zookeeper.cert_file) },
    [KEY_SASL] = { "zookeeper.sasl_file", read_secret_path, MEMBER(zookeeper.sasl_file) },
    [KEY_PRINCIPAL] = { "zookeeper.kerberos.principal", read_text, MEMBER(zookeeper.principal),
                        .max = 1024 },
    [KEY_READ_ONLY] = { "read_only", read_bool, MEMBER(read_only) },
    [KEY_STATE_DIR] = { "state_dir", read_path, MEMBER(state_dir) },
    [KEY_API_LISTEN] = { "api.listen", read_listen, MEMBER(api.listen),
                         .fallback = CONFIG_DEFAULT_LISTEN, .min = 7181 },
    [KEY_SOCKET] = { "api.socket", read_path, MEMBER(api.socket) },
    [KEY_TOKEN] = { "api.token_file", read_token_file, MEMBER(api.token), .flags = RELOADS },
    [KEY_READ_TOKEN] = { "api.read_token_file", read_token_file, MEMBER(api.read_token),
                         .flags = RELOADS },
    [KEY_MONITOR_LISTEN] = { "monitor.listen", read_listen, MEMBER(monitor_listen),
                             .fallback = "off", .min = 7182 },
    [KEY_CONSUL_LISTEN] = { "consul.listen", read_listen, MEMBER(consul.listen), .fallback = "off",
                            .min = 8500 },
    [KEY_PROXY_LISTEN] = { "proxy.listen", read_listen, MEMBER(proxy.listen), .fallback = "off",
                           .min = 7180 },
    [KEY_FORWARD] = { "proxy.forward", read_forwards, MEMBER(proxy.forward) },
    [KEY_PROXY_CERT] = { "proxy.cert_file", read_path, MEMBER(proxy.cert_file) },
    [KEY_SERVICES_DIR] = { "services_dir", read_path, MEMBER(services_dir), .flags = RELOADS },
    [KEY_SERVICES] = { "services", .flags = RELOADS },
    { "zookeeper.root", read_znode, MEMBER(zookeeper.root), .fallback = "/services" },
    { "zookeeper.config_root", read_znode, MEMBER(zookeeper.config_root), .fallback = "/config" },
    { "zookeeper.session_timeout", read_duration, MEMBER(zookeeper.session_timeout),
      .fallback = "15s", .min = 100, .max = MINUTES(60) },
    { "zookeeper.digest_file", read_digest_file, MEMBER(zookeeper.digest) },
    { "zookeeper.ca_file", read_path, MEMBER(zookeeper.ca_file) },
    { "zookeeper.key_file", read_path, MEMBER(zookeeper.key_file) },
    { "zookeeper.kerberos.keytab", read_secret_path, MEMBER(zookeeper.keytab) },
    { "address", read_address, MEMBER(address) },
    { "zone", read_text, MEMBER(zone), .max = 255, .flags = RELOADS },
    { "prefer_zone", read_bool, MEMBER(prefer_zone), .flags = RELOADS },
    { "on_stop", read_choice, MEMBER(on_stop), CHOICES("remove", "drain", "keep"),
      .flags = RELOADS },
    { "hold", read_duration, MEMBER(hold), .fallback = "40s", .max = DAYS(1), .flags = RELOADS },
    { "dns.listen", read_listen, MEMBER(dns_listen), .fallback = "off", .min = 7153 },
    { "consul.datacenter", read_text, MEMBER(consul.datacenter), .fallback = "dc1", .max = 64 },
    { "proxy.retries", read_count, MEMBER(proxy.retries), .fallback = "2", .max = 10,
      .flags = RELOADS },
    { "proxy.pass_through", read_host_patterns, MEMBER(proxy.pass_through), .flags = RELOADS },
    { "proxy.allow_from", read_subnets, MEMBER(proxy.allow_from), .flags = RELOADS },
    { "proxy.ca_file", read_path, MEMBER(proxy.ca_file) },
    { "proxy.key_file", read_path, MEMBER(proxy.key_file) },
    { "proxy.access_log", read_bool, MEMBER(proxy.access_log), .flags = RELOADS },
    { "catalog.watch", read_choice, MEMBER(catalog.watch), .choices = watch_modes },
    { "catalog.grace", read_duration, MEMBER(catalog.grace), .fallback = "60s", .max = DAYS(1) },
    { "catalog.idle", read_duration, MEMBER(catalog.idle), .fallback = "10m", .min = SECONDS(1),
      .max = DAYS(7) },
    { "log.level", read_choice, MEMBER(log.level), .fallback = "info",
      CHOICES("error", "warning", "info", "debug"), .flags = RELOADS },
    { "log.format", read_choice, MEMBER(log.format), CHOICES("text", "json"), .flags = RELOADS },
    { 0 },
};

const char *watch_mode_name(WatchMode mode)
{
    return watch_modes[mode];
}

static void config_clear(void *data)
{
    Config *config = data;
    keys_clear(keys, config);
    g_free(config->file);
    g_free(config->zookeeper.chroot);
    g_free(config->zookeeper.sasl_user);
    g_clear_pointer(&config->services, g_ptr_array_unref);
}

Config *config_ref(Config *config)
{
    return g_atomic_rc_box_acquire(config);
}

void config_unref(Config *config)
{
    if (config)
        g_atomic_rc_box_release_full(config, config_clear);
}

/* The value that counts for each key, and the sources that those values point into. */
typedef struct {
    const char *const *environment;
    GPtrArray *sources;
    Value top;
    Value values[G_N_ELEMENTS(keys)];
} Settings;

static Source *keep_source(Settings *settings, Source *source)
{
    if (source)
        g_ptr_array_add(settings->sources, source);
    return source;
}

/* Whether it is a service or a list of them, as a file in services_dir is. */
static bool looks_like_services(const Value *top)
{
    Value first = value_is(top, NODE_LIST) && value_count(top) ? value_child(top, 0) : *top;
    for (unsigned i = 0; i < value_count(&first); i++)
        if (g_strcmp0(value_child(&first, i).key, "name") == 0)
            return true;
    return false;
}

static bool gather_file(Settings *settings, const char *path, GError **error)
{
    Source *source =
        keep_source(settings, path ? source_from_file(path, settings->environment, error)
                                   : source_from_text("configuration", ""));
    if (!source)
        return false;
    unsigned parts = path ? source->document->roots->len : 0;
    settings->top = parts ? value_root(source, 0) : (Value){ .source = source };
    if (looks_like_services(&settings->top))
        return value_fail(&settings->top, error,
                          "got a service, expected the agent's settings; put it under "
                          "\"services:\", or name the file whose services_dir holds this one");
    if (parts > 1) {
        Value second = value_root(source, 1);
        return value_fail(&second, error, "a second document starts here; remove its \"---\" line");
    }
    return keys_match(keys, &settings->top, settings->values, error);
}

static void override(Settings *settings, size_t key, const char *origin, const char *text)
{
    settings->values[key] = value_root(keep_source(settings, source_from_text(origin, text)), 0);
}

/* Only the names of keys are looked for, so what Kubernetes injects for a Service called zkside
 * (ZKSIDE_PORT, ZKSIDE_SERVICE_HOST) does no harm. */
static void gather_overrides(Settings *settings, const char *const *flags)
{
    for (size_t i = 0; keys[i].name; i++) {
        g_autofree char *upper = g_strdelimit(g_ascii_strup(keys[i].name, -1), ".", '_');
        g_autofree char *variable = g_strconcat("ZKSIDE_", upper, NULL);
        const char *text = environment_get(settings->environment, variable);
        if (text && i != KEY_SERVICES)
            override(settings, i, variable, text);
        for (const char *const *flag = flags; flag && *flag; flag += 3)
            if (g_str_equal(flag[1], keys[i].name))
                override(settings, i, flag[0], flag[2]);
    }
}

static bool read_services(Config *config, Settings *settings, GError **error)
{
    const char *text = environment_get(settings->environment, SERVICES_VARIABLE);
    if (text) {
        Source *source =
            keep_source(settings, source_from_yaml(SERVICES_VARIABLE, text, strlen(text),
                                                   settings->environment, error));
        if (!source || !service_list_read_source(config->services, source, error))
            return false;
    } else if (!service_list_read(config->services, &settings->values[KEY_SERVICES], error)) {
        return false;
    }
    if (config->services_dir &&
        !service_list_read_dir(config->services, config->services_dir,
                               &settings->values[KEY_SERVICES_DIR], settings->environment, error))
        return false;

    /* A file that says both contradicts itself. A flag or a variable is someone trying the file
     * out, and there the services are just left unregistered. */
    const Value *read_only = &settings->values[KEY_READ_ONLY];
    if (config->read_only && config->services->len && read_only->parent)
        return value_fail(read_only, error,
                          "a read-only agent cannot register the service at %s; remove either",
                          ((const ServiceSpec *)config->services->pdata[0])->origin);
    return service_list_check(config->services, config->address, error);
}

static void settle_address(Config *config, bool dev)
{
    if (config->address) {
        config->address_reason = "`address` is set to it";
    } else if (dev) {
        config->address = g_strdup("127.0.0.1");
        config->address_reason = "--dev uses loopback unless `address` is set";
    }
}

static bool settle_zookeeper(ZooKeeperConfig *zookeeper, const Value *connect, GError **error)
{
    if (!zookeeper->connect)
        return value_expected(connect, error,
                              "ZooKeeper's servers, such as \"zk1:2181,zk2:2181\"; set this key, "
                              "ZKSIDE_ZOOKEEPER_CONNECT or --zookeeper");
    char *chroot = strchrnul(zookeeper->connect, '/');
    zookeeper->chroot = g_strdup(chroot);
    *chroot = '\0';
    return true;
}

static bool check_tls(const ZooKeeperConfig *zookeeper, const Value *values, GError **error)
{
    if (!zookeeper->cert_file != !zookeeper->key_file)
        return value_fail(&values[KEY_CERT], error,
                          "goes together with zookeeper.key_file, which may name the same file; "
                          "set both or neither");
    if (zookeeper->tls) {
        g_autofree char *failure = tls_check_files(
            &(TlsFiles){ zookeeper->ca_file, zookeeper->cert_file, zookeeper->key_file });
        return !failure || value_fail(&values[KEY_TLS], error, "%s", failure);
    }
    return (!zookeeper->ca_file && !zookeeper->cert_file) ||
           value_fail(&values[KEY_TLS], error,
                      "is not true, so zookeeper.%s would go unused; set \"tls: true\", or remove "
                      "that key",
                      zookeeper->ca_file ? "ca_file" : "cert_file");
}

static bool settle_sasl(ZooKeeperConfig *zookeeper, const Value *values, GError **error)
{
    if (!zookeeper->principal != !zookeeper->keytab)
        return value_fail(&values[KEY_PRINCIPAL], error,
                          "goes together with zookeeper.kerberos.keytab; set both or neither");
    if (!zookeeper->sasl_file) {
        zookeeper->sasl_user = g_strdup(zookeeper->principal);
        return true;
    }
    if (zookeeper->principal)
        return value_fail(&values[KEY_SASL], error,
                          "a session has one SASL identity; remove either this key or "
                          "zookeeper.kerberos");
    g_autoptr(GError) problem = NULL;
    g_autofree char *credentials = config_read_credentials(zookeeper->sasl_file, &problem);
    if (!credentials)
        return value_fail(&values[KEY_SASL], error, "%s", problem->message);
    zookeeper->sasl_user = g_strndup(credentials, strcspn(credentials, ":"));
    return true;
}

/* Spring would read the rules as services if they lay in the registry. Where even the default does,
 * as with the root /zkside, the agent runs without rules. */
static bool settle_rules_root(ZooKeeperConfig *zookeeper, const Value *value, GError **error)
{
    if (!zookeeper->rules_root) {
        g_autofree char *fallback = g_strconcat("/zkside", zookeeper->root, NULL);
        if (!path_is_under(fallback, zookeeper->root))
            zookeeper->rules_root = g_steal_pointer(&fallback);
        return true;
    }
    return (!path_is_under(zookeeper->rules_root, zookeeper->root) &&
            !path_is_under(zookeeper->root, zookeeper->rules_root)) ||
           value_fail(value, error,
                      "overlaps zookeeper.root, where Spring would read rules as services; choose "
                      "a path beside it, such as /zkside%s",
                      zookeeper->root);
}

static bool settle_places(Config *config, const Settings *settings, GError **error)
{
    const size_t max_bytes = sizeof((struct sockaddr_un){ 0 }.sun_path) - 1;
    if (!config->state_dir)
        config->state_dir = places_state_dir(settings->environment);
    if (!config->api.socket)
        config->api.socket = places_socket(settings->environment, config->state_dir);
    if (strlen(config->api.socket) <= max_bytes)
        return true;
    return value_fail(&settings->values[KEY_SOCKET], error,
                      "%s has %zu bytes, and a socket's path may have %zu; set api.socket to a "
                      "shorter one",
                      config->api.socket, strlen(config->api.socket), max_bytes);
}

static bool is_loopback_endpoint(const char *endpoint)
{
    g_autofree char *host = NULL;
    uint16_t port = 0;
    return net_split(endpoint, 0, &host, &port) && net_is_loopback_host(host);
}

/* One of these API listeners that other hosts could use without a token, or NULL. */
static const char *find_unguarded_listener(const Config *config, char **endpoints)
{
    if (config->api.token || config->api.read_token)
        return NULL;
    for (char **endpoint = endpoints; *endpoint; endpoint++) {
        if (!is_loopback_endpoint(*endpoint))
            return *endpoint;
    }
    return NULL;
}

/* Fails if one of the `taken` endpoints, or a listener of our own API or of DNS, is the same. */
static bool take_endpoint(const Config *config, GPtrArray *taken, char *endpoint,
                          const Value *value, GError **error)
{
    if (g_ptr_array_find_with_equal_func(taken, endpoint, g_str_equal, NULL) ||
        g_strv_contains((const char *const *)config->api.listen, endpoint) ||
        g_strv_contains((const char *const *)config->monitor_listen, endpoint) ||
        g_strv_contains((const char *const *)config->dns_listen, endpoint))
        return value_fail(value, error, "another listener has %s already; give it another port",
                          endpoint);
    g_ptr_array_add(taken, endpoint);
    return true;
}

static bool check_proxy_listener(const Config *config, GPtrArray *taken, char *endpoint,
                                 const Value *value, GError **error)
{
    if (!is_loopback_endpoint(endpoint) && !(config->proxy.allow_from && *config->proxy.allow_from))
        return value_fail(value, error,
                          "other hosts could call services through %s; name those that may in "
                          "proxy.allow_from, or listen on 127.0.0.1",
                          endpoint);
    return take_endpoint(config, taken, endpoint, value, error);
}

static bool check_listeners(const Config *config, const Value *values, GError **error)
{
    const ProxyConfig *proxy = &config->proxy;
    g_autoptr(GPtrArray) taken = g_ptr_array_new();
    for (char **endpoint = config->consul.listen; *endpoint; endpoint++)
        if (!take_endpoint(config, taken, *endpoint, &values[KEY_CONSUL_LISTEN], error))
            return false;
    for (char **endpoint = proxy->listen; *endpoint; endpoint++)
        if (!check_proxy_listener(config, taken, *endpoint, &values[KEY_PROXY_LISTEN], error))
            return false;
    for (char **pair = proxy->forward; pair && *pair; pair += 2)
        if (!check_proxy_listener(config, taken, pair[0], &values[KEY_FORWARD], error))
            return false;
    return !proxy->cert_file == !proxy->key_file ||
           value_fail(&values[KEY_PROXY_CERT], error,
                      "goes together with proxy.key_file; set both or neither");
}

static bool check_access(const Config *config, const Value *values, GError **error)
{
    const char *own = find_unguarded_listener(config, config->api.listen);
    const char *unguarded = own ? own : find_unguarded_listener(config, config->consul.listen);
    if (unguarded)
        return value_fail(&values[own ? KEY_API_LISTEN : KEY_CONSUL_LISTEN], error,
                          "other hosts could reach %s, so it needs a token; set api.token_file "
                          "or api.read_token_file, or listen on 127.0.0.1",
                          unguarded);
    if (config->api.token && g_strcmp0(config->api.token, config->api.read_token) == 0)
        return value_fail(&values[KEY_READ_TOKEN], error,
                          "holds the same token as api.token_file, so readers could write; give "
                          "it another");
    for (char **endpoint = config->monitor_listen; *endpoint; endpoint++)
        if (g_strv_contains((const char *const *)config->api.listen, *endpoint))
            return value_fail(&values[KEY_MONITOR_LISTEN], error,
                              "api.listen has %s already; give it another port", *endpoint);
    return true;
}

Config *config_load(const ConfigSources *sources, GError **error)
{
    g_autoptr(GPtrArray) kept = g_ptr_array_new_with_free_func((GDestroyNotify)source_free);
    Settings settings = { .environment = sources->environment, .sources = kept };
    if (!gather_file(&settings, sources->file, error))
        return NULL;
    if (sources->dev && value_is_set(&settings.values[KEY_CONNECT])) {
        value_fail(&settings.values[KEY_CONNECT], error,
                   "--dev runs its own private ZooKeeper; drop either --dev or this key");
        return NULL;
    }
    gather_overrides(&settings, sources->flags);

    g_autoptr(Config) config = g_atomic_rc_box_new0(Config);
    config->file = g_strdup(sources->file);
    config->services = service_list_new();
    if (!keys_read(keys, settings.values, config, error))
        return NULL;
    settle_address(config, sources->dev);
    if (!read_services(config, &settings, error) ||
        !settle_zookeeper(&config->zookeeper, &settings.values[KEY_CONNECT], error) ||
        !check_tls(&config->zookeeper, settings.values, error) ||
        !settle_sasl(&config->zookeeper, settings.values, error) ||
        !settle_rules_root(&config->zookeeper, &settings.values[KEY_RULES_ROOT], error) ||
        !settle_places(config, &settings, error) || !check_access(config, settings.values, error) ||
        !check_listeners(config, settings.values, error))
        return NULL;
    return g_steal_pointer(&config);
}

char **config_keep_fixed_keys(Config *fresh, const Config *running)
{
    g_autoptr(GStrvBuilder) changed = g_strv_builder_new();
    bool chroot_changed = !g_str_equal(fresh->zookeeper.chroot, running->zookeeper.chroot);
    bool user_changed = fresh->zookeeper.sasl_file &&
                        g_strcmp0(fresh->zookeeper.sasl_user, running->zookeeper.sasl_user) != 0;
    text_replace(&fresh->zookeeper.chroot, g_strdup(running->zookeeper.chroot));
    text_replace(&fresh->zookeeper.sasl_user, g_strdup(running->zookeeper.sasl_user));

    for (size_t i = 0; keys[i].name; i++) {
        bool differs = !key_equal(&keys[i], fresh, running) ||
                       (i == KEY_CONNECT && chroot_changed) || (i == KEY_SASL && user_changed);
        if (differs && !(keys[i].flags & RELOADS)) {
            key_copy(&keys[i], fresh, running);
            g_strv_builder_add(changed, keys[i].name);
        }
    }
    /* The old listener stays open until a restart, and so its tokens must stay too. */
    if (find_unguarded_listener(fresh, fresh->api.listen) ||
        find_unguarded_listener(fresh, fresh->consul.listen)) {
        key_copy(&keys[KEY_TOKEN], fresh, running);
        key_copy(&keys[KEY_READ_TOKEN], fresh, running);
        g_strv_builder_add(changed, keys[running->api.token ? KEY_TOKEN : KEY_READ_TOKEN].name);
    }
    return g_strv_builder_end(changed);
}
