/* Finds a property by name as Spring Boot does, and resolves placeholders as Spring 6.2 does.
 *
 * A *placeholder* is ${name} or ${name:default}. Both parts may hold placeholders, and so may the
 * value that is found. A backslash *escapes* a "${", or a colon in a name.
 *
 * A name in lower case with dots and dashes is *canonical*, and finds its other spellings too:
 * db.pool-size finds the key db.poolSize and the variable DB_POOLSIZE. Spellings are compared by
 * their *uniform* form, db.poolsize. Any other name finds only the key that it spells. */
#include <zkside/base/error.h>
#include <zkside/properties.h>

#define MAX_DEPTH 100
/* A few short values that each name the next one twice would fill any memory. So work is counted:
 * one for each byte that is scanned, and more for a look-up. */
#define MAX_WORK (32 * 1024 * 1024)
#define WORK_OF_LOOK_UP 256

struct Resolving {
    const Properties *properties;
    const PropertiesQuery *query;
    const PropertiesReading *reading;
    GHashTable *spellings; /* a uniform form to the Property that ranks highest */
    GHashTable *variables; /* the environment: name to value */
    GPtrArray *open;       /* the names whose values are being resolved, the outermost first */
    unsigned depth;
    size_t work;

    bool (*step)(Resolving *resolving); /* false at the end */
    GTreeNode *position;
    Properties *copy;
    GError *error;
};

/* Looking names up */

/* The caller frees it. What stands in brackets is a level of its own, and is kept as it is. */
static char *uniform_form(const char *name, bool *canonical)
{
    GString *form = g_string_new(NULL);
    bool in_brackets = false, at_start = true;
    *canonical = *name && *name != '.' && !g_str_has_suffix(name, ".");
    for (const char *c = name; *c; c++) {
        if (in_brackets ? *c == ']' : *c == '[' || *c == '.') {
            in_brackets = *c == '[';
            at_start = true;
            continue;
        }
        bool plain = g_ascii_islower(*c) || g_ascii_isdigit(*c) || (*c == '-' && !at_start);
        if (!in_brackets && !plain)
            *canonical = false;
        if (!in_brackets && !g_ascii_isalnum(*c))
            continue;
        if (at_start && form->len > 0)
            g_string_append_c(form, '.');
        g_string_append_c(form, in_brackets ? *c : g_ascii_tolower(*c));
        at_start = false;
    }
    *canonical = *canonical && !in_brackets;
    return g_string_free(form, false);
}

static const Property *find_property(const Resolving *resolving, const char *name)
{
    bool canonical;
    g_autofree char *form = uniform_form(name, &canonical);
    const Property *exact = g_tree_lookup(resolving->properties->all, name);
    const Property *best = canonical ? g_hash_table_lookup(resolving->spellings, form) : NULL;
    return best && (!exact || best->rank < exact->rank) ? best : exact;
}

/* Looks for `name` with each of `separators` turned into an underscore. */
static const char *try_variable(const Resolving *resolving, const char *name,
                                const char *separators, bool upper_case)
{
    g_autofree char *variable = upper_case ? g_ascii_strup(name, -1) : g_strdup(name);
    return g_hash_table_lookup(resolving->variables, g_strdelimit(variable, separators, '_'));
}

static const char *find_variable(const Resolving *resolving, const char *name)
{
    bool canonical;
    g_autofree char *form = uniform_form(name, &canonical);
    const char *value = NULL;
    if (!canonical) {
        static const char *const separators[] = { "", ".", "-", ".-" };
        for (size_t i = 0; !value && i < G_N_ELEMENTS(separators); i++)
            value = try_variable(resolving, name, separators[i], false);
        for (size_t i = 0; !value && i < G_N_ELEMENTS(separators); i++)
            value = try_variable(resolving, name, separators[i], true);
        return value;
    }
    /* db.pool-size is DB_POOLSIZE or DB_POOL_SIZE, or else one of those in lower case. */
    g_autofree char *dotted = g_strdelimit(g_strdup(name), "-", '.');
    g_autofree char *split = uniform_form(dotted, &canonical);
    const char *const forms[] = { form, split };
    for (size_t i = 0; !value && i < G_N_ELEMENTS(forms); i++)
        value = try_variable(resolving, forms[i], ".", true);
    for (size_t i = 0; !value && i < G_N_ELEMENTS(forms); i++)
        value = try_variable(resolving, forms[i], ".", false);
    return value ? value : try_variable(resolving, name, "", false);
}

