#include <string.h>
#include <zkside/base/net.h>
#include <zkside/instance.h>

#include "readers.h"

#define MAX_ENTRIES 256
#define MAX_FORWARDS 64
#define SUBNET_EXPECTED "an address, or a subnet such as \"172.17.0.0/16\""
#define PATTERN_EXPECTED "a host, a domain such as \".example.com\", a subnet, or \"*\""
#define FORWARD_EXPECTED "a list such as [{listen: 127.0.0.1:6379, service: redis}]"

static bool add_entry(const Value *value, GPtrArray *entries, const char *text, GError **error)
{
    g_ptr_array_add(entries, g_strdup(text));
    return entries->len <= MAX_ENTRIES || value_expected(value, error, "at most %d", MAX_ENTRIES);
}

static bool add_subnet(const Value *value, const char *part, void *entries, GError **error)
{
    Subnet subnet;
    if (!subnet_parse(part, &subnet))
        return value_expected(value, error, SUBNET_EXPECTED);
    return add_entry(value, entries, part, error);
}

static bool add_pattern(const Value *value, const char *part, void *entries, GError **error)
{
    Subnet subnet;
    if (strcmp(part, "*") == 0 || subnet_parse(part, &subnet))
        return add_entry(value, entries, part, error);
    g_autofree char *pattern = g_ascii_strdown(g_str_has_prefix(part, "*.") ? part + 1 : part, -1);
    g_autofree char *host = instance_read_host(pattern[0] == '.' ? pattern + 1 : pattern);
    if (!host)
        return value_expected(value, error, PATTERN_EXPECTED);
    /* A request's host is compared without its final dot. */
    if (g_str_has_suffix(pattern, "."))
        pattern[strlen(pattern) - 1] = '\0';
    if ((!strchr(pattern, '.') && strcmp(pattern, "localhost") != 0) ||
        g_str_has_suffix(pattern, ".service.zk") || g_str_has_suffix(pattern, ".localhost"))
        return value_expected(value, error,
                              "a host with a dot in it, and not under service.zk or localhost, "
                              "since any other is a service");
    return add_entry(value, entries, pattern, error);
}

static bool read_parts(const Value *value, const char *expected, PartVisitor add, void *slot,
                       GError **error)
{
    g_autoptr(GPtrArray) entries = g_ptr_array_new_null_terminated(1, g_free, true);
    return value_each_part(value, expected, add, entries, error) &&
           slot_copy_strings(slot, entries);
}

bool read_subnets(const Value *value, G_GNUC_UNUSED const Key *key, void *slot, GError **error)
{
    return read_parts(value, SUBNET_EXPECTED, add_subnet, slot, error);
}

bool read_host_patterns(const Value *value, G_GNUC_UNUSED const Key *key, void *slot,
                        GError **error)
{
    return read_parts(value, PATTERN_EXPECTED, add_pattern, slot, error);
}

typedef struct {
    char **listen;
    char *service;
} Forward;

static const Key forward_keys[] = {
    { "listen", read_listen, KEY_MEMBER(Forward, listen) },
    { "service", read_text, KEY_MEMBER(Forward, service), .max = SERVICE_NAME_MAX_BYTES },
    { 0 },
};

static void forward_clear(Forward *forward)
{
    keys_clear(forward_keys, forward);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Forward, forward_clear)

static bool add_forward(const Value *item, GPtrArray *pairs, GError **error)
{
    g_auto(Forward) forward = { 0 };
    Value values[G_N_ELEMENTS(forward_keys)];
    if (!keys_match(forward_keys, item, values, error) ||
        !keys_read(forward_keys, values, &forward, error))
        return false;
    if (!forward.listen)
        return value_expected(&values[0], error,
                              "an address and a port, such as \"127.0.0.1:6379\"");
    if (!forward.service)
        return value_expected(&values[1], error, "the name of a service");
    const char *name = forward.service[0] == '/' ? forward.service + 1 : forward.service;
    g_autoptr(GError) rule = NULL;
    if (!instance_check_lookup_name(name, &rule))
        return value_breaks(&values[1], error, rule);
    for (char **endpoint = forward.listen; *endpoint; endpoint++) {
        g_ptr_array_add(pairs, g_strdup(*endpoint));
        g_ptr_array_add(pairs, g_strdup(name));
    }
    return pairs->len <= 2 * MAX_FORWARDS ||
           value_fail(item, error, "at most %d ports can be forwarded", MAX_FORWARDS);
}

bool read_forwards(const Value *value, G_GNUC_UNUSED const Key *key, void *slot, GError **error)
{
    if (!value_is(value, NODE_LIST))
        return value_expected_quietly(value, error, FORWARD_EXPECTED);
    g_autoptr(GPtrArray) pairs = g_ptr_array_new_null_terminated(1, g_free, true);
    for (unsigned i = 0; i < value_count(value); i++) {
        Value item = value_child(value, i);
        if (!add_forward(&item, pairs, error))
            return false;
    }
    return slot_copy_strings(slot, pairs);
}
