/* The fleet's traffic rules. */
#include "routes.h"

#include <zkside/base/duration.h>
#include <zkside/drain_guard.h>

#define EDIT_TIMEOUT_MS SECONDS(8)

/* What an answer has besides the rules. A PUT ignores them, so an answer can be sent back. */
static const char *const status_members[] = { "name",    "known",    "index",   "stale",
                                              "problem", "settling", "still_up" };

static cJSON *rules_json(Agent *agent, const char *name)
{
    const ServiceRules *rules = rules_find(agent->rules, name);
    cJSON *json = service_rules_to_json(rules);
    json_add_string(json, "name", name);
    json_add_string(json, "index", service_rules_index(rules).text);
    json_add_string(json, "problem", rules_problem(agent->rules, name));
    return json;
}

static void add_staleness(Request *request, Agent *agent, cJSON *json)
{
    int64_t staleness = catalog_staleness(agent->catalog, NULL);
    cJSON_AddBoolToObject(json, "stale", staleness >= 0);
    reply_staleness(request, staleness);
}

static void reply_rules(Request *request, Agent *agent, const char *name)
{
    g_autoptr(cJSON) json = rules_json(agent, name);
    cJSON_AddBoolToObject(json, "settling", status_marker_is_busy(agent->marker, name));
    cJSON *still_up = cJSON_AddArrayToObject(json, "still_up");
    const ServiceRules *rules = rules_find(agent->rules, name);
    cJSON_AddBoolToObject(json, "known", rules || catalog_knows(agent->catalog, name));
    const Service *service =
        rules && rules->disabled->len > 0 ? catalog_find(agent->catalog, name, NULL) : NULL;
    for (size_t i = 0; service && i < service->count; i++) {
        const Instance *instance = service->instances[i];
        if (instance->healthy && service_rules_disabling(rules, instance)) {
            g_autofree char *endpoint = instance_endpoint(instance);
            json_append_string(still_up, endpoint);
        }
    }
    g_autofree char *tag = g_strdup_printf("\"%s\"", json_get_string(json, "index"));
    reply_header(request, "ETag", tag);
    add_staleness(request, agent, json);
    reply_json(request, 200, json);
}

/* False if the request has been dealt with. "No rules" must not be the answer for "not read". */
static bool await_rules(Request *request, Agent *agent)
{
    if (rules_are_known(agent->rules))
        return true;
    if (!request_retry(request, catalog_changes(agent->catalog), NULL, CATALOG_LOAD_WAIT_MS))
        reply_problem(request, ERROR_NOT_READY,
                      "the traffic rules have not been loaded from ZooKeeper yet; try again");
    return false;
}

static void get_all(Request *request, void *context)
{
    Agent *agent = context;
    if (!await_rules(request, agent))
        return;
    g_autoptr(cJSON) json = cJSON_CreateObject();
    add_staleness(request, agent, json);
    json_add_string(json, "problem", rules_problem(agent->rules, NULL));
    cJSON *services = cJSON_AddArrayToObject(json, "services");
    g_autoptr(GPtrArray) names = rules_names(agent->rules);
    for (unsigned i = 0; i < names->len; i++)
        cJSON_AddItemToArray(services, rules_json(agent, names->pdata[i]));
    reply_json(request, 200, json);
}

static void get_one(Request *request, void *context)
{
    const char *name = lookup_name(request, request_subject(request));
    if (name && await_rules(request, context))
        reply_rules(request, context, name);
}

static void on_edited(const GError *error, void *data)
{
    g_autoptr(Pending) pending = data;
    Request *request = pending_request(pending);
    if (request && error) {
        reply_error(request, error);
    } else if (request) {
        Agent *agent = pending_context(pending);
        const char *name = lookup_name(request, request_subject(request));
        status_marker_hurry(agent->marker, name);
        reply_rules(request, agent, name);
    }
}

static void on_edit_timeout(Request *request, G_GNUC_UNUSED void *work)
{
    reply_problem(request, ERROR_OUTCOME_UNKNOWN,
                  "ZooKeeper has not answered in time; read the rules to see whether they changed");
}

static bool check_may_edit(Request *request, Agent *agent, GError **error)
{
    const char *none_match = request_header(request, "If-None-Match");
    if (none_match && (!g_str_equal(none_match, "*") || request_header(request, "If-Match")))
        return error_set(error, ERROR_INVALID, "If-None-Match can only be *, and without If-Match");
    if (agent->config->read_only)
        return error_set(error, ERROR_READ_ONLY,
                         "this agent has read_only set, so it changes no rules; use another host");
    if (!agent->config->zookeeper.rules_root)
        return error_set(error, ERROR_CONFIG, "%s", rules_problem(agent->rules, NULL));
    return ensemble_check_answering(agent->ensemble, PURPOSE_WATCHING, error);
}

/* Takes `wanted`. */
static void edit(Request *request, Agent *agent, ServiceRules *wanted)
{
    static const PendingKind kind = { .timed_out = on_edit_timeout };
    g_autoptr(ServiceRules) owned = wanted;
    RulesEdit change = { .name = lookup_name(request, request_subject(request)) };
    if (!change.name || !request_flag(request, "force", &change.force) ||
        !await_rules(request, agent))
        return;
    g_autoptr(GError) error = NULL;
    if (!check_may_edit(request, agent, &error)) {
        reply_error(request, error);
        return;
    }
    /* Whether an instance is left can be told only once the service is loaded. */
    Query query = { .name = change.name, .all = true, .only_looks = true };
    if (wanted->disabled->len > 0 && !change.force && !lookup_select(request, agent, &query))
        return;

    const char *match = request_header(request, "If-Match");
    g_autofree char *tag = match ? g_strstrip(g_strdelimit(g_strdup(match), "\"", ' ')) : NULL;
    request_answer_is_receipt(request);
    Pending *pending = pending_new(request, EDIT_TIMEOUT_MS, &kind);
    if (!pending)
        return;
    change.expected = tag;
    change.wanted = g_steal_pointer(&owned);
    drain_guard_edit_rules(agent, &change, on_edited, pending_ref(pending));
}

static void put_one(Request *request, void *context)
{
    size_t length;
    const char *body = request_body(request, &length);
    g_autoptr(GError) error = NULL;
    g_autoptr(cJSON) json = json_parse(body, length, NULL, &error);
    for (size_t i = 0; cJSON_IsObject(json) && i < G_N_ELEMENTS(status_members); i++)
        cJSON_DeleteItemFromObjectCaseSensitive(json, status_members[i]);
    ServiceRules *wanted = json ? service_rules_from_json(json, &error) : NULL;
    if (wanted)
        edit(request, context, wanted);
    else
        reply_problem(request, ERROR_INVALID, "the body is no set of rules: %s", error->message);
}

static void delete_one(Request *request, void *context)
{
    edit(request, context, service_rules_new());
}

const Route routes_rules[] = {
    { "GET", "/v1/rules", ACCESS_READ, NULL, get_all },
    { "GET", "/v1/rules/{name}", ACCESS_READ, NULL, get_one },
    { "PUT", "/v1/rules/{name}", ACCESS_TRUSTED, "force", put_one },
    { "DELETE", "/v1/rules/{name}", ACCESS_TRUSTED, "force", delete_one },
    { 0 },
};
