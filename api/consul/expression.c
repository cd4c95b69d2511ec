/* The text is split into words once, and then parsed and evaluated in one pass for each document.
 *
 *   any    all { "or" all }
 *   all    term { "and" term }
 *   term   "not" term  |  "(" any ")"  |  test
 *   test   FIELD ("==" | "!=") VALUE  |  FIELD "is" ["not"] "empty"
 *          |  FIELD ["not"] "contains" VALUE  |  VALUE ["not"] "in" FIELD
 *
 * Every test is evaluated, so one run on a sample document finds every mistake.
 *
 * Parsing a document with cJSON would cost more than writing it. Our documents have no white space
 * and quote a text in only one way, so their fields are compared where they stand. */
#include "expression.h"

#include <zkside/base/error.h>
#include <zkside/base/json.h>

#include <string.h>

#define MAX_WORDS 200
/* More than any field's path has. */
#define MAX_NAMES 8
#define QUOTED "\"(?:[^\"\\\\]|\\\\.)*+\"|`[^`]*+`"

/* A word of the filter. It is read in advance both as a value and as a field's path. */
typedef struct {
    char *typed;
    char *value;
    char *quoted;    /* the value as a document has it */
    GPtrArray *path; /* its names, quoted likewise */
} Word;

/* A value in a document's text. Its members follow it in the array of fields. */
typedef struct {
    const char *name; /* points at its opening quote; NULL in an array */
    const char *text; /* where the value begins; the rest of the document follows */
    unsigned size;    /* counts itself and all the fields within it */
} DocumentField;

struct Expression {
    GArray *words; /* Word; the last stands for the end */
    /* Of one run. */
    const Word *next;
    GArray *fields;
    char *mistake; /* the first one, or NULL */
};

static const char *skip_string(const char *text)
{
    while (*++text != '"')
        if (*text == '\\')
            text++;
    return text + 1;
}

/* Appends the value at `text` to `fields`, and then its members. Returns where it ends. */
static const char *read_field(GArray *fields, const char *name, const char *text)
{
    unsigned position = fields->len;
    g_array_append_vals(fields, &(DocumentField){ name, text, 1 }, 1);
    if (*text != '{' && *text != '[')
        return *text == '"' ? skip_string(text) : text + strcspn(text, ",]}");
    const char *rest = text + 1;
    while (*rest != '}' && *rest != ']') {
        rest = *text == '{' ? read_field(fields, rest, skip_string(rest) + 1)
                            : read_field(fields, NULL, rest);
        rest += *rest == ',' ? 1 : 0;
    }
    g_array_index(fields, DocumentField, position).size = fields->len - position;
    return rest + 1;
}

static bool is_string(const char *text, const char *quoted)
{
    return text && strncmp(text, quoted, strlen(quoted)) == 0;
}

static const DocumentField *find_member(const DocumentField *object, const char *quoted_name)
{
    for (const DocumentField *member = object + 1; member < object + object->size;
         member += member->size)
        if (is_string(member->name, quoted_name))
            return member;
    return NULL;
}

static bool fail(Expression *expression, const char *word, const char *expected)
{
    if (!expression->mistake)
        expression->mistake = g_strdup_printf("got %s, expected %s", word, expected);
    return false;
}

static bool is_at_end(const Expression *expression)
{
    return expression->next == &g_array_index(expression->words, Word, expression->words->len - 1);
}

static const char *peek(const Expression *expression)
{
    return expression->next->typed;
}

static bool accept_word(Expression *expression, const char *word)
{
    if (strcmp(peek(expression), word) != 0)
        return false;
    expression->next++;
    return true;
}

static const Word *take_operand(Expression *expression)
{
    const Word *word = expression->next;
    if (is_at_end(expression) || strchr("()=!", *word->typed))
        fail(expression, word->typed, "a field or a value");
    else
        expression->next++;
    return word;
}

/* NULL for a key that the metadata lacks. */
static const DocumentField *find_field(Expression *expression, const Word *word)
{
    const DocumentField *field = &g_array_index(expression->fields, DocumentField, 0);
    bool is_metadata = false;
    for (unsigned i = 0; field && i < word->path->len; i++) {
        const char *name = word->path->pdata[i];
        /* The only array of objects is Checks, which has one. */
        field = find_member(*field->text == '[' && field->size > 1 ? field + 1 : field, name);
        /* Consul leaves Kind out of an ordinary service's document. */
        static const DocumentField no_kind = { .text = "\"\"", .size = 1 };
        if (!field && !is_metadata && strcmp(name, "\"Kind\"") == 0)
            return &no_kind;
        if (!field && !is_metadata)
            fail(expression, word->typed, "a field of this route's answer");
        is_metadata = g_str_has_suffix(name, "Meta\"");
    }
    return field;
}

static bool equals(const DocumentField *field, const Word *word)
{
    if (g_ascii_isdigit(*field->text))
        return g_ascii_strtod(word->value, NULL) == g_ascii_strtod(field->text, NULL);
    if (*field->text == 't' || *field->text == 'f')
        return strcmp(word->value, *field->text == 't' ? "true" : "false") == 0;
    return is_string(field->text, word->quoted);
}

