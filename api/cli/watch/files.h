/* Keeps one file per service in a folder, or a single file of any text. */
#pragma once

#include "feed.h"

typedef struct WatchFiles WatchFiles;

/* Creates the folder. `command` tells this watch from others that share the folder; with NULL, no
 * record of an owed reload is kept. */
WatchFiles *watch_files_new(const char *format, const char *dir, char *const *command,
                            GError **error);
WatchFiles *watch_files_new_single(const char *path, char *const *command, GError **error);
void watch_files_free(WatchFiles *files);

/* For a single file. Copies `text`. */
void watch_files_set_text(WatchFiles *files, const char *text);
/* Borrows `service` until the next call for that name. */
void watch_files_set(WatchFiles *files, const WatchedService *service);
/* Starts the look-ups that the changed services need; true while one is under way. */
bool watch_files_are_resolving(WatchFiles *files);
/* Marks the files whose host names now give other addresses; true if there is one. */
bool watch_files_check_addresses(WatchFiles *files);
/* Replaces the files whose contents differ, and sets `*replaced` if there was one. A file that
 * cannot be written delays no other, and is tried again by the next call. */
bool watch_files_write(WatchFiles *files, bool *replaced, GError **error);

/* A marker in the folder stands from before a file is replaced until the command has succeeded, so
 * a watch that was stopped in between still reloads when it is started again. */
bool watch_files_owe_reload(const WatchFiles *files);
void watch_files_reloaded(WatchFiles *files);
