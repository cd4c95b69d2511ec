/* The URL, headers and statuses of an `http` check. Headers are secrets: no error shows one. */
#include <string.h>
#include <zkside/base/net.h>
#include <zkside/instance.h>

#include "check_spec.h"
#include "readers.h"

#define MAX_URL_BYTES 4096
#define MAX_HEADERS 32
#define MAX_HEADER_BYTES 8192
#define MAX_STATUS_RANGES 32
#define URL_EXPECTED "a path such as \"/health\", or an http:// or https:// URL"
#define HEADERS_EXPECTED "a mapping such as {Accept: text/plain}"
#define STATUS_EXPECTED "statuses such as 200, 2xx or 200-399"

/* Escapes what cannot be sent as it is, such as a space, and drops a #fragment. */
static char *request_target(const char *typed)
{
    g_autofree char *target = g_strndup(typed, strcspn(typed, "#"));
    return g_uri_escape_string(target, "%/?:@!$&'()*+,;=[]", false);
}

/* GLib is not shown the path, since it refuses a lone "%" and respells escapes. A path that was
 * given alone is stored as part of a URL, and must read back the same. */
static bool take_url(const char *text, CheckSpec *check)
{
    const char *slashes = strstr(text, "://");
    const char *rest = slashes ? slashes + 3 + strcspn(slashes + 3, "/?#") : text;
    g_autofree char *origin = g_strndup(text, (size_t)(rest - text));
    g_autofree char *scheme = NULL;
    g_autofree char *userinfo = NULL;
    g_autofree char *host = NULL;
    int port = -1;
    if (!g_uri_split(origin, G_URI_FLAGS_ENCODED, &scheme, &userinfo, &host, &port, NULL, NULL,
                     NULL, NULL) ||
        !scheme || !host || port == 0)
        return false;

    check->tls = g_str_equal(scheme, "https");
    check->host = instance_read_host(host);
    check->port = port > 0 ? (uint16_t)port : 80;
    if (port < 0 && check->tls)
        check->port = 443;
    g_autofree char *target = g_strconcat(*rest == '/' ? "" : "/", rest, NULL);
    check->path = request_target(target);

    g_autofree char *user = userinfo ? g_uri_unescape_string(userinfo, NULL) : NULL;
    if (user)
        check->credentials = g_strconcat(user, strchr(user, ':') ? "" : ":", NULL);
    return check->host && (user || !userinfo) && (check->tls || g_str_equal(scheme, "http"));
}

/* With every escape spelt out, which is how a stored registration holds it. */
static char *full_url(const CheckSpec *check)
{
    if (!check->host)
        return g_strdup(check->path);
    g_autofree char *endpoint = net_join(check->host, check->port);
    g_autofree char *user =
        g_uri_escape_string(check->credentials ? check->credentials : "", ":", false);
    return g_strconcat(check->tls ? "https://" : "http://", user, *user ? "@" : "", endpoint,
                       check->path, NULL);
}

bool check_read_http(const Value *value, G_GNUC_UNUSED const Key *key, void *slot, GError **error)
{
    CheckSpec *check = slot;
    g_autofree char *text = value_word(value, URL_EXPECTED, error);
    if (!text)
        return false;
    if (*text == '/')
        check->path = request_target(text);
    else if (!take_url(text, check))
        return value_expected(value, error, URL_EXPECTED);

    size_t length = strlen(check->path) + (check->credentials ? strlen(check->credentials) : 0);
    return length <= MAX_URL_BYTES ||
           value_fail(value, error, "got %zu bytes, expected at most %d", length, MAX_URL_BYTES);
}

static bool is_header_name(const char *name)
{
    for (const char *c = name; *c; c++)
        if (!g_ascii_isalnum(*c) && !strchr("!#$%&'*+-.^_`|~", *c))
            return false;
    return *name != '\0';
}

static bool is_header_value(const char *text)
{
    for (const char *c = text; *c; c++)
        if (g_ascii_iscntrl(*c) && *c != '\t')
            return false;
    return true;
}

