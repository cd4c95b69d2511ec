#include <zkside/base/error.h>
#include <zkside/base/state_file.h>
#include <zkside/base/text.h>

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAGIC "zkside"
#define LONGEST_HEADER 128
/* Of the form that state_dir_sweep() deletes. */
#define STAGED_SUFFIX ".STAGED"

/* A lock is on the folder itself, so a folder that has been deleted and made again has none. */
static struct {
    GMutex mutex;
    char *dir; /* NULL while none has been locked */
    struct stat identity;
    int replacement; /* the lock on the folder that took the first one's place, or -1 */
} locked = { .replacement = -1 };

static int lock_folder(const char *dir, GError **error)
{
    int fd =
        g_mkdir_with_parents(dir, 0750) < 0 ? -1 : open(dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0) {
        error_set(error, ERROR_STORAGE, "cannot use the state folder %s: %s; set state_dir", dir,
                  g_strerror(errno));
        return -1;
    }
    if (flock(fd, LOCK_EX | LOCK_NB) < 0) {
        error_set(error, ERROR_CONFLICT,
                  "another agent is using the state folder %s; stop it, or set state_dir", dir);
        close(fd);
        return -1;
    }
    fstat(fd, &locked.identity);
    return fd;
}

int state_dir_lock(const char *dir, GError **error)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&locked.mutex);
    int fd = lock_folder(dir, error);
    if (fd >= 0)
        text_replace(&locked.dir, g_strdup(dir));
    return fd;
}

/* Comes before each change to the state folder. Fails if another agent has it by now. */
static bool keep_locked(GError **error)
{
    g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&locked.mutex);
    struct stat found;
    if (!locked.dir || stat(locked.dir, &found) < 0 ||
        (found.st_dev == locked.identity.st_dev && found.st_ino == locked.identity.st_ino))
        return true;
    int fd = lock_folder(locked.dir, error);
    if (fd < 0)
        return false;
    if (locked.replacement >= 0)
        close(locked.replacement);
    locked.replacement = fd;
    return true;
}

static bool sync_path(const char *path)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    bool synced = fsync(fd) == 0;
    close(fd);
    return synced;
}

bool state_dir_make(const char *dir, GError **error)
{
    g_autofree char *parent = g_path_get_dirname(dir);
    if (state_file_is_missing(dir, ".") &&
        (g_mkdir_with_parents(dir, 0700) < 0 || !sync_path(parent)))
        return error_set(error, ERROR_STORAGE, "cannot make %s: %s", dir, g_strerror(errno));
    return keep_locked(error);
}

void state_dir_sweep(const char *dir, const char *prefix)
{
    g_autoptr(GDir) listing = g_dir_open(dir, 0, NULL);
    for (const char *name; listing && (name = g_dir_read_name(listing));) {
        /* As GLib names its temporary files. */
        const char *suffix = strrchr(name, '.');
        if (!g_str_has_prefix(name, prefix) || !suffix || strlen(suffix) != strlen(".XXXXXX") ||
            suffix[1 + strspn(suffix + 1, G_CSET_A_2_Z G_CSET_DIGITS)] != '\0')
            continue;
        g_autofree char *path = g_build_filename(dir, name, NULL);
        unlink(path);
    }
}

static Index checksum(GBytes *payload)
{
    return index_from_bytes(g_bytes_get_data(payload, NULL), g_bytes_get_size(payload));
}

GBytes *state_file_unwrap(GBytes *contents, const StateFormat *format, GError **error)
{
    size_t length;
    const char *bytes = g_bytes_get_data(contents, &length);
    const char *newline = length ? memchr(bytes, '\n', MIN(length, LONGEST_HEADER)) : NULL;
    g_autofree char *header =
        g_strndup(newline ? bytes : "", newline ? (size_t)(newline - bytes) : 0);
    g_auto(GStrv) fields = g_strsplit(header, " ", 4);
    guint64 version;
    if (g_strv_length(fields) != 4 || strcmp(fields[0], MAGIC) != 0 ||
        strcmp(fields[1], format->kind) != 0 ||
        !g_ascii_string_to_unsigned(fields[2], 10, 1, UINT_MAX, &version, NULL)) {
        error_set(error, ERROR_STORAGE, "it is not a zkside %s file", format->kind);
        return NULL;
    }
    unsigned oldest = format->oldest_version ? format->oldest_version : format->version;
    if (version < oldest || version > format->version) {
        error_set(error, ERROR_STORAGE,
                  "%s zkside wrote it, in format %s; this one reads format %u",
                  version > format->version ? "a newer" : "an older", fields[2], format->version);
        return NULL;
    }
    size_t start = (size_t)(newline - bytes) + 1;
    g_autoptr(GBytes) payload = g_bytes_new_from_bytes(contents, start, length - start);
    if (strcmp(checksum(payload).text, fields[3]) != 0) {
        error_set(error, ERROR_STORAGE, "it is damaged: the checksum does not match");
        return NULL;
    }
    return g_steal_pointer(&payload);
}