static const char *find_value(Resolving *resolving, const char *name)
{
    const PropertiesQuery *query = resolving->query;
    resolving->work += WORK_OF_LOOK_UP + strlen(name);
    const Property *property = find_property(resolving, name);
    const char *variable = find_variable(resolving, name);
    /* Only bootstrap.yml puts ZooKeeper above the environment. */
    if (property && (!variable || query->order == ORDER_BOOTSTRAP))
        return property->value;
    if (variable)
        return variable;
    /* An application has these two in its own files, or it could not find its contexts. */
    if (g_str_equal(name, "spring.application.name"))
        return query->application;
    return g_str_equal(name, "spring.profiles.active") ? query->profiles : NULL;
}

/* Replacing placeholders */

/* The brace that closes a placeholder whose body starts at `body`, or NULL. */
static const char *find_closing(Resolving *resolving, const char *body)
{
    const char *c = body;
    for (unsigned open = 1; *c; c++) {
        if (*c == '{')
            open++;
        else if (*c == '}' && --open == 0)
            break;
    }
    resolving->work += (size_t)(c - body);
    return *c ? c : NULL;
}

static bool append_placeholder(Resolving *resolving, const char *body, GString *out);

/* Appends `text` with its placeholders replaced. With `fallback`, the text is a placeholder's body:
 * only its name is appended, and `*fallback` is set if a default follows. */
static bool append_text(Resolving *resolving, const char *text, const char **fallback, GString *out)
{
    for (const char *c = text; *c; c++) {
        if (++resolving->work > MAX_WORK)
            return error_set(&resolving->error, ERROR_LIMIT,
                             "the placeholders expand to more than %d MiB", MAX_WORK >> 20);
        bool escaped = c > text && c[-1] == '\\';
        const char *closing = c[0] == '$' && c[1] == '{' ? find_closing(resolving, c + 2) : NULL;
        bool ends_name = fallback && *c == ':';
        if (!closing && !ends_name) {
            g_string_append_c(out, *c);
        } else if (escaped) {
            out->str[out->len - 1] = *c;
        } else if (ends_name) {
            *fallback = c + 1;
            break;
        } else {
            g_autofree char *body = g_strndup(c + 2, (size_t)(closing - c - 2));
            if (++resolving->depth > MAX_DEPTH)
                return error_set(&resolving->error, ERROR_LIMIT,
                                 "placeholders are nested more than %d deep", MAX_DEPTH);
            if (!append_placeholder(resolving, body, out))
                return false;
            resolving->depth--;
            c = closing;
        }
    }
    return true;
}

static bool append_value(Resolving *resolving, const char *name, const char *value, GString *out)
{
    if (g_ptr_array_find_with_equal_func(resolving->open, name, g_str_equal, NULL))
        return error_set(&resolving->error, ERROR_CONFLICT,
                         "the placeholder ${%.100s} is circular: its value leads back to it", name);
    g_ptr_array_add(resolving->open, (char *)name);
    bool appended = append_text(resolving, value, NULL, out);
    g_ptr_array_remove_index(resolving->open, resolving->open->len - 1);
    return appended;
}

static bool append_placeholder(Resolving *resolving, const char *body, GString *out)
{
    /* A key may itself have a colon, so a body with no placeholder is first tried whole. */
    const char *value =
        strchr(body, ':') && !strstr(body, "${") ? find_value(resolving, body) : NULL;
    if (value)
        return append_value(resolving, body, value, out);

    g_autoptr(GString) name = g_string_new(NULL);
    const char *fallback = NULL;
    if (!append_text(resolving, body, &fallback, name))
        return false;
    value = find_value(resolving, name->str);
    if (value)
        return append_value(resolving, name->str, value, out);
    if (fallback)
        return append_text(resolving, fallback, NULL, out);
    /* The body is named, and not the name, which may have been made from a secret. */
    return error_set(&resolving->error, ERROR_CONFLICT,
                     "the placeholder ${%.100s} has no value; set that key or variable, or give a "
                     "default after a colon",
                     body);
}

