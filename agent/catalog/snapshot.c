/* The payload is a run of NUL-terminated UTF-8 fields: the source, the time, and then records, each
 * of which starts with a letter.
 *
 *   N name          a service of which only the name is known
 *   S name          a service; its instances follow
 *   P key, value    a pair of metadata; they are numbered from 0
 *   U format uri    more of the next instance: its InstanceFormat as a digit, and any custom URI
 *   0-3 port pairs, id, host    an instance: its flags, then numbers separated by spaces
 *
 * Instances mostly share their pairs, so each is written once. Version 1 has no U records. */
#include "snapshot.h"

#include <zkside/base/error.h>

#include <stdlib.h>

enum {
    FLAG_SECURE = 1,
    FLAG_HEALTHY = 2
};

static void service_clear(void *data)
{
    SnapshotService *service = data;
    g_free(service->name);
    g_clear_pointer(&service->instances, g_ptr_array_unref);
}

Snapshot *snapshot_new(const char *source, int64_t confirmed_at)
{
    Snapshot *snapshot = g_new(Snapshot, 1);
    *snapshot = (Snapshot){
        .source = g_strdup(source),
        .confirmed_at = confirmed_at,
        .services = g_array_new(false, false, sizeof(SnapshotService)),
    };
    g_array_set_clear_func(snapshot->services, service_clear);
    return snapshot;
}

void snapshot_free(Snapshot *snapshot)
{
    g_array_unref(snapshot->services);
    g_free(snapshot->source);
    g_free(snapshot);
}

void snapshot_add(Snapshot *snapshot, const char *name, GPtrArray *instances)
{
    SnapshotService service = { g_strdup(name), instances ? g_ptr_array_ref(instances) : NULL };
    g_array_append_val(snapshot->services, service);
}

static void append_field(GString *out, const char *prefix, const char *text)
{
    g_string_append(out, prefix);
    g_string_append_len(out, text, (gssize)strlen(text) + 1);
}

/* A pair is known by its key, which its value follows in an instance's metadata. */
static const char *pair_value(const char *key)
{
    return key + strlen(key) + 1;
}

static unsigned hash_pair(const void *key)
{
    return g_str_hash(key) * 31 + g_str_hash(pair_value(key));
}

static gboolean same_pair(const void *a, const void *b)
{
    return g_str_equal(a, b) && g_str_equal(pair_value(a), pair_value(b));
}

static void append_instance(GString *out, const Instance *instance, GHashTable *pairs)
{
    g_autoptr(GString) head = g_string_new(NULL);
    g_string_printf(head, "%d%u",
                    (instance->secure ? FLAG_SECURE : 0) | (instance->healthy ? FLAG_HEALTHY : 0),
                    instance->port);
    for (const char *key = NULL, *value; instance_next_metadata(instance, &key, &value);) {
        void *number = GUINT_TO_POINTER(g_hash_table_size(pairs));
        if (!g_hash_table_contains(pairs, key)) {
            g_hash_table_insert(pairs, (char *)key, number);
            append_field(out, "P", key);
            append_field(out, "", value);
        }
        g_string_append_printf(head, " %u", GPOINTER_TO_UINT(g_hash_table_lookup(pairs, key)));
    }
    const char *uri = instance_custom_uri(instance);
    if (uri || instance->format != INSTANCE_FORMAT_CURATOR)
        g_string_append_printf(out, "U%d%s%c", instance->format, uri ? uri : "", '\0');
    append_field(out, "", head->str);
    append_field(out, "", instance->id);
    append_field(out, "", instance->host);
}

GBytes *snapshot_render(const Snapshot *snapshot)
{
    GString *out = g_string_new(NULL);
    append_field(out, "", snapshot->source);
    g_string_append_printf(out, "%" G_GINT64_FORMAT "%c", snapshot->confirmed_at, '\0');
    g_autoptr(GHashTable) pairs = g_hash_table_new(hash_pair, same_pair);
    for (unsigned s = 0; s < snapshot->services->len; s++) {
        const SnapshotService *service = &g_array_index(snapshot->services, SnapshotService, s);
        append_field(out, service->instances ? "S" : "N", service->name);
        for (unsigned i = 0; service->instances && i < service->instances->len; i++)
            append_instance(out, service->instances->pdata[i], pairs);
    }
    return g_string_free_to_bytes(out);
}

typedef struct {
    const char *next;
    size_t left;
    Snapshot *snapshot;
    GHashTable *names;
    GPtrArray *pairs;    /* their keys */
    GPtrArray *metadata; /* of the instance in hand */
    InstanceFormat format;
    const char *uri;
} SnapshotReader;

