#include "service_spec.h"

#include <string.h>
#include <zkside/base/duration.h>
#include <zkside/instance.h>

#include "check_spec.h"
#include "readers.h"

#define MAX_CHECKS 32
#define MAX_KEY_BYTES 520 /* room for the longest default */
#define MAX_METADATA_BYTES ((size_t)64 * 1024)
#define TTL_DEREGISTER_AFTER MINUTES(10)
#define NOT_GIVEN (-1)
#define NAME_EXPECTED "a service's name, such as \"orders\""

static bool read_name(const Value *value, G_GNUC_UNUSED const Key *key, void *slot, GError **error)
{
    g_autofree char *word = value_word(value, NAME_EXPECTED, error);
    if (!word || !*word)
        return word != NULL;
    /* Spring users write a nested name with a slash in front. */
    const char *name = *word == '/' ? word + 1 : word;
    g_autoptr(GError) rule = NULL;
    if (!instance_check_name(name, &rule))
        return value_breaks(value, error, rule);
    return slot_take_string(slot, g_strdup(name));
}

static bool check_key(const char *key, GError **error)
{
    bool valid = strlen(key) <= MAX_KEY_BYTES && strspn(key, ".") < strlen(key) &&
                 g_utf8_validate(key, -1, NULL);
    for (const char *c = key; valid && *c; c = g_utf8_next_char(c))
        valid = g_unichar_isalnum(g_utf8_get_char(c)) || strchr("-_.:@", *c);
    return valid ||
           error_set(error, ERROR_INVALID,
                     "a key is at most %d bytes of letters, digits and - _ . : @", MAX_KEY_BYTES);
}

static bool read_key(const Value *value, G_GNUC_UNUSED const Key *key, void *slot, GError **error)
{
    g_autofree char *word = value_word(value, "a key such as \"orders-blue\"", error);
    if (!word || !*word)
        return word != NULL;
    g_autoptr(GError) rule = NULL;
    if (!check_key(word, &rule))
        return value_breaks(value, error, rule);
    return slot_take_string(slot, g_steal_pointer(&word));
}

static bool read_deregister_after(const Value *value, const Key *key, void *slot, GError **error)
{
    if (!value_is(value, NODE_TEXT) || !g_str_equal(value->node->text, "never"))
        return read_duration(value, key, slot, error);
    *(int64_t *)slot = 0;
    return true;
}

static bool read_metadata(const Value *value, G_GNUC_UNUSED const Key *key, void *slot,
                          GError **error)
{
    if (!value_is(value, NODE_MAP))
        return value_expected_quietly(value, error, "a mapping such as {version: 2}");
    char **pairs = g_new0(char *, 2 * (size_t)value_count(value) + 1);
    g_strfreev(*(char ***)slot);
    *(char ***)slot = pairs;

    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GString) as_json = g_string_new(NULL);
    for (unsigned i = 0; i < value_count(value); i++) {
        Value member = value_child(value, i);
        if (!*member.key)
            return value_fail(value, error, "a key is empty; give it a name");
        if (!g_hash_table_add(seen, (void *)member.key))
            return value_fail(&member, error, "given twice; keep one");
        const char *text = !value_is_set(&member)
                               ? ""
                               : value_text(&member,
                                            "text or a number: Java reads nothing nested here, so "
                                            "write a.b: 1, or quote the value",
                                            error);
        if (!text)
            return false;
        json_append_quoted(as_json, member.key);
        json_append_quoted(as_json, text);
        if (as_json->len > MAX_METADATA_BYTES)
            return value_fail(value, error, "over the limit of %zu KiB", MAX_METADATA_BYTES / 1024);
        *pairs++ = g_strdup(member.key);
        *pairs++ = g_strdup(text);
    }
    return true;
}

static bool add_check(ServiceSpec *spec, const Value *value, GError **error)
{
    CheckSpec *check = check_spec_read(value, spec, error);
    if (check)
        g_ptr_array_add(spec->checks, check);
    return check != NULL;
}

static bool read_checks(ServiceSpec *spec, const Value *value, GError **error)
{
    if (!value_is_set(value)) {
        g_ptr_array_add(spec->checks, check_spec_implicit(spec));
        return true;
    }
    if (value_is(value, NODE_MAP) && value_count(value) > 0)
        return add_check(spec, value, error);
    if (!value_is(value, NODE_LIST))
        return value_expected_quietly(value, error,
                                      "a list such as [{http: /health}], or [] for no check");
    if (value_count(value) > MAX_CHECKS)
        return value_fail(value, error, "got %u checks, expected at most %d", value_count(value),
                          MAX_CHECKS);
    for (unsigned i = 0; i < value_count(value); i++) {
        Value item = value_child(value, i);
        if (!add_check(spec, &item, error))
            return false;
    }
    return true;
}

enum {
    KEY_NAME,
    KEY_PORT,
    KEY_KEY,
    KEY_METADATA,
    KEY_CHECKS
};

#define MEMBER(member) KEY_MEMBER(ServiceSpec, member)

static const Key keys[] = {
    [KEY_NAME] = { "name", read_name, MEMBER(name) },
    [KEY_PORT] = { "port", read_port, MEMBER(port) },
    [KEY_KEY] = { "key", read_key, MEMBER(key) },
    [KEY_METADATA] = { "metadata", read_metadata, .offset = offsetof(ServiceSpec, metadata) },
    [KEY_CHECKS] = { .name = "checks" },
    { "address", read_address, MEMBER(address) },
    { "secure", read_bool, MEMBER(secure) },
    { "shared", read_bool, MEMBER(shared) },
    { "deregister_after", read_deregister_after, MEMBER(deregister_after), .max = DAYS(365) },
    { 0 },
};

