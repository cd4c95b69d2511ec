#include "router.h"

#include "target.h"

#include <string.h>

/* Searched in this order, so the busiest come first. */
static const Route *const parts[] = {
    routes_lookup,  routes_agent,      routes_local, routes_events,
    routes_explain, routes_prometheus, routes_coord, routes_files,
};

Traffic router_traffic_new(void)
{
    GArray *rows = g_array_new(false, false, sizeof(RouteTraffic));
    for (size_t i = 0; i < G_N_ELEMENTS(parts); i++) {
        for (const Route *route = parts[i]; route->path; route++)
            g_array_append_vals(rows, &(RouteTraffic){ .route = route }, 1);
    }
    g_array_append_vals(rows, &(RouteTraffic){ 0 }, 1);
    size_t count = rows->len;
    return (Traffic){ .routes = (void *)g_array_free(rows, false), .route_count = count };
}

/* On a match, `*start` and `*end` enclose the placeholder's text; `*start` is NULL if there is
 * none. */
static bool path_matches(const char *pattern, const char *path, const char **start,
                         const char **end)
{
    *start = NULL;
    for (; *pattern != '{'; pattern++, path++) {
        if (*pattern != *path)
            return false;
        if (!*pattern)
            return true;
    }
    const char *suffix = strchrnul(pattern, '}') + 1;
    size_t length = strlen(path), suffix_length = strlen(suffix);
    if (length <= suffix_length || strcmp(path + length - suffix_length, suffix) != 0)
        return false;
    *start = path;
    *end = path + length - suffix_length;
    return strncmp(pattern, "{name}", 6) == 0 || strncmp(pattern, "{path}", 6) == 0 ||
           !memchr(path, '/', length - suffix_length);
}

bool router_match(const Traffic *routes, const char *method, const char *path, bool monitor_only,
                  RouteMatch *match, GError **error)
{
    *match = (RouteMatch){ .row = &routes->routes[routes->route_count - 1] };
    const char *wanted = strcmp(method, "HEAD") == 0 ? "GET" : method;
    g_autoptr(GString) others = NULL;
    for (RouteTraffic *row = routes->routes; row->route; row++) {
        const Route *route = row->route;
        const char *start, *end;
        if ((monitor_only && route->access != ACCESS_MONITOR) ||
            !path_matches(route->path, path, &start, &end))
            continue;
        if (strcmp(route->method, wanted) == 0) {
            if (start && !(match->subject = target_decode(start, end, error)))
                return false;
            match->row = row;
            return true;
        }
        others = others ? g_string_append(others, ", ") : g_string_new(NULL);
        g_string_append(others, route->method);
    }

    if (others) {
        match->allow = g_strdup(others->str);
        return error_set(error, ERROR_METHOD_NOT_ALLOWED, "%s takes %s, not %s", path, others->str,
                         method);
    }
    if (monitor_only)
        return error_set(error, ERROR_NOT_FOUND,
                         "the monitor listener serves only /metrics, /healthz, /readyz and "
                         "/v1/sd/prometheus");
    return error_set(error, ERROR_NOT_FOUND,
                     "there is no route %s; /v1/openapi.yaml lists them all", path);
}