/* A map's member, or a list's item that reads "Name: value". */
static char *read_header(const Value *headers, unsigned position, GError **error)
{
    Value header = value_child(headers, position);
    /* YAML reads an unquoted "- Name: value" as a mapping of one. */
    if (!header.key && value_is(&header, NODE_MAP) && value_count(&header) == 1)
        header = value_child(&header, 0);
    header.parent = headers;
    if (header.key && !is_header_name(header.key)) {
        value_fail(headers, error, "header %u has no valid name; expected " HEADERS_EXPECTED,
                   position + 1);
        return NULL;
    }
    g_autofree char *text = value_word(&header, "the header's value", error);
    if (!text)
        return NULL;

    const char *name = header.key ? header.key : text;
    char *content = header.key ? text : strchr(text, ':');
    if (content && !header.key)
        *content++ = '\0';
    if (!content || !is_header_name(name))
        value_expected_quietly(&header, error, "\"Name: value\"");
    else if (!is_header_value(content))
        value_fail(&header, error, "a header may hold no line break or other control character");
    else if (strlen(name) + strlen(g_strchug(content)) > MAX_HEADER_BYTES)
        value_fail(&header, error, "a header has at most %d bytes", MAX_HEADER_BYTES);
    else
        return g_strconcat(name, ": ", content, NULL);
    return NULL;
}

bool check_read_headers(const Value *value, G_GNUC_UNUSED const Key *key, void *slot,
                        GError **error)
{
    if (value_is(value, NODE_TEXT))
        return value_expected_quietly(value, error, HEADERS_EXPECTED);
    unsigned count = value_count(value);
    if (count > MAX_HEADERS)
        return value_fail(value, error, "got %u headers, expected at most %d", count, MAX_HEADERS);

    char **headers = count ? g_new0(char *, count + 1) : NULL;
    *(char ***)slot = headers;
    for (unsigned i = 0; i < count; i++) {
        headers[i] = read_header(value, i, error);
        if (!headers[i])
            return false;
    }
    return true;
}

/* 0 unless `text` starts with three digits; "x" counts as `wildcard`. */
static unsigned status_at(const char *text, unsigned wildcard)
{
    unsigned status = 0;
    for (int i = 0; i < 3; i++) {
        bool open = i > 0 && g_ascii_tolower(text[i]) == 'x' && g_ascii_tolower(text[2]) == 'x';
        if (!open && !g_ascii_isdigit(text[i]))
            return 0;
        status = status * 10 + (open ? wildcard : (unsigned)(text[i] - '0'));
    }
    return status;
}

static bool add_status(const Value *value, const char *part, void *data, GError **error)
{
    GArray *statuses = data;
    size_t length = strlen(part);
    StatusRange range = { 0 };
    if (length == 3 || (length == 7 && part[3] == '-'))
        range = (StatusRange){ status_at(part, 0), status_at(part + length - 3, 9) };
    if (range.low < 100 || range.high < range.low || range.high > 599)
        return value_expected(value, error, STATUS_EXPECTED);
    if (statuses->len == MAX_STATUS_RANGES)
        return value_fail(value, error, "expected at most %d statuses or ranges",
                          MAX_STATUS_RANGES);
    g_array_append_val(statuses, range);
    return true;
}

bool check_read_statuses(const Value *value, G_GNUC_UNUSED const Key *key, void *slot,
                         GError **error)
{
    g_autoptr(GArray) statuses = g_array_new(false, false, sizeof(StatusRange));
    if (!value_each_part(value, STATUS_EXPECTED, add_status, statuses, error))
        return false;
    if (statuses->len) {
        g_clear_pointer((GArray **)slot, g_array_unref);
        *(GArray **)slot = g_steal_pointer(&statuses);
    }
    return true;
}

void check_http_to_json(const CheckSpec *check, cJSON *json)
{
    g_autofree char *url = full_url(check);
    json_add_string(json, "http", url);
    if (check->headers)
        json_add_strings(json, "headers", (const char *const *)check->headers);
    cJSON *statuses = cJSON_AddArrayToObject(json, "status");
    for (unsigned i = 0; i < check->statuses->len; i++) {
        StatusRange range = g_array_index(check->statuses, StatusRange, i);
        g_autofree char *text = g_strdup_printf("%u-%u", range.low, range.high);
        json_append_string(statuses, text);
    }
}
