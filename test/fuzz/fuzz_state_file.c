/* State files. No fuzzer guesses a checksum, so an input is tried as a whole file and then as the
 * payload of each kind, as if another build had written it. The snapshot has its own fuzzer. */
#include <glib/gstdio.h>
#include <stdlib.h>
#include <zkside/base/state_file.h>
#include <zkside/base/text.h>

#include "agent/local/store.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static char *state_dir, *store_dir;

static void remove_folders(void)
{
    g_rmdir(store_dir);
    g_rmdir(state_dir);
}

static void make_folders(void)
{
    state_dir = g_dir_make_tmp("zkside-fuzz-XXXXXX", NULL);
    store_dir = g_build_filename(state_dir, "local", NULL);
    g_assert(g_mkdir(store_dir, 0700) == 0 && atexit(remove_folders) == 0);
}

static void try_as_file(GBytes *contents)
{
    static const StateFormat format = { .kind = "catalog", .version = 1 };
    g_autoptr(GError) error = NULL;
    g_autoptr(GBytes) payload = state_file_unwrap(contents, &format, &error);
    g_assert((payload == NULL) == (error != NULL));
}

/* A stored record is either loaded or reported, and never passed over. */
static void try_as_record(const char *name, const uint8_t *payload, size_t size)
{
    g_autoptr(GString) contents = g_string_new(NULL);
    g_string_printf(contents, "zkside %s 1 %s\n", name, index_from_bytes(payload, size).text);
    g_string_append_len(contents, (const char *)payload, (gssize)size);
    g_autofree char *path = g_build_filename(store_dir, name, NULL);
    g_assert(g_file_set_contents_full(path, contents->str, (gssize)contents->len,
                                      G_FILE_SET_CONTENTS_NONE, 0600, NULL));

    g_autoptr(GPtrArray) specs = g_ptr_array_new_with_free_func((GDestroyNotify)service_spec_unref);
    g_autoptr(GPtrArray) drains = g_ptr_array_new_with_free_func((GDestroyNotify)drain_unref);
    Store *store = store_new(state_dir, specs, drains);
    g_autoptr(GPtrArray) faults = store_faults(store);
    g_assert(specs->len + drains->len + faults->len == 1);
    store_free(store);
    g_remove(path);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!state_dir)
        make_folders();
    g_autoptr(GBytes) input = g_bytes_new(data, size);
    try_as_file(input);
    try_as_record("registration-0", data, size);
    try_as_record("drain-0", data, size);
    return 0;
}
