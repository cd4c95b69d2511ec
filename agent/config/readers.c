#include "readers.h"

#include <string.h>
#include <zkside/base/duration.h>
#include <zkside/base/net.h>
#include <zkside/base/text.h>
#include <zkside/instance.h>

bool slot_take_string(void *slot, char *text)
{
    text_replace(slot, text);
    return true;
}

bool slot_copy_strings(void *slot, const GPtrArray *texts)
{
    g_strfreev(*(char ***)slot);
    *(char ***)slot = g_strdupv((char **)texts->pdata);
    return true;
}

char *value_word(const Value *value, const char *expected, GError **error)
{
    const char *text = value_text(value, expected, error);
    return text ? g_strstrip(g_strdup(text)) : NULL;
}

bool text_is_digits(const char *text)
{
    return *text && !text[strspn(text, "0123456789")];
}

bool endpoint_split(const char *text, uint16_t default_port, char **host, uint16_t *port)
{
    g_autofree char *typed = NULL;
    if (!net_split(text, default_port, &typed, port))
        return false;
    *host = instance_read_host(typed);
    return *host != NULL;
}

static int find_choice(const char *const *choices, const char *word)
{
    for (int i = 0; choices[i]; i++)
        if (g_ascii_strcasecmp(choices[i], word) == 0)
            return i;
    return -1;
}

bool read_bool(const Value *value, G_GNUC_UNUSED const Key *key, void *slot, GError **error)
{
    static const char *const pairs[] = {
        "false", "true", "no", "yes", "off", "on", "0", "1", NULL
    };
    g_autofree char *word = value_word(value, "true or false", error);
    if (!word || !*word)
        return word != NULL;
    int position = find_choice(pairs, word);
    *(bool *)slot = position % 2 == 1;
    return position >= 0 || value_expected(value, error, "true or false");
}

bool read_choice(const Value *value, const Key *key, void *slot, GError **error)
{
    g_autofree char *names = g_strjoinv(", ", (char **)key->choices);
    g_autofree char *expected = g_strconcat("one of ", names, NULL);
    g_autofree char *word = value_word(value, expected, error);
    if (!word || !*word)
        return word != NULL;
    int position = find_choice(key->choices, g_strdelimit(word, "_", '-'));
    if (position < 0)
        return value_expected(value, error, "%s", expected);
    g_assert(key->size == sizeof position);
    memcpy(slot, &position, sizeof position);
    return true;
}

static bool read_number(const Value *value, const char *noun, unsigned min, unsigned max,
                        unsigned *number, GError **error)
{
    g_autofree char *expected = g_strdup_printf("%s from %u to %u", noun, min, max);
    g_autofree char *word = value_word(value, expected, error);
    if (!word || !*word)
        return word != NULL;
    /* Languages whose numbers are all floats write 8080.0. */
    if (g_str_has_suffix(word, ".0"))
        word[strlen(word) - 2] = '\0';
    guint64 parsed = 0;
    if (!g_ascii_string_to_unsigned(word, 10, min, max, &parsed, NULL))
        return value_expected(value, error, "%s", expected);
    *number = (unsigned)parsed;
    return true;
}

bool read_count(const Value *value, const Key *key, void *slot, GError **error)
{
    return read_number(value, "a whole number", (unsigned)key->min, (unsigned)key->max, slot,
                       error);
}

bool read_port(const Value *value, G_GNUC_UNUSED const Key *key, void *slot, GError **error)
{
    unsigned port = *(uint16_t *)slot;
    if (!read_number(value, "a port", 1, UINT16_MAX, &port, error))
        return false;
    *(uint16_t *)slot = (uint16_t)port;
    return true;
}

bool read_duration(const Value *value, const Key *key, void *slot, GError **error)
{
    static const char expected[] = "a duration such as \"5s\"";
    g_autofree char *word = value_word(value, expected, error);
    if (!word || !*word)
        return word != NULL;
    int64_t duration = 0;
    if (!duration_parse(word, &duration))
        return value_expected(value, error, "%s%s", expected,
                              text_is_digits(word) ? "; add a unit: ms, s, m, h or d" : "");
    if (duration < key->min || duration > key->max) {
        g_autofree char *min = duration_format(key->min);
        g_autofree char *max = duration_format(key->max);
        return value_expected(value, error, "a duration from %s to %s", min, max);
    }
    *(int64_t *)slot = duration;
    return true;
}

bool read_text(const Value *value, const Key *key, void *slot, GError **error)
{
    const char *text = value_text(value, "text", error);
    if (!text || !*text)
        return text != NULL;
    if (strlen(text) > (size_t)key->max)
        return value_fail(value, error, "got %zu bytes, expected at most %zu", strlen(text),
                          (size_t)key->max);
    return slot_take_string(slot, g_strdup(text));
}

bool read_path(const Value *value, G_GNUC_UNUSED const Key *key, void *slot, GError **error)
{
    g_autofree char *path = value_word(value, "a path", error);
    if (!path || !*path)
        return path != NULL;
    if (g_str_has_prefix(path, "~/"))
        return value_expected(value, error, "a path without \"~\"; in a file, write ${HOME}");
    if (strlen(path) >= PATH_MAX)
        return value_expected(value, error, "a path of less than %d bytes", PATH_MAX);
    return slot_take_string(slot, g_canonicalize_filename(path, value->source->dir));
}

bool read_host(const Value *value, G_GNUC_UNUSED const Key *key, void *slot, GError **error)
{
    static const char expected[] = "a host name or an IP address";
    g_autofree char *word = value_word(value, expected, error);
    if (!word || !*word)
        return word != NULL;
    char *host = instance_read_host(word);
    return host ? slot_take_string(slot, host) : value_expected(value, error, expected);
}

bool read_address(const Value *value, G_GNUC_UNUSED const Key *key, void *slot, GError **error)
{
    g_autofree char *word = value_word(value, "a host name or an IP address", error);
    if (!word || !*word)
        return word != NULL;
    g_autoptr(GError) rule = NULL;
    if (!instance_check_host(word, &rule))
        return value_breaks(value, error, rule);
    return slot_take_string(slot, instance_read_host(word));
}
