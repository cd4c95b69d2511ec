#include "listing.h"

#include <string.h>

/* The most that one step copies or hashes. */
#define STEP_BYTES ((size_t)64 * 1024)

/* Each does a little, and may name another as the next. */
typedef void (*RenderingStep)(Rendering *rendering);

struct Rendering {
    Listing listing;
    Expression *filter;
    Body last;          /* its text may be NULL */
    RenderingStep next; /* NULL at the end */
    GString *out;
    Body body;
    size_t hashed;
    int64_t spent_us;

    /* The service that is being written. */
    char *name;
    BodyPart part;
    BodyPart uncopied;    /* of its text in `last` */
    GPtrArray *instances; /* each with a reference, until its turn */
    Instance **passing;   /* those of them that get traffic, in the same order */
    size_t position, passing_count, passed;
    bool has_entry;
    GString *document; /* of the instance whose turn it is */

    GTree *sorted; /* tags or addresses, to their text, for a layout that has each once */
};

static void begin_service(Rendering *rendering);

uint64_t listing_source(const Listing *listing, const Selection *passing)
{
    const char *name = passing->service->name;
    uint64_t hash = text_hash(&passing->index, sizeof passing->index, passing->service->version);
    for (const GList *link = local_instances_of(listing->local_instances, name); link;
         link = link->next)
        hash = text_hash(&((const Instance *)link->data)->content_hash, sizeof hash, hash);
    return text_hash(name, strlen(name), hash);
}

/* Whether each service has a stretch of the body to itself. */
static bool has_parts(const Rendering *rendering)
{
    return rendering->listing.layout == LAYOUT_ARRAY || rendering->listing.layout == LAYOUT_TAGS;
}

/* False if there is none left. */
static bool write_first_sorted(Rendering *rendering)
{
    GTreeNode *first = g_tree_node_first(rendering->sorted);
    if (first) {
        document_append(rendering->out, "@,", g_tree_node_value(first));
        g_tree_remove(rendering->sorted, g_tree_node_key(first));
    }
    return first != NULL;
}

static void hash_body(Rendering *rendering)
{
    const GString *out = rendering->out;
    size_t length = MIN(out->len - rendering->hashed, STEP_BYTES);
    rendering->body.hash = text_hash(out->str + rendering->hashed, length, rendering->body.hash);
    rendering->hashed += length;
    if (rendering->hashed == out->len)
        rendering->next = NULL;
}

static void end_body(Rendering *rendering)
{
    if (write_first_sorted(rendering))
        return;
    GString *out = rendering->out;
    Layout layout = rendering->listing.layout;
    if (layout == LAYOUT_NODE && out->len == 0)
        g_string_append(out, "null");
    else
        document_close(out, layout == LAYOUT_TAGS || layout == LAYOUT_NODE ? '}' : ']');
    if (layout == LAYOUT_NODE && out->str[0] == '{')
        g_string_append_c(out, '}');
    g_string_append_c(out, '\n');
    rendering->next = hash_body;
}

static void end_service(Rendering *rendering)
{
    GString *out = rendering->out;
    if (rendering->listing.layout == LAYOUT_TAGS && rendering->has_entry) {
        if (write_first_sorted(rendering))
            return;
        document_close(out, ']');
        g_string_append_c(out, ',');
    }
    if (has_parts(rendering)) {
        /* A part has no comma at its end, since the last one of a body has none. */
        BodyPart *part = g_memdup2(&rendering->part, sizeof *part);
        part->length = MAX(out->len - part->start, 1) - 1;
        g_hash_table_add(rendering->body.parts, part);
    }
    rendering->next = begin_service;
}

static void copy_part(Rendering *rendering)
{
    BodyPart *uncopied = &rendering->uncopied;
    const char *text = g_bytes_get_data(rendering->last.text, NULL);
    size_t length = MIN(uncopied->length, STEP_BYTES);
    g_string_append_len(rendering->out, text + uncopied->start, (gssize)length);
    uncopied->start += length;
    uncopied->length -= length;
    if (uncopied->length > 0)
        return;
    if (length > 0)
        g_string_append_c(rendering->out, ',');
    rendering->next = end_service;
}

