#include "files.h"

#include "api/cli/output.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zkside/base/error.h>
#include <zkside/base/resolver.h>
#include <zkside/base/text.h>

/* Leaves room, within NAME_MAX, for a hash, the extension and a temporary file's suffix. */
#define LONGEST_STEM 200

typedef struct {
    GString *text;
    /* Of the instances that are registered by host name: */
    size_t named;
    size_t pending;           /* left out, since the name is still being looked up */
    size_t unresolved;        /* left out, since it has no address */
    const char *failing_host; /* one of those left out; borrowed from the service */
} Rendered;

typedef struct {
    const char *name, *extension;
    /* Appends to `rendered->text`. */
    void (*render)(const WatchedService *service, Rendered *rendered);
} WatchFormat;

struct WatchFiles {
    const WatchFormat *format;
    char *dir;
    char *marker;      /* a file that exists while the command has yet to succeed; or NULL */
    GHashTable *files; /* service name to File */

    /* In place of `format` and `files`, for a single file. */
    char *path, *text;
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

/* IPv4 first, then the lowest: a resolver that shuffles its answers must not cause reloads. */
static bool is_preferred(const Address *a, const Address *b)
{
    if (a->any.sa_family != b->any.sa_family)
        return a->any.sa_family == AF_INET;
    if (a->any.sa_family == AF_INET)
        return ntohl(a->v4.sin_addr.s_addr) < ntohl(b->v4.sin_addr.s_addr);
    return memcmp(&a->v6.sin6_addr, &b->v6.sin6_addr, sizeof a->v6.sin6_addr) < 0;
}

static bool locate(const char *host, Rendered *rendered, Address *address)
{
    if (address_parse(host, 0, address))
        return true;
    rendered->named++;
    const Resolution *resolution = resolver_peek(host);
    if (!resolution || resolution->count == 0) {
        *(resolution ? &rendered->unresolved : &rendered->pending) += 1;
        rendered->failing_host = host;
        return false;
    }
    *address = resolution->addresses[0];
    for (size_t i = 1; i < resolution->count; i++)
        if (is_preferred(&resolution->addresses[i], address))
            *address = resolution->addresses[i];
    return true;
}

/* Only numbers are written, printed from their binary form, so no text from the registry can become
 * a directive. Host names are resolved here also because one that fails makes nginx refuse its
 * whole configuration. */
static void render_nginx(const WatchedService *service, Rendered *rendered)
{
    GString *text = rendered->text;
    g_string_append(text, "# Kept by zkside watch; edits are overwritten.\n");
    size_t header_length = text->len;
    for (size_t i = 0; i < service->instances->len; i++) {
        const Instance *instance = service->instances->pdata[i];
        Address address;
        if (instance->weight == 0 || !locate(instance->host, rendered, &address))
            continue;
        g_autofree char *host = address_host(&address);
        g_autofree char *endpoint = net_join(host, instance->port);
        g_string_append_printf(text, "server %s weight=%u;\n", endpoint, instance->weight);
    }
    if (text->len == header_length)
        g_string_append(text, "server 127.0.0.1:1 down; # no instance; an upstream needs a line\n");
}

static void render_json(const WatchedService *service, Rendered *rendered)
{
    g_autofree char *json = watched_service_json(service);
    g_string_append_printf(rendered->text, "%s\n", json);
}

static const WatchFormat formats[] = {
    { .name = "nginx", .extension = "conf", .render = render_nginx },
    { .name = "json", .extension = "json", .render = render_json },
};

/* One path segment that is not hidden, and differs for each service. */
static char *file_name(const WatchFormat *format, const char *service)
{
    g_autofree char *escaped = g_uri_escape_string(service, NULL, false);
    g_autofree char *stem =
        escaped[0] == '.' ? g_strconcat("%2E", escaped + 1, NULL) : g_strdup(escaped);
    if (strlen(stem) <= LONGEST_STEM)
        return g_strdup_printf("%s.%s", stem, format->extension);
    Index hash = index_from_bytes(service, strlen(service));
    return g_strdup_printf("%.*s-%s.%s", LONGEST_STEM, stem, hash.text, format->extension);
}

static void file_free(void *data)
{
    File *file = data;
    g_free(file->path);
    g_free(file);
}

static WatchFiles *open_folder(const char *dir, const char *file, char *const *command,
                               GError **error)
{
    if (g_mkdir_with_parents(dir, 0755) != 0 || access(dir, W_OK | X_OK) != 0) {
        error_set(error, ERROR_FAILED, "cannot write to the folder %s: %s", dir, g_strerror(errno));
        return NULL;
    }
    WatchFiles *files = g_new0(WatchFiles, 1);
    files->dir = g_strdup(dir);
    files->files = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, file_free);
    if (command) {
        g_autofree char *words = g_strjoinv("\n", (char **)command);
        g_autofree char *identity = file ? g_strconcat(file, "\n", words, NULL) : g_strdup(words);
        Index hash = index_from_bytes(identity, strlen(identity));
        files->marker = g_strdup_printf("%s/.zkside-reload-%s", dir, hash.text);
    }
    return files;
}

