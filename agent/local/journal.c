/* The file and each line of changes have one shape: {"generation", "entries": [{"id", "value"}]}.
 * Every whole file starts a new generation, so lines that a crash left behind are told apart. */
#include "journal.h"

#include <errno.h>
#include <fcntl.h>
#include <glib/gstdio.h>
#include <string.h>
#include <unistd.h>
#include <zkside/base/error.h>

#define WHOLE_FILE "session"
#define CHANGES_FILE "session-changes"
/* The changes may grow by this much past the size of the whole before that is written again. */
#define SLACK_BYTES ((size_t)64 * 1024)

struct Journal {
    StateWriter *writer;
    char *head, *generation;
    GHashTable *records; /* id to JSON text, a GRefString */
    GPtrArray *unsaved;  /* such texts; NULL if the next save is of the whole */
    size_t room;         /* bytes of changes that this generation may still take */
    bool awaited;
};

typedef struct {
    Journal *journal;
    char *opening;
    GPtrArray *records;
    bool whole, awaited, failed;
} Save;

static void *capture(void *owner);
static bool store(const char *dir, void *captured, GError **error);
static void release(void *captured);

static const StateFormat format = {
    .kind = WHOLE_FILE,
    .version = 1,
    .min_interval = 200,
    .capture = capture,
    .store = store,
    .release = release,
};

static GPtrArray *records_new(void)
{
    return g_ptr_array_new_with_free_func((GDestroyNotify)g_ref_string_release);
}

static void forget_changes(Journal *journal)
{
    g_clear_pointer(&journal->unsaved, g_ptr_array_unref);
}

static void start_generation(Journal *journal)
{
    g_free(journal->generation);
    journal->generation = g_uuid_string_random();
    journal->unsaved = records_new();
    journal->room = SLACK_BYTES;
    GHashTableIter records;
    g_hash_table_iter_init(&records, journal->records);
    for (void *record; g_hash_table_iter_next(&records, NULL, &record);) {
        g_ptr_array_add(journal->unsaved, g_ref_string_acquire(record));
        journal->room += g_ref_string_length(record);
    }
}

/* Records were printed when they changed, so this only counts them. */
static void *capture(void *owner)
{
    Journal *journal = owner;
    bool whole = !journal->unsaved;
    if (whole)
        start_generation(journal);
    Save *save = g_new(Save, 1);
    *save = (Save){
        .journal = journal,
        .opening = g_strdup_printf("%s\"generation\":\"%s\",\"entries\":[",
                                   whole ? journal->head : "{", journal->generation),
        .records = journal->unsaved,
        .whole = whole,
        .awaited = journal->awaited,
    };
    journal->unsaved = records_new();
    journal->awaited = false;
    return save;
}

static GBytes *render(const Save *save)
{
    GString *text = g_string_new(save->opening);
    for (unsigned i = 0; i < save->records->len; i++)
        g_string_append(g_string_append(text, i > 0 ? "," : ""), save->records->pdata[i]);
    return g_string_free_to_bytes(g_string_append(text, "]}\n"));
}

static bool append(const char *path, const Save *save, GError **error)
{
    g_autoptr(GBytes) line = render(save);
    size_t length;
    const void *bytes = g_bytes_get_data(line, &length);
    errno = ENOSPC; /* which a short write does not say */
    int fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    bool written = fd >= 0 && write(fd, bytes, length) == (ssize_t)length;
    if (!written)
        error_set(error, ERROR_STORAGE, "cannot save %s: %s", path, g_strerror(errno));
    if (fd >= 0)
        close(fd);
    return written;
}

static bool store(const char *dir, void *captured, GError **error)
{
    Save *save = captured;
    g_autofree char *whole = g_build_filename(dir, WHOLE_FILE, NULL);
    g_autofree char *changes = g_build_filename(dir, CHANGES_FILE, NULL);
    if (save->whole)
        save->failed = !state_file_write(dir, &format, render(save), error);
    else if (save->records->len > 0)
        save->failed = !append(changes, save, error);

    if (save->whole && !save->failed)
        g_unlink(changes);
    if (save->awaited && save->failed)
        g_unlink(whole);
    return !save->failed;
}

