/* The catalog as bytes for the state folder. No shared state, so it may be rendered on a worker. */
#pragma once

#include <zkside/instance.h>

#define SNAPSHOT_VERSION 2

typedef struct {
    char *name;
    GPtrArray *instances; /* Instance, sorted by id; NULL if only the name is known */
} SnapshotService;

typedef struct {
    char *source;         /* which registry it pictures */
    int64_t confirmed_at; /* milliseconds since the epoch */
    GArray *services;     /* SnapshotService */
} Snapshot;

Snapshot *snapshot_new(const char *source, int64_t confirmed_at);
void snapshot_free(Snapshot *snapshot);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Snapshot, snapshot_free)

/* Keeps a reference to `instances`, which may be NULL. */
void snapshot_add(Snapshot *snapshot, const char *name, GPtrArray *instances);

GBytes *snapshot_render(const Snapshot *snapshot);
/* Errors are ERROR_STORAGE. */
Snapshot *snapshot_parse(GBytes *payload, GError **error);
