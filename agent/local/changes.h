/* Lasting changes to this host's services and drains. Each goes through four steps:
 *
 *     prepare   check it against the table, and work out the record to store
 *     write     put that record on disk, or remove it
 *     apply     change the table
 *     save      wait for the session store, if applying changed a verdict or an attached service
 *
 * Only then is its caller told. The first three steps run for one change at a time, and a change
 * that fails does so before it is applied, so there is never anything to undo. */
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
