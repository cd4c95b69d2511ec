#include <zkside/base/json_literals.h>

#include <string.h>

typedef struct {
    const char *next, *end;
} Cursor;

static void skip_to_number(Cursor *cursor)
{
    bool in_string = false;
    for (; cursor->next < cursor->end; cursor->next++) {
        char c = *cursor->next;
        if (c == '"')
            in_string = !in_string;
        else if (c == '\\' && cursor->next + 1 < cursor->end)
            cursor->next++;
        else if (!in_string && (c == '-' || g_ascii_isdigit(c)))
            return;
    }
}

/* The tree holds its numbers in the order of the text. cJSON bounds the depth. */
static void attach(cJSON *item, Cursor *cursor) // NOLINT(misc-no-recursion)
{
    for (cJSON *child = item->child; child; child = child->next)
        attach(child, cursor);
    if (!cJSON_IsNumber(item))
        return;

    skip_to_number(cursor);
    const char *start = cursor->next;
    while (cursor->next < cursor->end && *cursor->next && strchr("0123456789+-.eE", *cursor->next))
        cursor->next++;
    g_autofree char *spelling = g_strndup(start, (size_t)(cursor->next - start));
    /* Taken from a string item, so that it comes from the allocator that will free it. */
    g_autoptr(cJSON) holder = cJSON_CreateString(spelling);
    item->valuestring = g_steal_pointer(&holder->valuestring);
}

void json_literals_attach(cJSON *tree, const char *text, size_t length)
{
    Cursor cursor = { text, text + length };
    attach(tree, &cursor);
}

const char *json_literal(const cJSON *item)
{
    if (cJSON_IsBool(item))
        return cJSON_IsTrue(item) ? "true" : "false";
    return item ? item->valuestring : NULL;
}