static void add_tags(GTree *sorted, const Instance *instance)
{
    const char *key = NULL, *value = NULL;
    while (instance_next_metadata(instance, &key, &value)) {
        g_autofree char *tag = document_tag(key, value);
        if (!tag || g_tree_lookup(sorted, tag))
            continue;
        GString *quoted = g_string_new(NULL);
        document_append(quoted, "$", tag);
        g_tree_insert(sorted, g_steal_pointer(&tag), g_string_free(quoted, false));
    }
}

static void lay_out(Rendering *rendering, const ConsulEntry *entry)
{
    GString *out = rendering->out;
    const Instance *instance = entry->instance;
    Layout layout = rendering->listing.layout;
    if (layout == LAYOUT_TAGS) {
        if (!rendering->has_entry)
            document_append(out, "$:[", instance->name);
        add_tags(rendering->sorted, instance);
    } else if (layout == LAYOUT_NODES) {
        if (g_tree_lookup(rendering->sorted, instance->host))
            return;
        GString *node = g_string_new(NULL);
        document_node(node, entry);
        g_tree_insert(rendering->sorted, g_strdup(instance->host), g_string_free(node, false));
    } else {
        if (layout == LAYOUT_NODE && out->len == 0) {
            document_append(out, "{'Node':");
            document_node(out, entry);
            document_append(out, ",'Services':{");
        }
        if (layout == LAYOUT_NODE)
            document_append(out, "$:", entry->id);
        document_append(out, "@,", rendering->document->str);
    }
    rendering->has_entry = true;
}

/* A node's only metadata is its zone. */
static bool has_node_metadata(const Instance *instance, const char *const *wanted)
{
    for (; wanted && *wanted; wanted++) {
        if (!g_str_has_prefix(*wanted, "zone:") ||
            g_strcmp0(*wanted + strlen("zone:"), instance_metadata(instance, "zone")) != 0)
            return false;
    }
    return true;
}

static void add_if_wanted(Rendering *rendering, const Instance *instance, bool passing)
{
    const Listing *listing = &rendering->listing;
    if ((listing->node && g_ascii_strcasecmp(listing->node, instance->host) != 0) ||
        (listing->state && strcmp(listing->state, passing ? "passing" : "critical") != 0) ||
        !instance_has_metadata(instance, listing->tags) ||
        !has_node_metadata(instance, listing->node_metadata))
        return;
    ConsulEntry entry = {
        .instance = instance,
        .datacenter = listing->agent->config->consul.datacenter,
        .id = instance_metadata(instance, CONSUL_ID_KEY) ?: instance->id,
        .passing = passing,
    };
    bool shows_document = listing->layout == LAYOUT_ARRAY || listing->layout == LAYOUT_NODE;
    if (shows_document || !expression_is_empty(rendering->filter))
        listing->write(g_string_truncate(rendering->document, 0), &entry);
    if (expression_matches(rendering->filter, rendering->document->str))
        lay_out(rendering, &entry);
}

static void write_instance(Rendering *rendering)
{
    if (rendering->position == rendering->instances->len) {
        rendering->next = end_service;
        return;
    }
    g_autoptr(Instance) instance =
        g_steal_pointer(&rendering->instances->pdata[rendering->position++]);
    bool passing = rendering->passed < rendering->passing_count &&
                   rendering->passing[rendering->passed] == instance;
    if (passing)
        rendering->passed++;
    rendering->listing.agent->consul_rendered_instances++;
    add_if_wanted(rendering, instance, passing);
}

