/* /v1/catalog and /v1/health. Every route takes the instances of one service or of all, drops those
 * that the query does not want, and writes the rest in its own layout. */
#include "expression.h"
#include "routes.h"

#include <zkside/api_limits.h>

#include <inttypes.h>
#include <string.h>

#define DEFAULT_WAIT MINUTES(5)
/* A filter writes and parses a document for each instance, while the loop waits. */
#define MAX_FILTERED 10000

/* One request for a list. */
typedef struct Listing Listing;
/* Writes the whole answer. */
typedef void (*Layout)(GString *out, const Listing *listing);

struct Listing {
    DocumentWriter write; /* the document of one entry, which is also what `filter` tests */
    Layout layout;
    /* NULL: any. */
    const char *service, *node, *state;

    Request *request;
    Agent *agent;
    const char *const *tags; /* as Query.metadata */
    GArray *entries;         /* ConsulEntry */
};

static const ConsulEntry *entry_at(const Listing *listing, unsigned position)
{
    return &g_array_index(listing->entries, ConsulEntry, position);
}

static void lay_out_array(GString *out, const Listing *listing)
{
    g_string_append_c(out, '[');
    for (unsigned i = 0; i < listing->entries->len; i++) {
        listing->write(out, entry_at(listing, i));
        g_string_append_c(out, ',');
    }
    document_close(out, ']');
}

/* Each service, with the tags of all its instances. */
static void lay_out_tags(GString *out, const Listing *listing)
{
    g_string_append_c(out, '{');
    for (unsigned i = 0; i < listing->entries->len;) {
        const char *name = entry_at(listing, i)->instance->name;
        g_autoptr(GTree) tags =
            g_tree_new_full((GCompareDataFunc)(void (*)(void))strcmp, NULL, g_free, NULL);
        for (; i < listing->entries->len && strcmp(entry_at(listing, i)->instance->name, name) == 0;
             i++) {
            const char *key = NULL, *value = NULL;
            while (instance_next_metadata(entry_at(listing, i)->instance, &key, &value)) {
                char *tag = document_tag(key, value);
                if (tag)
                    g_tree_insert(tags, tag, NULL);
            }
        }
        document_append(out, "$:[", name);
        for (GTreeNode *node = g_tree_node_first(tags); node; node = g_tree_node_next(node))
            document_append(out, "$,", g_tree_node_key(node));
        document_close(out, ']');
        g_string_append_c(out, ',');
    }
    document_close(out, '}');
}

static int compare_hosts(const void *a, const void *b)
{
    const ConsulEntry *left = a, *right = b;
    return strcmp(left->instance->host, right->instance->host);
}

static void lay_out_nodes(GString *out, const Listing *listing)
{
    g_array_sort(listing->entries, compare_hosts);
    g_string_append_c(out, '[');
    for (unsigned i = 0; i < listing->entries->len; i++) {
        if (i > 0 && compare_hosts(entry_at(listing, i - 1), entry_at(listing, i)) == 0)
            continue;
        document_node(out, entry_at(listing, i));
        g_string_append_c(out, ',');
    }
    document_close(out, ']');
}

static void lay_out_node(GString *out, const Listing *listing)
{
    if (listing->entries->len == 0) {
        g_string_append(out, "null");
        return;
    }
    document_append(out, "{'Node':");
    document_node(out, entry_at(listing, 0));
    document_append(out, ",'Services':{");
    for (unsigned i = 0; i < listing->entries->len; i++) {
        document_append(out, "$:", entry_at(listing, i)->id);
        document_service(out, entry_at(listing, i));
        g_string_append_c(out, ',');
    }
    document_close(out, '}');
    g_string_append_c(out, '}');
}

/* A node's only metadata is its zone. */
static bool has_node_metadata(const Instance *instance, const char *const *wanted)
{
    const char *zone = instance_metadata(instance, "zone");
    for (; wanted && *wanted; wanted++) {
        if (!g_str_has_prefix(*wanted, "zone:") || g_strcmp0(*wanted + strlen("zone:"), zone) != 0)
            return false;
    }
    return true;
}

