#include "files.h"

#include "api/cli/output.h"

#include <errno.h>
#include <unistd.h>
#include <zkside/base/error.h>
#include <zkside/base/text.h>

struct WatchFiles {
    const WatchFormat *format;
    char *dir;
    char *marker;      /* a path, or NULL */
    GHashTable *files; /* service name to File */
};

typedef struct {
    const WatchedService *service;
    char *path;
    bool outdated;
    bool adopted;    /* it holds what this process rendered */
    bool has_names;  /* so its contents can change with no change to the service */
    uint64_t hash;   /* of what was last rendered */
    size_t left_out; /* as last reported */
} File;

static void file_free(void *data)
{
    File *file = data;
    g_free(file->path);
    g_free(file);
}

WatchFiles *watch_files_new(const WatchFormat *format, const char *dir, const char *identity,
                            GError **error)
{
    if (g_mkdir_with_parents(dir, 0755) != 0 || access(dir, W_OK | X_OK) != 0) {
        error_set(error, ERROR_FAILED, "cannot write to the folder %s: %s", dir, g_strerror(errno));
        return NULL;
    }
    WatchFiles *files = g_new0(WatchFiles, 1);
    files->format = format;
    files->dir = g_strdup(dir);
    files->files = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, file_free);
    if (identity) {
        Index hash = index_from_bytes(identity, strlen(identity));
        files->marker = g_strdup_printf("%s/.zkside-reload-%s", dir, hash.text);
    }
    return files;
}

void watch_files_free(WatchFiles *files)
{
    if (!files)
        return;
    g_hash_table_unref(files->files);
    g_free(files->marker);
    g_free(files->dir);
    g_free(files);
}

void watch_files_set(WatchFiles *files, const WatchedService *service)
{
    File *file = g_hash_table_lookup(files->files, service->name);
    if (!file) {
        g_autofree char *name = watch_file_name(files->format, service->name);
        file = g_new0(File, 1);
        file->path = g_build_filename(files->dir, name, NULL);
        g_hash_table_insert(files->files, g_strdup(service->name), file);
    }
    file->service = service;
    file->outdated = true;
}

static void render(const WatchFiles *files, const File *file, GString *text, Rendered *rendered)
{
    *rendered = (Rendered){ .text = g_string_truncate(text, 0) };
    files->format->render(file->service, resolver_peek, rendered);
}

bool watch_files_are_resolving(WatchFiles *files)
{
    g_autoptr(GString) text = g_string_new(NULL);
    g_autoptr(GList) all = g_hash_table_get_values(files->files);
    size_t pending = 0;
    for (const GList *link = all; link; link = link->next) {
        const File *file = link->data;
        Rendered rendered = { 0 };
        if (file->outdated)
            render(files, file, text, &rendered);
        pending += rendered.pending;
    }
    return pending > 0;
}

bool watch_files_check_addresses(WatchFiles *files)
{
    g_autoptr(GString) text = g_string_new(NULL);
    g_autoptr(GList) all = g_hash_table_get_values(files->files);
    bool moved = false;
    for (const GList *link = all; link; link = link->next) {
        File *file = link->data;
        if (file->outdated || !file->has_names)
            continue;
        Rendered rendered;
        render(files, file, text, &rendered);
        file->outdated = text_hash(text->str, text->len, 0) != file->hash;
        moved = moved || file->outdated;
    }
    return moved;
}

static bool write_file(const WatchFiles *files, File *file, bool *replaced, GError **error)
{
    g_autoptr(GString) text = g_string_new(NULL);
    Rendered rendered;
    render(files, file, text, &rendered);
    size_t left_out = rendered.pending + rendered.unresolved;
    if (left_out > 0 && left_out != file->left_out)
        output_warning("%s: leaving out %zu of %u instances, whose host names have no address, "
                       "such as \"%s\"",
                       file->service->name, left_out, file->service->instances->len,
                       rendered.failing_host);
    file->left_out = left_out;
    file->has_names = rendered.named > 0;
    file->hash = text_hash(text->str, text->len, 0);

    g_autofree char *present = NULL;
    g_file_get_contents(file->path, &present, NULL, NULL);
    /* A start while the resolver is down must not empty the file that the last run left. */
    if (present && !file->adopted && left_out > 0 && left_out == file->service->instances->len)
        return true;
    if (g_strcmp0(present, text->str) != 0) {
        if (files->marker && !g_file_set_contents(files->marker, "", 0, error))
            return false;
        if (!g_file_set_contents_full(file->path, text->str, (gssize)text->len,
                                      G_FILE_SET_CONTENTS_CONSISTENT, 0644, error))
            return false;
        *replaced = true;
    }
    file->adopted = true;
    return true;
}

bool watch_files_write(WatchFiles *files, bool *replaced, GError **error)
{
    g_autoptr(GList) all = g_hash_table_get_values(files->files);
    bool all_written = true;
    for (const GList *link = all; link; link = link->next) {
        File *file = link->data;
        if (file->outdated)
            file->outdated = !write_file(files, file, replaced, all_written ? error : NULL);
        all_written = all_written && !file->outdated;
    }
    return all_written;
}

bool watch_files_owe_reload(const WatchFiles *files)
{
    return files->marker && g_file_test(files->marker, G_FILE_TEST_EXISTS);
}

void watch_files_reloaded(WatchFiles *files)
{
    if (files->marker)
        unlink(files->marker);
}
