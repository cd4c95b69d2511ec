/* Builds the tree from libyaml's events. Its own loader cannot be stopped part-way, finds anchors
 * in linear time and lets an alias form a cycle. Here an alias is charged for all that it stands
 * for, so whoever walks the tree does a bounded amount of work. */
#include "document.h"

#include <string.h>
#include <yaml.h>
#include <zkside/base/error.h>

#define MAX_DEPTH 32
#define NODE_COST 32
#define MAX_COST_MIB 16
#define NO_BREAK_SPACE "\xc2\xa0"
#define NO_BREAK_ADVICE "replace the no-break spaces (U+00A0) that come with text from a web page"

typedef struct {
    DocumentNode *node;
    char *anchor;
    size_t cost_before;
} OpenNode;

typedef struct {
    const char *name;
    const char *text;
    size_t length;
    Document *document;
    GHashTable *anchors; /* name to finished DocumentNode */
    OpenNode open[MAX_DEPTH];
    unsigned depth;
    size_t cost;
    unsigned line; /* of the event in hand */
} Builder;

static bool refuse(const Builder *builder, const char *problem, GError **error)
{
    return error_set(error, ERROR_CONFIG, "%s:%u: %s", builder->name, builder->line, problem);
}

static bool charge(Builder *builder, size_t cost, GError **error)
{
    builder->cost += cost;
    return builder->cost <= (size_t)MAX_COST_MIB * 1024 * 1024 ||
           refuse(builder,
                  "too many values: with its aliases written out, a file may come to " G_STRINGIFY(
                      MAX_COST_MIB) " MiB; split it, using services_dir",
                  error);
}

static bool is_merge_key(const DocumentNode *key)
{
    return g_str_equal(key->text, "<<");
}

static bool merge_one(GPtrArray *items, GHashTable *present, const DocumentNode *from)
{
    if (from->kind != NODE_MAP)
        return false;
    for (unsigned i = 0; i < from->items->len; i += 2) {
        DocumentNode *key = from->items->pdata[i];
        if (g_hash_table_add(present, (void *)key->text)) {
            g_ptr_array_add(items, key);
            g_ptr_array_add(items, from->items->pdata[i + 1]);
        }
    }
    return true;
}

/* A map's own keys beat merged ones, and an earlier merge beats a later one. */
static bool apply_merges(Builder *builder, DocumentNode *map, GError **error)
{
    g_autoptr(GPtrArray) written = g_steal_pointer(&map->items);
    g_autoptr(GPtrArray) merges = g_ptr_array_new();
    g_autoptr(GHashTable) present = g_hash_table_new(g_str_hash, g_str_equal);
    map->items = g_ptr_array_sized_new(written->len);

    for (unsigned i = 0; i < written->len; i += 2) {
        DocumentNode *key = written->pdata[i];
        DocumentNode *value = written->pdata[i + 1];
        if (!is_merge_key(key)) {
            g_hash_table_add(present, (void *)key->text);
            g_ptr_array_add(map->items, key);
            g_ptr_array_add(map->items, value);
        } else if (value->kind == NODE_LIST) {
            g_ptr_array_extend(merges, value->items, NULL, NULL);
        } else {
            g_ptr_array_add(merges, value);
        }
    }
    builder->line = map->line;
    for (unsigned i = 0; i < merges->len; i++)
        if (!merge_one(map->items, present, merges->pdata[i]))
            return refuse(builder, "\"<<\" takes a mapping, such as *defaults, or a list of them",
                          error);
    return true;
}

static bool attach(Builder *builder, DocumentNode *node, const char *anchor, GError **error)
{
    if (anchor)
        g_hash_table_insert(builder->anchors, g_strdup(anchor), node);
    if (builder->depth == 0) {
        if (node->kind != NODE_NULL)
            g_ptr_array_add(builder->document->roots, node);
        return true;
    }
    DocumentNode *parent = builder->open[builder->depth - 1].node;
    if (parent->kind == NODE_MAP && parent->items->len % 2 == 0 && !node->text)
        return refuse(
            builder, "a key must be plain text; if this is a {{placeholder}}, it was not filled in",
            error);
    g_ptr_array_add(parent->items, node);
    return true;
}

static bool check_tag(const Builder *builder, const yaml_char_t *tag, GError **error)
{
    return !tag || g_str_has_prefix((const char *)tag, "tag:yaml.org,2002:") ||
           refuse(builder, "tags are not supported; quote a value that starts with \"!\"", error);
}

static bool add_scalar(Builder *builder, const yaml_event_t *event, GError **error)
{
    static const char *const nulls[] = { "", "~", "null", "Null", "NULL", NULL };
    const char *text = (const char *)event->data.scalar.value;
    if (!check_tag(builder, event->data.scalar.tag, error))
        return false;
    if (strlen(text) != event->data.scalar.length)
        return refuse(builder, "a value holds a NUL character; remove it", error);

    /* It looks like indentation, or the space after a colon, but YAML takes it for a letter. */
    if (event->data.scalar.plain_implicit &&
        (g_str_has_prefix(*text == '-' ? text + 1 : text, NO_BREAK_SPACE) ||
         strstr(text, ":" NO_BREAK_SPACE)))
        return refuse(builder, NO_BREAK_ADVICE, error);

    bool is_null = event->data.scalar.plain_implicit && g_strv_contains(nulls, text);
    DocumentNode *node =
        document_add_node(builder->document, is_null ? NODE_NULL : NODE_TEXT, builder->line, text);
    node->cost = NODE_COST + event->data.scalar.length;
    return charge(builder, node->cost, error) &&
           attach(builder, node, (const char *)event->data.scalar.anchor, error);
}

