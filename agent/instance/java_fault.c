/* Predicts whether Spring's look-up throws on a node: Jackson binds the data to Curator's
 * ServiceInstance, and Spring then takes the port and parses the URI. The cases in
 * test/payloads/java-verdicts.txt check that this file and the real Curator give the same answers.
 */
#include <zkside/instance.h>

#include <string.h>
#include <zkside/base/error.h>
#include <zkside/base/json.h>

#include "formats.h"

#define fault(error, ...) error_set(error, ERROR_INVALID, __VA_ARGS__)

static bool is_absent(const cJSON *item)
{
    return !item || cJSON_IsNull(item);
}

static bool is_container(const cJSON *item)
{
    return cJSON_IsObject(item) || cJSON_IsArray(item);
}

/* Java takes an escaped NUL or half of a surrogate pair, and json_parse() does not. */
static void soften_escape(char *escape)
{
    if (g_str_has_prefix(escape, "\\u0000"))
        escape[5] = '1';
    else if (escape[1] == 'u' && g_ascii_tolower(escape[2]) == 'd')
        escape[2] = 'a';
}

static bool check_number_spelling(const char *number, size_t length, GError **error)
{
    const char *digits = *number == '-' ? number + 1 : number;
    const char *point = memchr(number, '.', length);
    if (!g_ascii_isdigit(digits[0]) || (digits[0] == '0' && g_ascii_isdigit(digits[1])) ||
        (point && !g_ascii_isdigit(point[1])))
        return fault(error, "it is not JSON: a number has a leading zero or lacks digits");
    return true;
}

/* Settles the points on which Jackson's syntax and cJSON's differ, and ends `text` where Jackson
 * stops reading. */
static bool align_syntax(char *text, GError **error)
{
    bool in_string = false;
    int depth = 0;
    for (char *c = text; *c; c++) {
        if ((unsigned char)*c < ' ' && (in_string || !strchr("\t\r\n", *c)))
            return fault(error, "it is not JSON: it holds a raw control character");
        if (*c == '"') {
            in_string = !in_string;
        } else if (*c == '\\' && c[1]) {
            soften_escape(c++);
        } else if (in_string) {
            continue;
        } else if (*c == '-' || g_ascii_isdigit(*c)) {
            size_t length = strspn(c, "0123456789+-.eE");
            if (!check_number_spelling(c, length, error))
                return false;
            c += length - 1;
        } else if (*c == '{') {
            depth++;
        } else if (*c == '}' && --depth == 0) {
            c[1] = '\0';
        }
    }
    return true;
}

/* Jackson takes a blank string, and "null", for no number. */
static bool is_absent_number(const cJSON *item)
{
    if (!cJSON_IsString(item))
        return is_absent(item);
    return !item->valuestring[strspn(item->valuestring, " \t\r\n")] ||
           g_str_equal(item->valuestring, "null");
}

/* Jackson truncates a fraction, and parses a string. */
static bool check_integer(const cJSON *item, int64_t max, GError **error)
{
    bool fits = is_absent_number(item);
    if (cJSON_IsNumber(item)) {
        fits = item->valuedouble <= (double)max && item->valuedouble >= -(double)max - 1;
    } else if (!fits && cJSON_IsString(item)) {
        g_autofree char *text = g_strstrip(g_strdup(item->valuestring));
        fits = g_ascii_string_to_signed(text, 10, -max - 1, max, NULL, NULL);
    }
    return fits || fault(error, "\"%s\" is not a whole number of at most %d bits", item->string,
                         max == INT32_MAX ? 32 : 64);
}

static bool check_int(const cJSON *item, GError **error)
{
    return check_integer(item, INT32_MAX, error);
}

static bool check_long(const cJSON *item, GError **error)
{
    return check_integer(item, INT64_MAX, error);
}

static bool check_text(const cJSON *item, GError **error)
{
    return !is_container(item) || fault(error, "\"%s\" is not a string", item->string);
}

static bool is_whole_number(const cJSON *item)
{
    return cJSON_IsNumber(item) && !strpbrk(json_literal(item), ".eE");
}

static bool check_boolean(const cJSON *item, GError **error)
{
    static const char *const spellings[] = { "true",  "True", "TRUE", "false", "False",
                                             "FALSE", "null", "",     NULL };
    if (is_absent(item) || is_whole_number(item) ||
        (!is_container(item) && g_strv_contains(spellings, json_literal(item))))
        return true;
    return fault(error, "\"%s\" is neither true nor false", item->string);
}

