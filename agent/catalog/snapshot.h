/* The catalog as bytes for the state folder. */
#pragma once

#include <zkside/instance.h>

#define SNAPSHOT_VERSION 3

typedef struct {
    char *name;
    GPtrArray *instances; /* Instance, sorted by id; NULL if only the name is known */
} SnapshotService;

typedef struct {
    char *source;         /* which registry it pictures */
    char *reader;         /* who read that registry; NULL before version 3 */
    int64_t confirmed_at; /* milliseconds since the epoch */
    GArray *services;     /* SnapshotService */
    GArray *stamps;       /* uint64_t: each instance's mirror_stamp() or 0, service by service */
} Snapshot;

/* Errors are ERROR_STORAGE. */
Snapshot *snapshot_parse(GBytes *payload, GError **error);
void snapshot_free(Snapshot *snapshot);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Snapshot, snapshot_free)

/* Makes the bytes piece by piece. It keeps no reference to what it is given. */
typedef struct SnapshotWriter SnapshotWriter;

SnapshotWriter *snapshot_writer_new(const char *source, const char *reader, int64_t confirmed_at);
/* If it is `counted`, its instances follow in the order of their ids. */
void snapshot_writer_add_service(SnapshotWriter *writer, const char *name, bool counted);
void snapshot_writer_add_instance(SnapshotWriter *writer, const Instance *instance, uint64_t stamp);
/* Frees the writer. */
GBytes *snapshot_writer_finish(SnapshotWriter *writer);
