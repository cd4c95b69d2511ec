#include "keys.h"

#include <string.h>
#include <zkside/base/text.h>

#define MAX_HINTED_BYTES 64

/* What people who come from Spring, Consul or Kubernetes type. */
static const struct {
    const char *theirs, *ours;
} synonyms[] = {
    { "connect-string", "connect" },
    { "connectString", "connect" },
    { "hosts", "connect" },
    { "servers", "connect" },
    { "host", "address" },
    { "instance-host", "address" },
    { "instance-port", "port" },
    { "id", "key" },
    { "meta", "metadata" },
    { "tags", "metadata" },
    { "labels", "metadata" },
    { "args", "command" },
    { "exec", "command" },
    { "script", "command" },
    { "url", "http" },
    { "path", "http" },
    { "data_dir", "state_dir" },
    { "ssl", "secure" },
    { "https", "http" },
    { "tls_server_name", "server_name" },
};

static const char *last_level(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot ? dot + 1 : name;
}

/* The keys that may stand directly under `prefix`, which is empty or ends with a dot. */
static GStrv names_under(const Key *keys, const char *prefix)
{
    GPtrArray *names = g_ptr_array_new_null_terminated(1, NULL, true);
    for (const Key *key = keys; key->name; key++) {
        if (!g_str_has_prefix(key->name, prefix))
            continue;
        const char *rest = key->name + strlen(prefix);
        g_autofree char *name = g_strndup(rest, strcspn(rest, "."));
        if (!g_ptr_array_find_with_equal_func(names, name, g_str_equal, NULL))
            g_ptr_array_add(names, g_steal_pointer(&name));
    }
    return (GStrv)g_ptr_array_free(names, false);
}

/* A key that is misspelt, under another product's name, or at the wrong level. */
static const char *find_hint(const Key *keys, const char *typed, const char *const *siblings)
{
    if (strlen(typed) > MAX_HINTED_BYTES)
        return NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(synonyms); i++)
        if (g_ascii_strcasecmp(typed, synonyms[i].theirs) == 0 &&
            g_strv_contains(siblings, synonyms[i].ours))
            return synonyms[i].ours;
    for (const Key *key = keys; key->name; key++)
        if (g_str_equal(last_level(key->name), typed))
            return key->name;
    const char *closest = text_closest(typed, siblings);
    for (const Key *key = keys; key->name && !closest; key++)
        if (text_is_similar(key->name, typed))
            closest = key->name;
    return closest;
}

static bool refuse_unknown(const Key *keys, const char *prefix, const Value *member, GError **error)
{
    g_auto(GStrv) siblings = names_under(keys, prefix);
    /* A forgotten space makes one key of "token_file:secret". */
    size_t length = strcspn(member->key, ":= ");
    if (member->key[length]) {
        g_autofree char *start = g_strndup(member->key, length);
        Value shown = *member;
        shown.key = start;
        return value_fail(&shown, error, "expected a key, then a colon and a space");
    }
    const char *hint = find_hint(keys, member->key, (const char *const *)siblings);
    if (hint)
        return value_fail(member, error, "unknown key; did you mean \"%s\"?", hint);
    g_autofree char *names = g_strjoinv(", ", siblings);
    return value_fail(member, error, "unknown key; expected one of %s", names);
}

static bool is_section(const Key *keys, const char *prefix)
{
    for (const Key *key = keys; key->name; key++)
        if (g_str_has_prefix(key->name, prefix))
            return true;
    return false;
}

static bool take_member(const Key *key, const Value *member, Value *slot, GError **error)
{
    if (slot->node && slot->line)
        return value_fail(member, error, "given twice, first on line %u; keep one", slot->line);
    if (slot->node)
        return value_fail(member, error, "given twice; keep one");
    slot->node = member->node;
    slot->line = member->line;
    slot->key = key->name;
    return true;
}

