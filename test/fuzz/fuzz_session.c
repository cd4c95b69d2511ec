/* What one process leaves for the next. An input's first line is the session file's members, after
 * those that make it this agent's own; the rest is the file of changes. */
#include <glib/gstdio.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <zkside/base/text.h>
#include <zkside/health.h>

#include "agent/local/store.h"
#include "agent/local/tombstones.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static Config config = { .zookeeper = { .connect = "zk", .chroot = "", .root = "/services" } };
static char *session_file, *changes_file, *identity;
static ServiceSpec *checked;

static void remove_folder(void)
{
    g_remove(session_file);
    g_remove(changes_file);
    g_rmdir(config.state_dir);
}

static void set_up(void)
{
    config.state_dir = g_dir_make_tmp("zkside-fuzz-XXXXXX", NULL);
    session_file = g_build_filename(config.state_dir, "session", NULL);
    changes_file = g_build_filename(config.state_dir, "session-changes", NULL);
    GStatBuf folder;
    g_assert(g_stat(config.state_dir, &folder) == 0 && atexit(remove_folder) == 0);
    g_autofree char *no_digest = g_compute_checksum_for_string(G_CHECKSUM_SHA256, "", -1);
    identity = g_strdup_printf("{\"folder\":\"%" PRIu64 "\",\"boot\":\"b\",\"ensemble\":\"zk\","
                               "\"root\":\"/services\",\"credentials\":\"%s\",",
                               (uint64_t)folder.st_ino, no_digest);
    static const char service[] = "{\"name\":\"a\",\"port\":1,\"checks\":[{\"ttl\":\"1s\"}]}";
    checked = service_spec_from_json("a", service, strlen(service), NULL);
    log_configure(LOG_LEVEL_ERROR, LOG_FORMAT_TEXT);
}

static void write_file(const char *path, const char *bytes, size_t size)
{
    g_assert(
        g_file_set_contents_full(path, bytes, (gssize)size, G_FILE_SET_CONTENTS_NONE, 0600, NULL));
}

static void write_files(const char *input, size_t size)
{
    const char *newline = size > 0 ? memchr(input, '\n', size) : NULL;
    size_t first = newline ? (size_t)(newline - input) + 1 : size;
    g_autoptr(GString) file = g_string_append_len(g_string_new(identity), input, (gssize)first);
    g_autofree char *header =
        g_strdup_printf("zkside session 1 %s\n", index_from_bytes(file->str, file->len).text);
    g_string_prepend(file, header);
    write_file(session_file, file->str, file->len);
    write_file(changes_file, input + first, size - first);
}

static void take_services(SessionStore *session_store)
{
    g_autoptr(cJSON) records = session_store_take(session_store, SECTION_SERVICES);
    const cJSON *record = NULL;
    cJSON_ArrayForEach(record, records) {
        g_autoptr(ServiceSpec) attached = store_read_service(record, NULL);
        /* The loop never runs, so nothing is probed. */
        health_free(health_new(checked, "127.0.0.1", json_get(record, "verdicts"), NULL, NULL));
    }
}

static void add_again(const char *path, void *tombstones)
{
    tombstones_add(*(Tombstones **)tombstones, path);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!checked)
        set_up();
    write_files((const char *)data, size);
    loop_open();
    SessionStore *session_store = session_store_new(&config, "b");
    take_services(session_store);
    Tombstones *tombstones = tombstones_new(session_store, add_again, &tombstones);
    tombstones_inherit(tombstones);
    tombstones_free(tombstones);
    g_assert(!session_store_is_earlier_session(session_store, 0));
    int64_t session = session_store_session(session_store).id;
    session_store_free(session_store);

    /* Whatever it saved of that, it can read. */
    session_store = session_store_new(&config, "b");
    g_assert(session_store_session(session_store).id == session);
    session_store_free(session_store);
    loop_close();
    return 0;
}