static bool contains(const DocumentField *field, const Word *word)
{
    if (*field->text == '"') {
        size_t length = (size_t)(skip_string(field->text) - field->text);
        g_autoptr(cJSON) string = cJSON_ParseWithLength(field->text, length);
        return strstr(string->valuestring, word->value) != NULL;
    }
    for (const DocumentField *item = field + 1; item < field + field->size; item += item->size) {
        if (item->name ? is_string(item->name, word->quoted) : equals(item, word))
            return true;
    }
    return false;
}

static bool compare(Expression *expression, bool (*holds)(const DocumentField *, const Word *),
                    const Word *path, const Word *value)
{
    const DocumentField *field = find_field(expression, path);
    if (field && holds == equals && strchr("[{", *field->text))
        return fail(expression, path->typed, "a single value before == or !=; use `in` for a list");
    return field && holds(field, value);
}

static bool evaluate_test(Expression *expression)
{
    const Word *left = take_operand(expression);
    if (accept_word(expression, "=="))
        return compare(expression, equals, left, take_operand(expression));
    if (accept_word(expression, "!="))
        return !compare(expression, equals, left, take_operand(expression));
    bool asks_empty = accept_word(expression, "is");
    bool negated = accept_word(expression, "not");
    if (asks_empty && accept_word(expression, "empty")) {
        const DocumentField *field = find_field(expression, left);
        bool empty = !field || (*field->text == '"' ? field->text[1] == '"' : field->size == 1);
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
    read_field(g_array_set_size(expression->fields, 0), NULL, document);
    expression->next = &g_array_index(expression->words, Word, 0);
    return evaluate_any(expression);
}

/* The caller frees it. */
static char *unquote(const char *word, size_t length)
{
    if (length < 2 || !strchr("\"`", *word))
        return g_strndup(word, length);
    g_autoptr(cJSON) json = *word == '"' ? json_parse(word, length, NULL, NULL) : NULL;
    return json ? g_strdup(json->valuestring) : g_strndup(word + 1, length - 2);
}

/* The caller frees it. */
static char *quote(const char *text)
{
    GString *quoted = g_string_new(NULL);
    json_append_quoted(quoted, text);
    return g_string_free(quoted, false);
}

/* Takes `typed`. A path is such as Service.Meta["a.b"]. */
static void add_word(Expression *expression, char *typed)
{
    Word word = { typed, unquote(typed, strlen(typed)) };
    word.quoted = quote(word.value);
    word.path = g_ptr_array_new_with_free_func(g_free);
    for (const char *rest = typed; *rest && word.path->len < MAX_NAMES;
         rest += strspn(rest, "].")) {
        bool in_brackets = *rest == '[';
        rest += in_brackets ? 1 : 0;
        size_t length = strcspn(rest, in_brackets ? "]" : ".[");
        g_autofree char *name = unquote(rest, length);
        g_ptr_array_add(word.path, quote(name));
        rest += length;
    }
    g_array_append_val(expression->words, word);
}

static void word_clear(void *data)
{
    Word *word = data;
    g_free(word->typed);
    g_free(word->value);
    g_free(word->quoted);
    g_ptr_array_unref(word->path);
}

static void split_words(Expression *expression, const char *text)
{
    g_autoptr(GRegex) word = g_regex_new("[=!]=|(?:" QUOTED "|[^\\s()=!\"`])++|\\S", 0, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    for (bool found = g_regex_match(word, text, 0, &match);
         found && expression->words->len <= MAX_WORDS; found = g_match_info_next(match, NULL))
        add_word(expression, g_match_info_fetch(match, 0));
}

static void try_on_sample(Expression *expression, DocumentWriter write)
{
    g_autoptr(Instance) instance =
        instance_new(&(InstanceFields){ .id = "a", .name = "a", .host = "a", .port = 1 });
    g_autoptr(GString) sample = g_string_new(NULL);
    write(sample, &(ConsulEntry){ .instance = instance, .datacenter = "a", .id = "a" });
    add_word(expression, g_strdup("the end"));
    expression_matches(expression, sample->str);
    if (!is_at_end(expression))
        fail(expression, peek(expression), "and, or, or the end");
}

Expression *expression_new(const char *text, DocumentWriter write, GError **error)
{
    g_autoptr(Expression) expression = g_new0(Expression, 1);
    expression->words = g_array_new(false, false, sizeof(Word));
    g_array_set_clear_func(expression->words, word_clear);
    expression->fields = g_array_new(false, false, sizeof(DocumentField));
    if (!text)
        return g_steal_pointer(&expression);
    split_words(expression, text);
    if (expression->words->len > MAX_WORDS)
        fail(expression, "too many words", "at most " G_STRINGIFY(MAX_WORDS));
    else if (!expression_is_empty(expression))
        try_on_sample(expression, write);
    if (!expression->mistake)
        return g_steal_pointer(&expression);
    error_set(error, ERROR_INVALID, "filter: %s", expression->mistake);
    return NULL;
}

void expression_free(Expression *expression)
{
    g_array_unref(expression->words);
    g_array_unref(expression->fields);
    g_free(expression->mistake);
    g_free(expression);
}
