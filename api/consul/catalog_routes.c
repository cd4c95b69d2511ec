/* /v1/catalog and /v1/health: reading the query, and waiting for its answer to change. */
#include "listing.h"
#include "routes.h"

#include <zkside/api_limits.h>

#include <inttypes.h>
#include <string.h>

#define DEFAULT_WAIT MINUTES(5)
/* A filter writes and reads a document for each instance, while other long lists wait. */
#define MAX_FILTERED 10000

static bool check_filter_limit(const Listing *listing, const Expression *filter, GError **error)
{
    if (expression_is_empty(filter))
        return true;
    Agent *agent = listing->agent;
    Query query = {
        .name = listing->service, .metadata = listing->tags, .all = true, .only_looks = true
    };
    size_t count = listing->service ? balancer_select(agent->balancer, &query, NULL)->count
                                    : catalog_status(agent->catalog).instances;
    return count <= MAX_FILTERED ||
           error_set(error, ERROR_INVALID,
                     "filter: it would test %zu instances, and the limit is %d; ask for one "
                     "service, or use tag",
                     count, MAX_FILTERED);
}

/* Brings the answer up to `source`. False if the request has been dealt with. */
static bool update_answer(Request *request, const Listing *listing, Answers *answers,
                          KeptAnswer *answer, uint64_t source, bool stale)
{
    static const LongWork kind = { rendering_advance, rendering_free };
    Rendering *rendering = request_take_work(request, stale);
    if (!rendering && answer->body.text && answer->body.source == source)
        return true;
    if (!rendering) {
        g_autoptr(GError) error = NULL;
        g_autoptr(Expression) filter =
            expression_new(request_parameter(request, "filter"), listing->write, &error);
        if (!filter || !check_filter_limit(listing, filter, &error)) {
            reply_error(request, error);
            return false;
        }
        rendering = rendering_new(listing, g_steal_pointer(&filter), answer, source);
        if (!request_do_work(request, &kind, rendering, stale))
            return false;
    }
    rendering_store(rendering, answers, answer);
    rendering_free(rendering);
    return true;
}

static uint64_t hash_text(const char *text, uint64_t hash)
{
    return text ? text_hash(text, strlen(text) + 1, hash) : text_hash("", 0, hash);
}

/* Of all that decides the answer, apart from the registry. */
static uint64_t hash_query(Request *request, const Listing *listing)
{
    uint64_t hash = text_hash(&listing->write, sizeof listing->write, listing->layout);
    hash = hash_text(listing->service, hash_text(listing->node, hash_text(listing->state, hash)));
    static const char *const names[] = { "tag", "node-meta", "filter" };
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        const char *const *values = request_parameters(request, names[i]);
        for (; values && *values; values++)
            hash = hash_text(*values, hash + i);
    }
    return hash;
}

/* A tag asks for metadata, so the balancer treats it as it does a look-up's filter. */
static const char *const *read_tags(Request *request)
{
    const char *const *tags = request_parameters(request, "tag");
    if (!tags || (!*tags[0] && !tags[1]))
        return NULL;
    const char **pairs = g_new0(const char *, 2 * (size_t)g_strv_length((char **)tags) + 1);
    request_keep(request, pairs);
    for (size_t i = 0; tags[i]; i++) {
        char *key = document_split_tag(tags[i], &pairs[2 * i + 1]);
        request_keep(request, key);
        pairs[2 * i] = key;
    }
    return pairs;
}

/* Whether every service can be selected. If not, the request has been dealt with. */
static bool require_registry(Request *request, Agent *agent)
{
    g_autoptr(GError) error = NULL;
    if (agent->config->catalog.watch != WATCH_ALL)
        reply_problem(request, ERROR_INVALID,
                      "this agent watches services on demand, so it cannot list them all; ask for "
                      "a service by name, or set catalog.watch to all");
    else if (!rules_are_loading(agent->rules) && catalog_check_listable(agent->catalog, &error))
        return true;
    else if (error)
        reply_error(request, error);
    else if (!request_retry(request, catalog_changes(agent->catalog), NULL, CATALOG_LOAD_WAIT_MS))
        reply_problem(request, ERROR_NOT_READY, "the traffic rules are not loaded yet; try again");
    return false;
}

/* Finds what the answer depends on. False if the request has been dealt with. */
static bool find_source(Request *request, Listing *listing, const Answers *answers,
                        uint64_t *source, int64_t *staleness)
{
    Agent *agent = listing->agent;
    if (!listing->service) {
        *source = answers_registry_source(answers);
        *staleness = catalog_staleness(agent->catalog, NULL);
        return require_registry(request, agent);
    }
    listing->service = lookup_name(request, listing->service);
    listing->tags = read_tags(request);
    Query query = { .name = listing->service, .metadata = listing->tags, .only_looks = true };
    const Selection *passing = query.name ? lookup_select(request, agent, &query) : NULL;
    if (!passing)
        return false;
    *source = listing_source(listing, passing);
    *staleness = catalog_staleness(agent->catalog, passing->service);
    return true;
}

