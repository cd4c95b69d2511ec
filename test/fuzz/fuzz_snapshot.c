/* The catalog's snapshot, and the header of any state file. What is read must be written back as
 * something that reads the same. */
#include "agent/catalog/snapshot.h"

#include <zkside/base/json.h>
#include <zkside/base/state_file.h>
#include <zkside/instance_json.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static GBytes *render(const Snapshot *snapshot)
{
    SnapshotWriter *writer =
        snapshot_writer_new(snapshot->source, snapshot->reader ?: "", snapshot->confirmed_at);
    for (unsigned s = 0, next = 0; s < snapshot->services->len; s++) {
        const SnapshotService *service = &g_array_index(snapshot->services, SnapshotService, s);
        snapshot_writer_add_service(writer, service->name, service->instances != NULL);
        for (unsigned i = 0; service->instances && i < service->instances->len; i++)
            snapshot_writer_add_instance(writer, service->instances->pdata[i],
                                         g_array_index(snapshot->stamps, uint64_t, next++));
    }
    return snapshot_writer_finish(writer);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const StateFormat format = { .kind = "catalog",
                                        .version = SNAPSHOT_VERSION,
                                        .oldest_version = 1 };
    g_autoptr(GBytes) input = g_bytes_new(data, size);
    g_autoptr(GBytes) payload = state_file_unwrap(input, &format, NULL);

    /* No mutation gets past the checksum, so the input also stands for a payload. */
    g_autoptr(GError) error = NULL;
    g_autoptr(Snapshot) snapshot = snapshot_parse(payload ? payload : input, &error);
    g_assert((snapshot == NULL) == (error != NULL));
    if (!snapshot)
        return 0;

    for (unsigned s = 0; s < snapshot->services->len; s++) {
        GPtrArray *instances = g_array_index(snapshot->services, SnapshotService, s).instances;
        for (unsigned i = 0; instances && i < instances->len; i++) {
            const Instance *instance = instances->pdata[i];
            g_autoptr(cJSON) shown =
                json_parse(instance_json(instance), strlen(instance_json(instance)), NULL, NULL);
            g_assert(shown);
        }
    }
    g_autoptr(GBytes) written = render(snapshot);
    g_autoptr(Snapshot) again = snapshot_parse(written, NULL);
    g_autoptr(GBytes) rewritten = render(again);
    g_assert(g_bytes_equal(written, rewritten));
    return 0;
}