WatchFiles *watch_files_new(const char *format, const char *dir, char *const *command,
                            GError **error)
{
    for (size_t i = 0; i < G_N_ELEMENTS(formats); i++) {
        if (!g_str_equal(formats[i].name, format))
            continue;
        WatchFiles *files = open_folder(dir, NULL, command, error);
        if (files)
            files->format = &formats[i];
        return files;
    }
    error_set(error, ERROR_INVALID, "--format: got \"%s\", expected nginx or json", format);
    return NULL;
}

WatchFiles *watch_files_new_single(const char *path, char *const *command, GError **error)
{
    /* The file is replaced, and not written to, which would destroy a link such as /dev/stdout. */
    struct stat present;
    if (!*path || g_str_has_suffix(path, "/") ||
        (lstat(path, &present) == 0 && !S_ISREG(present.st_mode))) {
        error_set(error, ERROR_INVALID, "--out: got \"%s\", expected a plain file or a new name",
                  path);
        return NULL;
    }
    g_autofree char *dir = g_path_get_dirname(path), *name = g_path_get_basename(path);
    WatchFiles *files = open_folder(dir, name, command, error);
    if (files)
        files->path = g_strdup(path);
    return files;
}

void watch_files_set_text(WatchFiles *files, const char *text)
{
    text_replace(&files->text, g_strdup(text));
}

void watch_files_free(WatchFiles *files)
{
    if (!files)
        return;
    g_hash_table_unref(files->files);
    g_free(files->text);
    g_free(files->path);
    g_free(files->marker);
    g_free(files->dir);
    g_free(files);
}

void watch_files_set(WatchFiles *files, const WatchedService *service)
{
    File *file = g_hash_table_lookup(files->files, service->name);
    if (!file) {
        g_autofree char *name = file_name(files->format, service->name);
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
    files->format->render(file->service, rendered);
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

/* The text may hold secrets. So a new file is private, and one that exists keeps the owner, group
 * and mode by which someone has opened it to its reader. */
static bool write_single(const WatchFiles *files, bool *replaced, GError **error)
{
    g_autofree char *present = NULL;
    g_file_get_contents(files->path, &present, NULL, NULL);
    if (g_strcmp0(present, files->text) == 0)
        return true;
    if (files->marker && !g_file_set_contents(files->marker, "", 0, error))
        return false;

    g_autofree char *draft = g_build_filename(files->dir, ".zkside-XXXXXX", NULL);
    int fd = g_mkstemp_full(draft, O_WRONLY | O_CLOEXEC, 0600);
    struct stat old;
    bool is_new = stat(files->path, &old) != 0;
    *replaced = fd >= 0 && dprintf(fd, "%s", files->text) >= 0 &&
                (is_new || (fchown(fd, old.st_uid, old.st_gid) == 0 &&
                            fchmod(fd, old.st_mode & ACCESSPERMS) == 0)) &&
                fsync(fd) == 0 && rename(draft, files->path) == 0;
    if (!*replaced)
        error_set(error, ERROR_FAILED, "cannot replace %s: %s", files->path, g_strerror(errno));
    if (fd >= 0 && !*replaced)
        unlink(draft);
    if (fd >= 0)
        close(fd);
    return *replaced;
}

bool watch_files_write(WatchFiles *files, bool *replaced, GError **error)
{
    if (files->text)
        return write_single(files, replaced, error);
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
