/* Reads a command's options into their targets. */
#include "command.h"

#include <zkside/api_limits.h>
#include <zkside/base/duration.h>

#include <errno.h>
#include <string.h>

/* What GOption collects for one option. */
typedef struct {
    gboolean present;
    char **values;
} Given;

static void given_clear(void *given)
{
    g_strfreev(((Given *)given)->values);
}

static bool check_encoding(const Option *option, char **values, GError **error)
{
    if (g_str_equal(option->value, "FILE") || g_str_equal(option->value, "DIR"))
        return true;
    for (char **value = values; *value; value++)
        if (!g_utf8_validate(*value, -1, NULL))
            return error_set(error, ERROR_INVALID, "--%s: got \"%s\", expected UTF-8 text",
                             option->name, *value);
    return true;
}

static bool store(const Option *option, Given *given, GError **error)
{
    if (given->present)
        *option->flag = true;
    if (!given->values)
        return true;
    if (!check_encoding(option, given->values, error))
        return false;
    if (option->list) {
        *option->list = g_steal_pointer(&given->values);
        return true;
    }
    if (given->values[1])
        return error_set(error, ERROR_INVALID, "--%s may be given only once", option->name);
    if (option->text)
        *option->text = g_strdup(given->values[0]);
    else if (!duration_parse(given->values[0], option->duration))
        return error_set(error, ERROR_INVALID,
                         "--%s: got \"%s\", expected a duration such as \"30s\" or \"1m30s\"",
                         option->name, given->values[0]);
    return true;
}

/* A lone dash and a negative number are arguments. */
static bool is_option(const char *word)
{
    return word[0] == '-' && word[1] != '\0' && !g_ascii_isdigit(word[1]);
}

static bool refuse_unknown(GPtrArray *options, char **words, GError **error)
{
    while (*words && !is_option(*words))
        words++;
    if (!*words)
        return true;

    g_autoptr(GPtrArray) names = g_ptr_array_new_null_terminated(options->len, g_free, true);
    for (unsigned i = 0; i < options->len; i++)
        g_ptr_array_add(names, g_strconcat("--", ((const Option *)options->pdata[i])->name, NULL));
    g_autofree char *name = g_strndup(*words, strcspn(*words, "="));
    g_autofree char *suggestion = suggest_closest(name, (const char *const *)names->pdata);
    return error_set(error, ERROR_INVALID, "there is no option %s.%s", name, suggestion);
}

bool options_parse(GPtrArray *options, char ***words, GError **error)
{
    g_autoptr(GArray) givens = g_array_new(false, true, sizeof(Given));
    g_array_set_clear_func(givens, given_clear);
    g_array_set_size(givens, options->len);

    /* Values are taken as file names, which GOption leaves alone: it would convert strings from
     * the locale's encoding, and so refuse UTF-8 under cron or systemd. */
    g_autofree GOptionEntry *entries = g_new0(GOptionEntry, options->len + 1);
    for (unsigned i = 0; i < options->len; i++) {
        const Option *option = options->pdata[i];
        Given *given = &g_array_index(givens, Given, i);
        entries[i].long_name = option->name;
        entries[i].arg = option->flag ? G_OPTION_ARG_NONE : G_OPTION_ARG_FILENAME_ARRAY;
        entries[i].arg_data = option->flag ? (void *)&given->present : (void *)&given->values;
        if (g_str_equal(option->name, "help"))
            entries[i].short_name = 'h';
    }

    g_autoptr(GOptionContext) context = g_option_context_new(NULL);
    g_option_context_set_help_enabled(context, false);
    g_option_context_set_ignore_unknown_options(context, true);
    g_option_context_add_main_entries(context, entries, NULL);
    if (!g_option_context_parse_strv(context, words, error) ||
        !refuse_unknown(options, *words, error))
        return false;

    for (unsigned i = 0; i < options->len; i++)
        if (!store(options->pdata[i], &g_array_index(givens, Given, i), error))
            return false;
    return true;
}

void options_free(GPtrArray *options)
{
    for (unsigned i = 0; i < options->len; i++) {
        const Option *option = options->pdata[i];
        if (option->text)
            g_clear_pointer(option->text, g_free);
        if (option->list)
            g_clear_pointer(option->list, g_strfreev);
    }
    g_ptr_array_unref(options);
}

/* The VALUE of KEY=VALUE, or NULL. `*key` is the caller's to free. */
static const char *split_pair(const char *pair, char **key, GError **error)
{
    const char *equals = strchr(pair, '=');
    if (!equals || equals == pair) {
        error_set(error, ERROR_INVALID, "--meta: got \"%s\", expected KEY=VALUE", pair);
        return NULL;
    }
    /* "version!=1" would otherwise mean the key "version!", which no instance has. */
    if (strchr("!<>~ ", equals[-1]) || equals[1] == '=') {
        error_set(error, ERROR_INVALID,
                  "--meta: got \"%s\", expected KEY=VALUE; there is no other comparison", pair);
        return NULL;
    }
    *key = g_strndup(pair, (size_t)(equals - pair));
    return equals + 1;
}

cJSON *options_add_metadata(cJSON *object, char *const *pairs, GError **error)
{
    cJSON *metadata = cJSON_AddObjectToObject(object, "metadata");
    for (; pairs && *pairs; pairs++) {
        g_autofree char *key = NULL;
        const char *value = split_pair(*pairs, &key, error);
        if (!value)
            return NULL;
        if (json_get(metadata, key)) {
            error_set(error, ERROR_INVALID, "--meta: %s is given twice; keep one", key);
            return NULL;
        }
        json_add_string(metadata, key, value);
    }
    return metadata;
}

bool target_add_metadata(GString *target, char *const *pairs, GError **error)
{
    for (; pairs && *pairs; pairs++) {
        g_autofree char *key = NULL;
        const char *value = split_pair(*pairs, &key, error);
        if (!value)
            return false;
        g_autofree char *parameter = g_strconcat("meta.", key, NULL);
        target_add(target, parameter, value);
    }
    return true;
}

GString *options_argument_or_input(const char *argument, GError **error)
{
    if (argument)
        return g_string_new(argument);
    g_autoptr(GString) text = g_string_sized_new(API_MAX_BODY + 1);
    g_string_set_size(text, fread(text->str, 1, API_MAX_BODY + 1, stdin));
    if (ferror(stdin))
        error_set(error, ERROR_FAILED, "cannot read standard input: %s", g_strerror(errno));
    else if (text->len > API_MAX_BODY)
        error_set(error, ERROR_TOO_LARGE, "the input is past the limit of %zu bytes", API_MAX_BODY);
    else
        return g_steal_pointer(&text);
    return NULL;
}

int cli_wrong_call(GError **error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_propagate_error(error, g_error_new_valist(ERROR_DOMAIN, ERROR_INVALID, format, arguments));
    va_end(arguments);
    return EXIT_WRONG_CALL;
}
