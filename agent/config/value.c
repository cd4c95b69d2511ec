#include "value.h"

#include <string.h>
#include <zkside/base/text.h>

#define MAX_SHOWN_CHARACTERS 80

Value value_root(Source *source, unsigned position)
{
    const DocumentNode *node = source->document->roots->pdata[position];
    return (Value){ .source = source, .node = node, .line = node->line };
}

bool value_is(const Value *value, NodeKind kind)
{
    return value->node && value->node->kind == kind;
}

bool value_is_set(const Value *value)
{
    return value->node && value->node->kind != NODE_NULL;
}

unsigned value_count(const Value *value)
{
    if (!value->node || !value->node->items)
        return 0;
    return value->node->items->len / (value_is(value, NODE_MAP) ? 2 : 1);
}

Value value_child(const Value *value, unsigned position)
{
    void **items = value->node->items->pdata;
    Value child = { .source = value->source, .parent = value, .index = position };
    if (value_is(value, NODE_MAP)) {
        const DocumentNode *key = items[2 * (size_t)position];
        child.key = key->text;
        child.line = key->line;
        child.node = items[2 * (size_t)position + 1];
    } else {
        child.node = items[position];
        child.line = child.node->line;
    }
    return child;
}

char *value_origin(const Value *value)
{
    if (value->source->name && value->line)
        return g_strdup_printf("%s:%u", value->source->name, value->line);
    return g_strdup(value->source->name);
}

/* The start of `text`, short enough for a message. */
static char *abridge(const char *text)
{
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    if (g_utf8_strlen(valid, -1) <= MAX_SHOWN_CHARACTERS)
        return g_steal_pointer(&valid);
    g_autofree char *start = g_utf8_substring(valid, 0, MAX_SHOWN_CHARACTERS);
    return g_strconcat(start, "...", NULL);
}

/* Such as "services[0].checks[1].interval". */
static GString *describe_path(const Value *value)
{
    GString *path = g_string_new(NULL);
    for (; value->parent; value = value->parent) {
        g_autofree char *step =
            value->key ? abridge(value->key) : g_strdup_printf("[%u]", value->index);
        g_string_prepend(path, step);
        if (value->key && value->parent->parent)
            g_string_prepend_c(path, '.');
    }
    return path;
}

bool value_fail(const Value *value, GError **error, const char *format, ...)
{
    g_autofree char *origin = value_origin(value);
    g_autoptr(GString) message = g_string_new(origin);
    g_autoptr(GString) path = describe_path(value);
    if (origin)
        g_string_append(message, ": ");
    if (path->len)
        g_string_append_printf(message, "%s: ", path->str);

    va_list arguments;
    va_start(arguments, format);
    g_string_append_vprintf(message, format, arguments);
    va_end(arguments);

    g_autofree char *printable = text_printable(message->str);
    return error_set(error, source_is_request(value->source) ? ERROR_INVALID : ERROR_CONFIG, "%s",
                     printable);
}

static const char *describe_kind(const Value *value)
{
    static const char *const kinds[] = {
        [NODE_NULL] = "nothing",
        [NODE_TEXT] = "text",
        [NODE_LIST] = "a list",
        [NODE_MAP] = "a mapping",
    };
    return kinds[value->node ? value->node->kind : NODE_NULL];
}

/* A URL's password comes before its "@", and its query may hold a token. */
static char *describe(const Value *value)
{
    if (!value_is(value, NODE_TEXT))
        return g_strdup(describe_kind(value));
    const char *text = value->node->text;
    const char *at = strrchr(text, '@');
    const char *start = at ? at : text;
    size_t length = strcspn(start, "?");
    if (at && strcspn(text, "?") < (size_t)(at - text))
        return g_strdup("text");
    g_autofree char *harmless = g_strndup(start, length);
    g_autofree char *shown = abridge(harmless);
    return g_strdup_printf("\"%s%s%s\"", at ? "..." : "", shown, start[length] ? "?..." : "");
}

bool value_expected(const Value *value, GError **error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *expected = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *found = describe(value);
    return value_fail(value, error, "got %s, expected %s", found, expected);
}

bool value_expected_quietly(const Value *value, GError **error, const char *expected)
{
    return value_fail(value, error, "got %s, expected %s", describe_kind(value), expected);
}

bool value_breaks(const Value *value, GError **error, const GError *rule)
{
    g_autofree char *found = describe(value);
    return value_fail(value, error, "got %s, but %s", found, rule->message);
}

const char *value_text(const Value *value, const char *expected, GError **error)
{
    if (!value_is(value, NODE_TEXT)) {
        value_expected(value, error, "%s", expected);
        return NULL;
    }
    g_autoptr(GError) problem = NULL;
    const char *text = source_expand(value->source, value->node->text, &problem);
    if (!text)
        value_fail(value, error, "%s", problem->message);
    else if (!g_utf8_validate(text, -1, NULL))
        value_fail(value, error, "the value is not UTF-8");
    else
        return text;
    return NULL;
}

static bool visit_parts(const Value *value, const char *expected, PartVisitor visit, void *data,
                        GError **error)
{
    const char *text = value_text(value, expected, error);
    if (!text)
        return false;
    while (*text) {
        size_t length = strcspn(text, ",");
        g_autofree char *part = g_strstrip(g_strndup(text, length));
        if (*part && !visit(value, part, data, error))
            return false;
        text += text[length] == ',' ? length + 1 : length;
    }
    return true;
}

bool value_each_part(const Value *value, const char *expected, PartVisitor visit, void *data,
                     GError **error)
{
    if (!value_is(value, NODE_LIST))
        return visit_parts(value, expected, visit, data, error);
    for (unsigned i = 0; i < value_count(value); i++) {
        Value item = value_child(value, i);
        if (!visit_parts(&item, expected, visit, data, error))
            return false;
    }
    return true;
}