static bool is_wanted(const Listing *listing, const ConsulEntry *entry, Expression *filter)
{
    if ((listing->node && g_ascii_strcasecmp(listing->node, entry->instance->host) != 0) ||
        (listing->state && strcmp(listing->state, entry->passing ? "passing" : "critical") != 0))
        return false;
    if (expression_is_empty(filter))
        return true;
    g_autoptr(GString) document = g_string_new(NULL);
    listing->write(document, entry);
    return expression_matches(filter, document->str);
}

static Selection *select_instances(const Listing *listing, const char *name, bool all)
{
    Query query = { .name = name, .metadata = listing->tags, .all = all, .only_looks = true };
    return balancer_select(listing->agent->balancer, &query, NULL);
}

/* Adds nothing for a service that cannot be read. */
static void add_entries(Listing *listing, const char *name, Expression *filter,
                        const char *const *node_metadata)
{
    const Selection *selection = select_instances(listing, name, false);
    if (!selection)
        return;
    /* The next selection may replace this one. Both are in the same order. */
    size_t passing_count = selection->count, passed = 0;
    g_autofree Instance **passing =
        g_memdup2(selection->instances, passing_count * sizeof(Instance *));
    selection = select_instances(listing, name, true);
    for (size_t i = 0; i < selection->count; i++) {
        const Instance *instance = selection->instances[i];
        const char *chosen_id = instance_metadata(instance, CONSUL_ID_KEY);
        ConsulEntry entry = {
            .instance = instance,
            .datacenter = listing->agent->config->consul.datacenter,
            .id = chosen_id ? chosen_id : instance->id,
            .passing = passed < passing_count && passing[passed] == instance,
        };
        if (entry.passing)
            passed++;
        if (has_node_metadata(instance, node_metadata) && is_wanted(listing, &entry, filter))
            g_array_append_val(listing->entries, entry);
    }
}

static bool check_filter_limit(const Listing *listing, const Expression *filter, GError **error)
{
    if (expression_is_empty(filter))
        return true;
    size_t count = listing->service ? select_instances(listing, listing->service, true)->count
                                    : catalog_status(listing->agent->catalog).instances;
    return count <= MAX_FILTERED ||
           error_set(error, ERROR_INVALID,
                     "filter: it would test %zu instances, and the limit is %d; ask for one "
                     "service, or use tag",
                     count, MAX_FILTERED);
}

static GString *render(Listing *listing, GError **error)
{
    g_autoptr(Expression) filter =
        expression_new(request_parameter(listing->request, "filter"), listing->write, error);
    if (!filter || !check_filter_limit(listing, filter, error))
        return NULL;
    const char *const *node_metadata = request_parameters(listing->request, "node-meta");
    g_autoptr(GArray) entries = listing->entries = g_array_new(false, false, sizeof(ConsulEntry));
    if (listing->service) {
        add_entries(listing, listing->service, filter, node_metadata);
    } else {
        g_autoptr(GPtrArray) services = catalog_list(listing->agent->catalog, error);
        if (!services)
            return NULL;
        for (unsigned i = 0; i < services->len; i++)
            add_entries(listing, ((const Service *)services->pdata[i])->name, filter,
                        node_metadata);
    }
    GString *out = g_string_new(NULL);
    listing->layout(out, listing);
    g_string_append_c(out, '\n');
    return out;
}

static uint64_t hash_text(const char *text, uint64_t hash)
{
    return text ? text_hash(text, strlen(text) + 1, hash) : text_hash("", 0, hash);
}

/* Of all that decides the answer, apart from the registry. */
static uint64_t hash_query(const Listing *listing)
{
    uint64_t hash = text_hash(listing, offsetof(Listing, service), 0);
    hash = hash_text(listing->service, hash_text(listing->node, hash_text(listing->state, hash)));
    static const char *const names[] = { "tag", "node-meta", "filter" };
    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        const char *const *values = request_parameters(listing->request, names[i]);
        for (; values && *values; values++)
            hash = hash_text(*values, hash + i);
    }
    return hash;
}

