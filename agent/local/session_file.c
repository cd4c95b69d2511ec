#include "session_file.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>
#include <zkside/base/state_file.h>
#include <zkside/base/text.h>

#define CHANGES_FILE "session-changes"
/* The changes are folded into "session" when they are this much longer than it. */
#define SPARE_BYTES ((size_t)256 * 1024)

struct SessionFile {
    GHashTable *entries; /* id to the value's JSON */
    char *head;          /* as "session" has it; NULL if the next save has to write that file */
    char *generation;
    size_t whole_bytes, changes_bytes;
};

static const StateFormat format = { .kind = SESSION_FILE, .version = 1 };

cJSON *session_file_read(const char *dir, GError **error)
{
    return state_file_read_json(dir, &format, error);
}

static void collect_entries(const cJSON *saved, GHashTable *values)
{
    cJSON *record = NULL;
    cJSON_ArrayForEach(record, json_get(saved, "entries")) {
        const char *id = json_get_string(record, "id");
        cJSON *value = json_get(record, "value");
        if (id && value)
            g_hash_table_insert(values, g_strdup(id), cJSON_DetachItemViaPointer(record, value));
        else if (id)
            g_hash_table_remove(values, id);
    }
}

bool session_file_collect(const char *dir, const cJSON *saved, GHashTable *values)
{
    collect_entries(saved, values);
    const char *generation = json_get_string(saved, "generation");
    if (!generation)
        return true;
    g_autofree char *path = g_build_filename(dir, CHANGES_FILE, NULL);
    g_autoptr(GError) error = NULL;
    g_autofree char *text = NULL;
    size_t length;
    if (!g_file_get_contents(path, &text, &length, &error))
        return g_error_matches(error, G_FILE_ERROR, G_FILE_ERROR_NOENT) &&
               !json_get_bool(saved, "has_changes_file");

    for (const char *line = text, *end; line < text + length; line = end + 1) {
        end = memchr(line, '\n', (size_t)(text + length - line));
        g_autoptr(cJSON) changes = end ? json_parse(line, (size_t)(end - line), NULL, NULL) : NULL;
        if (!changes)
            return false;
        if (g_strcmp0(json_get_string(changes, "generation"), generation) == 0)
            collect_entries(changes, values);
    }
    return true;
}

/* One line: an object with the members of `head`, if any, and then these entries. */
static GBytes *render(const SessionFile *file, const char *head, GHashTable *entries)
{
    GString *text = g_string_new(head ? head : "{");
    if (head)
        text->str[text->len - 1] = ','; /* in place of its brace */
    g_string_append_printf(text, "\"generation\":\"%s\",\"entries\":[", file->generation);
    const char *comma = "";
    GHashTableIter all;
    g_hash_table_iter_init(&all, entries);
    for (void *id, *value; g_hash_table_iter_next(&all, &id, &value); comma = ",") {
        g_string_append(g_string_append(text, comma), "{\"id\":");
        json_append_quoted(text, id);
        if (value)
            g_string_append(g_string_append(text, ",\"value\":"), value);
        g_string_append_c(text, '}');
    }
    return g_string_free_to_bytes(g_string_append(text, "]}\n"));
}

static int open_changes(const char *dir, int flags)
{
    g_autofree char *path = g_build_filename(dir, CHANGES_FILE, NULL);
    return open(path, O_WRONLY | O_CLOEXEC | flags, 0600);
}

static bool append(SessionFile *file, const char *dir, GHashTable *changes)
{
    g_autoptr(GBytes) line = render(file, NULL, changes);
    size_t length;
    const void *bytes = g_bytes_get_data(line, &length);
    if (file->changes_bytes + length > file->whole_bytes + SPARE_BYTES ||
        state_file_is_missing(dir, SESSION_FILE) || !state_dir_make(dir, NULL))
        return false;
    int fd = open_changes(dir, 0);
    /* With another length, it has been replaced or cut since the last line. */
    bool written = fd >= 0 && lseek(fd, 0, SEEK_END) == (off_t)file->changes_bytes &&
                   write(fd, bytes, length) == (ssize_t)length;
    file->changes_bytes += length;
    return fd >= 0 && close(fd) == 0 && written;
}

static void touch_changes(const char *dir, int flags)
{
    int fd = open_changes(dir, O_CREAT | flags);
    if (fd >= 0)
        close(fd);
}

/* The changes' file exists before "session" says so, and is emptied only once that has them. */
static bool write_whole(SessionFile *file, const char *dir, const char *head, bool is_last,
                        GError **error)
{
    if (!is_last)
        touch_changes(dir, 0);
    text_replace(&file->generation, g_uuid_string_random());
    GBytes *payload = render(file, head, file->entries);
    file->whole_bytes = g_bytes_get_size(payload);
    file->changes_bytes = 0;
    bool written = state_file_write(dir, &format, payload, error);
    text_replace(&file->head, written ? g_strdup(head) : NULL);
    if (written && is_last)
        state_file_remove(dir, CHANGES_FILE, NULL);
    else if (written)
        touch_changes(dir, O_TRUNC);
    return written;
}

static void apply_change(void *id, void *value, void *entries)
{
    if (value)
        g_hash_table_insert(entries, g_strdup(id), g_strdup(value));
    else
        g_hash_table_remove(entries, id);
}

bool session_file_save(SessionFile *file, const char *dir, SessionUpdate *update, GError **error)
{
    g_hash_table_foreach(update->changes, apply_change, file->entries);
    cJSON_AddBoolToObject(update->head, "has_changes_file", !update->is_last);
    g_autofree char *head = json_print(update->head);
    if (!update->is_last && g_strcmp0(head, file->head) == 0 && append(file, dir, update->changes))
        return true;
    if (write_whole(file, dir, head, update->is_last, NULL))
        return true;
    /* No file is better than an outdated one. On a full disk this also makes room. */
    update->deleted = state_file_remove(dir, SESSION_FILE, NULL);
    if (update->deleted)
        state_file_remove(dir, CHANGES_FILE, NULL);
    return write_whole(file, dir, head, update->is_last, error);
}

SessionFile *session_file_new(void)
{
    SessionFile *file = g_new0(SessionFile, 1);
    file->entries = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    return file;
}

void session_file_free(SessionFile *file)
{
    g_hash_table_unref(file->entries);
    g_free(file->generation);
    g_free(file->head);
    g_free(file);
}
