#include "app_config.h"

#include "api/cli/output.h"

#include <zkside/base/error.h>

GString *app_config_target(const char *application, const ConfigFlags *flags, const char *format)
{
    GString *target = target_new("/v1/config/", application);
    target_add(target, "profile", flags->profile);
    target_add(target, "order", flags->order);
    target_add(target, "prefix", flags->prefix);
    target_add(target, "format", format);
    target_add(target, "origins", format ? NULL : "true");
    return target;
}

Properties *app_config_read(const Answer *answer, const char *application, const ConfigFlags *flags,
                            const PropertiesReading *reading, bool as_variables, GError **error)
{
    g_autoptr(Properties) properties = properties_from_json(answer->json);
    if (!properties) {
        error_set(error, ERROR_FAILED, "the agent's answer is not a list of properties");
        return NULL;
    }
    PropertiesQuery query = { application, flags->profile, .as_variables = as_variables };
    for (ContextOrder order = 0; flags->order && order < ORDER_COUNT; order++)
        if (g_ascii_strcasecmp(flags->order, context_order_names[order]) == 0)
            query.order = order;
    return properties_read(properties, &query, reading, error);
}

bool app_config_add_variables(Client *client, const char *application, const ConfigFlags *flags,
                              char ***environment, GError **error)
{
    g_autoptr(GString) target = app_config_target(application, flags, NULL);
    g_autoptr(Answer) answer = client_get(client, target->str, error);
    if (!answer)
        return false;
    output_staleness(answer->stale);
    PropertiesReading reading = { .resolve = true, .environment = (const char **)*environment };
    g_autoptr(Properties) properties =
        app_config_read(answer, application, flags, &reading, true, error);
    if (!properties)
        return false;
    bool any = false;
    g_autoptr(GStrvBuilder) all = g_strv_builder_new();
    g_strv_builder_addv(all, (const char **)*environment);
    const Property *property;
    PROPERTIES_FOR_EACH(property, properties) {
        g_autofree char *name = properties_variable(property, flags->prefix);
        g_autofree char *variable = g_strconcat(name, "=", property->value, NULL);
        if (!g_environ_getenv(*environment, name))
            g_strv_builder_add(all, variable);
        any = true;
    }
    if (!any)
        output_warning("--config: there are no properties for %s", application);
    g_strfreev(*environment);
    *environment = g_strv_builder_end(all);
    return true;
}
