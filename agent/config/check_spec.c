#include "check_spec.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>
#include <zkside/base/duration.h>
#include <zkside/base/net.h>

#include "readers.h"

#define MAX_ARGUMENTS 256
#define MAX_TEXT_BYTES 4096

/* A key's flags are the kinds of check that take it. */
#define KIND(kind) (1U << (kind))
#define OVER_HTTP (KIND(CHECK_HTTP) | KIND(CHECK_GRPC))
#define PROBED (~KIND(CHECK_TTL))

static bool read_tcp(const Value *value, const Key *key, void *slot, GError **error)
{
    static const char expected[] = "a port, or host:port";
    CheckSpec *check = slot;
    g_autofree char *text = value_word(value, expected, error);
    if (!text)
        return false;
    if (!strchr(text, ':') && !g_ascii_isalpha(*text))
        return read_port(value, key, &check->port, error);
    return endpoint_split(text, 0, &check->host, &check->port) ||
           value_expected(value, error, expected);
}

static bool read_command(const Value *value, G_GNUC_UNUSED const Key *key, void *slot,
                         GError **error)
{
    unsigned count = value_count(value);
    if (!value_is(value, NODE_LIST) || count == 0)
        return value_expected_quietly(
            value, error,
            "a list such as [/usr/bin/test, -e, /run/ready]; for a shell, [sh, -c, \"...\"]");
    if (count > MAX_ARGUMENTS)
        return value_fail(value, error, "got %u arguments, expected at most %d", count,
                          MAX_ARGUMENTS);

    char **command = g_new0(char *, count + 1);
    *(char ***)slot = command;
    for (unsigned i = 0; i < count; i++) {
        Value item = value_child(value, i);
        const char *text =
            value_is(&item, NODE_NULL) ? item.node->text : value_text(&item, "an argument", error);
        if (!text)
            return false;
        bool is_relative_program = i == 0 && text[0] != '/' && strchr(text, '/');
        command[i] = is_relative_program ? g_canonicalize_filename(text, value->source->dir)
                                         : g_strdup(text);
    }
    return *command[0] || value_fail(value, error, "the program's name is empty");
}

static bool read_pem_file(const Value *value, const Key *key, void *slot, GError **error)
{
    if (!read_path(value, key, slot, error))
        return false;
    const char *path = *(char **)slot;
    if (!path)
        return true;
    /* A request is read on the loop, and again at each start, so its file is left to the probe. */
    if (source_is_request(value->source))
        return value->node->text[0] == '/' || value_expected(value, error, "an absolute path");
    if (access(path, R_OK) != 0)
        return value_fail(value, error, "cannot read %s: %s", path, g_strerror(errno));
    return g_file_test(path, G_FILE_TEST_IS_REGULAR) || value_expected(value, error, "a PEM file");
}

/* A request must not make the agent prove an identity to a server of the caller's choice. */
static bool read_identity_file(const Value *value, const Key *key, void *slot, GError **error)
{
    if (source_is_request(value->source))
        return value_fail(value, error,
                          "a client certificate is allowed only in the agent's own files; put the "
                          "service in services_dir");
    return read_pem_file(value, key, slot, error);
}

/* The first rows are the kinds, in the order of CheckKind. */
enum {
    KEY_HOST = CHECK_KIND_COUNT,
    KEY_PORT,
    KEY_TLS,
    KEY_CA_FILE,
    KEY_CERT_FILE,
    KEY_KEY_FILE,
    KEY_SERVER_NAME
};

#define MEMBER(member) KEY_MEMBER(CheckSpec, member)
#define TIME .min = 10, .max = DAYS(7)

