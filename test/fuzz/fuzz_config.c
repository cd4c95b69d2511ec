/* A configuration file. It is either refused with one line that names it, or read the same way
 * every time. */
#include <glib/gstdio.h>
#include <stdlib.h>
#include <string.h>
#include <zkside/config.h>

#include "agent/config/source.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static const char *const environment[] = { "HOME=/home/u", "PORT=80", "EMPTY=", "BAD=\xff", NULL };
static char *folder, *file, *secret;

static void remove_folder(void)
{
    g_remove(file);
    g_remove(secret);
    g_rmdir(folder);
}

static void make_folder(void)
{
    folder = g_dir_make_tmp("zkside-fuzz-XXXXXX", NULL);
    file = g_build_filename(folder, "zkside.conf", NULL);
    secret = g_build_filename(folder, "secret", NULL);
    g_assert(g_file_set_contents(secret, "user:password\n", -1, NULL));
    g_assert(atexit(remove_folder) == 0);
}

static bool leaves_folder(const DocumentNode *key, const DocumentNode *value)
{
    bool is_read =
        g_str_has_suffix(key->text, "_file") || g_str_has_suffix(key->text, "services_dir");
    return is_read && value->text && (strpbrk(value->text, "/$") || strstr(value->text, ".."));
}

/* An input may have the reader open files, but only in the fuzzer's own folder. */
static bool names_other_files(const char *text, size_t size)
{
    g_autoptr(Source) source = source_from_yaml(file, text, size, environment, NULL);
    for (unsigned n = 0; source && n < source->document->nodes->len; n++) {
        const DocumentNode *node = source->document->nodes->pdata[n];
        for (unsigned i = 0; node->kind == NODE_MAP && i < node->items->len; i += 2)
            if (leaves_folder(node->items->pdata[i], node->items->pdata[i + 1]))
                return true;
    }
    return false;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!folder)
        make_folder();
    if (names_other_files((const char *)data, size))
        return 0;
    g_remove(file);
    g_assert(g_file_set_contents_full(file, (const char *)data, (gssize)size,
                                      G_FILE_SET_CONTENTS_NONE, 0600, NULL));

    ConfigSources sources = { .file = file, .environment = environment };
    g_autoptr(GError) error = NULL;
    g_autoptr(Config) config = config_load(&sources, &error);
    if (!config) {
        g_assert(g_str_has_prefix(error->message, file) && !strchr(error->message, '\n'));
        return 0;
    }
    g_autoptr(Config) again = config_load(&sources, NULL);
    g_auto(GStrv) changed = config_keep_fixed_keys(again, config);
    g_assert(!changed[0]);
    for (unsigned i = 0; i < config->services->len; i++)
        g_assert(service_spec_equal(config->services->pdata[i], again->services->pdata[i]));
    return 0;
}
