/* /v1/catalog and /v1/health. Every route takes the instances of one service or of all, drops those
 * that the query does not want, and writes the rest in its own layout. */
#include "expression.h"
#include "routes.h"

#include <zkside/api_limits.h>

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_WAIT MINUTES(5)
/* A filter writes and parses a document for each instance, while the loop waits. */
#define MAX_FILTERED 10000

/* One request for a list. */
typedef struct Listing Listing;

typedef struct {
    void (*write)(GString *out, const Listing *listing);
    /* Those of the answer, if each service can be written by itself, with a comma after each
     * member. If NULL, `write` gets the entries of all services and writes the whole answer. */
    const char *brackets;
} Layout;

struct Listing {
    DocumentWriter write; /* the document of one entry, which is also what `filter` tests */
    const Layout *layout;
    /* NULL: any. */
    const char *service, *node, *state;

    Request *request;
    Agent *agent;
    const LocalInstances *local_instances;
    const char *const *tags; /* as Query.metadata */
    const char *const *node_metadata;
    Expression *filter;
    GArray *entries; /* ConsulEntry */
};

static const ConsulEntry *entry_at(const Listing *listing, unsigned position)
{
    return &g_array_index(listing->entries, ConsulEntry, position);
}

static void lay_out_documents(GString *out, const Listing *listing)
{
    for (unsigned i = 0; i < listing->entries->len; i++) {
        listing->write(out, entry_at(listing, i));
        g_string_append_c(out, ',');
    }
}