static const Key keys[] = {
    [CHECK_HTTP] = { "http", check_read_http, .flags = KIND(CHECK_HTTP) },
    [CHECK_TCP] = { "tcp", read_tcp, .flags = KIND(CHECK_TCP) },
    [CHECK_GRPC] = { "grpc", read_text, MEMBER(grpc_service), .max = MAX_TEXT_BYTES,
                     .flags = KIND(CHECK_GRPC) },
    [CHECK_COMMAND] = { "command", read_command, MEMBER(command), .flags = KIND(CHECK_COMMAND) },
    [CHECK_TTL] = { "ttl", read_duration, MEMBER(ttl), TIME, .flags = KIND(CHECK_TTL) },
    [KEY_HOST] = { "host", read_host, MEMBER(host), .flags = OVER_HTTP },
    [KEY_PORT] = { "port", read_port, MEMBER(port), .flags = OVER_HTTP },
    [KEY_TLS] = { "tls", read_bool, MEMBER(tls), .flags = OVER_HTTP },
    [KEY_CA_FILE] = { "ca_file", read_pem_file, MEMBER(ca_file), .flags = OVER_HTTP },
    [KEY_CERT_FILE] = { "cert_file", read_identity_file, MEMBER(cert_file), .flags = OVER_HTTP },
    [KEY_KEY_FILE] = { "key_file", read_identity_file, MEMBER(key_file), .flags = OVER_HTTP },
    [KEY_SERVER_NAME] = { "server_name", read_host, MEMBER(server_name), .flags = OVER_HTTP },
    { "headers", check_read_headers, MEMBER(headers), .flags = KIND(CHECK_HTTP) },
    { "status", check_read_statuses, .offset = offsetof(CheckSpec, statuses), .fallback = "2xx",
      .flags = KIND(CHECK_HTTP) },
    { "body_contains", read_text, MEMBER(body_contains), .max = MAX_TEXT_BYTES,
      .flags = KIND(CHECK_HTTP) },
    { "interval", read_duration, MEMBER(interval), .fallback = "3s", TIME, .flags = PROBED },
    { "timeout", read_duration, MEMBER(timeout), .fallback = "3s", TIME, .flags = PROBED },
    { "rise", read_count, MEMBER(rise), .fallback = "2", .min = 1, .max = 1000, .flags = PROBED },
    { "fall", read_count, MEMBER(fall), .fallback = "3", .min = 1, .max = 1000, .flags = PROBED },
    { 0 },
};

const char *check_kind_name(CheckKind kind)
{
    return keys[kind].name;
}

void check_spec_free(CheckSpec *check)
{
    keys_clear(keys, check);
    g_clear_pointer(&check->statuses, g_array_unref);
    g_free(check->path);
    g_free(check->credentials);
    g_free(check);
}

static bool fail_for_no_kind(const Value *value, GError **error)
{
    g_autoptr(GString) names = g_string_new(keys[0].name);
    for (size_t i = 1; i < CHECK_KIND_COUNT; i++)
        g_string_append_printf(names, i + 1 < CHECK_KIND_COUNT ? ", %s" : " or %s", keys[i].name);
    return value_fail(value, error, "expected one of the keys %s", names->str);
}

static bool find_kind(const Value *value, const Value *found, CheckKind *kind, GError **error)
{
    const Value *chosen = NULL;
    for (CheckKind candidate = 0; candidate < CHECK_KIND_COUNT; candidate++) {
        if (!found[candidate].node)
            continue;
        if (chosen)
            return value_fail(&found[candidate], error,
                              "this check is already \"%s\"; start another with \"- \"",
                              chosen->key);
        chosen = &found[candidate];
        *kind = candidate;
    }
    if (!chosen)
        return fail_for_no_kind(value, error);
    if (*kind == CHECK_COMMAND && source_is_request(value->source))
        return value_fail(chosen, error,
                          "a command check is allowed only in the agent's own files; put the "
                          "service in services_dir, or use a ttl check");
    return true;
}

static bool is_part_of_url(size_t key)
{
    return key == KEY_HOST || key == KEY_PORT || key == KEY_TLS;
}

/* `found` has one value for each key. */
static bool read_keys(CheckSpec *check, const Value *found, GError **error)
{
    bool has_url = false;
    for (size_t i = 0; keys[i].name; i++) {
        if (value_is_set(&found[i]) && !(keys[i].flags & KIND(check->kind)))
            return value_fail(&found[i], error, "does not apply to a \"%s\" check; remove it",
                              check_kind_name(check->kind));
        if (value_is_set(&found[i]) && has_url && is_part_of_url(i))
            return value_fail(&found[i], error, "the URL says this already; remove one of them");
        if (!key_read(&keys[i], &found[i], check, error))
            return false;
        if (i == CHECK_HTTP)
            has_url = check->host != NULL;
    }
    return true;
}

