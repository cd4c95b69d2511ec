/* The session store's two files. "session" is one JSON object: a *head*, which is whatever its
 * owner puts there, a random "generation", and "entries": [{"id", "value"}]. Each line of
 * "session-changes" is an object with later entries, and the generation that they belong to. An
 * entry with no value is a removal. Until the last save, "session" has "has_changes_file": true, so
 * that a file of changes that was deleted does not pass for no changes.
 *
 * A save usually adds a line, so it costs the same however many entries there are. That line is not
 * synced to the disk: entries count only in the boot that wrote them, and a line that the kernel
 * has taken outlives the process. */
#pragma once

#include <zkside/base/json.h>

#define SESSION_FILE "session"

/* Reads "session" as state_file_read_json() does. */
cJSON *session_file_read(const char *dir, GError **error);
/* Moves the entries of what was read, with the changes to them, into `values`, by id. False if some
 * changes cannot be read, so that entries may be missing. */
bool session_file_collect(const char *dir, const cJSON *saved, GHashTable *values);

/* What has been saved. Any thread may use it, but only one at a time. */
typedef struct SessionFile SessionFile;
SessionFile *session_file_new(void);
void session_file_free(SessionFile *file);

typedef struct {
    cJSON *head;
    GHashTable *changes; /* id to the value's JSON, or to NULL to remove it */
    bool is_last;        /* leave everything in "session" */
    bool deleted;        /* set by a save that failed, if it left no older file either */
} SessionUpdate;

/* Blocks. The changes of a save that fails go into the next. */
bool session_file_save(SessionFile *file, const char *dir, SessionUpdate *update, GError **error);
