/* Files in the state folder: versioned, checksummed, mode 0600 and replaced atomically. The format
 * is one line, "zkside <kind> <version> <checksum>", followed by the payload. */
#pragma once

#include <zkside/base/json.h>

typedef struct {
    const char *kind; /* also the file's name */
    unsigned version;
    unsigned oldest_version; /* that the same parser reads; 0: only `version` */
} StateFormat;

/* Creates the folder and locks it against other agents for as long as the returned descriptor
 * stays open; -1 on failure. */
int state_dir_lock(const char *dir, GError **error);

/* Makes the folder again if it has been deleted, and locks the state folder again if that is a new
 * one; blocks. */
bool state_dir_make(const char *dir, GError **error);

/* Deletes what a kill left of writes to the files whose names start with `prefix`; blocks. None of
 * them may be being written. */
void state_dir_sweep(const char *dir, const char *prefix);

/* The payload; blocks. A missing file is ERROR_NOT_FOUND. One that is unreadable, torn, foreign or
 * of a newer version is ERROR_STORAGE. */
GBytes *state_file_read(const char *dir, const StateFormat *format, GError **error);
/* The same, for a payload of JSON. */
cJSON *state_file_read_json(const char *dir, const StateFormat *format, GError **error);
/* The same checks on a file's contents. */
GBytes *state_file_unwrap(GBytes *contents, const StateFormat *format, GError **error);
/* Blocks until the file is on disk, so it belongs on a worker. Takes `payload`. */
bool state_file_write(const char *dir, const StateFormat *format, GBytes *payload, GError **error);
/* The same in two steps. The first hands the payload to the kernel under another name, which is
 * quick and shows a full or read-only disk. The second waits for the disk, and replaces the file.
 */
bool state_file_stage(const char *dir, const StateFormat *format, GBytes *payload, GError **error);
bool state_file_commit(const char *dir, const char *name, GError **error);
/* Blocks until the disk no longer has the file. One that is missing is no failure. */
bool state_file_remove(const char *dir, const char *name, GError **error);
/* False also if that cannot be told; blocks. */
bool state_file_is_missing(const char *dir, const char *name);

/* Saves one file in the background. At most one write is under way, and what is asked for meanwhile
 * goes into the next. A write that fails is logged and tried again. */
typedef struct StateWriter StateWriter;

typedef struct {
    const char *name;     /* of the file */
    int64_t min_interval; /* between writes */
    /* On the loop, when a write starts: what to save, in a form that a worker may read. */
    void *(*capture)(void *owner);
    /* On a worker. */
    bool (*write)(const char *dir, void *captured, GError **error);
    /* On the loop, with the write's error or NULL. It frees `captured`. */
    void (*finish)(void *owner, void *captured, const GError *error);
} StateWriterHandlers;

StateWriter *state_writer_new(const char *dir, const StateWriterHandlers *handlers, void *owner);
/* Asks for a write. */
void state_writer_save(StateWriter *writer);
/* Likewise, but it does not wait for `min_interval`, or for the delay after a failure. */
void state_writer_save_now(StateWriter *writer);
/* Writes what is still unsaved, blocking, so the owner must still be whole. */
void state_writer_free(StateWriter *writer);
