/* The text is split into words once, and then parsed and evaluated in one pass for each document.
 *
 *   any    all { "or" all }
 *   all    term { "and" term }
 *   term   "not" term  |  "(" any ")"  |  test
 *   test   FIELD ("==" | "!=") VALUE  |  FIELD "is" ["not"] "empty"
 *          |  FIELD ["not"] "contains" VALUE  |  VALUE ["not"] "in" FIELD
 *
 * Every test is evaluated, so one run on a sample document finds every mistake. */
#include "expression.h"

#include <zkside/base/error.h>
#include <zkside/base/json.h>

#include <string.h>

#define MAX_WORDS 200
#define QUOTED "\"(?:[^\"\\\\]|\\\\.)*+\"|`[^`]*+`"

struct Expression {
    GPtrArray *words; /* as typed, with their quotes */
    /* Of one run. */
    unsigned next;
    const cJSON *document;
    char *mistake; /* the first one, or NULL */
};

static bool fail(Expression *expression, const char *word, const char *expected)
{
    if (!expression->mistake)
        expression->mistake = g_strdup_printf("got %s, expected %s", word, expected);
    return false;
}

static const char *peek(const Expression *expression)
{
    const GPtrArray *words = expression->words;
    return expression->next < words->len ? words->pdata[expression->next] : "the end";
}

static bool accept_word(Expression *expression, const char *word)
{
    if (strcmp(peek(expression), word) != 0)
        return false;
    expression->next++;
    return true;
}

static const char *take_operand(Expression *expression)
{
    const char *word = peek(expression);
    if (expression->next == expression->words->len || strchr("()=!", *word))
        fail(expression, word, "a field or a value");
    else
        expression->next++;
    return word;
}

/* The caller frees it. */
static char *unquote(const char *word, size_t length)
{
    if (length < 2 || !strchr("\"`", *word))
        return g_strndup(word, length);
    g_autoptr(cJSON) json = *word == '"' ? json_parse(word, length, NULL, NULL) : NULL;
    return json ? g_strdup(json->valuestring) : g_strndup(word + 1, length - 2);
}

/* Follows a path such as Service.Meta["a.b"]. NULL for a key that the metadata lacks. */
static const cJSON *find_field(Expression *expression, const char *path)
{
    const cJSON *field = expression->document;
    for (const char *rest = path; field && *rest; rest += strspn(rest, "].")) {
        bool in_brackets = *rest == '[';
        rest += in_brackets ? 1 : 0;
        size_t length = strcspn(rest, in_brackets ? "]" : ".[");
        g_autofree char *name = unquote(rest, length);
        rest += length;
        /* The only array of objects is Checks, which has one. */
        const cJSON *parent = cJSON_IsArray(field) ? field->child : field;
        bool is_metadata = field->string && g_str_has_suffix(field->string, "Meta");
        field = json_get(parent, name);
        /* Consul leaves Kind out of an ordinary service's document. */
        static const cJSON no_kind = { .type = cJSON_String, .valuestring = "" };
        if (!field && !is_metadata && strcmp(name, "Kind") == 0)
            return &no_kind;
        if (!field && !is_metadata)
            fail(expression, path, "a field of this route's answer");
    }
    return field;
}

static bool equals(const cJSON *field, const char *value)
{
    if (cJSON_IsNumber(field))
        return g_ascii_strtod(value, NULL) == field->valuedouble;
    if (cJSON_IsBool(field))
        return strcmp(value, cJSON_IsTrue(field) ? "true" : "false") == 0;
    return g_strcmp0(cJSON_GetStringValue(field), value) == 0;
}

static bool contains(const cJSON *field, const char *value)
{
    if (cJSON_IsString(field))
        return strstr(field->valuestring, value) != NULL;
    for (const cJSON *item = field ? field->child : NULL; item; item = item->next) {
        if (item->string ? strcmp(item->string, value) == 0 : equals(item, value))
            return true;
    }
    return false;
}

