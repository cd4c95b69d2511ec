#include <errno.h>
#include <string.h>
#include <unistd.h>
#include <zkside/base/net.h>
#include <zkside/config.h>
#include <zkside/instance.h>

#include "readers.h"

#define ZOOKEEPER_PORT 2181
#define MAX_SERVERS 64
#define MAX_LISTENERS 16
#define MAX_SECRET_BYTES 4096
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define CONNECT_EXPECTED "servers such as \"zk1:2181,zk2:2181\", and then /chroot if there is one"
#define ZNODE_EXPECTED "a path in ZooKeeper such as \"/services\""

/* With one leading slash and no trailing one, so "" for the top. The caller frees it. */
static char *tidy_znode(const Value *value, const char *typed, GError **error)
{
    g_autofree char *path = g_strdup(*typed == '/' ? typed + 1 : typed);
    if (g_str_has_suffix(path, "/"))
        path[strlen(path) - 1] = '\0';
    g_autoptr(GError) rule = NULL;
    if (*path && !instance_check_lookup_name(path, &rule)) {
        value_breaks(value, error, rule);
        return NULL;
    }
    return g_strconcat(*path ? "/" : "", path, NULL);
}

bool read_znode(const Value *value, G_GNUC_UNUSED const Key *key, void *slot, GError **error)
{
    g_autofree char *word = value_word(value, ZNODE_EXPECTED, error);
    if (!word || !*word)
        return word != NULL;
    g_autofree char *path = tidy_znode(value, word, error);
    if (!path)
        return false;
    if (!*path)
        return value_expected(value, error, ZNODE_EXPECTED ", below the top");
    return slot_take_string(slot, g_steal_pointer(&path));
}

typedef struct {
    GString *text;
    unsigned servers;
    bool has_chroot;
} Connect;

static bool add_server(const Value *value, const char *part, void *data, GError **error)
{
    Connect *connect = data;
    if (connect->has_chroot)
        return value_expected(value, error, "the chroot once, after the last server");
    if (++connect->servers > MAX_SERVERS)
        return value_expected(value, error, "at most %d servers", MAX_SERVERS);

    const char *slash = strchr(part, '/');
    g_autofree char *server = g_strchomp(g_strndup(part, strcspn(part, "/")));
    g_autofree char *host = NULL;
    uint16_t port = 0;
    if (strstr(part, "://") || text_is_digits(server) ||
        !endpoint_split(server, ZOOKEEPER_PORT, &host, &port))
        return value_expected(value, error, CONNECT_EXPECTED);
    g_autofree char *chroot = tidy_znode(value, slash ? slash : "", error);
    if (!chroot)
        return false;

    g_autofree char *endpoint = net_join(host, port);
    g_string_append_printf(connect->text, "%s%s%s", connect->servers > 1 ? "," : "", endpoint,
                           chroot);
    connect->has_chroot = *chroot != '\0';
    return true;
}

bool read_connect(const Value *value, G_GNUC_UNUSED const Key *key, void *slot, GError **error)
{
    g_autoptr(GString) text = g_string_new(NULL);
    Connect connect = { .text = text };
    if (!value_each_part(value, CONNECT_EXPECTED, add_server, &connect, error))
        return false;
    return !text->len || slot_take_string(slot, g_strdup(text->str));
}

typedef struct {
    GPtrArray *endpoints;
    uint16_t default_port;
    char *expected;
    bool off;
} Listeners;

static bool add_listener(const Value *value, const char *part, void *data, GError **error)
{
    static const char *const off[] = { "off", "none", "false", NULL };
    Listeners *listeners = data;
    if (g_strv_contains(off, part)) {
        listeners->off = true;
        return true;
    }
    g_autofree char *typed = g_strconcat(text_is_digits(part) ? "127.0.0.1:" : "", part, NULL);
    g_autofree char *host = NULL;
    uint16_t port = 0;
    Address address;
    if (!endpoint_split(typed, listeners->default_port, &host, &port) ||
        !(g_str_equal(host, "localhost") || address_parse(host, port, &address)))
        return value_expected(value, error, "%s", listeners->expected);
    if (listeners->endpoints->len == MAX_LISTENERS)
        return value_expected(value, error, "at most %d addresses", MAX_LISTENERS);

    g_autofree char *endpoint = net_join(host, port);
    if (g_ptr_array_find_with_equal_func(listeners->endpoints, endpoint, g_str_equal, NULL))
        return value_fail(value, error, "%s is given twice; keep one", endpoint);
    g_ptr_array_add(listeners->endpoints, g_steal_pointer(&endpoint));
    return true;
}

