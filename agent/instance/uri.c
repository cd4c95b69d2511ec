#include "uri.h"

#include <stdlib.h>
#include <string.h>
#include <zkside/instance.h>

#define MAX_PATH_BYTES 1024

/* Schemes that only open a connection to the host and port. Others, such as file: and javascript:,
 * would let a node's writer choose what a caller does. */
static const struct {
    const char *prefix;
    uint16_t default_port;
    bool secure, speaks_http;
} schemes[] = {
    { "http://", 80, .speaks_http = true },
    { "https://", 443, .secure = true, .speaks_http = true },
    { "ws://", 80, .speaks_http = true },
    { "wss://", 443, .secure = true, .speaks_http = true },
    { "grpc://", .speaks_http = true },
    { "grpcs://", .secure = true, .speaks_http = true },
    { .prefix = "dubbo://" },
    { .prefix = "tcp://" },
    { .prefix = "thrift://" },
    { .prefix = "redis://", 6379 },
    { .prefix = "rediss://", 6379, .secure = true },
};

static bool split_authority(const char *authority, Uri *uri)
{
    uri->host = authority;
    uri->path = strchrnul(authority, '/');
    const char *colon = strchr(*authority == '[' ? strchrnul(authority, ']') : authority, ':');
    if (!colon || colon > uri->path) {
        uri->host_length = (size_t)(uri->path - authority);
        return uri->port != 0;
    }
    uri->host_length = (size_t)(colon - authority);
    char *end = NULL;
    unsigned long port = strtoul(colon + 1, &end, 10);
    uri->port = (uint16_t)port;
    return g_ascii_isdigit(colon[1]) && end == uri->path && port >= 1 && port <= UINT16_MAX;
}

bool uri_split(const char *text, Uri *uri)
{
    for (size_t i = 0; i < G_N_ELEMENTS(schemes); i++) {
        size_t length = strlen(schemes[i].prefix);
        if (g_ascii_strncasecmp(text, schemes[i].prefix, length) != 0)
            continue;
        *uri = (Uri){ .secure = schemes[i].secure,
                      .speaks_http = schemes[i].speaks_http,
                      .port = schemes[i].default_port };
        return split_authority(text + length, uri);
    }
    return false;
}

/* Callers append their own path, so a query or a fragment has no place here. */
static bool is_safe_path(const char *path)
{
    for (const char *c = path; *c; c++) {
        bool is_escape = *c == '%' && g_ascii_isxdigit(c[1]) && g_ascii_isxdigit(c[2]);
        if (!is_escape && !g_ascii_isalnum(*c) && !strchr("/-._~:@+,=", *c))
            return false;
    }
    return strlen(path) <= MAX_PATH_BYTES && !strstr(path, "/../") &&
           !g_str_has_suffix(path, "/..");
}

bool uri_split_for_host(const char *text, const char *host, Uri *uri)
{
    if (!uri_split(text, uri) || !is_safe_path(uri->path))
        return false;
    g_autofree char *written = g_strndup(uri->host, uri->host_length);
    g_autofree char *named = instance_read_host(written);
    return named && g_ascii_strcasecmp(named, host) == 0;
}
