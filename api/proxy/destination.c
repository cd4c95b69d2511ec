#include "destination.h"

#include <zkside/base/net.h>

#include <string.h>
#include <strings.h>

#define MAX_METADATA_FILTERS 32

typedef struct {
    char host[SERVICE_NAME_MAX_BYTES + 1]; /* in lower case, with no brackets and no final dot */
    uint16_t port;                         /* 0 if none is given */
} Authority;

/* As net_split(), but with no allocation, since every request has one. */
static bool read_authority(const char *text, size_t length, Authority *authority)
{
    const char *end = text + length, *host = text, *host_end = memchr(text, ':', length) ?: end;
    const char *rest = host_end;
    if (length > 0 && text[0] == '[') {
        host_end = memchr(++host, ']', length - 1);
        if (!host_end)
            return false;
        rest = host_end + 1;
    }
    if (host_end > host && host_end[-1] == '.')
        host_end--;
    if (host_end == host || host_end - host > SERVICE_NAME_MAX_BYTES ||
        (rest < end && *rest++ != ':'))
        return false;
    char *out = authority->host;
    for (const char *c = host; c < host_end; c++) {
        if (!g_ascii_isgraph(*c) || strchr("/\\?#@[]", *c))
            return false;
        *out++ = g_ascii_tolower(*c);
    }
    *out = '\0';
    unsigned port = 0;
    for (; rest < end && g_ascii_isdigit(*rest) && port <= UINT16_MAX; rest++)
        port = port * 10 + (unsigned)(*rest - '0');
    authority->port = (uint16_t)port;
    return rest == end && port <= UINT16_MAX;
}

/* The length of the service's name at the start of `host`; 0 if the host is no service. */
static size_t service_name_length(const char *host)
{
    static const char *const suffixes[] = { ".service.zk", ".localhost" };
    size_t length = strlen(host);
    if (!strpbrk(host, ".:"))
        return strcmp(host, "localhost") == 0 ? 0 : length;
    for (size_t i = 0; i < G_N_ELEMENTS(suffixes); i++) {
        if (g_str_has_suffix(host, suffixes[i]))
            return length - strlen(suffixes[i]);
    }
    return 0;
}

static bool passes_through(const ProxyConfig *config, const char *host)
{
    Address address;
    bool is_numeric = address_parse(host, 0, &address);
    for (char **entry = config->pass_through; entry && *entry; entry++) {
        Subnet subnet;
        if (strcmp(*entry, "*") == 0)
            return true;
        if (is_numeric) {
            if (subnet_parse(*entry, &subnet) && subnet_contains(&subnet, &address))
                return true;
        } else if (**entry == '.' ? g_str_has_suffix(host, *entry) || strcmp(host, *entry + 1) == 0
                                  : strcmp(host, *entry) == 0) {
            return true;
        }
    }
    return false;
}

static bool name_by_host(Destination *destination, const Authority *authority,
                         const ProxyConfig *config, Refusal *refusal)
{
    size_t length = service_name_length(authority->host);
    destination->is_service = length > 0;
    g_strlcpy(destination->name, authority->host, length ? length + 1 : sizeof destination->name);
    destination->port = authority->port ?: destination->secure ? 443 : 80;
    return destination->is_service || passes_through(config, authority->host) ||
           refusal_set(refusal, REFUSAL_DENIED,
                       "\"%s\" is no service, and the proxy calls no other host; add it to the "
                       "caller's no_proxy, or to the agent's proxy.pass_through",
                       authority->host);
}

/* Leaves the target without its first `length` bytes, and starting with a slash. */
static void cut_target(Head *request, size_t length)
{
    request->target.start += (uint32_t)length;
    request->target.length -= (uint32_t)length;
    if (head_text(request, request->target)[0] != '/') {
        g_autofree char *target = g_strconcat("/", head_text(request, request->target), NULL);
        head_set(request, &request->target, target);
    }
}

static bool name_by_path(Destination *destination, Head *request, Refusal *refusal)
{
    const char *path = head_text(request, request->target);
    size_t length = path[0] == '/' ? strcspn(path + 1, "/?#") : 0;
    g_autofree char *name =
        length ? g_uri_unescape_segment(path + 1, path + 1 + length, NULL) : NULL;
    if (!name || strlen(name) > SERVICE_NAME_MAX_BYTES)
        return refusal_set(
            refusal, REFUSAL_MALFORMED,
            "name a service: call /NAME/path here, or set http_proxy to this address "
            "and call http://NAME/path");
    g_strlcpy(destination->name, name, sizeof destination->name);
    destination->is_service = destination->is_exact = true;
    destination->prefix = (Span){ request->target.start, (uint32_t)length + 1 };
    cut_target(request, length + 1);
    return true;
}

