#include "properties.h"

#include <zkside/base/json.h>

void properties_append_json(const Properties *properties, bool stale, GString *out)
{
    g_string_append_printf(out, "{\"index\":\"%s\",\"stale\":%s,\"properties\":{",
                           properties->index.text, stale ? "true" : "false");
    for (size_t i = 0; i < properties->count; i++) {
        const Property *property = &properties->all[i];
        if (i > 0)
            g_string_append_c(out, ',');
        json_append_quoted(out, property->key);
        g_string_append_c(out, ':');
        json_append_quoted(out, property->value);
    }
    g_string_append(out, "}}");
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

void properties_append_file(const Properties *properties, GString *out)
{
    for (size_t i = 0; i < properties->count; i++) {
        const Property *property = &properties->all[i];
        append_escaped(out, property->key, true);
        g_string_append_c(out, '=');
        append_escaped(out, property->value, false);
        g_string_append_c(out, '\n');
    }
}

void properties_append_variables(const Properties *properties, const char *prefix, GString *out)
{
    for (size_t i = 0; i < properties->count; i++) {
        const Property *property = &properties->all[i];
        g_autofree char *name = g_strconcat(prefix, property->key, NULL);
        g_autofree char *quoted = g_shell_quote(property->value);
        bool needs_underscore = !*name || g_ascii_isdigit(*name);
        g_string_append_printf(out, "%s%s=%s\n", needs_underscore ? "_" : "", name, quoted);
    }
}
