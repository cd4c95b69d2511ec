#include "store.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zkside/base/error.h>
#include <zkside/base/state_file.h>

#define FOLDER "local"
#define VERSION 1

static const char *const prefixes[] = {
    [STORE_REGISTRATION] = "registration-",
    [STORE_DRAIN] = "drain-",
};

Drain *drain_new(const char *key, const char *name, const char *reason, int64_t since)
{
    Drain *drain = g_new(Drain, 1);
    *drain = (Drain){
        .key = g_strdup(key), .name = g_strdup(name), .reason = g_strdup(reason), .since = since
    };
    return drain;
}

void drain_free(Drain *drain)
{
    if (!drain)
        return;
    g_free(drain->key);
    g_free(drain->name);
    g_free(drain->reason);
    g_free(drain);
}

cJSON *store_service_record(const ServiceSpec *spec)
{
    cJSON *record = cJSON_CreateObject();
    json_add_string(record, "key", spec->key);
    cJSON_AddItemToObject(record, "service", service_spec_to_json(spec));
    return record;
}

cJSON *store_drain_record(const Drain *drain)
{
    cJSON *record = cJSON_CreateObject();
    json_add_string(record, "key", drain->key);
    json_add_string(record, "name", drain->name);
    json_add_string(record, "reason", drain->reason);
    json_add_int64(record, "since", drain->since);
    return record;
}

ServiceSpec *store_read_service(const cJSON *record, GError **error)
{
    const char *key = json_get_string(record, "key");
    const cJSON *service = json_get(record, "service");
    if (!key || !service) {
        error_set(error, ERROR_STORAGE, "it holds no service");
        return NULL;
    }
    g_autofree char *text = json_print(service);
    return service_spec_from_json(key, text, strlen(text), error);
}

static Drain *read_drain(const cJSON *record, GError **error)
{
    const char *key = json_get_string(record, "key");
    const char *name = json_get_string(record, "name");
    const char *reason = json_get_string(record, "reason");
    if (!key || !name || !reason) {
        error_set(error, ERROR_STORAGE, "it holds no drain");
        return NULL;
    }
    return drain_new(key, name, reason, json_get_integer(record, "since", 0));
}

static bool load_file(const char *dir, const char *name, StoreKind kind, GPtrArray *into,
                      GError **error)
{
    const StateFormat format = { .kind = name, .version = VERSION };
    g_autoptr(GBytes) payload = state_file_read(dir, &format, error);
    if (!payload)
        return false;
    g_autoptr(cJSON) record =
        json_parse(g_bytes_get_data(payload, NULL), g_bytes_get_size(payload), NULL, error);
    void *value = NULL;
    if (record && kind == STORE_DRAIN)
        value = read_drain(record, error);
    else if (record)
        value = store_read_service(record, error);
    if (!value) {
        g_prefix_error(error, "cannot read %s/%s: ", dir, name);
        return false;
    }
    g_ptr_array_add(into, value);
    return true;
}

bool store_load(const char *state_dir, GPtrArray *specs, GPtrArray *drains, GError **error)
{
    g_autofree char *dir = g_build_filename(state_dir, FOLDER, NULL);
    state_dir_sweep(dir, "");
    g_autoptr(GError) cause = NULL;
    g_autoptr(GDir) listing = g_dir_open(dir, 0, &cause);
    if (g_error_matches(cause, G_FILE_ERROR, G_FILE_ERROR_NOENT))
        return true;

    for (const char *name; !cause && (name = g_dir_read_name(listing));) {
        /* A dot marks the temporary file of a write that was cut short, and never acknowledged. */
        if (strchr(name, '.'))
            continue;
        if (g_str_has_prefix(name, prefixes[STORE_REGISTRATION]))
            load_file(dir, name, STORE_REGISTRATION, specs, &cause);
        else if (g_str_has_prefix(name, prefixes[STORE_DRAIN]))
            load_file(dir, name, STORE_DRAIN, drains, &cause);
    }
    if (cause)
        return error_set(error, ERROR_STORAGE,
                         "%s. Starting without it would lose a registration or a drain: restore "
                         "it, run the zkside that wrote it, or delete it to give that up",
                         cause->message);
    return true;
}

static bool sync_folder(const char *dir)
{
    int fd = open(dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return false;
    bool synced = fsync(fd) == 0;
    close(fd);
    return synced;
}

bool store_write(const char *state_dir, StoreKind kind, const char *key, const cJSON *record,
                 GError **error)
{
    /* A key may be too long for a file's name. */
    g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA256, key, -1);
    g_autofree char *name = g_strdup_printf("%s%.32s", prefixes[kind], hash);
    g_autofree char *dir = g_build_filename(state_dir, FOLDER, NULL);
    if (!record) {
        g_autofree char *path = g_build_filename(dir, name, NULL);
        if (unlink(path) == 0 ? sync_folder(dir) : errno == ENOENT)
            return true;
        return error_set(error, ERROR_STORAGE, "cannot remove %s: %s", path, g_strerror(errno));
    }

    if (!(mkdir(dir, 0700) == 0 ? sync_folder(state_dir) : errno == EEXIST))
        return error_set(error, ERROR_STORAGE, "cannot make %s: %s", dir, g_strerror(errno));
    const StateFormat format = { .kind = name, .version = VERSION };
    char *text = json_print(record);
    return state_file_write(dir, &format, g_bytes_new_take(text, strlen(text)), error);
}
