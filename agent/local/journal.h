/* A head and a table of JSON entries, kept in the state folder at a cost that follows the changes
 * and not the table's size. The file "session" holds all of it, and "session-changes" a line for
 * each save since. Those lines survive the process but maybe not the boot: they are not synced. */
#pragma once

#include <zkside/base/json.h>
#include <zkside/base/state_file.h>

typedef struct Journal Journal;

/* The saved head, with its entries added to `entries`, from id to cJSON. Blocks. Fails as
 * state_file_read() does. */
cJSON *journal_read(const char *dir, GHashTable *entries, GError **error);

/* Starts empty, whatever the folder holds. Give it a head before anything else. */
Journal *journal_new(const char *dir);
/* Writes what is unsaved, blocking. */
void journal_free(Journal *journal);

/* Changes are saved soon. A head, which must have a member, is always synced. */
void journal_set_head(Journal *journal, const cJSON *head);
/* With `entry` NULL it removes one. False if that changes nothing. */
bool journal_put(Journal *journal, const char *id, const cJSON *entry);
/* Saves now. If that fails, what was saved before is deleted, so that nobody trusts it. */
void journal_save(Journal *journal, StateSaved saved, void *data);
