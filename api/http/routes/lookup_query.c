#include "routes.h"

#include <zkside/instance_json.h>

#include <string.h>

const char *lookup_name(Request *request, const char *text)
{
    const char *name = text[0] == '/' ? text + 1 : text;
    g_autoptr(GError) error = NULL;
    if (instance_check_lookup_name(name, &error))
        return name;
    reply_error(request, error);
    return NULL;
}

GPtrArray *lookup_read_services(Request *request)
{
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    for (const char *const *text = request_parameters(request, "service"); text && *text; text++) {
        const char *name = lookup_name(request, *text);
        if (!name)
            return NULL;
        if (!g_ptr_array_find_with_equal_func(names, name, g_str_equal, NULL))
            g_ptr_array_add(names, (char *)name);
    }
    return g_steal_pointer(&names);
}

bool lookup_names_include(const GPtrArray *names, const char *name)
{
    return !names || names->len == 0 ||
           g_ptr_array_find_with_equal_func((GPtrArray *)names, name, g_str_equal, NULL);
}

/* Other tools have filters such as "version!=1". Read as the key "version!", it would match nothing
 * and say nothing. */
bool lookup_read_metadata(Request *request, const char *const **metadata)
{
    *metadata = request_metadata(request);
    for (const char *const *pair = *metadata; pair && *pair; pair += 2) {
        if (strchr("!<>~", pair[0][strlen(pair[0]) - 1]) || pair[1][0] == '=') {
            reply_problem(request, ERROR_INVALID,
                          "got \"meta.%s=%s\", expected meta.KEY=VALUE: only equality is tested",
                          pair[0], pair[1]);
            return false;
        }
    }
    return true;
}

bool lookup_read_filters(Request *request, Query *query)
{
    if (!lookup_read_metadata(request, &query->metadata))
        return false;
    query->zone = request_parameter(request, "zone");
    query->excluded = request_parameters(request, "exclude");
    if (query->zone && !*query->zone) {
        reply_problem(request, ERROR_INVALID,
                      "zone: got \"\", expected a zone's name, local or any");
        return false;
    }
    return request_flag(request, "all", &query->all);
}

Selection *lookup_select(Request *request, Agent *agent, const Query *query)
{
    g_autoptr(GError) error = NULL;
    Selection *selection = balancer_select(agent->balancer, query, &error);
    if (selection_is_worth_waiting_for(selection, error, agent->catalog) &&
        request_retry(request, catalog_changes(agent->catalog), query->name, CATALOG_LOAD_WAIT_MS))
        return NULL;
    if (!selection)
        reply_error(request, error);
    return selection;
}

static bool advance_join(void *join)
{
    return join_advance(join);
}

Join *lookup_join(Request *request, Selection *selection, bool stale)
{
    static const LongWork kind = { advance_join, (GDestroyNotify)join_unref };
    return request_take_work(request, stale)
               ?: request_do_work(request, &kind, selection_join(selection, instance_json), stale);
}

void lookup_append_list_head(GString *out, const char *name, const Join *join, bool stale)
{
    g_string_append(out, "{\"name\":");
    json_append_quoted(out, name);
    g_string_append(out, ",\"index\":\"");
    g_string_append(out, join_index(join));
    g_string_append(out, stale ? "\",\"stale\":true,\"instances\":["
                               : "\",\"stale\":false,\"instances\":[");
}