/* A web page can make its visitor's browser call this port, and the browser then says so. */
static bool check_not_from_web_page(const Head *request, Refusal *refusal)
{
    const char *origin = head_value(request, FIELD_ORIGIN);
    if ((!origin || net_is_loopback_origin(origin)) &&
        strcasecmp(head_value(request, FIELD_SEC_FETCH_SITE) ?: "", "cross-site") != 0)
        return true;
    return refusal_set(refusal, REFUSAL_DENIED,
                       "a page of another site may not call services through this proxy; a backend "
                       "that passes a browser's headers on should use http_proxy");
}

static size_t scheme_length(const char *target, bool *secure)
{
    *secure = strncasecmp(target, "https://", strlen("https://")) == 0;
    if (*secure)
        return strlen("https://");
    return strncasecmp(target, "http://", strlen("http://")) == 0 ? strlen("http://") : 0;
}

static bool refuse_authority(Refusal *refusal)
{
    return refusal_set(refusal, REFUSAL_MALFORMED,
                       "expected one host, such as \"orders\" or \"orders:80\", with no user name");
}

/* The caller knows that it talks to a proxy, and names the host in the target. */
static bool find_by_target(Destination *destination, Head *request, const Arrival *arrival,
                           const ProxyConfig *config, Refusal *refusal)
{
    const char *target = head_text(request, request->target);
    bool is_connect = head_method_is(request, "CONNECT");
    if (is_connect &&
        (arrival->connected || request->version == HTTP_2 || request->body != BODY_NONE))
        return refusal_set(refusal, REFUSAL_MALFORMED,
                           "CONNECT is carried in HTTP/1 alone, once, and with no body");
    size_t start = is_connect ? 0 : scheme_length(target, &destination->secure);
    if (!is_connect && start == 0)
        return refusal_set(refusal, REFUSAL_MALFORMED, "expected a path, or an http:// URL");
    size_t length = is_connect ? request->target.length : strcspn(target + start, "/?#");
    Authority authority;
    if (!read_authority(target + start, length, &authority))
        return refuse_authority(refusal);
    destination->authority = (Span){ request->target.start + (uint32_t)start, (uint32_t)length };
    if (!is_connect)
        cut_target(request, start + length);
    return arrival->connected || name_by_host(destination, &authority, config, refusal);
}

static bool find_by_host_field(Destination *destination, Head *request, const Arrival *arrival,
                               const ProxyConfig *config, Refusal *refusal)
{
    const Field *host = head_field(request, FIELD_HOST);
    destination->authority = request->authority.length || !host ? request->authority : host->value;
    if (arrival->connected)
        return true;
    Authority authority = { .host = "localhost" };
    bool may_be_absent = request->version == HTTP_1_0 && !host;
    if (!may_be_absent && !read_authority(head_text(request, destination->authority),
                                          destination->authority.length, &authority))
        return refuse_authority(refusal);

    bool is_service = service_name_length(authority.host) > 0;
    bool is_proxy = !is_service && (strcmp(authority.host, "127.0.0.1") == 0 ||
                                    net_is_loopback_host(authority.host) ||
                                    g_strcmp0(authority.host, arrival->own_address) == 0);
    /* A browser that is sent here by any name puts this port in its Host. */
    bool browser_could_send = is_proxy || authority.port == arrival->port ||
                              g_str_has_suffix(authority.host, ".localhost");
    if (browser_could_send && !check_not_from_web_page(request, refusal))
        return false;
    return is_proxy ? name_by_path(destination, request, refusal)
                    : name_by_host(destination, &authority, config, refusal);
}

static bool read_metadata(Destination *destination, const Head *request, Refusal *refusal)
{
    if (head_count(request, FIELD_ZKSIDE_META) > MAX_METADATA_FILTERS)
        return refusal_set(refusal, REFUSAL_MALFORMED, "Zkside-Meta: expected at most %d",
                           MAX_METADATA_FILTERS);
    g_autoptr(GStrvBuilder) pairs = g_strv_builder_new();
    for (const Field *field = request->fields; field < request->fields + request->count; field++) {
        if (field->kind != FIELD_ZKSIDE_META)
            continue;
        g_auto(GStrv) pair = g_strsplit(head_text(request, field->value), "=", 2);
        if (!pair[0] || !pair[1] || !*pair[0] || g_str_has_suffix(pair[0], "!") ||
            !g_utf8_validate(head_text(request, field->value), -1, NULL))
            return refusal_set(refusal, REFUSAL_MALFORMED,
                               "Zkside-Meta: expected KEY=VALUE, one pair in each field");
        g_strv_builder_addv(pairs, (const char **)pair);
    }
    g_strfreev(destination->metadata);
    destination->metadata = g_strv_builder_end(pairs);
    return true;
}

