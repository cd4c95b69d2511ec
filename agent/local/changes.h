/* Lasting changes to this host's services and drains. Each goes through four steps:
 *
 *     prepare   check it against the table, and work out the record to store
 *     write     hand that record to the disk, or remove it
 *     apply     change the table, so that ZooKeeper is written while the record is being synced
 *     save      wait for that sync, and for the session store if applying changed it
 *
 * Only then is its caller told. One change at a time is between `prepare` and the end of its sync.
 * A full or read-only disk fails it before it is applied, so there is never anything to undo. If
 * the sync itself fails, the change stays in force and its caller is told that it is in doubt. */
#pragma once

#include "local_table.h"

typedef struct Changes Changes;

Changes *changes_new(const RegistrationContext *context, LocalTable *table, Store *store);
/* Those that have not finished fail. */
void changes_free(Changes *changes);

/* `done` may be NULL. */
LocalChange *changes_submit(Changes *changes, const ChangeRequest *request, LocalDone done,
                            void *data);
/* Only the last step. Unless `must_be_saved`, a disk that fails or is slow is not waited for. */
LocalChange *changes_save(Changes *changes, bool must_be_saved, LocalDone done, void *data);
