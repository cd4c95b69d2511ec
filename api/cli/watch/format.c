#include "format.h"

#include <zkside/base/text.h>

/* Leaves room, within NAME_MAX, for a hash, the extension and a temporary file's suffix. */
#define LONGEST_STEM 200

/* IPv4 first, then the lowest: a resolver that shuffles its answers must not cause reloads. */
static bool is_preferred(const Address *a, const Address *b)
{
    if (a->any.sa_family != b->any.sa_family)
        return a->any.sa_family == AF_INET;
    if (a->any.sa_family == AF_INET)
        return ntohl(a->v4.sin_addr.s_addr) < ntohl(b->v4.sin_addr.s_addr);
    return memcmp(&a->v6.sin6_addr, &b->v6.sin6_addr, sizeof a->v6.sin6_addr) < 0;
}

static bool locate(const char *host, HostResolver resolve, Rendered *rendered, Address *address)
{
    if (address_parse(host, 0, address))
        return true;
    rendered->named++;
    const Resolution *resolution = resolve(host);
    if (!resolution || resolution->count == 0) {
        *(resolution ? &rendered->unresolved : &rendered->pending) += 1;
        rendered->failing_host = host;
        return false;
    }
    *address = resolution->addresses[0];
    for (size_t i = 1; i < resolution->count; i++)
        if (is_preferred(&resolution->addresses[i], address))
            *address = resolution->addresses[i];
    return true;
}

/* Only numbers are written, printed from their binary form, so no text from the registry can become
 * a directive. Host names are resolved here also because one that fails makes nginx refuse its
 * whole configuration. */
static void render_nginx(const WatchedService *service, HostResolver resolve, Rendered *rendered)
{
    GString *text = rendered->text;
    g_string_append(text, "# Kept by zkside watch; edits are overwritten.\n");
    size_t header_length = text->len;
    for (size_t i = 0; i < service->instances->len; i++) {
        const Instance *instance = service->instances->pdata[i];
        Address address;
        if (instance->weight == 0 || !locate(instance->host, resolve, rendered, &address))
            continue;
        g_autofree char *host = address_host(&address);
        g_autofree char *endpoint = net_join(host, instance->port);
        g_string_append_printf(text, "server %s weight=%u;\n", endpoint, instance->weight);
    }
    if (text->len == header_length)
        g_string_append(text, "server 127.0.0.1:1 down; # no instance; an upstream needs a line\n");
}

static void render_json(const WatchedService *service, G_GNUC_UNUSED HostResolver resolve,
                        Rendered *rendered)
{
    g_autofree char *json = watched_service_json(service);
    g_string_append_printf(rendered->text, "%s\n", json);
}

const WatchFormat watch_formats[] = {
    { .name = "nginx", .extension = "conf", .render = render_nginx },
    { .name = "json", .extension = "json", .render = render_json },
    { 0 },
};

char *watch_file_name(const WatchFormat *format, const char *service)
{
    g_autofree char *escaped = g_uri_escape_string(service, NULL, false);
    g_autofree char *stem =
        escaped[0] == '.' ? g_strconcat("%2E", escaped + 1, NULL) : g_strdup(escaped);
    if (strlen(stem) <= LONGEST_STEM)
        return g_strdup_printf("%s.%s", stem, format->extension);
    Index hash = index_from_bytes(service, strlen(service));
    return g_strdup_printf("%.*s-%s.%s", LONGEST_STEM, stem, hash.text, format->extension);
}
