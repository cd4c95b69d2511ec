/* Changes the status in a Spring instance's node data and leaves every other byte as it is.
 * Printing the parsed JSON again would respell its numbers, escapes and white space. */
#include "formats.h"

#include <string.h>

/* Where a member stands in the text. */
typedef struct {
    const char *key, *value, *end;
} MemberSpan;

/* cJSON takes every control character for white space. */
static const char *skip_space(const char *text)
{
    while (*text && (unsigned char)*text <= ' ')
        text++;
    return text;
}

/* The last member of that name, which is the one that Java reads, in the valid object at `object`.
 */
static bool find_member(const char *object, const char *end, const char *name, MemberSpan *found)
{
    *found = (MemberSpan){ 0 };
    const char *next = skip_space(object);
    while ((*next == '{' || *next == ',') && *skip_space(next + 1) == '"') {
        MemberSpan span = { .key = skip_space(next + 1) };
        g_autoptr(cJSON) key =
            cJSON_ParseWithLengthOpts(span.key, (size_t)(end - span.key), &next, false);
        if (!key || *skip_space(next) != ':')
            return false;
        span.value = skip_space(skip_space(next) + 1);
        g_autoptr(cJSON) value =
            cJSON_ParseWithLengthOpts(span.value, (size_t)(end - span.value), &span.end, false);
        if (!value)
            return false;
        if (g_str_equal(key->valuestring, name))
            *found = span;
        next = skip_space(span.end);
    }
    return found->key != NULL;
}

char *spring_replace_status(const char *data, const char *status, char **was)
{
    const char *end = data + strlen(data), *rest = NULL;
    g_autoptr(cJSON) root = json_parse(data, (size_t)(end - data), &rest, NULL);
    const cJSON *payload = json_get(root, "payload");
    MemberSpan outer, metadata, old;
    if (g_strcmp0(json_get_string(payload, "@class"), SPRING_PAYLOAD_CLASS) != 0 ||
        !find_member(data, end, "payload", &outer) ||
        !find_member(outer.value, end, "metadata", &metadata) || *metadata.value != '{')
        return NULL;

    bool had_status = find_member(metadata.value, end, SPRING_STATUS_KEY, &old);
    const char *text = json_get_string(json_get(payload, "metadata"), SPRING_STATUS_KEY);
    *was = had_status ? g_strdup(text ? text : "") : NULL;

    g_autoptr(GString) inserted = g_string_new(NULL);
    const char *from = metadata.value + 1, *to = from;
    if (had_status && status) {
        json_append_quoted(inserted, status);
        from = old.value;
        to = old.end;
    } else if (status) {
        json_append_quoted(g_string_append(inserted, "\"" SPRING_STATUS_KEY "\":"), status);
        g_string_append(inserted, *skip_space(from) == '}' ? "" : ",");
    } else if (had_status && old.key == from) {
        to = *old.end == ',' ? old.end + 1 : old.end;
    }
    return g_strdup_printf("%.*s%s%s", (int)(from - data), data, inserted->str, to);
}
