#include "api/http/routes/routes.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const Route *const tables[] = { routes_lookup, routes_local, routes_coord,
                                           routes_config, routes_files, NULL };
    static Router *router;
    if (!router)
        router = router_new(&(HttpApi){ .tables = tables, .route_help = "" });

    g_autofree char *text = g_strndup(size ? (const char *)data : "", size);
    g_auto(RequestTarget) target = { 0 };
    bool parsed = target_parse(&target, text, NULL);
    for (size_t i = 0; i < target.parameter_count; i++)
        g_assert_true(g_utf8_validate(target.parameters[i].value, -1, NULL));

    RouteMatch match;
    if (router_match(router, size % 2 ? "GET" : "PUT", target.path, false, &match, NULL) && parsed)
        target_check_parameters(&target, match.row->route->parameters, NULL);
    g_assert_true(!match.subject || g_utf8_validate(match.subject, -1, NULL));
    g_free(match.subject);
    g_free(match.allow);
    return 0;
}
