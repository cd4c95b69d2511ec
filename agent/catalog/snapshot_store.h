/* Keeps the catalog's snapshot in the state folder, so that an agent restarted during an outage
 * still answers. It is only a cache: one that cannot be used is reported, ignored and replaced. */
#pragma once

#include "catalog_mirror.h"

typedef struct SnapshotStore SnapshotStore;

SnapshotStore *snapshot_store_new(const Config *config, const Zk *zk, ServiceTable *table,
                                  CatalogMirror *mirror);
/* Saves a last time, so free it before the table and the session. */
void snapshot_store_free(SnapshotStore *store);

/* NULL if there is no snapshot that fits. Otherwise the mirror is told the snapshot's age. It
 * has no stamps if another version or identity wrote it. */
Snapshot *snapshot_store_load(SnapshotStore *store);
void snapshot_store_note_change(SnapshotStore *store);
/* Why the snapshot could not be read or written, or NULL. */
const char *snapshot_store_problem(const SnapshotStore *store);
