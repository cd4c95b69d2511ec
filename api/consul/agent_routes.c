/* /v1/agent and /v1/status: this host and its services. A service's ID is its key. */
#include "expression.h"
#include "registration.h"
#include "routes.h"

#include <string.h>

/* The release of Consul whose answers these are compared with. */
#define CONSUL_VERSION "1.7.3"
/* How long a write waits for ZooKeeper, so that its caller can read what it wrote. */
#define REGISTRY_WAIT SECONDS(1)

static void reply_document(Request *request, GString *out)
{
    reply_string(request, 200, MEDIA_JSON, g_string_append_c(out, '\n'));
}

static const char *node_name(const Agent *agent)
{
    const char *address = local_status(agent->local).address;
    return address ? address : "";
}

static void append_member(GString *out, const Agent *agent)
{
    document_append(
        out, "{'Name':$,'Addr':$,'Port':0,'Status':1,'Tags':{'role':'node','dc':$,'build':$}}",
        node_name(agent), node_name(agent), agent->config->consul.datacenter, CONSUL_VERSION);
}

static void get_self(Request *request, void *context)
{
    const Agent *agent = ((ConsulApi *)context)->agent;
    g_autofree char *id = instance_id_for("", node_name(agent), 0);
    GString *out = g_string_new(NULL);
    document_append(out,
                    "{'Config':{'Datacenter':$,'NodeName':$,'NodeID':$,'Revision':$,'Server':false,"
                    "'Version':$},'DebugConfig':{},'Stats':{},'Meta':{},'Member':",
                    agent->config->consul.datacenter, node_name(agent), id,
                    "zkside " ZKSIDE_VERSION, CONSUL_VERSION);
    append_member(out, agent);
    reply_document(request, g_string_append_c(out, '}'));
}

static void get_members(Request *request, void *context)
{
    GString *out = g_string_new("[");
    append_member(out, ((ConsulApi *)context)->agent);
    reply_document(request, g_string_append_c(out, ']'));
}

/* The ZooKeeper server stands in for Consul's leader. NULL while it is away. */
static const char *leader(const Agent *agent)
{
    bool is_fresh = catalog_staleness(agent->catalog, NULL) < 0;
    return is_fresh ? ensemble_status(agent->ensemble, PURPOSE_WATCHING)->server : NULL;
}

static void get_leader(Request *request, void *context)
{
    const char *server = leader(((ConsulApi *)context)->agent);
    GString *out = g_string_new(NULL);
    document_append(out, "$", server ? server : "");
    reply_document(request, out);
}

static void get_peers(Request *request, void *context)
{
    const char *server = leader(((ConsulApi *)context)->agent);
    GString *out = g_string_new(NULL);
    document_append(out, server ? "[$]" : "[]", server);
    reply_document(request, out);
}

static ConsulEntry entry_of(const LocalService *service)
{
    return (ConsulEntry){ .instance = service->instance, .id = service->spec->key };
}

/* Adds the members that one service gives to an object. Leaves out those that do not match. */
typedef void (*MemberWriter)(GString *out, const LocalService *service, Expression *filter);

static void add_member(GString *out, const char *name, const GString *document, Expression *filter)
{
    if (expression_matches(filter, document->str))
        document_append(out, "$:@,", name, document->str);
}

static void add_service(GString *out, const LocalService *service, Expression *filter)
{
    ConsulEntry entry = entry_of(service);
    g_autoptr(GString) document = g_string_new(NULL);
    document_service(document, &entry);
    add_member(out, entry.id, document, filter);
}

/* The id that the caller chose, or else the one that Consul would give. The caller frees it. */
static char *check_id(const ServiceSpec *spec, size_t position)
{
    g_autofree char *key = g_strdup_printf(CONSUL_CHECK_KEY, position + 1);
    for (char **pair = spec->metadata; *pair; pair += 2) {
        if (strcmp(pair[0], key) == 0)
            return g_strdup(pair[1]);
    }
    return spec->checks->len == 1 ? g_strconcat("service:", spec->key, NULL)
                                  : g_strdup_printf("service:%s:%zu", spec->key, position + 1);
}

static void add_check(GString *out, const ConsulEntry *entry, const ConsulCheck *check,
                      Expression *filter)
{
    g_autoptr(GString) document = g_string_new(NULL);
    document_check(document, entry, check);
    add_member(out, check->id, document, filter);
}

static void add_checks(GString *out, const LocalService *service, Expression *filter)
{
    ConsulEntry entry = entry_of(service);
    g_autofree char *name = g_strdup_printf("Service '%s' check", service->spec->name);
    for (size_t i = 0; i < health_check_count(service->health); i++) {
        CheckStatus status = health_check(service->health, i);
        g_autofree char *id = check_id(service->spec, i);
        ConsulCheck check = { id,
                              name,
                              check_kind_name(status.spec->kind),
                              "",
                              status.summary ? status.summary : "",
                              status.up };
        add_check(out, &entry, &check, filter);
    }
    if (!service->drain || strcmp(service->drain->key, HOST_DRAIN_KEY) == 0)
        return;
    g_autofree char *id = g_strconcat("_service_maintenance:", service->spec->key, NULL);
    ConsulCheck check = {
        id, "Service Maintenance Mode", "maintenance", service->drain->reason, "", false
    };
    add_check(out, &entry, &check, filter);
}