/* A tag asks for metadata, so the balancer treats it as it does a look-up's filter. */
static const char *const *read_tags(Request *request)
{
    const char *const *tags = request_parameters(request, "tag");
    if (!tags || !*tags[0])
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

/* Finds what the answer depends on. False if the request has been dealt with. */
static bool find_source(Listing *listing, const Answers *answers, uint64_t *source,
                        int64_t *staleness)
{
    Request *request = listing->request;
    Agent *agent = listing->agent;
    if (!listing->service) {
        *source = answers_registry_source(answers);
        *staleness = catalog_staleness(agent->catalog, NULL);
        if (agent->config->catalog.watch == WATCH_ALL)
            return true;
        reply_problem(request, ERROR_INVALID,
                      "this agent watches services on demand, so it cannot list them all; ask for "
                      "a service by name, or set catalog.watch to all");
        return false;
    }
    listing->service = lookup_name(request, listing->service);
    listing->tags = read_tags(request);
    Query query = { .name = listing->service, .metadata = listing->tags, .only_looks = true };
    const Selection *passing = query.name ? lookup_select(request, agent, &query) : NULL;
    if (!passing)
        return false;
    *source = hash_text(passing->index.text, passing->service->version);
    *staleness = catalog_staleness(agent->catalog, passing->service);
    return true;
}

/* True if the request has been dealt with. Any index but the answer's own is answered at once: a
 * higher one is from another agent, or from before the clock was set back. */
static bool await_change(const Listing *listing, Answers *answers, const KeptAnswer *answer)
{
    Request *request = listing->request;
    const char *text = request_parameter(request, "index");
    uint64_t index = 0;
    if (text && *text && !g_ascii_string_to_unsigned(text, 10, 0, UINT64_MAX, &index, NULL)) {
        reply_problem(request, ERROR_INVALID, "index: got \"%s\", expected an X-Consul-Index",
                      text);
        return true;
    }
    int64_t wait = 0;
    if (!request_duration(request, "wait", DAYS(365), &wait))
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
    listing.request = request;
    listing.agent = api->agent;
    uint64_t source;
    int64_t staleness;
    if (!find_source(&listing, api->answers, &source, &staleness))
        return;
    KeptAnswer *answer = answers_find(api->answers, hash_query(&listing));
    if (!answer->body || answer->source != source) {
        int64_t began_at = g_get_monotonic_time();
        g_autoptr(GError) error = NULL;
        GString *body = render(&listing, &error);
        if (!body) {
            reply_error(request, error);
            return;
        }
        answers_store(api->answers, answer, source, body, began_at);
    }
    if (await_change(&listing, api->answers, answer))
        return;
    reply_number(request, "X-Consul-Index", answer->index);
    reply_header(request, "X-Consul-KnownLeader", staleness < 0 ? "true" : "false");
    reply_number(request, "X-Consul-LastContact",
                 staleness < 0 ? 0 : (uint64_t)MAX(SECONDS(staleness), 1));
    reply_staleness(request, staleness);
    reply_shared(request, answer->body);
}

static void get_service_health(Request *request, void *api)
{
    /* Named with no value, it is on. Clients send 1, true and True. */
    static const char *const flags[] = { "0", "false", "", "1", "true", NULL };
    unsigned flag = 0;
    if (request_choice(request, "passing", flags, &flag))
        reply_listing(request, api,
                      (Listing){ document_health_entry, lay_out_array,
                                 .service = request_subject(request),
                                 .state = flag >= 2 ? "passing" : NULL });
}

static void get_service_checks(Request *request, void *api)
{
    reply_listing(
        request, api,
        (Listing){ document_traffic_check, lay_out_array, .service = request_subject(request) });
}

static void get_node_checks(Request *request, void *api)
{
    reply_listing(
        request, api,
        (Listing){ document_traffic_check, lay_out_array, .node = request_subject(request) });
}

static void get_checks_in_state(Request *request, void *api)
{
    const char *state = request_subject(request);
    reply_listing(request, api,
                  (Listing){ document_traffic_check, lay_out_array,
                             .state = strcmp(state, "any") == 0 ? NULL : state });
}

static void get_service(Request *request, void *api)
{
    reply_listing(
        request, api,
        (Listing){ document_catalog_entry, lay_out_array, .service = request_subject(request) });
}

static void get_services(Request *request, void *api)
{
    reply_listing(request, api,
                  (Listing){ .write = document_catalog_entry, .layout = lay_out_tags });
}

static void get_nodes(Request *request, void *api)
{
    reply_listing(request, api, (Listing){ .write = document_node, .layout = lay_out_nodes });
}

static void get_node(Request *request, void *api)
{
    reply_listing(request, api,
                  (Listing){ document_service, lay_out_node, .node = request_subject(request) });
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