/* Recurs once for each level in the keys' names. */
// NOLINTNEXTLINE(misc-no-recursion)
static bool match_under(const Key *keys, const char *prefix, const Value *map, Value *found,
                        GError **error)
{
    if (value_is_set(map) && !value_is(map, NODE_MAP))
        return value_expected_quietly(map, error, "a mapping of keys to values");

    for (unsigned i = 0; i < value_count(map); i++) {
        Value member = value_child(map, i);
        if (g_str_has_prefix(member.key, "x-"))
            continue;
        g_autofree char *name = g_strconcat(prefix, member.key, NULL);
        const Key *key = keys;
        while (key->name && !g_str_equal(key->name, name))
            key++;
        if (key->name) {
            if (!take_member(key, &member, &found[key - keys], error))
                return false;
            continue;
        }
        g_autofree char *section = g_strconcat(name, ".", NULL);
        if (!is_section(keys, section))
            return refuse_unknown(keys, prefix, &member, error);
        if (!match_under(keys, section, &member, found, error))
            return false;
    }
    return true;
}

bool keys_match(const Key *keys, const Value *map, Value *found, GError **error)
{
    for (const Key *key = keys; key->name; key++)
        found[key - keys] = (Value){ .source = map->source, .parent = map, .key = key->name };
    if (!match_under(keys, "", map, found, error))
        return false;
    for (const Key *key = keys; key->name; key++)
        if (!found[key - keys].node)
            found[key - keys].line = map->line;
    return true;
}

static void *member_of(const Key *key, const void *object)
{
    return (char *)object + key->offset;
}

bool key_read(const Key *key, const Value *value, void *object, GError **error)
{
    if (!key->read)
        return true;
    if (key->fallback) {
        Source plain = { .name = "default" };
        DocumentNode node = { .kind = NODE_TEXT, .text = key->fallback };
        Value fallback = { .source = &plain, .node = &node };
        if (!key->read(&fallback, key, member_of(key, object), error))
            return false;
    }
    return !value_is_set(value) || key->read(value, key, member_of(key, object), error);
}

bool keys_read(const Key *keys, const Value *found, void *object, GError **error)
{
    for (const Key *key = keys; key->name; key++)
        if (!key_read(key, &found[key - keys], object, error))
            return false;
    return true;
}

bool key_equal(const Key *key, const void *a, const void *b)
{
    const void *left = member_of(key, a);
    const void *right = member_of(key, b);
    if (key->storage == STORAGE_STRING)
        return g_strcmp0(*(char *const *)left, *(char *const *)right) == 0;
    if (key->storage != STORAGE_STRINGS)
        return memcmp(left, right, key->size) == 0;
    const char *const *left_list = *(const char *const *const *)left;
    const char *const *right_list = *(const char *const *const *)right;
    return left_list && right_list ? g_strv_equal(left_list, right_list) : left_list == right_list;
}

bool keys_equal(const Key *keys, const void *a, const void *b)
{
    for (const Key *key = keys; key->name; key++)
        if (!key_equal(key, a, b))
            return false;
    return true;
}

static void key_clear(const Key *key, void *object)
{
    if (key->storage == STORAGE_STRING)
        g_clear_pointer((char **)member_of(key, object), g_free);
    else if (key->storage == STORAGE_STRINGS)
        g_clear_pointer((char ***)member_of(key, object), g_strfreev);
}

void keys_clear(const Key *keys, void *object)
{
    for (const Key *key = keys; key->name; key++)
        key_clear(key, object);
}

void key_copy(const Key *key, void *to, const void *from)
{
    key_clear(key, to);
    if (key->storage == STORAGE_STRING)
        *(char **)member_of(key, to) = g_strdup(*(char **)member_of(key, from));
    else if (key->storage == STORAGE_STRINGS)
        *(char ***)member_of(key, to) = g_strdupv(*(char ***)member_of(key, from));
    else
        memcpy(member_of(key, to), member_of(key, from), key->size);
}