static void add_host_drain(GString *out, const Agent *agent, Expression *filter)
{
    g_autoptr(Instance) no_service =
        instance_new(&(InstanceFields){ .id = "", .name = "", .host = node_name(agent) });
    ConsulCheck check = { "_node_maintenance",
                          "Node Maintenance Mode",
                          "maintenance",
                          local_host_drain(agent->local)->reason,
                          "",
                          false };
    add_check(out, &(ConsulEntry){ .instance = no_service, .id = "" }, &check, filter);
}

/* An object with the members of all this host's services, which is sent a service at a time. */
typedef struct {
    Request *request;
    Agent *agent;
    MemberWriter add;
    Expression *filter;
    char *key; /* the last so far, or NULL */
    bool has_member;
} LocalObject;

static bool local_object_write(GString *out, void *data)
{
    LocalObject *object = data;
    LocalServices *local = object->agent->local;
    g_autoptr(GString) members = g_string_new(NULL);
    LocalService service;
    bool has_more = local_next(local, object->key, &service);
    if (has_more && !(service.instance && service.health))
        return request_break_off(object->request);
    if (has_more) {
        text_replace(&object->key, g_strdup(service.spec->key));
        object->add(members, &service, object->filter);
    } else if (object->add == add_checks && local_host_drain(local)) {
        add_host_drain(members, object->agent, object->filter);
    }
    if (members->len > 0) {
        g_string_append_c(out, object->has_member ? ',' : '{');
        g_string_append_len(out, members->str, (gssize)members->len - 1); /* the last comma */
        object->has_member = true;
    }
    if (!has_more)
        g_string_append(out, object->has_member ? "}\n" : "{}\n");
    return has_more;
}

static void local_object_free(void *data)
{
    LocalObject *object = data;
    expression_free(object->filter);
    g_free(object->key);
    g_free(object);
}

static void reply_local(Request *request, Agent *agent, MemberWriter add, DocumentWriter sample)
{
    static const ChunkSource source = { .write = local_object_write, .free = local_object_free };
    g_autoptr(GError) error = NULL;
    g_autoptr(Expression) filter =
        expression_new(request_parameter(request, "filter"), sample, &error);
    if (!filter) {
        reply_error(request, error);
    } else if (rest_require_addresses(request, agent->local, NULL)) {
        LocalObject *object = g_new(LocalObject, 1);
        *object = (LocalObject){ request, agent, add, g_steal_pointer(&filter) };
        reply_chunked(request, MEDIA_JSON, &source, object);
    }
}

static void get_local_services(Request *request, void *context)
{
    reply_local(request, ((ConsulApi *)context)->agent, add_service, document_service);
}

static void get_local_checks(Request *request, void *context)
{
    reply_local(request, ((ConsulApi *)context)->agent, add_checks, document_traffic_check);
}

static void get_local_service(Request *request, void *context)
{
    const ConsulApi *api = context;
    g_autoptr(GError) error = NULL;
    LocalService service;
    if (!local_find(api->agent->local, request_subject(request), &service, &error)) {
        reply_error(request, error);
    } else if (rest_require_address(request, &service)) {
        ConsulEntry entry = entry_of(&service);
        GString *out = g_string_new(NULL);
        document_service(out, &entry);
        reply_document(request, out);
    }
}

/* The change is on disk. Confirms it once ZooKeeper has it too, or after REGISTRY_WAIT. */
static void confirm(Request *request, LocalServices *local, const char *key)
{
    LocalService service;
    bool is_done = local_is_withdrawn(local, key);
    if (local_find(local, key, &service, NULL))
        is_done = service.registered || (is_done && service.code != LOCAL_REGISTERING &&
                                         service.code != LOCAL_DISCONNECTED);
    if (is_done || !request_retry(request, local_changes(local), key, REGISTRY_WAIT))
        reply_empty(request, 200);
}

static void confirm_change(Request *request, void *context)
{
    confirm(request, ((ConsulApi *)context)->agent->local, request_subject(request));
}

static ServiceSpec *read_registration(Request *request, bool *starts_passing)
{
    size_t length;
    const char *body = request_body(request, &length);
    g_autoptr(GError) error = NULL;
    ServiceSpec *spec = registration_read(body, length, starts_passing, &error);
    if (!spec)
        reply_problem(request, ERROR_INVALID, "%s", error->message);
    return spec;
}

static void confirm_registration(Request *request, void *context)
{
    LocalServices *local = ((ConsulApi *)context)->agent->local;
    bool starts_passing;
    g_autoptr(ServiceSpec) spec = read_registration(request, &starts_passing);
    confirm(request, local, spec->key);
}

static void register_service(Request *request, void *context)
{
    const ConsulApi *api = context;
    bool starts_passing;
    g_autoptr(ServiceSpec) spec = read_registration(request, &starts_passing);
    if (!spec)
        return;
    ChangeRequest change = {
        .kind = CHANGE_REGISTER, .key = spec->key, .spec = spec, .awaits_heartbeat = !starts_passing
    };
    rest_change_local(request, api->agent->local, &change, confirm_registration);
}