bool read_listen(const Value *value, const Key *key, void *slot, GError **error)
{
    g_autofree char *expected =
        g_strdup_printf("an IP address or localhost, and a port, such as \"127.0.0.1:%u\"; or off",
                        (unsigned)key->min ?: 6379);
    g_autoptr(GPtrArray) endpoints = g_ptr_array_new_null_terminated(1, g_free, true);
    Listeners listeners = { endpoints, (uint16_t)key->min, expected, value_is(value, NODE_LIST) };
    if (!value_each_part(value, expected, add_listener, &listeners, error))
        return false;
    return (!endpoints->len && !listeners.off) || slot_copy_strings(slot, endpoints);
}

/* People put the secret itself where its file's name belongs. */
static bool looks_like_file_name(const char *typed)
{
    const char *dot = strrchr(typed, '.');
    return !strchr(typed, ':') && (typed[0] == '/' || typed[0] == '$' || (dot && strlen(dot) <= 8));
}

bool read_secret_path(const Value *value, G_GNUC_UNUSED const Key *key, void *slot, GError **error)
{
    if (!read_path(value, NULL, slot, error))
        return false;
    const char *path = *(char **)slot;
    if (!path || access(path, R_OK) == 0)
        return true;
    const char *cause = g_strerror(errno);
    if (looks_like_file_name(value->node->text))
        return value_fail(value, error, "cannot read %s: %s", path, cause);
    return value_fail(value, error,
                      "cannot read the file: %s; expected the name of a file, not the secret",
                      cause);
}

/* The file's one line, without a byte-order mark or line ending. */
static bool read_secret_line(const char *path, char **secret, GError **error)
{
    g_autoptr(GString) contents = file_read_bounded(path, MAX_SECRET_BYTES, error);
    if (!contents) {
        g_prefix_error(error, "cannot read %s: ", path);
        return false;
    }
    if (g_str_has_prefix(contents->str, BYTE_ORDER_MARK))
        g_string_erase(contents, 0, sizeof BYTE_ORDER_MARK - 1);
    if (!g_utf8_validate_len(contents->str, contents->len, NULL))
        return error_set(error, ERROR_CONFIG, "%s is not UTF-8 text; save it as that", path);
    /* Even on one line, since it may have a colon, and would then pass for a user's name. */
    if (strstr(contents->str, "LoginModule") && strchr(contents->str, '{'))
        return error_set(error, ERROR_CONFIG,
                         "%s is a JAAS file, expected one line; write its username and password "
                         "as user:password, or for a keyTab set zookeeper.kerberos",
                         path);
    size_t length = strcspn(contents->str, "\r\n");
    if (!length || contents->str[length + strspn(contents->str + length, " \t\r\n")])
        return error_set(error, ERROR_CONFIG, "%s %s, expected one line", path,
                         length ? "has several lines" : "is empty or starts with an empty line");
    *secret = g_strndup(contents->str, length);
    return true;
}

/* `secret` stays NULL if no file is named. */
static bool read_secret(const Value *value, char **secret, GError **error)
{
    g_autofree char *path = NULL;
    g_autoptr(GError) problem = NULL;
    if (!read_secret_path(value, NULL, (void *)&path, error))
        return false;
    return !path || read_secret_line(path, secret, &problem) ||
           value_fail(value, error, "%s", problem->message);
}

bool config_tidy_token(char *token)
{
    if (g_str_has_prefix(token, BYTE_ORDER_MARK))
        memset(token, ' ', sizeof BYTE_ORDER_MARK - 1);
    const char *c = g_strstrip(token);
    while (g_ascii_isgraph(*c))
        c++;
    return *token && !*c;
}

bool read_token_file(const Value *value, G_GNUC_UNUSED const Key *key, void *slot, GError **error)
{
    if (!read_secret(value, slot, error))
        return false;
    char *token = *(char **)slot;
    return !token || config_tidy_token(token) ||
           value_fail(value, error,
                      "expected a file with a token of printable ASCII and no spaces, as from "
                      "\"openssl rand -hex 32\"");
}

static bool is_credentials(const char *line)
{
    return line[0] != ':' && strchr(line, ':');
}

bool read_digest_file(const Value *value, G_GNUC_UNUSED const Key *key, void *slot, GError **error)
{
    if (!read_secret(value, slot, error))
        return false;
    const char *digest = *(char **)slot;
    return !digest || is_credentials(digest) ||
           value_fail(value, error, "expected a file that holds user:password");
}

char *config_read_credentials(const char *path, GError **error)
{
    g_autofree char *line = NULL;
    if (!read_secret_line(path, &line, error))
        return NULL;
    if (is_credentials(line))
        return g_steal_pointer(&line);
    error_set(error, ERROR_CONFIG, "expected %s to hold user:password", path);
    return NULL;
}