static bool read_option(const Head *request, FieldKind kind, char **slot, Refusal *refusal)
{
    const Field *field = head_field(request, kind);
    if (!field)
        return true;
    const char *value = head_text(request, field->value);
    if (!*value || head_count(request, kind) > 1 || !g_utf8_validate(value, -1, NULL))
        return refusal_set(refusal, REFUSAL_MALFORMED, "%s: expected one value in UTF-8",
                           head_text(request, field->name));
    g_free(*slot);
    *slot = g_strdup(value);
    return true;
}

bool destination_find(Destination *destination, Head *request, const Arrival *arrival,
                      const ProxyConfig *config, Refusal *refusal)
{
    static const RefusalKind faults[] = { [HEAD_MALFORMED] = REFUSAL_MALFORMED,
                                          [HEAD_TOO_LARGE] = REFUSAL_HEAD_TOO_LARGE,
                                          [HEAD_TOO_SLOW] = REFUSAL_TOO_SLOW };
    if (request->fault != HEAD_SOUND)
        return refusal_set(refusal, faults[request->fault], "the request cannot be passed on: %s",
                           request->fault_detail);
    if (head_count(request, FIELD_HOST) > 1)
        return refuse_authority(refusal);
    if (arrival->connected)
        destination_copy(destination, arrival->connected);
    destination->caller_is_remote = arrival->caller_is_remote;

    const char *target = head_text(request, request->target);
    bool has_path =
        (target[0] == '/' || strcmp(target, "*") == 0) && !head_method_is(request, "CONNECT");
    if (!(has_path ? find_by_host_field : find_by_target)(destination, request, arrival, config,
                                                          refusal))
        return false;
    /* The head's `authority` takes its place. */
    if (head_field(request, FIELD_HOST))
        head_field(request, FIELD_HOST)->dropped = true;
    return (!head_field(request, FIELD_ZKSIDE_META) ||
            read_metadata(destination, request, refusal)) &&
           read_option(request, FIELD_ZKSIDE_ZONE, &destination->zone, refusal) &&
           read_option(request, FIELD_ZKSIDE_KEY, &destination->key, refusal);
}

void destination_copy(Destination *to, const Destination *from)
{
    *to = *from;
    to->metadata = g_strdupv(from->metadata);
    to->zone = g_strdup(from->zone);
    to->key = g_strdup(from->key);
    to->authority = to->prefix = (Span){ 0 };
}

void destination_clear(Destination *destination)
{
    g_strfreev(destination->metadata);
    g_free(destination->zone);
    g_free(destination->key);
}

/* What follows the instance's own scheme and authority in `url`, or NULL if it names another. */
static const char *after_instance(const char *url, const Head *request)
{
    bool secure = request->secure;
    size_t start = g_str_has_prefix(url, "//") ? 2 : scheme_length(url, &secure);
    size_t length = strcspn(url + start, "/?#");
    Authority named, instance;
    if (start == 0 || !read_authority(url + start, length, &named) ||
        !read_authority(head_text(request, request->authority), request->authority.length,
                        &instance))
        return NULL;
    bool same = secure == request->secure && strcmp(named.host, instance.host) == 0 &&
                (named.port
                     ?: secure ? 443
                               : 80) == instance.port;
    return same ? url + start + length : NULL;
}

void destination_rewrite_location(const Destination *destination, const Head *request,
                                  Head *response)
{
    Field *field = destination->is_service ? head_field(response, FIELD_LOCATION) : NULL;
    if (!field)
        return;
    const char *url = head_text(response, field->value), *path = after_instance(url, request);
    g_autoptr(GString) rewritten = g_string_new(NULL);
    if (path && destination->authority.length > 0)
        g_string_printf(rewritten, "%s://%.*s", destination->secure ? "https" : "http",
                        (int)destination->authority.length,
                        head_text(request, destination->authority));
    /* A bare path names the instance too, and would lose the service's part of a base URL. */
    if (!path && url[0] == '/' && url[1] != '/')
        path = url;
    if (!path)
        return;
    g_string_append_len(rewritten, head_text(request, destination->prefix),
                        destination->prefix.length);
    head_set(response, &field->value, g_string_append(rewritten, path)->str);
}