static void take_instances(Rendering *rendering, const Selection *passing)
{
    const Service *service = passing->service;
    g_ptr_array_set_size(rendering->instances, 0);
    for (size_t i = 0; i < service->count; i++)
        g_ptr_array_add(rendering->instances, instance_ref(service->instances[i]));
    for (const GList *link = local_instances_of(rendering->listing.local_instances, service->name);
         link; link = link->next) {
        Instance *instance = link->data;
        if (!service_has_instance(service, instance->id))
            g_ptr_array_add(rendering->instances, instance_ref(instance));
    }
    g_free(rendering->passing);
    rendering->passing = g_memdup2(passing->instances, passing->count * sizeof(Instance *));
    rendering->passing_count = passing->count;
    rendering->position = rendering->passed = 0;
}

/* Of the services that the list covers. NULL after the last. */
static const char *next_name(const Listing *listing, const char *after)
{
    if (listing->service)
        return after ? NULL : listing->service;
    const Service *service = catalog_next(listing->agent->catalog, after);
    const char *local = local_instances_next_name(listing->local_instances, after);
    return service && (!local || strcmp(service->name, local) < 0) ? service->name : local;
}

static void begin_service(Rendering *rendering)
{
    const Listing *listing = &rendering->listing;
    const char *name = next_name(listing, rendering->name);
    if (!name) {
        rendering->next = end_body;
        return;
    }
    text_replace(&rendering->name, g_strdup(name));
    Query query = { .name = rendering->name,
                    .metadata = listing->tags,
                    .only_looks = true,
                    .walks_all = !listing->service };
    const Selection *passing = balancer_select(listing->agent->balancer, &query, NULL);
    /* A service that cannot be read is left out. */
    if (!passing)
        return;
    rendering->part = (BodyPart){ listing_source(listing, passing), rendering->out->len };
    rendering->has_entry = false;
    const BodyPart *same =
        rendering->last.text ? g_hash_table_lookup(rendering->last.parts, &rendering->part) : NULL;
    if (same)
        rendering->uncopied = *same;
    else
        take_instances(rendering, passing);
    rendering->next = same ? copy_part : write_instance;
}

Rendering *rendering_new(const Listing *listing, Expression *filter, const KeptAnswer *last,
                         uint64_t source)
{
    static const char *const openings[] = {
        [LAYOUT_ARRAY] = "[", [LAYOUT_TAGS] = "{", [LAYOUT_NODES] = "[", [LAYOUT_NODE] = ""
    };
    Rendering *rendering = g_new(Rendering, 1);
    *rendering = (Rendering){
        .listing = *listing,
        .filter = filter,
        .next = begin_service,
        .out = g_string_new(openings[listing->layout]),
        .body = { .source = source,
                  .parts = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL) },
        .instances = g_ptr_array_new_with_free_func((GDestroyNotify)instance_unref),
        .document = g_string_new(NULL),
        .sorted = text_tree_new(g_free, g_free),
    };
    if (last->body.text)
        rendering->last = (Body){ .text = g_bytes_ref(last->body.text),
                                  .parts = g_hash_table_ref(last->body.parts) };
    return rendering;
}

void rendering_free(void *data)
{
    Rendering *rendering = data;
    expression_free(rendering->filter);
    body_clear(&rendering->last);
    body_clear(&rendering->body);
    if (rendering->out)
        g_string_free(rendering->out, true);
    g_free(rendering->name);
    g_ptr_array_unref(rendering->instances);
    g_free(rendering->passing);
    g_string_free(rendering->document, true);
    g_tree_unref(rendering->sorted);
    g_free(rendering);
}

bool rendering_advance(void *data)
{
    Rendering *rendering = data;
    int64_t start = loop_now_us();
    rendering->next(rendering);
    rendering->spent_us += loop_now_us() - start;
    return rendering->next != NULL;
}

void rendering_store(Rendering *rendering, Answers *answers, KeptAnswer *answer)
{
    /* A GString has up to twice the room that it needs. */
    size_t length = rendering->out->len;
    char *text = g_realloc(g_string_free(g_steal_pointer(&rendering->out), false), length);
    rendering->body.text = g_bytes_new_take(text, length);
    answers_store(answers, answer, rendering->body, rendering->spent_us);
    rendering->body = (Body){ 0 };
}
