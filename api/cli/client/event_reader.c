#include "event_reader.h"

#include <string.h>

/* What follows "field:" and an optional space; NULL if the line is about something else. */
static const char *field_value(const char *line, const char *field)
{
    if (!g_str_has_prefix(line, field))
        return NULL;
    const char *value = line + strlen(field);
    return *value == ' ' ? value + 1 : value;
}

static bool read_block(const char *block, GString *name, GString *data)
{
    g_string_assign(name, "message");
    g_string_truncate(data, 0);
    bool has_data = false;
    g_auto(GStrv) lines = g_strsplit(block, "\n", 0);
    for (char **line = lines; *line; line++) {
        const char *event = field_value(*line, "event:");
        const char *text = field_value(*line, "data:");
        if (event)
            g_string_assign(name, event);
        if (text) {
            g_string_append(data, has_data ? "\n" : "");
            g_string_append(data, text);
            has_data = true;
        }
    }
    return has_data;
}

bool event_reader_next(GString *buffer, GString *name, GString *data)
{
    char *end = NULL;
    while ((end = strstr(buffer->str, "\n\n"))) {
        *end = '\0';
        bool is_event = read_block(buffer->str, name, data);
        g_string_erase(buffer, 0, end + 2 - buffer->str);
        if (is_event)
            return true;
    }
    return false;
}
