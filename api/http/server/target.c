#include "target.h"

#include <zkside/base/error.h>
#include <zkside/base/text.h>

#include <string.h>

char *target_decode(const char *start, const char *end, GError **error)
{
    /* Decoding is a tenth of a pick's work, and most text has no escape. */
    size_t length = end ? (size_t)(end - start) : strlen(start);
    g_autofree char *text = memchr(start, '%', length) ? g_uri_unescape_segment(start, end, NULL)
                                                       : g_strndup(start, length);
    if (text && g_utf8_validate(text, -1, NULL))
        return g_steal_pointer(&text);
    error_set(error, ERROR_INVALID,
              "the URL must be percent-encoded UTF-8 with no NUL; write a %% itself as %%25");
    return NULL;
}

static bool add_parameter(RequestTarget *target, const char *pair, GError **error)
{
    if (target->parameter_count == TARGET_MAX_PARAMETERS)
        return error_set(error, ERROR_INVALID, "a URL may have at most %d query parameters",
                         TARGET_MAX_PARAMETERS);
    const char *equals = strchrnul(pair, '=');
    g_autofree char *name = target_decode(pair, equals, error);
    g_autofree char *value =
        name ? target_decode(*equals ? equals + 1 : equals, NULL, error) : NULL;
    if (!value)
        return false;
    target->parameters = g_renew(Parameter, target->parameters, target->parameter_count + 1);
    target->parameters[target->parameter_count++] =
        (Parameter){ g_steal_pointer(&name), g_steal_pointer(&value) };
    return true;
}

/* A target may be a whole URL (RFC 9112, section 3.2.2). Returns a copy of its path and query. */
static char *take_authority(RequestTarget *target, const char *text)
{
    static const char scheme[] = "http://";
    if (g_ascii_strncasecmp(text, scheme, strlen(scheme)) != 0)
        return g_strdup(text);
    const char *authority = text + strlen(scheme);
    size_t length = strcspn(authority, "/?");
    target->authority = g_strndup(authority, length);
    return g_strconcat(authority[length] == '/' ? "" : "/", authority + length, NULL);
}

bool target_parse(RequestTarget *target, const char *text, GError **error)
{
    char *query = target->path = *text == '/' ? g_strdup(text) : take_authority(target, text);
    strsep(&query, "?");
    if (query)
        g_strdelimit(query, "+", ' ');
    for (const char *pair; (pair = strsep(&query, "&"));) {
        if (*pair && !add_parameter(target, pair, error))
            return false;
    }
    return true;
}

void target_clear(RequestTarget *target)
{
    for (size_t i = 0; i < target->parameter_count; i++) {
        g_free(target->parameters[i].name);
        g_free(target->parameters[i].value);
    }
    g_free(target->parameters);
    g_free(target->path);
    g_free(target->authority);
    *target = (RequestTarget){ 0 };
}

typedef enum {
    USE_NEVER,
    USE_ONCE,
    USE_REPEATED
} Use;

static Use allowed_use(const char *allowed, const char *name)
{
    for (const char *word = allowed; word && *word; word += strspn(word, " ")) {
        size_t length = strcspn(word, " +*");
        char suffix = word[length];
        if (strncmp(word, name, length) == 0 && (suffix == '*') == (name[length] != '\0'))
            return suffix == '+' || suffix == '*' ? USE_REPEATED : USE_ONCE;
        word += strcspn(word, " ");
    }
    return USE_NEVER;
}

static bool refuse_unknown(const char *name, const char *allowed, GError **error)
{
    if (!allowed)
        return error_set(error, ERROR_UNKNOWN_PARAMETER,
                         "unknown query parameter \"%s\": this route takes none", name);
    g_autoptr(GString) words = g_string_new(allowed);
    g_string_replace(words, "+", "", 0);
    g_string_replace(words, "*", "KEY", 0);
    g_auto(GStrv) names = g_strsplit(words->str, " ", -1);
    const char *closest = text_closest(name, (const char *const *)names);
    if (closest)
        return error_set(error, ERROR_UNKNOWN_PARAMETER,
                         "unknown query parameter \"%s\"; did you mean \"%s\"?", name, closest);
    g_autofree char *list = g_strjoinv(", ", names);
    return error_set(error, ERROR_UNKNOWN_PARAMETER,
                     "unknown query parameter \"%s\": this route takes %s", name, list);
}

bool target_check_parameters(const RequestTarget *target, const char *allowed, GError **error)
{
    for (size_t i = 0; i < target->parameter_count; i++) {
        const char *name = target->parameters[i].name;
        Use use = allowed_use(allowed, name);
        if (use == USE_NEVER)
            return refuse_unknown(name, allowed, error);
        for (size_t earlier = 0; use == USE_ONCE && earlier < i; earlier++) {
            if (strcmp(target->parameters[earlier].name, name) == 0)
                return error_set(error, ERROR_INVALID,
                                 "the query parameter \"%s\" may be given only once", name);
        }
    }
    return true;
}