/* The steps. They note each key's spelling, then copy the wanted property or all of them, and then
 * finish the copy. Each names the next, so they stand here in reverse. */

static bool finish_copy(Resolving *resolving)
{
    return properties_advance(resolving->copy);
}

static bool copy_property(Resolving *resolving, const Property *property)
{
    Properties *copy = resolving->copy;
    if (!resolving->reading->resolve || !strstr(property->value, "${")) {
        properties_put(copy, property->key, property->value, property->rank);
        return true;
    }
    g_autoptr(GString) text = g_string_new(NULL);
    if (!append_text(resolving, property->value, NULL, text)) {
        g_prefix_error(&resolving->error, "%.100s in %s: ", property->key,
                       copy->contexts[property->rank]);
        return false;
    }
    g_autoptr(GRefString) value = g_ref_string_new(text->str);
    properties_put(copy, property->key, value, property->rank);
    return true;
}

static bool copy_next(Resolving *resolving)
{
    const Property *property = properties_next(resolving->properties, &resolving->position);
    if (!property)
        resolving->step = finish_copy;
    return !property || copy_property(resolving, property);
}

static bool copy_wanted(Resolving *resolving)
{
    resolving->step = finish_copy;
    const Property *wanted = find_property(resolving, resolving->reading->key);
    if (wanted)
        return copy_property(resolving, wanted);
    g_autofree char *contexts = g_strjoinv(" ", resolving->copy->contexts);
    return error_set(&resolving->error, ERROR_NOT_FOUND, "%s is in none of these contexts: %s",
                     resolving->reading->key, contexts);
}

static bool note_next_spelling(Resolving *resolving)
{
    const Property *property = properties_next(resolving->properties, &resolving->position);
    if (!property) {
        resolving->step = resolving->reading->key ? copy_wanted : copy_next;
        return true;
    }
    bool canonical;
    g_autofree char *form = uniform_form(property->key, &canonical);
    const Property *best = g_hash_table_lookup(resolving->spellings, form);
    if (!best || property->rank < best->rank)
        g_hash_table_insert(resolving->spellings, g_steal_pointer(&form), (Property *)property);
    return true;
}

static GHashTable *index_variables(const char *const *environment)
{
    GHashTable *variables = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    for (; environment && *environment; environment++) {
        const char *equals = strchr(*environment, '=');
        if (equals)
            g_hash_table_insert(variables, g_strndup(*environment, (size_t)(equals - *environment)),
                                g_utf8_make_valid(equals + 1, -1));
    }
    return variables;
}

Resolving *resolving_new(const Properties *properties, const PropertiesQuery *query,
                         const PropertiesReading *reading)
{
    Resolving *resolving = g_new(Resolving, 1);
    *resolving = (Resolving){
        .properties = properties,
        .query = query,
        .reading = reading,
        .spellings = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
        .variables = index_variables(reading->environment),
        .open = g_ptr_array_new(),
        .step = note_next_spelling,
        .copy = properties_new(properties->contexts, query->as_variables),
    };
    resolving->copy->warning = g_strdup(properties->warning);
    return resolving;
}

void resolving_free(Resolving *resolving)
{
    g_hash_table_unref(resolving->spellings);
    g_hash_table_unref(resolving->variables);
    g_ptr_array_unref(resolving->open);
    g_clear_pointer(&resolving->copy, properties_free);
    g_clear_error(&resolving->error);
    g_free(resolving);
}

bool resolving_advance(Resolving *resolving)
{
    return !resolving->error && resolving->step(resolving);
}

const Properties *resolving_result(const Resolving *resolving, GError **error)
{
    if (!resolving->error)
        return resolving->copy;
    g_propagate_error(error, g_error_copy(resolving->error));
    return NULL;
}

Properties *properties_read(const Properties *properties, const PropertiesQuery *query,
                            const PropertiesReading *reading, GError **error)
{
    Resolving *resolving = resolving_new(properties, query, reading);
    while (resolving_advance(resolving))
        continue;
    Properties *copy =
        resolving_result(resolving, error) ? g_steal_pointer(&resolving->copy) : NULL;
    resolving_free(resolving);
    return copy;
}
