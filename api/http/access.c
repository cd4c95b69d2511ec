#include "access.h"

#include <zkside/base/net.h>

#include <string.h>

static bool is_loopback_authority(const char *authority)
{
    /* Callers keep sending the same one. */
    static char last_accepted[64] = "localhost";
    if (strcmp(authority, last_accepted) == 0)
        return true;
    g_autofree char *host = NULL;
    uint16_t port;
    if (!net_split(authority, 80, &host, &port) || !net_is_loopback_host(host))
        return false;
    if (strlen(authority) < sizeof last_accepted)
        g_strlcpy(last_accepted, authority, sizeof last_accepted);
    return true;
}

static bool is_loopback_origin(const char *origin)
{
    g_autofree char *host = NULL;
    return g_uri_split_network(origin, G_URI_FLAGS_NONE, NULL, &host, NULL, NULL) &&
           net_is_loopback_host(host);
}

/* A web page can make its visitor's browser call loopback, directly or by pointing its own name
 * there. The browser then names that page in Origin or Host. */
static bool check_local_caller(const Credentials *credentials, GError **error)
{
    if (credentials->host && !is_loopback_authority(credentials->host))
        return error_set(error, ERROR_FORBIDDEN,
                         "the Host \"%s\" is not loopback; call localhost or 127.0.0.1",
                         credentials->host);
    if (credentials->origin && !is_loopback_origin(credentials->origin))
        return error_set(error, ERROR_FORBIDDEN,
                         "the Origin \"%s\" is not loopback; other sites may not call this API",
                         credentials->origin);
    return true;
}

/* Takes as long whichever byte differs. */
static bool presents_token(const char *authorization, const char *token)
{
    static const char scheme[] = "Bearer ";
    if (!token || !authorization || g_ascii_strncasecmp(authorization, scheme, strlen(scheme)) != 0)
        return false;
    const char *given = authorization + strlen(scheme);
    given += strspn(given, " ");
    size_t length = strlen(token);
    if (strlen(given) != length)
        return false;
    volatile unsigned difference = 0;
    for (size_t i = 0; i < length; i++)
        difference |= (unsigned char)(given[i] ^ token[i]);
    return difference == 0;
}

bool access_check(const Config *config, Entrance entrance, const Credentials *credentials,
                  Access needed, bool *trusted, GError **error)
{
    *trusted = entrance.is_socket;
    if (entrance.is_socket)
        return true;
    if (entrance.is_loopback && !check_local_caller(credentials, error))
        return false;
    if (entrance.is_monitor)
        return true;

    *trusted = presents_token(credentials->authorization, config->api.token);
    bool may_read = presents_token(credentials->authorization, config->api.read_token);
    if (*trusted || (needed != ACCESS_TRUSTED && (may_read || entrance.is_loopback)))
        return true;

    if (may_read)
        return error_set(
            error, ERROR_FORBIDDEN,
            "this token grants reads only; use the Unix socket or the token in api.token_file");
    if (needed == ACCESS_TRUSTED && !config->api.token && entrance.is_loopback)
        return error_set(
            error, ERROR_FORBIDDEN,
            "this route needs the Unix socket (curl --unix-socket %s), or a token once "
            "api.token_file is set",
            config->api.socket);
    if (credentials->authorization)
        return error_set(
            error, ERROR_UNAUTHENTICATED,
            "the token is wrong; send \"Authorization: Bearer\" with the one in api.token_file");
    return error_set(
        error, ERROR_UNAUTHENTICATED,
        "this needs the Unix socket, or \"Authorization: Bearer\" with the agent's token");
}
