#include <zkside/base/error.h>
#include <zkside/properties_text.h>

/* Without one, a key such as "path" or "ld.preload" would take over the shell that reads it. */
#define DEFAULT_PREFIX "CONFIG_"
#define MAX_PREFIX_BYTES 64
#define PREFIX_CHARACTERS G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "_"

const char *const properties_format_names[] = {
    [PROPERTIES_JSON] = "json", [PROPERTIES_FILE] = "properties", [PROPERTIES_ENV] = "env", NULL
};

/* The JSON has an object from each key to its value, and with `origins` one to its context. */
static bool append_json(const Properties *properties, const PropertiesStyle *style,
                        PropertiesPosition *position, GString *out)
{
    bool is_first = !position->node;
    if (is_first && !position->in_origins) {
        const Index *index = style->origins ? &properties->origins_index : &properties->index;
        g_string_append_printf(out, "{\"index\":\"%s\",\"stale\":%s,\"properties\":{", index->text,
                               style->stale ? "true" : "false");
    } else if (is_first) {
        for (size_t i = 0; properties->contexts[i]; i++)
            json_append_quoted(g_string_append(out, i == 0 ? ",\"contexts\":[" : ","),
                               properties->contexts[i]);
        g_string_append(out, "],\"origins\":{");
    }
    const Property *property = properties_next(properties, &position->node);
    if (!property) {
        position->in_origins = style->origins && !position->in_origins;
        g_string_append(out, position->in_origins ? "}" : "}}");
        return position->in_origins;
    }
    json_append_quoted(g_string_append(out, is_first ? "" : ","), property->key);
    json_append_quoted(g_string_append_c(out, ':'), position->in_origins
                                                        ? properties->contexts[property->rank]
                                                        : property->value);
    return true;
}

Properties *properties_from_json(const cJSON *json)
{
    g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
    const cJSON *item, *origins = json_get(json, "origins"), *values = json_get(json, "properties");
    if (!cJSON_IsObject(origins) || !cJSON_IsObject(values))
        return NULL;
    cJSON_ArrayForEach(item, json_get(json, "contexts")) {
        if (cJSON_IsString(item))
            g_strv_builder_add(builder, item->valuestring);
    }
    g_auto(GStrv) contexts = g_strv_builder_end(builder);
    g_autoptr(Properties) properties = properties_new(contexts, false);
    /* Both objects have their keys in the same order. */
    const cJSON *origin = origins->child;
    cJSON_ArrayForEach(item, values) {
        unsigned rank = 0;
        while (contexts[rank] && g_strcmp0(contexts[rank], cJSON_GetStringValue(origin)) != 0)
            rank++;
        if (!origin || !contexts[rank] || !cJSON_IsString(item))
            return NULL;
        g_autoptr(GRefString) value = g_ref_string_new(item->valuestring);
        properties_put(properties, item->string, value, rank);
        origin = origin->next;
    }
    while (properties_advance(properties))
        continue;
    return g_steal_pointer(&properties);
}

cJSON *properties_first_to_json(const Properties *properties)
{
    const Property *property = g_tree_node_value(g_tree_node_first(properties->all));
    cJSON *json = cJSON_CreateObject();
    json_add_string(json, "key", property->key);
    json_add_string(json, "value", property->value);
    json_add_string(json, "context", properties->contexts[property->rank]);
    return json;
}

/* As java.util.Properties stores text, in ASCII, so that it loads the same in any encoding. */
static void append_escaped(GString *out, const char *text, bool is_key)
{
    g_autofree gunichar2 *units = g_utf8_to_utf16(text, -1, NULL, NULL, NULL);
    for (size_t i = 0; units && units[i]; i++) {
        gunichar2 unit = units[i];
        if (unit == '\n') {
            g_string_append(out, "\\n");
        } else if (unit < ' ' || unit > '~') {
            g_string_append_printf(out, "\\u%04X", unit);
        } else {
            if (unit == '\\' || (is_key ? strchr(" =:#!", unit) != NULL : unit == ' ' && i == 0))
                g_string_append_c(out, '\\');
            g_string_append_c(out, (char)unit);
        }
    }
}

bool properties_check_prefix(const char *prefix, GError **error)
{
    if (!prefix ||
        (strlen(prefix) <= MAX_PREFIX_BYTES && !prefix[strspn(prefix, PREFIX_CHARACTERS)]))
        return true;
    return error_set(error, ERROR_INVALID,
                     "prefix: expected at most %d letters, digits and underscores",
                     MAX_PREFIX_BYTES);
}

char *properties_variable(const Property *property, const char *prefix)
{
    g_autofree char *name = g_strconcat(prefix ? prefix : DEFAULT_PREFIX, property->key, NULL);
    return g_strconcat(!*name || g_ascii_isdigit(*name) ? "_" : "", name, NULL);
}

bool properties_append_next(const Properties *properties, const PropertiesStyle *style,
                            PropertiesPosition *position, GString *out)
{
    if (style->format == PROPERTIES_JSON)
        return append_json(properties, style, position, out);
    const Property *property = properties_next(properties, &position->node);
    if (!property)
        return false;
    if (style->format == PROPERTIES_FILE) {
        append_escaped(out, property->key, true);
        g_string_append_c(out, '=');
        append_escaped(out, property->value, false);
    } else {
        g_autofree char *name = properties_variable(property, style->prefix);
        g_autofree char *quoted = g_shell_quote(property->value);
        g_string_append_printf(out, "%s=%s", name, quoted);
    }
    g_string_append_c(out, '\n');
    return true;
}

void properties_append(const Properties *properties, const PropertiesStyle *style, GString *out)
{
    PropertiesPosition position = { 0 };
    while (properties_append_next(properties, style, &position, out))
        continue;
}
