/* The payload is a run of NUL-terminated UTF-8 fields: the source, the time, and then records, each
 * of which starts with a letter.
 *
 *   R reader        who read the registry
 *   N name          a service of which only the name is known
 *   S name          a service; its instances follow
 *   P key, value    a pair of metadata; they are numbered from 0
 *   U format uri    more of the next instance: its InstanceFormat as a digit, and any custom URI
 *   T stamp         more of the next instance: its stamp, in hexadecimal
 *   0-3 port pairs, id, host    an instance: its flags, then numbers separated by spaces
 *
 * Instances mostly share their pairs, so a pair is seldom written twice. U records came with
 * version 2, and R and T with version 3. */
#include "snapshot.h"

#include <zkside/base/error.h>
#include <zkside/base/text.h>

#include <stdlib.h>

#define REMEMBERED_PAIRS 4096

enum {
    FLAG_SECURE = 1,
    FLAG_HEALTHY = 2
};

/* Writing */

struct SnapshotWriter {
    GString *out, *head;
    unsigned pair_count;
    /* The latest pair for each remainder of a hash. Unlike a table of them all, it never grows. */
    struct {
        uint64_t hash;
        unsigned number;
    } pairs[REMEMBERED_PAIRS];
};

static void append_field(GString *out, const char *prefix, const char *text)
{
    g_string_append(out, prefix);
    g_string_append_len(out, text, (gssize)strlen(text) + 1);
}

/* printf() would take most of a snapshot's time. */
static void append_number(GString *out, char prefix, uint64_t number, unsigned base)
{
    char text[sizeof "x18446744073709551615"], *end = text + sizeof text, *start = end;
    do
        *--start = "0123456789abcdef"[number % base];
    while ((number /= base) > 0);
    *--start = prefix;
    g_string_append_len(out, start, end - start);
}

/* In an instance's metadata as in the payload, a value follows its key. */
static const char *pair_value(const char *key)
{
    return key + strlen(key) + 1;
}

/* Writes the pair first, if need be. */
static unsigned number_pair(SnapshotWriter *writer, const char *key, const char *value)
{
    uint64_t hash = text_hash(key, (size_t)(value - key) + strlen(value), 0);
    size_t slot = hash % REMEMBERED_PAIRS;
    if (writer->pairs[slot].hash != hash || hash == 0) {
        writer->pairs[slot].hash = hash;
        writer->pairs[slot].number = writer->pair_count++;
        append_field(writer->out, "P", key);
        append_field(writer->out, "", value);
    }
    return writer->pairs[slot].number;
}

SnapshotWriter *snapshot_writer_new(const char *source, const char *reader, int64_t confirmed_at)
{
    SnapshotWriter *writer = g_new0(SnapshotWriter, 1);
    writer->out = g_string_new(NULL);
    writer->head = g_string_new(NULL);
    append_field(writer->out, "", source);
    g_string_append_printf(writer->out, "%" G_GINT64_FORMAT "%c", confirmed_at, '\0');
    append_field(writer->out, "R", reader);
    return writer;
}

void snapshot_writer_add_service(SnapshotWriter *writer, const char *name, bool counted)
{
    append_field(writer->out, counted ? "S" : "N", name);
}

void snapshot_writer_add_instance(SnapshotWriter *writer, const Instance *instance, uint64_t stamp)
{
    GString *out = writer->out, *head = g_string_truncate(writer->head, 0);
    int flags = (instance->secure ? FLAG_SECURE : 0) | (instance->healthy ? FLAG_HEALTHY : 0);
    append_number(head, (char)('0' + flags), instance->port, 10);
    for (const char *key = NULL, *value; instance_next_metadata(instance, &key, &value);)
        append_number(head, ' ', number_pair(writer, key, value), 10);
    const char *uri = instance_custom_uri(instance);
    if (uri || instance->format != INSTANCE_FORMAT_CURATOR)
        g_string_append_printf(out, "U%d%s%c", instance->format, uri ? uri : "", '\0');
    if (stamp != 0) {
        append_number(out, 'T', stamp, 16);
        g_string_append_c(out, '\0');
    }
    append_field(out, "", head->str);
    append_field(out, "", instance->id);
    append_field(out, "", instance->host);
}

GBytes *snapshot_writer_finish(SnapshotWriter *writer)
{
    GBytes *payload = g_string_free_to_bytes(writer->out);
    g_string_free(writer->head, true);
    g_free(writer);
    return payload;
}

/* Reading */

static void service_clear(void *data)
{
    SnapshotService *service = data;
    g_free(service->name);
    g_clear_pointer(&service->instances, g_ptr_array_unref);
}

static Snapshot *snapshot_new(const char *source, int64_t confirmed_at)
{
    Snapshot *snapshot = g_new(Snapshot, 1);
    *snapshot = (Snapshot){
        .source = g_strdup(source),
        .confirmed_at = confirmed_at,
        .services = g_array_new(false, false, sizeof(SnapshotService)),
        .stamps = g_array_new(false, false, sizeof(uint64_t)),
    };
    g_array_set_clear_func(snapshot->services, service_clear);
    return snapshot;
}

void snapshot_free(Snapshot *snapshot)
{
    g_array_unref(snapshot->services);
    g_array_unref(snapshot->stamps);
    g_free(snapshot->source);
    g_free(snapshot->reader);
    g_free(snapshot);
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
    uint64_t stamp;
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
    SnapshotService service = { .name = g_strdup(name) };
    if (counted)
        service.instances = g_ptr_array_new_with_free_func((GDestroyNotify)instance_unref);
    g_array_append_val(reader->snapshot->services, service);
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

static bool read_stamp(SnapshotReader *reader, const char *text)
{
    char *end;
    reader->stamp = strtoull(text, &end, 16);
    return g_ascii_isxdigit(*text) && *end == '\0';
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
    g_array_append_val(reader->snapshot->stamps, reader->stamp);
    reader->stamp = 0;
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
    if (*record == 'T')
        return read_stamp(reader, record + 1);
    if (*record == 'R') {
        text_replace(&reader->snapshot->reader, g_strdup(record + 1));
        return true;
    }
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
