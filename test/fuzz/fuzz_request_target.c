#include "api/http/server/router.h"
#include "api/http/server/target.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static Traffic routes;
    if (!routes.routes)
        routes = router_traffic_new();

    g_autofree char *text = g_strndup(size ? (const char *)data : "", size);
    g_auto(Target) target = { 0 };
    bool parsed = target_parse(&target, text, NULL);
    for (size_t i = 0; i < target.parameter_count; i++)
        g_assert_true(g_utf8_validate(target.parameters[i].value, -1, NULL));

    RouteMatch match;
    if (router_match(&routes, size % 2 ? "GET" : "PUT", target.path, false, &match, NULL) && parsed)
        target_check_parameters(&target, match.row->route->parameters, NULL);
    g_assert_true(!match.subject || g_utf8_validate(match.subject, -1, NULL));
    g_free(match.subject);
    g_free(match.allow);
    return 0;
}
