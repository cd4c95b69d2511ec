/* The services of a host as a whole: gathering them from files, and what they may not share. */
#include <string.h>
#include <unistd.h>
#include <zkside/base/path.h>
#include <zkside/base/text.h>
#include <zkside/instance.h>

#include "service_spec.h"

GPtrArray *service_list_new(void)
{
    return g_ptr_array_new_with_free_func((GDestroyNotify)service_spec_unref);
}

static bool add_service(GPtrArray *services, const Value *value, GError **error)
{
    if (!value_is_set(value))
        return true;
    if (services->len == CONFIG_MAX_SERVICES)
        return value_fail(value, error, "over the limit of %d services on one host",
                          CONFIG_MAX_SERVICES);
    ServiceSpec *spec = service_spec_read(value, NULL, error);
    if (spec)
        g_ptr_array_add(services, spec);
    return spec != NULL;
}

bool service_list_read(GPtrArray *services, const Value *value, GError **error)
{
    if (value_is(value, NODE_MAP) && value_count(value) == 0)
        return true;
    if (!value_is(value, NODE_LIST))
        return add_service(services, value, error);
    for (unsigned i = 0; i < value_count(value); i++) {
        Value item = value_child(value, i);
        if (!add_service(services, &item, error))
            return false;
    }
    return true;
}

bool service_list_read_source(GPtrArray *services, Source *source, GError **error)
{
    for (unsigned i = 0; i < source->document->roots->len; i++) {
        Value root = value_root(source, i);
        /* A list that was moved out of the main file often keeps its heading. */
        Value first = value_count(&root) == 1 ? value_child(&root, 0) : root;
        bool has_heading = g_strcmp0(first.key, "services") == 0;
        if (!service_list_read(services, has_heading ? &first : &root, error))
            return false;
    }
    return true;
}

static bool read_file(GPtrArray *services, const char *path, const char *const *environment,
                      GError **error)
{
    g_autoptr(Source) source = source_from_file(path, environment, error);
    return source && service_list_read_source(services, source, error);
}

GPtrArray *service_specs_load(const char *path, GError **error)
{
    g_autoptr(GPtrArray) services = service_list_new();
    if (!read_file(services, path, (const char *const *)environ, error) ||
        !service_list_check(services, NULL, error))
        return NULL;
    return g_steal_pointer(&services);
}

/* The suffix leaves out backups such as a.yaml~ and a.yaml.dpkg-old, and the dot leaves out
 * editors' locks and the ..data folder of a Kubernetes volume. */
static bool is_service_file(const char *name)
{
    return g_regex_match_simple("^[^.].*\\.ya?ml$", name, G_REGEX_CASELESS | G_REGEX_RAW, 0);
}

bool service_list_read_dir(GPtrArray *services, const char *dir, const Value *dir_key,
                           const char *const *environment, GError **error)
{
    /* A missing folder is not an empty one: a reload would withdraw all that it held. */
    g_autoptr(GError) problem = NULL;
    g_autoptr(GDir) entries = g_dir_open(dir, 0, &problem);
    if (!entries)
        return value_fail(dir_key, error, "%s", problem->message);

    g_autoptr(GPtrArray) paths = g_ptr_array_new_with_free_func(g_free);
    for (const char *name = g_dir_read_name(entries); name; name = g_dir_read_name(entries))
        if (is_service_file(name))
            g_ptr_array_add(paths, g_build_filename(dir, name, NULL));
    g_ptr_array_sort(paths, text_compare_elements);

    for (unsigned i = 0; i < paths->len; i++) {
        const char *path = paths->pdata[i];
        /* A folder or a pipe holds no service, and a link to /dev/null masks one. */
        if (g_file_test(path, G_FILE_TEST_EXISTS) && !g_file_test(path, G_FILE_TEST_IS_REGULAR))
            continue;
        if (!read_file(services, path, environment, error))
            return false;
    }
    return true;
}

/* Returns the service that made the same claim before, or NULL. */
static const ServiceSpec *stake(GHashTable *claims, char *claim, const ServiceSpec *spec)
{
    const ServiceSpec *earlier = g_hash_table_lookup(claims, claim);
    g_hash_table_insert(claims, claim, (void *)spec);
    return earlier;
}

static bool check_not_nested(GHashTable *names, const ServiceSpec *spec, GError **error)
{
    g_autofree char *parent = g_strdup(spec->name);
    while (path_go_up(parent)) {
        const ServiceSpec *other = g_hash_table_lookup(names, parent);
        if (other)
            return error_set(error, ERROR_CONFIG,
                             "%s: name: \"%s\" is nested under \"%s\" (%s), which would make "
                             "Java's look-up of \"%s\" throw; rename one of them",
                             spec->origin, spec->name, parent, other->origin, parent);
    }
    return true;
}

bool service_list_check(const GPtrArray *services, const char *address, GError **error)
{
    g_autoptr(GHashTable) keys = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GHashTable) names = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GHashTable) ids = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);

    for (unsigned i = 0; i < services->len; i++) {
        const ServiceSpec *spec = services->pdata[i];
        const char *host = spec->address ? spec->address : address;
        const ServiceSpec *other =
            stake(ids, instance_id_for(spec->name, host ? host : "", spec->port), spec);
        if (other)
            return error_set(error, ERROR_CONFIG,
                             "%s: \"%s\" on port %u is already at %s, with the same address; "
                             "remove one of them",
                             spec->origin, spec->name, spec->port, other->origin);
        other = stake(keys, spec->key, spec);
        if (other)
            return error_set(error, ERROR_CONFIG,
                             "%s: key: \"%s\" is already the key of the service at %s; give one "
                             "of them another \"key\"",
                             spec->origin, spec->key, other->origin);
        stake(names, spec->name, spec);
    }
    for (unsigned i = 0; i < services->len; i++)
        if (!check_not_nested(names, services->pdata[i], error))
            return false;
    return true;
}