static void deregister_service(Request *request, void *context)
{
    const ConsulApi *api = context;
    ChangeRequest change = { .kind = CHANGE_DEREGISTER, .key = request_subject(request) };
    rest_change_local(request, api->agent->local, &change, confirm_change);
}

static void confirm_host_change(Request *request, void *context)
{
    LocalServices *local = ((ConsulApi *)context)->agent->local;
    bool is_done = !local_host_drain(local) || local_status(local).counts.registered == 0;
    if (is_done || !request_retry(request, local_changes(local), NULL, REGISTRY_WAIT))
        reply_empty(request, 200);
}

/* Of the service that the path names, or else of the host. */
static void set_maintenance(Request *request, void *context)
{
    static const char *const flags[] = { "false", "true", NULL };
    const ConsulApi *api = context;
    unsigned enable = UINT_MAX;
    if (!request_choice(request, "enable", flags, &enable) || enable == UINT_MAX) {
        reply_problem(request, ERROR_INVALID, "enable: expected true or false");
        return;
    }
    ChangeRequest change = { .key = request_subject(request),
                             .reason = request_parameter(request, "reason") };
    if (change.key)
        change.kind = enable ? CHANGE_DRAIN : CHANGE_UNDRAIN;
    else
        change.kind = enable ? CHANGE_DRAIN_HOST : CHANGE_UNDRAIN_HOST;
    rest_change_local(request, api->agent->local, &change,
                      change.key ? confirm_change : confirm_host_change);
}

static bool has_ttl_check(const ServiceSpec *spec, const char *wanted)
{
    for (size_t i = 0; i < spec->checks->len; i++) {
        const CheckSpec *check = spec->checks->pdata[i];
        g_autofree char *id = check->kind == CHECK_TTL ? check_id(spec, i) : NULL;
        if (g_strcmp0(id, wanted) == 0)
            return true;
    }
    return false;
}

/* The key of the service whose TTL check the request names. Replies if there is none. */
static const char *find_ttl_check(Request *request, LocalServices *local)
{
    const char *id = request_subject(request);
    LocalService service;
    /* The usual id needs no search. */
    if (g_str_has_prefix(id, "service:") &&
        local_find(local, strchr(id, ':') + 1, &service, NULL) && has_ttl_check(service.spec, id))
        return service.spec->key;
    for (const char *key = NULL; local_next(local, key, &service); key = service.spec->key) {
        if (has_ttl_check(service.spec, id))
            return service.spec->key;
    }
    reply_problem(request, ERROR_NOT_FOUND,
                  "CheckID \"%s\" does not have associated TTL; /v1/agent/checks lists the checks",
                  id);
    return NULL;
}

static void confirm_heartbeat(Request *request, void *context)
{
    LocalServices *local = ((ConsulApi *)context)->agent->local;
    const char *key = find_ttl_check(request, local);
    if (key)
        confirm(request, local, key);
}

static void feed_check(Request *request, const ConsulApi *api, bool passed, const char *note)
{
    const char *key = find_ttl_check(request, api->agent->local);
    if (key)
        rest_heartbeat(request, api->agent->local, key, passed, note, confirm_heartbeat);
}

/* Also for a warning: Consul's DNS and Traefik go on sending traffic to such an instance. */
static void pass_check(Request *request, void *api)
{
    feed_check(request, api, true, request_parameter(request, "note"));
}

static void fail_check(Request *request, void *api)
{
    feed_check(request, api, false, request_parameter(request, "note"));
}

static void update_check(Request *request, void *api)
{
    size_t length;
    const char *text = request_body(request, &length);
    g_autoptr(cJSON) body = json_parse(text, length, NULL, NULL);
    /* These look-ups ignore letter case, as Consul does. */
    const char *status = cJSON_GetStringValue(cJSON_GetObjectItem(body, "Status"));
    const char *output = cJSON_GetStringValue(cJSON_GetObjectItem(body, "Output"));
    bool passing;
    if (registration_read_status(status, &passing))
        feed_check(request, api, passing, output);
    else
        reply_problem(request, ERROR_INVALID, "Status: expected passing, warning or critical");
}

const Route consul_routes_agent[] = {
    WRITE("agent/check/pass/{name}", pass_check),
    WRITE("agent/check/warn/{name}", pass_check),
    WRITE("agent/check/fail/{name}", fail_check),
    WRITE("agent/check/update/{name}", update_check),
    WRITE("agent/service/register", register_service),
    WRITE("agent/service/deregister/{key}", deregister_service),
    WRITE("agent/service/maintenance/{key}", set_maintenance),
    WRITE("agent/maintenance", set_maintenance),
    READ("agent/services", get_local_services),
    READ("agent/service/{key}", get_local_service),
    READ("agent/checks", get_local_checks),
    READ("agent/self", get_self),
    READ("agent/members", get_members),
    READ("status/leader", get_leader),
    READ("status/peers", get_peers),
    { 0 },
};