static bool check_service_type(const cJSON *type, GError **error)
{
    /* Jackson also takes a constant's position. */
    static const char *const spellings[] = { "DYNAMIC", "STATIC", "PERMANENT", "DYNAMIC_SEQUENTIAL",
                                             "0",       "1",      "2",         "3",
                                             NULL };
    if (is_absent(type) || (!is_container(type) && g_strv_contains(spellings, json_literal(type))))
        return true;
    return fault(error, "\"serviceType\" is none of DYNAMIC, DYNAMIC_SEQUENTIAL, STATIC and "
                        "PERMANENT");
}

static bool check_payload(const cJSON *payload, GError **error)
{
    if (is_absent(payload))
        return true;
    const char *class = json_get_string(payload, "@class");
    if (!class)
        return fault(error, "\"payload\" is neither null nor an object with \"@class\"");
    if (!g_str_equal(class, SPRING_PAYLOAD_CLASS))
        return fault(error, "the payload's class is %s, and Spring needs " SPRING_PAYLOAD_CLASS,
                     class);
    if (!check_text(json_get(payload, "id"), error) ||
        !check_text(json_get(payload, "name"), error))
        return false;

    const cJSON *metadata = json_get(payload, "metadata");
    if (is_absent(metadata))
        return true;
    if (!cJSON_IsObject(metadata))
        return fault(error, "the payload's \"metadata\" is not an object");
    for (const cJSON *member = metadata->child; member; member = member->next)
        if (is_container(member))
            return fault(error, "metadata \"%s\" is not a string", member->string);
    return true;
}

/* Whether java.net.URI takes every character of `text`. */
static bool fits_in_uri(const char *text)
{
    bool in_brackets = false;
    for (const char *c = text; *c; c = g_utf8_next_char(c)) {
        gunichar letter = g_utf8_get_char(c);
        if (g_unichar_iscntrl(letter) || g_unichar_isspace(letter) || strchr("\"<>\\^`{|}", *c))
            return false;
        if (*c == '[' || *c == ']')
            in_brackets = *c == '[';
        if (*c == '%' && !in_brackets && !(g_ascii_isxdigit(c[1]) && g_ascii_isxdigit(c[2])))
            return false;
    }
    return true;
}

static bool check_uri(const cJSON *root, GError **error)
{
    const cJSON *parts = json_get(json_get(root, "uriSpec"), "parts"), *part = NULL;
    cJSON_ArrayForEach(part, parts) {
        if (!check_text(json_get(part, "value"), error) ||
            !check_boolean(json_get(part, "variable"), error))
            return false;
    }
    g_autofree char *uri = curator_build_uri(root, json_literal(json_get(root, "address")),
                                             json_get_integer(root, "port", -1), error);
    if (!uri)
        return false;
    return fits_in_uri(uri) ||
           fault(error, "its address or \"uriSpec\" holds a character that no URI may have");
}

/* Jackson binds each member as it comes, so a bad one throws even if it is repeated later. */
static bool check_members(const cJSON *root, GError **error)
{
    static const struct {
        const char *name;
        bool (*check)(const cJSON *item, GError **error);
    } members[] = {
        { "name", check_text },
        { "id", check_text },
        { "address", check_text },
        { "port", check_int },
        { "sslPort", check_int },
        { "payload", check_payload },
        { "registrationTimeUTC", check_long },
        { "serviceType", check_service_type },
        { "enabled", check_boolean },
    };
    for (const cJSON *item = root->child; item; item = item->next)
        for (size_t i = 0; i < G_N_ELEMENTS(members); i++)
            if (g_str_equal(item->string, members[i].name) && !members[i].check(item, error))
                return false;
    return true;
}

static bool check_data(const char *data, size_t length, GError **error)
{
    if (!length)
        return fault(error, "it has no data");
    g_autofree char *text = g_strndup(data, length);
    if (!strchr(text, '{'))
        return fault(error, "its data is not a JSON object");
    if (!align_syntax(text, error))
        return false;
    g_autoptr(cJSON) root = json_parse(text, strlen(text), NULL, error);
    if (!root)
        return false;
    if (!cJSON_IsObject(root))
        return fault(error, "its data is not a JSON object");
    json_literals_attach(root, text, strlen(text));

    if (!check_members(root, error))
        return false;
    if (is_absent_number(json_get(root, "port")) && is_absent_number(json_get(root, "sslPort")))
        return fault(error, "it has neither \"port\" nor \"sslPort\"");
    return check_uri(root, error);
}

char *instance_java_fault(const char *data, size_t length)
{
    g_autoptr(GError) error = NULL;
    return check_data(data, length, &error) ? NULL : g_strdup(error->message);
}