static bool add_alias(Builder *builder, const yaml_char_t *anchor, GError **error)
{
    DocumentNode *node = g_hash_table_lookup(builder->anchors, anchor);
    if (!node)
        return refuse(builder,
                      "this alias names no finished anchor above it; quote a value that starts "
                      "with \"*\"",
                      error);
    return charge(builder, node->cost, error) && attach(builder, node, NULL, error);
}

static bool open_node(Builder *builder, NodeKind kind, const yaml_char_t *anchor, GError **error)
{
    if (builder->depth == MAX_DEPTH)
        return refuse(builder, "values are nested more than " G_STRINGIFY(MAX_DEPTH) " deep",
                      error);
    builder->open[builder->depth++] = (OpenNode){
        .node = document_add_node(builder->document, kind, builder->line, NULL),
        .anchor = g_strdup((const char *)anchor),
        .cost_before = builder->cost,
    };
    return charge(builder, NODE_COST, error);
}

static bool close_node(Builder *builder, GError **error)
{
    g_assert(builder->depth > 0);
    OpenNode open = builder->open[--builder->depth];
    g_autofree char *anchor = open.anchor;
    open.node->cost = builder->cost - open.cost_before;
    return (open.node->kind != NODE_MAP || apply_merges(builder, open.node, error)) &&
           attach(builder, open.node, anchor, error);
}

static bool take_event(Builder *builder, const yaml_event_t *event, GError **error)
{
    builder->line = (unsigned)event->start_mark.line + 1;
    switch (event->type) {
    case YAML_SCALAR_EVENT:
        return add_scalar(builder, event, error);
    case YAML_ALIAS_EVENT:
        return add_alias(builder, event->data.alias.anchor, error);
    case YAML_SEQUENCE_START_EVENT:
        return check_tag(builder, event->data.sequence_start.tag, error) &&
               open_node(builder, NODE_LIST, event->data.sequence_start.anchor, error);
    case YAML_MAPPING_START_EVENT:
        return check_tag(builder, event->data.mapping_start.tag, error) &&
               open_node(builder, NODE_MAP, event->data.mapping_start.anchor, error);
    case YAML_SEQUENCE_END_EVENT:
    case YAML_MAPPING_END_EVENT:
        return close_node(builder, error);
    default:
        return true;
    }
}

/* libyaml often stumbles some lines after these, so the whole text is searched. */
static const char *advice_on_pasted_text(const char *text, size_t length)
{
    static const struct {
        const char *pattern, *advice;
    } slips[] = {
        { "^ *```", "remove the ``` lines that came with the text" },
        { "^[ \t]*/[/*]", "a comment starts with #" },
        { "(^ *|: *)" NO_BREAK_SPACE, NO_BREAK_ADVICE },
    };
    g_autofree char *terminated = g_strndup(text, length);
    for (size_t i = 0; i < G_N_ELEMENTS(slips); i++)
        if (g_regex_match_simple(slips[i].pattern, terminated, G_REGEX_MULTILINE | G_REGEX_RAW, 0))
            return slips[i].advice;
    return NULL;
}

static const char *syntax_advice(const Builder *builder, const yaml_parser_t *parser)
{
    if (parser->error == YAML_READER_ERROR)
        return "save the file as UTF-8";
    if (strstr(parser->problem, "tab") ||
        (parser->buffer.pointer && *parser->buffer.pointer == '\t'))
        return "indent with spaces, not tabs";
    const char *pasted = advice_on_pasted_text(builder->text, builder->length);
    if (pasted)
        return pasted;
    if (parser->context && strstr(parser->context, "flow"))
        return "inside [] or {}, quote a value that holds ${...}, a comma or a bracket";
    return "check the indentation, and quote a value that holds \": \" or starts with a symbol";
}

/* libyaml's messages never quote the input, so they cannot show a secret. */
static bool refuse_syntax(Builder *builder, const yaml_parser_t *parser, GError **error)
{
    builder->line = (unsigned)parser->problem_mark.line + 1;
    if (parser->error == YAML_READER_ERROR)
        for (size_t i = 0; i < parser->problem_offset; i++)
            builder->line += builder->text[i] == '\n';

    g_autoptr(GString) problem = g_string_new(NULL);
    g_string_printf(problem, DOCUMENT_SYNTAX_ERROR ": %s", parser->problem);
    if (parser->context)
        g_string_append_printf(problem, " (%s from line %zu)", parser->context,
                               parser->context_mark.line + 1);
    g_string_append_printf(problem, "; %s", syntax_advice(builder, parser));
    return refuse(builder, problem->str, error);
}

static bool build(Builder *builder, yaml_parser_t *parser, GError **error)
{
    for (;;) {
        yaml_event_t event;
        if (!yaml_parser_parse(parser, &event))
            return refuse_syntax(builder, parser, error);
        bool finished = event.type == YAML_STREAM_END_EVENT;
        bool taken = take_event(builder, &event, error);
        yaml_event_delete(&event);
        if (finished || !taken)
            return taken;
    }
}

Document *document_from_yaml(const char *name, const char *text, size_t length, GError **error)
{
    g_autoptr(Document) document = document_new();
    g_autoptr(GHashTable) anchors = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    Builder builder = {
        .name = name, .text = text, .length = length, .document = document, .anchors = anchors
    };

    yaml_parser_t parser;
    if (!yaml_parser_initialize(&parser))
        g_error("out of memory");
    yaml_parser_set_input_string(&parser, (const unsigned char *)text, length);
    bool built = build(&builder, &parser, error);
    yaml_parser_delete(&parser);
    while (builder.depth > 0)
        g_free(builder.open[--builder.depth].anchor);
    return built ? g_steal_pointer(&document) : NULL;
}