static bool compare(Expression *expression, bool (*holds)(const cJSON *, const char *),
                    const char *path, const char *word)
{
    const cJSON *field = find_field(expression, path);
    if (holds == equals && (cJSON_IsArray(field) || cJSON_IsObject(field)))
        return fail(expression, path, "a single value before == or !=; use `in` for a list");
    g_autofree char *value = unquote(word, strlen(word));
    return holds(field, value);
}

static bool evaluate_test(Expression *expression)
{
    const char *left = take_operand(expression);
    if (accept_word(expression, "=="))
        return compare(expression, equals, left, take_operand(expression));
    if (accept_word(expression, "!="))
        return !compare(expression, equals, left, take_operand(expression));
    bool asks_empty = accept_word(expression, "is");
    bool negated = accept_word(expression, "not");
    if (asks_empty && accept_word(expression, "empty")) {
        const cJSON *field = find_field(expression, left);
        bool empty = cJSON_IsString(field) ? !*field->valuestring : cJSON_GetArraySize(field) == 0;
        return empty != negated;
    }
    if (!asks_empty && accept_word(expression, "contains"))
        return compare(expression, contains, left, take_operand(expression)) != negated;
    if (!asks_empty && accept_word(expression, "in"))
        return compare(expression, contains, take_operand(expression), left) != negated;
    return fail(expression, peek(expression), "==, !=, in, contains or is empty");
}

static bool evaluate_any(Expression *expression);

static bool evaluate_term(Expression *expression)
{
    if (accept_word(expression, "not"))
        return !evaluate_term(expression);
    if (!accept_word(expression, "("))
        return evaluate_test(expression);
    bool result = evaluate_any(expression);
    return accept_word(expression, ")") ? result : fail(expression, peek(expression), ")");
}

static bool evaluate_all(Expression *expression)
{
    bool result = evaluate_term(expression);
    while (accept_word(expression, "and"))
        result = evaluate_term(expression) && result;
    return result;
}

static bool evaluate_any(Expression *expression)
{
    bool result = evaluate_all(expression);
    while (accept_word(expression, "or"))
        result = evaluate_all(expression) || result;
    return result;
}

bool expression_is_empty(const Expression *expression)
{
    return expression->words->len == 0;
}

bool expression_matches(Expression *expression, const char *document)
{
    if (expression_is_empty(expression))
        return true;
    g_autoptr(cJSON) json = cJSON_Parse(document);
    expression->document = json;
    expression->next = 0;
    return evaluate_any(expression);
}

static void split_words(Expression *expression, const char *text)
{
    g_autoptr(GRegex) word = g_regex_new("[=!]=|(?:" QUOTED "|[^\\s()=!\"`])++|\\S", 0, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    for (bool found = g_regex_match(word, text, 0, &match); found;
         found = g_match_info_next(match, NULL))
        g_ptr_array_add(expression->words, g_match_info_fetch(match, 0));
}

static void try_on_sample(Expression *expression, DocumentWriter write)
{
    g_autoptr(Instance) instance =
        instance_new(&(InstanceFields){ .id = "a", .name = "a", .host = "a", .port = 1 });
    g_autoptr(GString) sample = g_string_new(NULL);
    write(sample, &(ConsulEntry){ .instance = instance, .datacenter = "a", .id = "a" });
    expression_matches(expression, sample->str);
    if (expression->next < expression->words->len)
        fail(expression, peek(expression), "and, or, or the end");
}

Expression *expression_new(const char *text, DocumentWriter write, GError **error)
{
    g_autoptr(Expression) expression = g_new0(Expression, 1);
    expression->words = g_ptr_array_new_with_free_func(g_free);
    if (!text)
        return g_steal_pointer(&expression);
    split_words(expression, text);
    if (expression->words->len > MAX_WORDS)
        fail(expression, "too many words", "at most " G_STRINGIFY(MAX_WORDS));
    else
        try_on_sample(expression, write);
    if (!expression->mistake)
        return g_steal_pointer(&expression);
    error_set(error, ERROR_INVALID, "filter: %s", expression->mistake);
    return NULL;
}

void expression_free(Expression *expression)
{
    g_ptr_array_unref(expression->words);
    g_free(expression->mistake);
    g_free(expression);
}
