/* Help with a misspelt command, option or service. */
#include "command.h"
#include "output.h"

#include <zkside/base/text.h>

char *suggest_closest(const char *word, const char *const *candidates)
{
    const char *closest = text_closest(word, candidates);
    return closest ? g_strdup_printf(" Did you mean \"%s\"?", closest) : g_strdup("");
}

static bool add_names(GStrvBuilder *names, Client *client, const char *target)
{
    g_autoptr(Answer) answer = client_get(client, target, NULL);
    const cJSON *service = NULL;
    cJSON_ArrayForEach(service, json_get(answer ? answer->json : NULL, "services"))
        if (json_get_string(service, "name"))
            g_strv_builder_add(names, json_get_string(service, "name"));
    return answer != NULL;
}

/* Spares a right name the list of all names. */
static bool is_known(Client *client, const char *name)
{
    g_autoptr(GString) target = target_new("/v1/rules/", name);
    g_autoptr(Answer) answer = client_get(client, target->str, NULL);
    return answer && json_get_bool(answer->json, "known");
}

/* NULL if the agent cannot say. A service with rules counts, since it leaves the registry when they
 * withdraw its last node. */
static char **known_services(Client *client)
{
    g_autoptr(GStrvBuilder) names = g_strv_builder_new();
    if (!add_names(names, client, "/v1/services"))
        return NULL;
    add_names(names, client, "/v1/rules");
    return g_strv_builder_end(names);
}

bool suggest_for_unknown_service(Client *client, const char *name, GError **error)
{
    g_auto(GStrv) names = is_known(client, name) ? NULL : known_services(client);
    if (!names || g_strv_contains((const char *const *)names, name))
        return false;

    g_autofree char *suggestion = suggest_closest(name, (const char *const *)names);
    if (!*suggestion)
        text_replace(&suggestion, g_strdup_printf(" \"zkside explain %s\" may say why.", name));
    error_set(error, ERROR_UNKNOWN_SERVICE, "the registry has no service \"%s\".%s", name,
              suggestion);
    return true;
}

void suggest_for_awaited_services(Client *client, char *const *names)
{
    while (*names && is_known(client, *names))
        names++;
    g_auto(GStrv) known = *names ? known_services(client) : NULL;
    for (; known && *names; names++) {
        if (g_strv_contains((const char *const *)known, *names))
            continue;
        g_autofree char *suggestion = suggest_closest(*names, (const char *const *)known);
        if (*suggestion)
            output_warning("the registry has no service \"%s\" yet.%s", *names, suggestion);
    }
}