/* A service, with the tags of all its instances. */
static void lay_out_tags(GString *out, const Listing *listing)
{
    if (listing->entries->len == 0)
        return;
    g_autoptr(GTree) tags =
        g_tree_new_full((GCompareDataFunc)(void (*)(void))strcmp, NULL, g_free, NULL);
    for (unsigned i = 0; i < listing->entries->len; i++) {
        const char *key = NULL, *value = NULL;
        while (instance_next_metadata(entry_at(listing, i)->instance, &key, &value)) {
            char *tag = document_tag(key, value);
            if (tag)
                g_tree_insert(tags, tag, NULL);
        }
    }
    document_append(out, "$:[", entry_at(listing, 0)->instance->name);
    for (GTreeNode *node = g_tree_node_first(tags); node; node = g_tree_node_next(node))
        document_append(out, "$,", g_tree_node_key(node));
    document_close(out, ']');
    g_string_append_c(out, ',');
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

static const Layout as_array = { lay_out_documents, "[]" };
static const Layout as_tags = { lay_out_tags, "{}" };
static const Layout as_nodes = { lay_out_nodes, NULL };
static const Layout as_node = { lay_out_node, NULL };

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

static void add_if_wanted(Listing *listing, const Instance *instance, bool passing)
{
    if ((listing->node && g_ascii_strcasecmp(listing->node, instance->host) != 0) ||
        (listing->state && strcmp(listing->state, passing ? "passing" : "critical") != 0) ||
        !has_node_metadata(instance, listing->node_metadata))
        return;
    const char *chosen_id = instance_metadata(instance, CONSUL_ID_KEY);
    ConsulEntry entry = {
        .instance = instance,
        .datacenter = listing->agent->config->consul.datacenter,
        .id = chosen_id ? chosen_id : instance->id,
        .passing = passing,
    };
    if (!expression_is_empty(listing->filter)) {
        g_autoptr(GString) document = g_string_new(NULL);
        listing->write(document, &entry);
        if (!expression_matches(listing->filter, document->str))
            return;
    }
    g_array_append_val(listing->entries, entry);
}

static Selection *select_instances(const Listing *listing, const char *name, bool all)
{
    Query query = { .name = name, .metadata = listing->tags, .all = all, .only_looks = true };
    return balancer_select(listing->agent->balancer, &query, NULL);
}

static int compare_id(const void *id, const void *instance)
{
    return strcmp(id, (*(Instance *const *)instance)->id);
}

static bool has_id(Instance *const *sorted, size_t count, const char *id)
{
    return count > 0 && bsearch(id, sorted, count, sizeof(Instance *), compare_id);
}

/* `passing` is the service's selection of those that get traffic. */
static void add_entries(Listing *listing, const char *name, const Selection *passing)
{
    /* The next selection may replace that one. Both are in the same order. */
    size_t passing_count = passing->count, passed = 0;
    g_autofree Instance **passes =
        g_memdup2(passing->instances, passing_count * sizeof(Instance *));
    const Selection *all = select_instances(listing, name, true);
    for (size_t i = 0; i < all->count; i++) {
        bool is_passing = passed < passing_count && passes[passed] == all->instances[i];
        if (is_passing)
            passed++;
        add_if_wanted(listing, all->instances[i], is_passing);
    }
    for (const GList *link = local_instances_of(listing->local_instances, name); link;
         link = link->next) {
        const Instance *instance = link->data;
        if (!has_id(all->service->instances, all->service->count, instance->id) &&
            instance_has_metadata(instance, listing->tags))
            add_if_wanted(listing, instance, false);
    }
}

/* A hash of all that add_entries() reads. */
static uint64_t source_of(const Listing *listing, const char *name, const Selection *passing)
{
    uint64_t hash = text_hash(&passing->index, sizeof passing->index, passing->service->version);
    for (const GList *link = local_instances_of(listing->local_instances, name); link;
         link = link->next)
        hash = text_hash(&((const Instance *)link->data)->content_hash, sizeof hash, hash);
    return text_hash(name, strlen(name), hash);
}

static bool check_filter_limit(const Listing *listing, GError **error)
{
    if (expression_is_empty(listing->filter))
        return true;
    size_t count = listing->service ? select_instances(listing, listing->service, true)->count
                                    : catalog_status(listing->agent->catalog).instances;
    return count <= MAX_FILTERED ||
           error_set(error, ERROR_INVALID,
                     "filter: it would test %zu instances, and the limit is %d; ask for one "
                     "service, or use tag",
                     count, MAX_FILTERED);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* The services that the answer covers, sorted. The caller frees the array. */
static GPtrArray *list_names(const Listing *listing, GError **error)
{
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    if (listing->service) {
        g_ptr_array_add(names, (char *)listing->service);
        return g_steal_pointer(&names);
    }
    g_autoptr(GPtrArray) services = catalog_list(listing->agent->catalog, error);
    if (!services)
        return NULL;
    for (unsigned i = 0; i < services->len; i++)
        g_ptr_array_add(names, (char *)((const Service *)services->pdata[i])->name);
    g_autoptr(GList) local_names = local_instances_names(listing->local_instances);
    for (const GList *link = local_names; link; link = link->next) {
        if (!catalog_knows(listing->agent->catalog, link->data))
            g_ptr_array_add(names, link->data);
    }
    g_ptr_array_sort(names, compare_names);
    return g_steal_pointer(&names);
}

/* Writes one service's members, or copies them from the last answer if nothing has changed. */
static BodyPart write_part(GString *out, Listing *listing, const char *name,
                           const Selection *passing, const KeptAnswer *last)
{
    BodyPart part = { .source = source_of(listing, name, passing), .start = out->len };
    if (!answer_copy_part(last, part.source, out)) {
        g_array_set_size(listing->entries, 0);
        add_entries(listing, name, passing);
        listing->layout->write(out, listing);
        /* A part has no comma at its end, since the last one of a body has none. */
        g_string_truncate(out, MAX(part.start, out->len - 1));
    }
    part.length = out->len - part.start;
    if (part.length > 0)
        g_string_append_c(out, ',');
    return part;
}

static bool render(Listing *listing, Answers *answers, KeptAnswer *answer, uint64_t source,
                   GError **error)
{
    int64_t began_at = g_get_monotonic_time();
    g_autoptr(Expression) filter = listing->filter =
        expression_new(request_parameter(listing->request, "filter"), listing->write, error);
    g_autoptr(GPtrArray) names =
        filter && check_filter_limit(listing, error) ? list_names(listing, error) : NULL;
    if (!names)
        return false;
    listing->node_metadata = request_parameters(listing->request, "node-meta");
    g_autoptr(GArray) entries = listing->entries = g_array_new(false, false, sizeof(ConsulEntry));
    GArray *parts = g_array_new(false, false, sizeof(BodyPart));
    GString *out = g_string_sized_new(answer->body ? g_bytes_get_size(answer->body) : 0);
    const char *brackets = listing->layout->brackets;
    if (brackets)
        g_string_append_c(out, brackets[0]);
    for (unsigned i = 0; i < names->len; i++) {
        /* A service that cannot be read is left out. */
        const Selection *passing = select_instances(listing, names->pdata[i], false);
        if (passing && brackets) {
            BodyPart part = write_part(out, listing, names->pdata[i], passing, answer);
            g_array_append_val(parts, part);
        } else if (passing) {
            add_entries(listing, names->pdata[i], passing);
        }
    }
    if (brackets)
        document_close(out, brackets[1]);
    else
        listing->layout->write(out, listing);
    answers_store(answers, answer, source, g_string_append_c(out, '\n'), parts, began_at);
    return true;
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
    if (agent->config->catalog.watch != WATCH_ALL)
        reply_problem(request, ERROR_INVALID,
                      "this agent watches services on demand, so it cannot list them all; ask for "
                      "a service by name, or set catalog.watch to all");
    else if (!rules_are_loading(agent->rules))
        return true;
    else if (!request_retry(request, catalog_changes(agent->catalog), NULL, CATALOG_LOAD_WAIT_MS))
        reply_problem(request, ERROR_NOT_READY, "the traffic rules are not loaded yet; try again");
    return false;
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
        return require_registry(request, agent);
    }
    listing->service = lookup_name(request, listing->service);
    listing->tags = read_tags(request);
    Query query = { .name = listing->service, .metadata = listing->tags, .only_looks = true };
    const Selection *passing = query.name ? lookup_select(request, agent, &query) : NULL;
    if (!passing)
        return false;
    *source = source_of(listing, listing->service, passing);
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
    listing.request = request;
    listing.agent = api->agent;
    listing.local_instances = api->local_instances;
    uint64_t source;
    int64_t staleness;
    if (!find_source(&listing, api->answers, &source, &staleness))
        return;
    KeptAnswer *answer = answers_find(api->answers, hash_query(&listing));
    g_autoptr(GError) error = NULL;
    if ((!answer->body || answer->source != source) &&
        !render(&listing, api->answers, answer, source, &error)) {
        reply_error(request, error);
        return;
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
                      (Listing){ document_health_entry, &as_array,
                                 .service = request_subject(request),
                                 .state = flag >= 2 ? "passing" : NULL });
}

static void get_service_checks(Request *request, void *api)
{
    reply_listing(
        request, api,
        (Listing){ document_traffic_check, &as_array, .service = request_subject(request) });
}

static void get_node_checks(Request *request, void *api)
{
    reply_listing(request, api,
                  (Listing){ document_traffic_check, &as_array, .node = request_subject(request) });
}

static void get_checks_in_state(Request *request, void *api)
{
    const char *state = request_subject(request);
    reply_listing(request, api,
                  (Listing){ document_traffic_check, &as_array,
                             .state = strcmp(state, "any") == 0 ? NULL : state });
}

static void get_service(Request *request, void *api)
{
    reply_listing(
        request, api,
        (Listing){ document_catalog_entry, &as_array, .service = request_subject(request) });
}

static void get_services(Request *request, void *api)
{
    reply_listing(request, api, (Listing){ .write = document_catalog_entry, .layout = &as_tags });
}

static void get_nodes(Request *request, void *api)
{
    reply_listing(request, api, (Listing){ .write = document_node, .layout = &as_nodes });
}

static void get_node(Request *request, void *api)
{
    reply_listing(request, api,
                  (Listing){ document_service, &as_node, .node = request_subject(request) });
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