/* True if the request has been dealt with. Any index but the answer's own is answered at once: a
 * higher one is from another agent, or from before the clock was set back. */
static bool await_change(Request *request, const Listing *listing, Answers *answers,
                         const KeptAnswer *answer)
{
    const char *text = request_parameter(request, "index");
    uint64_t index = 0;
    if (text && *text && !g_ascii_string_to_unsigned(text, 10, 0, UINT64_MAX, &index, NULL)) {
        reply_problem(request, ERROR_INVALID, "index: got \"%s\", expected an X-Consul-Index",
                      text);
        return true;
    }
    int64_t wait = 0;
    text = request_parameter(request, "wait");
    if (text && *text && !request_duration(request, "wait", DAYS(365), &wait))
        return true;
    Notifier *changes = listing->service ? catalog_changes(listing->agent->catalog)
                                         : answers_registry_changes(answers);
    return index == answer->index &&
           request_long_poll(request, changes, listing->service,
                             wait > 0 ? MIN(wait, API_MAX_WAIT) : DEFAULT_WAIT);
}

static void reply_number(Request *request, const char *header, uint64_t number)
{
    char digits[24];
    g_snprintf(digits, sizeof digits, "%" PRIu64, number);
    reply_header(request, header, digits);
}

static void reply_listing(Request *request, ConsulApi *api, Listing listing)
{
    listing.node_metadata = request_parameters(request, "node-meta");
    listing.agent = api->agent;
    listing.local_instances = api->local_instances;
    uint64_t source;
    int64_t staleness;
    if (!find_source(request, &listing, api->answers, &source, &staleness))
        return;
    KeptAnswer *answer = answers_find(api->answers, hash_query(request, &listing));
    if (!update_answer(request, &listing, api->answers, answer, source, staleness >= 0) ||
        await_change(request, &listing, api->answers, answer))
        return;
    reply_number(request, "X-Consul-Index", answer->index);
    reply_header(request, "X-Consul-KnownLeader", staleness < 0 ? "true" : "false");
    reply_number(request, "X-Consul-LastContact",
                 staleness < 0 ? 0 : (uint64_t)MAX(SECONDS(staleness), 1));
    reply_staleness(request, staleness);
    reply_shared(request, answer->body.text);
}

static void get_service_health(Request *request, void *api)
{
    /* Named with no value, it is on. Clients send 1, true and True. */
    static const char *const flags[] = { "0", "false", "", "1", "true", NULL };
    unsigned flag = 0;
    if (request_choice(request, "passing", flags, &flag))
        reply_listing(request, api,
                      (Listing){ document_health_entry, LAYOUT_ARRAY,
                                 .service = request_subject(request),
                                 .state = flag >= 2 ? "passing" : NULL });
}

static void get_service_checks(Request *request, void *api)
{
    reply_listing(
        request, api,
        (Listing){ document_traffic_check, LAYOUT_ARRAY, .service = request_subject(request) });
}

static void get_node_checks(Request *request, void *api)
{
    reply_listing(
        request, api,
        (Listing){ document_traffic_check, LAYOUT_ARRAY, .node = request_subject(request) });
}

static void get_checks_in_state(Request *request, void *api)
{
    const char *state = request_subject(request);
    reply_listing(request, api,
                  (Listing){ document_traffic_check, LAYOUT_ARRAY,
                             .state = strcmp(state, "any") == 0 ? NULL : state });
}

static void get_service(Request *request, void *api)
{
    reply_listing(
        request, api,
        (Listing){ document_catalog_entry, LAYOUT_ARRAY, .service = request_subject(request) });
}

static void get_services(Request *request, void *api)
{
    reply_listing(request, api,
                  (Listing){ .write = document_catalog_entry, .layout = LAYOUT_TAGS });
}

static void get_nodes(Request *request, void *api)
{
    reply_listing(request, api, (Listing){ .write = document_node, .layout = LAYOUT_NODES });
}

static void get_node(Request *request, void *api)
{
    reply_listing(request, api,
                  (Listing){ document_service, LAYOUT_NODE, .node = request_subject(request) });
}

static void get_datacenters(Request *request, void *context)
{
    const ConsulApi *api = context;
    GString *out = g_string_new(NULL);
    document_append(out, "[$]\n", api->agent->config->consul.datacenter);
    reply_string(request, 200, MEDIA_JSON, out);
}

const Route consul_routes_catalog[] = {
    READ("health/service/{name}", get_service_health),
    READ("health/checks/{name}", get_service_checks),
    READ("health/node/{node}", get_node_checks),
    READ("health/state/{state}", get_checks_in_state),
    READ("catalog/service/{name}", get_service),
    READ("catalog/services", get_services),
    READ("catalog/nodes", get_nodes),
    READ("catalog/node/{node}", get_node),
    READ("catalog/datacenters", get_datacenters),
    { 0 },
};
