/* Callers' lasting changes to this host's services. They run one at a time, each checked,
 * then written to disk, then applied; so one that fails has nothing to undo. */
#pragma once

#include "table.h"

Changes *changes_new(LocalServices *local);
/* Those that have not finished fail. */
void changes_free(Changes *changes);

/* Deregisters the service, if it is still overdue when its turn comes. */
void changes_expire(Changes *changes, const char *key);
/* Deletes the stored registration of a key that something else has taken. */
void changes_discard(Changes *changes, const char *key);