static bool check_tls_keys(const CheckSpec *check, const Value *found, GError **error)
{
    for (size_t i = KEY_CA_FILE; !check->tls && i <= KEY_SERVER_NAME; i++)
        if (*(char *const *)((const char *)check + keys[i].offset))
            return value_fail(&found[i], error,
                              "this check does not use TLS; set \"secure: true\" on the service or "
                              "\"tls: true\" here, or give an https:// URL");
    if (check->cert_file && !check->key_file)
        return value_fail(&found[KEY_CERT_FILE], error, "needs \"key_file\" too");
    if (check->key_file && !check->cert_file)
        return value_fail(&found[KEY_KEY_FILE], error, "needs \"cert_file\" too");
    return true;
}

static bool check_is_whole(const CheckSpec *check, const Value *found, GError **error)
{
    if ((check->kind == CHECK_HTTP && !check->path) ||
        (check->kind == CHECK_COMMAND && !check->command) ||
        (check->kind == CHECK_TTL && !check->ttl))
        return value_fail(&found[check->kind], error, "needs a value, as in %s",
                          "\"http: /health\", \"command: [/bin/true]\" or \"ttl: 10s\"");
    return check_tls_keys(check, found, error);
}

static CheckSpec *check_spec_new(CheckKind kind, const ServiceSpec *service)
{
    CheckSpec *check = g_new0(CheckSpec, 1);
    check->kind = kind;
    check->port = service->port;
    check->tls = service->secure && (KIND(kind) & OVER_HTTP);
    check->grpc_service = kind == CHECK_GRPC ? g_strdup("") : NULL;
    return check;
}

CheckSpec *check_spec_read(const Value *value, const ServiceSpec *service, GError **error)
{
    Value found[G_N_ELEMENTS(keys)];
    CheckKind kind = CHECK_TCP;
    if (!keys_match(keys, value, found, error) || !find_kind(value, found, &kind, error))
        return NULL;
    g_autoptr(CheckSpec) check = check_spec_new(kind, service);
    if (!read_keys(check, found, error) || !check_is_whole(check, found, error))
        return NULL;
    return g_steal_pointer(&check);
}

CheckSpec *check_spec_implicit(const ServiceSpec *service)
{
    static const Value nothing[G_N_ELEMENTS(keys)];
    CheckSpec *check = check_spec_new(CHECK_TCP, service);
    check->implicit = true;
    read_keys(check, nothing, NULL);
    return check;
}

static bool statuses_equal(const GArray *a, const GArray *b)
{
    if (!a || !b)
        return a == b;
    return a->len == b->len && memcmp(a->data, b->data, a->len * sizeof(StatusRange)) == 0;
}

bool check_spec_equal(const CheckSpec *a, const CheckSpec *b)
{
    return a->kind == b->kind && a->implicit == b->implicit && keys_equal(keys, a, b) &&
           g_strcmp0(a->path, b->path) == 0 && g_strcmp0(a->credentials, b->credentials) == 0 &&
           statuses_equal(a->statuses, b->statuses);
}

/* Adds the key's member if it is one that needs no reader of its own. */
static void add_plain_key(cJSON *json, const Key *key, const CheckSpec *check)
{
    const void *member = (const char *)check + key->offset;
    if (key->storage == STORAGE_STRING && *(char *const *)member)
        json_add_string(json, key->name, *(char *const *)member);
    else if (key->read == read_duration)
        json_add_duration(json, key->name, *(const int64_t *)member);
    else if (key->read == read_count)
        cJSON_AddNumberToObject(json, key->name, *(const unsigned *)member);
    else if (key->read == read_port)
        cJSON_AddNumberToObject(json, key->name, *(const uint16_t *)member);
    else if (key->read == read_bool)
        cJSON_AddBoolToObject(json, key->name, *(const bool *)member);
}

cJSON *check_spec_to_json(const CheckSpec *check)
{
    cJSON *json = cJSON_CreateObject();
    if (check->kind == CHECK_HTTP) {
        check_http_to_json(check, json);
    } else if (check->kind == CHECK_TCP) {
        g_autofree char *target =
            check->host ? net_join(check->host, check->port) : g_strdup_printf("%u", check->port);
        json_add_string(json, "tcp", target);
    } else if (check->kind == CHECK_COMMAND) {
        json_add_strings(json, "command", (const char *const *)check->command);
    }
    bool has_url = check->path && check->host;
    for (size_t i = 0; keys[i].name; i++)
        if ((keys[i].flags & KIND(check->kind)) && !(has_url && is_part_of_url(i)))
            add_plain_key(json, &keys[i], check);
    return json;
}
