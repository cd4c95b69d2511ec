#include "call_target.h"

#include "api/cli/command.h"

#include <zkside/base/duration.h>

GString *target_new(const char *route, const char *name)
{
    GString *target = g_string_new(route);
    return name ? g_string_append_uri_escaped(target, name, "/", false) : target;
}

GString *target_for_node(const char *route, const char *path)
{
    /* The root keeps its slash, so that it is refused as a path and not as a route. */
    return target_new(route, path[0] == '/' && path[1] ? path + 1 : path);
}

void target_add(GString *target, const char *parameter, const char *value)
{
    if (!value)
        return;
    g_string_append_c(target, strchr(target->str, '?') ? '&' : '?');
    g_string_append_uri_escaped(target, parameter, NULL, false);
    g_string_append_c(target, '=');
    g_string_append_uri_escaped(target, value, NULL, false);
}

void target_add_all(GString *target, const char *parameter, char *const *values)
{
    for (; values && *values; values++)
        target_add(target, parameter, *values);
}

void target_add_duration(GString *target, const char *parameter, int64_t duration)
{
    g_autofree char *text = duration_format(duration);
    target_add(target, parameter, text);
}

bool target_add_metadata(GString *target, char *const *pairs, GError **error)
{
    for (; pairs && *pairs; pairs++) {
        g_autofree char *key = NULL;
        const char *value = options_split_pair("--meta", *pairs, &key, error);
        if (!value)
            return false;
        g_autofree char *parameter = g_strconcat("meta.", key, NULL);
        target_add(target, parameter, value);
    }
    return true;
}