static void service_spec_clear(void *data)
{
    ServiceSpec *spec = data;
    keys_clear(keys, spec);
    g_strfreev(spec->metadata);
    g_clear_pointer(&spec->checks, g_ptr_array_unref);
    g_free(spec->origin);
}

ServiceSpec *service_spec_ref(ServiceSpec *spec)
{
    return g_atomic_rc_box_acquire(spec);
}

void service_spec_unref(ServiceSpec *spec)
{
    if (spec)
        g_atomic_rc_box_release_full(spec, service_spec_clear);
}

static char *service_spec_default_key(const char *name, const char *address, uint16_t port)
{
    g_autofree char *host = address ? instance_read_host(address) : NULL;
    char *key = address ? g_strdup_printf("%s-%s-%u", name, host ? host : address, port)
                        : g_strdup_printf("%s-%u", name, port);
    return g_strdelimit(key, "/", '_');
}

bool service_spec_has_ttl(const ServiceSpec *spec)
{
    for (unsigned i = 0; i < spec->checks->len; i++)
        if (((const CheckSpec *)spec->checks->pdata[i])->kind == CHECK_TTL)
            return true;
    return false;
}

static bool read_service(ServiceSpec *spec, const Value *value, const char *key, GError **error)
{
    Value found[G_N_ELEMENTS(keys)];
    if (!value_is(value, NODE_MAP))
        return value_expected_quietly(value, error, "a service, with at least a name and a port");
    if (!keys_match(keys, value, found, error) || !keys_read(keys, found, spec, error))
        return false;
    if (!spec->name)
        return value_expected(&found[KEY_NAME], error, NAME_EXPECTED);
    if (!spec->port)
        return value_expected(&found[KEY_PORT], error, "a port from 1 to 65535");
    if (key && spec->key && !g_str_equal(key, spec->key))
        return value_expected(&found[KEY_KEY], error, "\"%s\", as in the URL, or no key", key);
    if (!read_checks(spec, &found[KEY_CHECKS], error))
        return false;

    if (!spec->key)
        spec->key =
            key ? g_strdup(key) : service_spec_default_key(spec->name, spec->address, spec->port);
    if (spec->deregister_after == NOT_GIVEN)
        spec->deregister_after = service_spec_has_ttl(spec) ? TTL_DEREGISTER_AFTER : 0;
    return true;
}

ServiceSpec *service_spec_read(const Value *value, const char *key, GError **error)
{
    g_autoptr(ServiceSpec) spec = g_atomic_rc_box_new0(ServiceSpec);
    spec->metadata = g_new0(char *, 1);
    spec->checks = g_ptr_array_new_with_free_func((GDestroyNotify)check_spec_free);
    spec->deregister_after = NOT_GIVEN;
    spec->origin = value_origin(value);
    return read_service(spec, value, key, error) ? g_steal_pointer(&spec) : NULL;
}

ServiceSpec *service_spec_from_json(const char *key, const char *text, size_t length,
                                    GError **error)
{
    if (key && !check_key(key, error))
        return NULL;
    g_autoptr(Source) source = source_from_request(text, length, error);
    if (!source) {
        g_prefix_error(error, "expected a service such as {\"name\":\"orders\",\"port\":8080}: ");
        return NULL;
    }
    Value root = value_root(source, 0);
    return service_spec_read(&root, key, error);
}

cJSON *service_spec_to_json(const ServiceSpec *spec)
{
    cJSON *json = cJSON_CreateObject();
    json_add_string(json, "key", spec->key);
    json_add_string(json, "name", spec->name);
    if (spec->address)
        json_add_string(json, "address", spec->address);
    cJSON_AddNumberToObject(json, "port", spec->port);
    cJSON_AddBoolToObject(json, "secure", spec->secure);
    cJSON_AddBoolToObject(json, "shared", spec->shared);
    json_add_duration(json, "deregister_after", spec->deregister_after);

    cJSON *metadata = cJSON_AddObjectToObject(json, "metadata");
    for (char **pair = spec->metadata; *pair; pair += 2)
        json_add_string(metadata, pair[0], pair[1]);

    if (spec->checks->len == 1 && ((const CheckSpec *)spec->checks->pdata[0])->implicit)
        return json;
    cJSON *checks = cJSON_AddArrayToObject(json, "checks");
    for (unsigned i = 0; i < spec->checks->len; i++)
        cJSON_AddItemToArray(checks, check_spec_to_json(spec->checks->pdata[i]));
    return json;
}

/* Order does not count: a client that sends a hash map may shuffle it from one call to the next. */
static bool metadata_equal(char **a, char **b)
{
    if (g_strv_length(a) != g_strv_length(b))
        return false;
    g_autoptr(GHashTable) values = g_hash_table_new(g_str_hash, g_str_equal);
    for (; *a; a += 2)
        g_hash_table_insert(values, a[0], a[1]);
    for (; *b; b += 2)
        if (g_strcmp0(g_hash_table_lookup(values, b[0]), b[1]) != 0)
            return false;
    return true;
}

bool service_spec_equal(const ServiceSpec *a, const ServiceSpec *b)
{
    if (!keys_equal(keys, a, b) || a->checks->len != b->checks->len)
        return false;
    for (unsigned i = 0; i < a->checks->len; i++)
        if (!check_spec_equal(a->checks->pdata[i], b->checks->pdata[i]))
            return false;
    return metadata_equal(a->metadata, b->metadata);
}