/* NULL at the end, or at bytes that are no field. */
static const char *read_field(SnapshotReader *reader)
{
    const char *field = reader->next, *end = field;
    if (reader->left == 0)
        return NULL;
    if (g_utf8_validate_len(field, reader->left, &end) || *end != '\0')
        return NULL;
    reader->left -= (size_t)(end + 1 - field);
    reader->next = end + 1;
    return field;
}

static bool read_service(SnapshotReader *reader, const char *name, bool counted)
{
    g_autoptr(GPtrArray) instances = g_ptr_array_new_with_free_func((GDestroyNotify)instance_unref);
    snapshot_add(reader->snapshot, name, counted ? instances : NULL);
    return *name && g_hash_table_add(reader->names, (char *)name);
}

static bool read_pair(SnapshotReader *reader, const char *key)
{
    g_ptr_array_add(reader->pairs, (char *)key);
    return read_field(reader) != NULL;
}

static bool read_format(SnapshotReader *reader, const char *text)
{
    if (*text < '0' || *text >= '0' + INSTANCE_FORMAT_COUNT)
        return false;
    reader->format = (InstanceFormat)(*text - '0');
    reader->uri = text + 1;
    return true;
}

/* Returns the port, or 0 if the numbers make no sense, and fills the reader's metadata. */
static uint16_t read_numbers(SnapshotReader *reader, const char *numbers)
{
    char *end;
    unsigned long port = strtoul(numbers, &end, 10);
    g_ptr_array_set_size(reader->metadata, 0);
    while (end[0] == ' ' && g_ascii_isdigit(end[1])) {
        unsigned long number = strtoul(end, &end, 10);
        if (number >= reader->pairs->len)
            return 0;
        char *key = reader->pairs->pdata[number];
        g_ptr_array_add(reader->metadata, key);
        g_ptr_array_add(reader->metadata, (char *)pair_value(key));
    }
    return *end == '\0' && port <= UINT16_MAX ? (uint16_t)port : 0;
}

static bool read_instance(SnapshotReader *reader, unsigned flags, const char *numbers)
{
    GArray *services = reader->snapshot->services;
    const char *id = read_field(reader), *host = read_field(reader);
    uint16_t port = read_numbers(reader, numbers);
    if (services->len == 0 || !id || !*id || !host || !*host || port == 0)
        return false;
    const SnapshotService *service = &g_array_index(services, SnapshotService, services->len - 1);
    GPtrArray *instances = service->instances;
    if (!instances || (instances->len > 0 &&
                       strcmp(((Instance *)instances->pdata[instances->len - 1])->id, id) >= 0))
        return false;

    InstanceFields fields = {
        .id = id,
        .name = service->name,
        .host = host,
        .port = port,
        .secure = flags & FLAG_SECURE,
        .healthy = flags & FLAG_HEALTHY,
        .metadata = (const char *const *)reader->metadata->pdata,
        .format = reader->format,
        .uri = g_steal_pointer(&reader->uri),
    };
    reader->format = INSTANCE_FORMAT_CURATOR;
    g_ptr_array_add(instances, instance_new(&fields));
    return true;
}

static bool read_record(SnapshotReader *reader)
{
    const char *record = read_field(reader);
    if (!record)
        return false;
    if (*record == 'N' || *record == 'S')
        return read_service(reader, record + 1, *record == 'S');
    if (*record == 'U')
        return read_format(reader, record + 1);
    if (*record == 'P')
        return read_pair(reader, record + 1);
    return *record >= '0' && *record <= '3' &&
           read_instance(reader, (unsigned)(*record - '0'), record + 1);
}

Snapshot *snapshot_parse(GBytes *payload, GError **error)
{
    g_autoptr(GHashTable) names = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GPtrArray) metadata = g_ptr_array_new_null_terminated(1, NULL, true);
    g_autoptr(GPtrArray) pairs = g_ptr_array_new();
    SnapshotReader reader = { .names = names, .pairs = pairs, .metadata = metadata };
    reader.next = g_bytes_get_data(payload, &reader.left);

    const char *source = read_field(&reader), *time = read_field(&reader);
    gint64 confirmed_at = 0;
    bool sound = time && g_ascii_string_to_signed(time, 10, 0, INT64_MAX / 2, &confirmed_at, NULL);
    g_autoptr(Snapshot) snapshot = reader.snapshot = snapshot_new(source, confirmed_at);
    while (sound && reader.left > 0)
        sound = read_record(&reader);
    if (!sound) {
        error_set(error, ERROR_STORAGE, "the snapshot is malformed near byte %zu",
                  g_bytes_get_size(payload) - reader.left);
        return NULL;
    }
    return g_steal_pointer(&snapshot);
}
