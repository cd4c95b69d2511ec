#include "places.h"

#include <zkside/base/error.h>
#include <zkside/base/net.h>
#include <zkside/config.h>

#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

bool place_is_url(const char *place)
{
    return g_str_has_prefix(place, "http://") || g_str_has_prefix(place, "https://");
}

static char *parse_url(const char *text, GError **error)
{
    g_autoptr(GUri) uri = g_uri_parse(text, G_URI_FLAGS_NONE, NULL);
    if (uri && g_uri_get_userinfo(uri)) {
        error_set(error, ERROR_INVALID,
                  "the agent's URL cannot hold a user or password; give a token in ZKSIDE_TOKEN "
                  "or with --token-file");
        return NULL;
    }
    if (!uri || !place_is_url(text) || !*g_uri_get_host(uri) || g_uri_get_query(uri) ||
        g_uri_get_fragment(uri)) {
        error_set(error, ERROR_INVALID,
                  "got \"%s\" for the agent, expected the path of its socket or a URL such as %s",
                  text, PLACES_DEFAULT_URL);
        return NULL;
    }
    return g_strndup(text, strlen(text) - (g_str_has_suffix(text, "/") ? 1 : 0));
}

static char *parse_place(const char *text, GError **error)
{
    if (!*text || strstr(text, "://"))
        return parse_url(text, error);

    g_autofree char *host = NULL;
    uint16_t port = 0;
    if (strchr(text, '/') || !net_split(text, 0, &host, &port))
        return g_strdup(text);
    g_autofree char *url = g_strconcat("http://", text, NULL);
    return parse_url(url, error);
}

/* Takes `token`. `origin` names where it came from. */
static bool set_token(Places *places, char *token, const char *origin, GError **error)
{
    if (!config_tidy_token(token)) {
        g_free(token);
        return error_set(error, ERROR_FAILED,
                         "%s must hold just the token: one word of printable ASCII", origin);
    }
    g_free(places->token);
    places->token = token;
    return true;
}

bool places_reread_token(Places *places, GError **error)
{
    char *token = NULL;
    if (!places->token_file)
        return true;
    if (g_file_get_contents(places->token_file, &token, NULL, error))
        return set_token(places, token, places->token_file, error);
    g_prefix_error(error, "cannot read the token: ");
    return false;
}

static bool read_token(Places *places, const char *file, const char *const *environment,
                       GError **error)
{
    const char *token = file ? NULL : environment_get(environment, "ZKSIDE_TOKEN");
    if (token)
        return set_token(places, g_strdup(token), "ZKSIDE_TOKEN", error);
    places->token_file = g_strdup(file ? file : environment_get(environment, "ZKSIDE_TOKEN_FILE"));
    bool read = places_reread_token(places, error);
    /* A pipe, such as <(...), can be read only once. */
    if (places->token_file && !g_file_test(places->token_file, G_FILE_TEST_IS_REGULAR))
        g_clear_pointer(&places->token_file, g_free);
    return read;
}

Places *places_new(const char *agent, const char *token_file, const char *const *environment,
                   GError **error)
{
    g_autoptr(GStrvBuilder) candidates = g_strv_builder_new();
    if (!agent)
        agent = environment_get(environment, "ZKSIDE_AGENT");
    if (agent) {
        g_autofree char *place = parse_place(agent, error);
        if (!place)
            return NULL;
        g_strv_builder_add(candidates, place);
    } else {
        g_auto(GStrv) sockets = config_default_sockets(environment);
        g_strv_builder_addv(candidates, (const char **)sockets);
        g_strv_builder_add(candidates, PLACES_DEFAULT_URL);
    }

    g_autoptr(Places) places = g_new0(Places, 1);
    places->candidates = g_strv_builder_end(candidates);
    return read_token(places, token_file, environment, error) ? g_steal_pointer(&places) : NULL;
}

void places_free(Places *places)
{
    g_strfreev(places->candidates);
    g_free(places->token);
    g_free(places->token_file);
    g_free(places);
}

/* 0 if something listens there, else the errno. */
static int knock(const char *path)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    if (g_strlcpy(address.sun_path, path, sizeof address.sun_path) >= sizeof address.sun_path)
        return ENAMETOOLONG;
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return errno;
    int result = connect(fd, (struct sockaddr *)&address, sizeof address) == 0 ? 0 : errno;
    close(fd);
    return result == EAGAIN ? 0 : result;
}

const char *places_choose(const Places *places, const char **denied)
{
    *denied = NULL;
    for (char **place = places->candidates;; place++) {
        int result = place_is_url(*place) ? 0 : knock(*place);
        if (result == EACCES && !*denied)
            *denied = *place;
        if (result == 0 || !place[1])
            return *place;
    }
}
