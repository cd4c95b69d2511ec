/* Ids from a counter in DistributedAtomicLong's format: eight bytes, big-endian, raised by a
 * versioned write. Requests that arrive together are served by one write. Ids are handed out only
 * after that write is confirmed, so a lost reply leaves a gap and never a repeat. */
#pragma once

#include "session.h"

typedef struct Ids Ids;

Ids *ids_new(Session *session);
/* Close the session first. */
void ids_free(Ids *ids);

void ids_take(Ids *ids, const char *path, int64_t count, Caller caller);