GBytes *state_file_read(const char *dir, const StateFormat *format, GError **error)
{
    g_autofree char *path = g_build_filename(dir, format->kind, NULL);
    g_autoptr(GError) cause = NULL;
    char *bytes;
    size_t length;
    if (!g_file_get_contents(path, &bytes, &length, &cause)) {
        bool missing = g_error_matches(cause, G_FILE_ERROR, G_FILE_ERROR_NOENT);
        error_set(error, missing ? ERROR_NOT_FOUND : ERROR_STORAGE, "%s", cause->message);
        return NULL;
    }
    g_autoptr(GBytes) contents = g_bytes_new_take(bytes, length);
    GBytes *payload = state_file_unwrap(contents, format, error);
    if (!payload)
        g_prefix_error(error, "cannot read %s: ", path);
    return payload;
}

cJSON *state_file_read_json(const char *dir, const StateFormat *format, GError **error)
{
    g_autoptr(GBytes) payload = state_file_read(dir, format, error);
    if (!payload)
        return NULL;
    cJSON *json =
        json_parse(g_bytes_get_data(payload, NULL), g_bytes_get_size(payload), NULL, error);
    if (!json)
        g_prefix_error(error, "cannot read %s/%s: ", dir, format->kind);
    return json;
}

bool state_file_is_missing(const char *dir, const char *name)
{
    g_autofree char *path = g_build_filename(dir, name, NULL);
    return access(path, F_OK) < 0 && errno == ENOENT;
}

bool state_file_remove(const char *dir, const char *name, GError **error)
{
    g_autofree char *path = g_build_filename(dir, name, NULL);
    if (!keep_locked(error))
        return false;
    /* On a read-only disk, unlink() fails with EROFS also for a file that is missing. */
    return state_file_is_missing(dir, name) || (unlink(path) == 0 && sync_path(dir)) ||
           error_set(error, ERROR_STORAGE, "cannot remove %s: %s", path, g_strerror(errno));
}

bool state_file_stage(const char *dir, const StateFormat *format, GBytes *payload, GError **error)
{
    g_autofree char *path = g_build_filename(dir, format->kind, NULL);
    g_autofree char *staged = g_strconcat(path, STAGED_SUFFIX, NULL);
    g_autofree char *header =
        g_strdup_printf(MAGIC " %s %u %s\n", format->kind, format->version, checksum(payload).text);
    /* Grows the payload's own buffer where it can: a snapshot may be tens of megabytes. */
    size_t length, header_length = strlen(header);
    g_autofree char *contents = g_bytes_unref_to_data(payload, &length);
    contents = g_realloc(contents, header_length + length);
    memmove(contents + header_length, contents, length);
    memcpy(contents, header, header_length); /* NOLINT(bugprone-not-null-terminated-result) */

    if (!state_dir_make(dir, error))
        return false;
    g_autoptr(GError) cause = NULL;
    /* With these flags, GLib does not sync a new file. */
    if (!g_file_set_contents_full(
            staged, contents, (gssize)(header_length + length),
            G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_ONLY_EXISTING, 0600, &cause))
        return error_set(error, ERROR_STORAGE, "cannot save %s: %s", path, cause->message);
    return true;
}

bool state_file_commit(const char *dir, const char *name, GError **error)
{
    g_autofree char *path = g_build_filename(dir, name, NULL);
    g_autofree char *staged = g_strconcat(path, STAGED_SUFFIX, NULL);
    if (sync_path(staged) && rename(staged, path) == 0 && sync_path(dir))
        return true;
    error_set(error, ERROR_STORAGE, "cannot save %s: %s", path, g_strerror(errno));
    unlink(staged);
    return false;
}

bool state_file_write(const char *dir, const StateFormat *format, GBytes *payload, GError **error)
{
    return state_file_stage(dir, format, payload, error) &&
           state_file_commit(dir, format->kind, error);
}