static void release(void *captured)
{
    Save *save = captured;
    if (save->failed)
        forget_changes(save->journal);
    g_ptr_array_unref(save->records);
    g_free(save->opening);
    g_free(save);
}

Journal *journal_new(const char *dir)
{
    Journal *journal = g_new0(Journal, 1);
    journal->writer = state_writer_new(dir, &format, journal);
    journal->records = g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
                                             (GDestroyNotify)g_ref_string_release);
    return journal;
}

void journal_free(Journal *journal)
{
    if (!journal)
        return;
    state_writer_free(journal->writer);
    forget_changes(journal);
    g_hash_table_unref(journal->records);
    g_free(journal->generation);
    g_free(journal->head);
    g_free(journal);
}

void journal_set_head(Journal *journal, const cJSON *head)
{
    bool first = !journal->head;
    g_free(journal->head);
    journal->head = json_print(head);
    journal->head[strlen(journal->head) - 1] = ','; /* more members follow */
    forget_changes(journal);
    if (!first)
        state_writer_save(journal->writer, NULL, NULL);
}

static GRefString *print_record(const char *id, const cJSON *entry)
{
    g_autoptr(cJSON) record = cJSON_CreateObject();
    json_add_string(record, "id", id);
    if (entry)
        cJSON_AddItemReferenceToObject(record, "value", (cJSON *)entry);
    g_autofree char *text = json_print(record);
    return g_ref_string_new(text);
}

bool journal_put(Journal *journal, const char *id, const cJSON *entry)
{
    g_autoptr(GRefString) record = print_record(id, entry);
    if (g_strcmp0(entry ? record : NULL, g_hash_table_lookup(journal->records, id)) == 0)
        return false;
    if (entry)
        g_hash_table_insert(journal->records, g_strdup(id), g_ref_string_acquire(record));
    else
        g_hash_table_remove(journal->records, id);

    size_t length = g_ref_string_length(record);
    if (journal->unsaved && length <= journal->room) {
        journal->room -= length;
        g_ptr_array_add(journal->unsaved, g_steal_pointer(&record));
    } else {
        forget_changes(journal);
    }
    state_writer_save(journal->writer, NULL, NULL);
    return true;
}

void journal_save(Journal *journal, StateSaved saved, void *data)
{
    journal->awaited = true;
    state_writer_save(journal->writer, saved, data);
}

static void take_entries(const cJSON *saved, GHashTable *entries)
{
    cJSON *record = NULL;
    cJSON_ArrayForEach(record, json_get(saved, "entries")) {
        const char *id = json_get_string(record, "id");
        cJSON *value = json_get(record, "value");
        if (id && value)
            g_hash_table_insert(entries, g_strdup(id), cJSON_DetachItemViaPointer(record, value));
        else if (id)
            g_hash_table_remove(entries, id);
    }
}

/* A line that was cut short is the last, and nobody was told that it had been saved. */
static void replay(const char *dir, const char *generation, GHashTable *entries)
{
    g_autofree char *path = g_build_filename(dir, CHANGES_FILE, NULL);
    g_autofree char *text = NULL;
    if (!g_file_get_contents(path, &text, NULL, NULL))
        return;
    for (const char *line = text, *end; (end = strchr(line, '\n')); line = end + 1) {
        g_autoptr(cJSON) saved = json_parse(line, (size_t)(end - line), NULL, NULL);
        if (g_strcmp0(json_get_string(saved, "generation"), generation) == 0)
            take_entries(saved, entries);
    }
}

cJSON *journal_read(const char *dir, GHashTable *entries, GError **error)
{
    g_autoptr(GBytes) payload = state_file_read(dir, &format, error);
    if (!payload)
        return NULL;
    cJSON *saved =
        json_parse(g_bytes_get_data(payload, NULL), g_bytes_get_size(payload), NULL, error);
    if (saved) {
        take_entries(saved, entries);
        replay(dir, json_get_string(saved, "generation"), entries);
    }
    return saved;
}
