/* Reads who owns a lock or leads an election, and who waits, for callers who only look on.
 *
 * A *reading* is a listing of the path, and then each contender's node. Any caller may ask about
 * any path, and the agent's credentials may open more than that caller should see. So a reading
 * includes the ACLs, and nothing is read below a path whose children are no contenders. */
#pragma once

#include "agent/coord/session.h"

typedef struct Readings Readings;

/* A reading covers the first `most` contenders. */
Readings *readings_new(Session *session, size_t most);
/* Close the session first. */
void readings_free(Readings *readings);

/* Answers with a reading that began after this call, since ZooKeeper announces no change of ACL.
 * Callers that ask while one is under way share the next. Only an outage is the reply's `error`. */
void readings_ask(Readings *readings, const char *path, Caller caller);

LockReading *lock_reading_ref(const LockReading *reading);
void lock_reading_unref(LockReading *reading);
