/* No standard says which variables a client reads. These are the ones that matter:
 *
 *   http_proxy, HTTP_PROXY     calls to http:// URLs
 *   grpc_proxy                 gRPC's C core (Python, Ruby, C++, PHP) and Node's gRPC
 *   https_proxy, HTTPS_PROXY   calls to https:// URLs, and Go's gRPC
 *   no_proxy, NO_PROXY         hosts that are called directly
 *
 * The proxy refuses hosts that are no service, and no_proxy cannot say "every name with a dot". So
 * the user has to name the outside hosts, there or in pass_through. */
#include "proxy_variables.h"

#include "api/cli/client/client.h"
#include "api/cli/output.h"

#include <zkside/base/error.h>
#include <zkside/base/net.h>

/* NULL if the agent is on this host's socket or loopback. */
static char *remote_host(const char *place)
{
    g_autoptr(GUri) uri = place_is_url(place) ? g_uri_parse(place, G_URI_FLAGS_NONE, NULL) : NULL;
    return uri && !net_is_loopback_host(g_uri_get_host(uri)) ? g_strdup(g_uri_get_host(uri)) : NULL;
}

/* A listener on loopback is best, since it needs no allow_from. NULL if none can be reached. */
static char *choose_listener(const cJSON *listeners, const char *remote)
{
    g_autofree char *other = NULL;
    const cJSON *listener = NULL;
    cJSON_ArrayForEach(listener, listeners) {
        g_autofree char *host = NULL;
        uint16_t port = 0;
        if (!cJSON_IsString(listener) || !net_split(listener->valuestring, 0, &host, &port))
            continue;
        Address address;
        const char *reached = host;
        if (address_parse(host, port, &address) && address_is_wildcard(&address))
            reached = remote ?: address.any.sa_family == AF_INET ? "127.0.0.1" : "::1";
        if (net_is_loopback_host(reached) && !remote)
            return net_join(reached, port);
        if (!net_is_loopback_host(reached) && !other)
            other = net_join(reached, port);
    }
    return g_steal_pointer(&other);
}

static void set_both_cases(char ***environment, const char *name, const char *value)
{
    g_autofree char *upper = g_ascii_strup(name, -1);
    *environment = g_environ_setenv(*environment, name, value, true);
    *environment = g_environ_setenv(*environment, upper, value, true);
}

/* What either spelling had, and the program's own host, which the proxy would refuse. */
static char *direct_hosts(char **environment)
{
    g_autofree char *all =
        g_strjoin(",", g_environ_getenv(environment, "no_proxy") ?: "",
                  g_environ_getenv(environment, "NO_PROXY") ?: "", "localhost,127.0.0.1,::1",
                  g_environ_getenv(environment, "SERVICE_ADDRESS"), NULL);
    g_auto(GStrv) hosts = g_strsplit_set(all, ", ", 0);
    g_autoptr(GPtrArray) kept = g_ptr_array_new_null_terminated(1, NULL, true);
    for (char **host = hosts; *host; host++)
        if (**host && !g_ptr_array_find_with_equal_func(kept, *host, g_str_equal, NULL))
            g_ptr_array_add(kept, *host);
    /* Most clients know the star only when it stands alone. */
    if (!g_strv_contains((const char *const *)hosts, "*"))
        return g_strjoinv(",", (char **)kept->pdata);
    output_warning("no_proxy is \"*\", so the program will send no call through the proxy");
    return g_strdup("*");
}

bool proxy_variables_set(char ***environment, const cJSON *status, const char *place,
                         GError **error)
{
    const cJSON *listeners = json_get(json_get(status, "proxy"), "listen");
    if (cJSON_GetArraySize(listeners) == 0)
        return error_set(error, ERROR_CONFIG,
                         "--proxy: the agent's proxy is off. Set proxy.listen in its settings, "
                         "such as to 127.0.0.1:7180, and restart it.");
    g_autofree char *remote = remote_host(place);
    g_autofree char *endpoint = choose_listener(listeners, remote);
    if (!endpoint)
        return error_set(error, ERROR_CONFIG,
                         "--proxy: the proxy of the agent at %s listens only on that host's "
                         "loopback. See its proxy.listen and proxy.allow_from.",
                         place);

    g_autofree char *url = g_strconcat("http://", endpoint, NULL);
    g_autofree char *direct = direct_hosts(*environment);
    set_both_cases(environment, "http_proxy", url);
    set_both_cases(environment, "no_proxy", direct);
    *environment = g_environ_setenv(*environment, "grpc_proxy", url, true);
    /* One that is set already may be the only way out of this network. */
    if (!environment_get((const char **)*environment, "https_proxy") &&
        !environment_get((const char **)*environment, "HTTPS_PROXY"))
        set_both_cases(environment, "https_proxy", url);
    return true;
}
