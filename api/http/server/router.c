#include "router.h"

#include "target.h"

#include <string.h>

const int64_t traffic_bounds_us[TRAFFIC_BUCKETS] = { 10, 25, 100, 250, 1000, 5000, 25000, 100000 };

struct Router {
    HttpApi api;
    RouteTraffic *rows;
    size_t row_count;
};

void route_traffic_add_latency(RouteTraffic *traffic, int64_t nanoseconds)
{
    size_t bucket = 0;
    while (bucket < TRAFFIC_BUCKETS && nanoseconds > traffic_bounds_us[bucket] * 1000)
        bucket++;
    traffic->latency[bucket]++;
    traffic->latency_sum_ns += (uint64_t)nanoseconds;
}

Router *router_new(const HttpApi *api)
{
    GArray *rows = g_array_new(false, false, sizeof(RouteTraffic));
    for (const Route *const *table = api->tables; *table; table++) {
        for (const Route *route = *table; route->path; route++)
            g_array_append_vals(rows, &(RouteTraffic){ .route = route }, 1);
    }
    g_array_append_vals(rows, &(RouteTraffic){ 0 }, 1);

    Router *router = g_new(Router, 1);
    *router = (Router){ .api = *api, .row_count = rows->len };
    router->rows = (void *)g_array_free(rows, false);
    return router;
}

void router_free(Router *router)
{
    g_free(router->rows);
    g_free(router);
}

const HttpApi *router_api(const Router *router)
{
    return &router->api;
}

const RouteTraffic *router_traffic(const Router *router, size_t *count)
{
    *count = router->row_count;
    return router->rows;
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
    return !memchr(path, '/', length - suffix_length) || g_str_has_prefix(pattern, "{name}") ||
           g_str_has_prefix(pattern, "{app}") || g_str_has_prefix(pattern, "{path}");
}

static bool refuse_on_monitor(const Router *router, GError **error)
{
    g_autoptr(GString) paths = g_string_new(NULL);
    for (const RouteTraffic *row = router->rows; row->route; row++) {
        if (row->route->access == ACCESS_MONITOR)
            g_string_append_printf(paths, "%s%s", paths->len > 0 ? ", " : "", row->route->path);
    }
    return error_set(error, ERROR_NOT_FOUND, "the monitor listener serves only %s", paths->str);
}

bool router_match(Router *router, const char *method, const char *path, bool monitor_only,
                  RouteMatch *match, GError **error)
{
    *match = (RouteMatch){ .row = &router->rows[router->row_count - 1] };
    const char *wanted = strcmp(method, "HEAD") == 0 ? "GET" : method;
    g_autoptr(GString) others = NULL;
    for (RouteTraffic *row = router->rows; row->route; row++) {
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
        return refuse_on_monitor(router, error);
    return error_set(error, ERROR_NOT_FOUND, "there is no route %s; %s", path,
                     router->api.route_help);
}
