#include <zkside/base/json_literals.h>

#include <string.h>

typedef struct {
    const char *next, *end;
} Scanner;

static void skip_to_number(Scanner *scanner)
{
    bool in_string = false;
    for (; scanner->next < scanner->end; scanner->next++) {
        char c = *scanner->next;
        if (c == '"')
            in_string = !in_string;
        else if (c == '\\' && scanner->next + 1 < scanner->end)
            scanner->next++;
        else if (!in_string && (c == '-' || g_ascii_isdigit(c)))
            return;
    }
}

/* The tree holds its numbers in the order of the text. cJSON bounds the depth. */
static void attach(cJSON *item, Scanner *scanner) // NOLINT(misc-no-recursion)
{
    for (cJSON *child = item->child; child; child = child->next)
        attach(child, scanner);
    if (!cJSON_IsNumber(item))
        return;

    skip_to_number(scanner);
    const char *start = scanner->next;
    while (scanner->next < scanner->end && *scanner->next &&
           strchr("0123456789+-.eE", *scanner->next))
        scanner->next++;
    g_autofree char *spelling = g_strndup(start, (size_t)(scanner->next - start));
    /* Taken from a string item, so that it comes from the allocator that will free it. */
    g_autoptr(cJSON) holder = cJSON_CreateString(spelling);
    item->valuestring = g_steal_pointer(&holder->valuestring);
}

void json_literals_attach(cJSON *tree, const char *text, size_t length)
{
    Scanner scanner = { text, text + length };
    attach(tree, &scanner);
}

const char *json_literal(const cJSON *item)
{
    if (cJSON_IsBool(item))
        return cJSON_IsTrue(item) ? "true" : "false";
    return item ? item->valuestring : NULL;
}
