#include <zkside/base/duration.h>
#include <zkside/base/error.h>
#include <zkside/base/json.h>

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* Past this a double no longer holds every whole number. */
#define LARGEST_EXACT 9007199254740992.0

static bool escapes_are_sound(const char *text, const char *end)
{
    while (text < end && (text = memchr(text, '\\', (size_t)(end - text)))) {
        if (end - text >= 6 && text[1] == 'u') {
            for (int i = 2; i < 6; i++) {
                if (!g_ascii_isxdigit(text[i]))
                    return false;
            }
            if (memcmp(text + 2, "0000", 4) == 0)
                return false;
        }
        text += MIN(2, end - text);
    }
    return true;
}

static bool check_value(const char *text, const char *end, GError **error)
{
    if (!g_utf8_validate_len(text, (size_t)(end - text), NULL))
        return error_set(error, ERROR_INVALID, "not valid UTF-8");
    if (!escapes_are_sound(text, end))
        return error_set(error, ERROR_INVALID, "a \\u escape is malformed or stands for NUL");
    return true;
}

cJSON *json_parse(const char *text, size_t length, const char **rest, GError **error)
{
    const char *end = text;
    g_autoptr(cJSON) json =
        length > 0 ? cJSON_ParseWithLengthOpts(text, length, &end, false) : NULL;
    if (!json) {
        error_set(error, ERROR_INVALID, "not valid JSON at byte %td", end - text);
        return NULL;
    }
    if (!check_value(text, end, error))
        return NULL;
    if (rest) {
        *rest = end;
        return g_steal_pointer(&json);
    }
    for (; end < text + length; end++) {
        if (!g_ascii_isspace(*end)) {
            error_set(error, ERROR_INVALID, "more text follows the JSON at byte %td", end - text);
            return NULL;
        }
    }
    return g_steal_pointer(&json);
}

cJSON *json_get(const cJSON *object, const char *name)
{
    if (!cJSON_IsObject(object))
        return NULL;
    cJSON *found = NULL;
    cJSON *member;
    cJSON_ArrayForEach(member, object) {
        if (member->string[0] == name[0] && strcmp(member->string, name) == 0)
            found = member;
    }
    return found;
}

const char *json_get_string(const cJSON *object, const char *name)
{
    return cJSON_GetStringValue(json_get(object, name));
}

bool json_get_bool(const cJSON *object, const char *name)
{
    return cJSON_IsTrue(json_get(object, name));
}

int64_t json_get_integer(const cJSON *object, const char *name, int64_t fallback)
{
    const cJSON *member = json_get(object, name);
    gint64 number;
    if (cJSON_IsString(member) &&
        g_ascii_string_to_signed(member->valuestring, 10, INT64_MIN, INT64_MAX, &number, NULL))
        return number;
    if (cJSON_IsNumber(member) && fabs(member->valuedouble) <= LARGEST_EXACT &&
        member->valuedouble == trunc(member->valuedouble))
        return (int64_t)member->valuedouble;
    return fallback;
}

void json_add_string(cJSON *object, const char *name, const char *text)
{
    if (!text) {
        cJSON_AddNullToObject(object, name);
        return;
    }
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    cJSON_AddStringToObject(object, name, valid);
}

void json_add_int64(cJSON *object, const char *name, int64_t number)
{
    g_autofree char *digits = g_strdup_printf("%" PRId64, number);
    cJSON_AddStringToObject(object, name, digits);
}

void json_add_count(cJSON *object, const char *name, uint64_t count)
{
    cJSON_AddNumberToObject(object, name, (double)count);
}

void json_add_duration(cJSON *object, const char *name, int64_t duration)
{
    g_autofree char *text = duration_format(duration);
    json_add_string(object, name, text);
}

void json_add_strings(cJSON *object, const char *name, const char *const *texts)
{
    cJSON *array = cJSON_AddArrayToObject(object, name);
    for (; *texts; texts++)
        json_append_string(array, *texts);
}

void json_append_string(cJSON *array, const char *text)
{
    g_autofree char *valid = g_utf8_make_valid(text, -1);
    cJSON_AddItemToArray(array, cJSON_CreateString(valid));
}

cJSON *json_append_object(cJSON *array)
{
    cJSON *object = cJSON_CreateObject();
    cJSON_AddItemToArray(array, object);
    return object;
}

char *json_print(const cJSON *json)
{
    /* Both cJSON and GLib allocate with malloc(). */
    return cJSON_PrintUnformatted(json);
}

void json_append_quoted(GString *out, const char *text)
{
    /* Room for the worst case, in which each byte becomes \u00XX, and for cJSON's own margin. */
    size_t room = strlen(text) * 6 + 8;
    size_t start = out->len;
    g_string_set_size(out, start + room);
    cJSON string = { .type = cJSON_String, .valuestring = (char *)text };
    cJSON_PrintPreallocated(&string, out->str + start, (int)room, false);
    g_string_truncate(out, start + strlen(out->str + start));
}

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
