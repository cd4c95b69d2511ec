/* Who leads an election, for callers who only look on. Standing in one is lock.c's job.
 *
 * A mirror watches each election's path. Whenever it reports something there, the election gets a
 * new *reading*: a listing, then the id of each new candidate. Any caller may ask about any path,
 * and the agent's credentials may open more than that caller should see. So a reading includes the
 * ACLs, and nothing is read below a path that is no election. */
#pragma once

#include "agent/coord/session.h"

typedef struct Elections Elections;

Elections *elections_new(Session *session);
/* Close the session first. */
void elections_free(Elections *elections);

/* For SESSION_READY. */
void elections_resume(Elections *elections);

/* As coord_election() and coord_election_changes(), for a path that has been checked. */
bool elections_view(Elections *elections, const char *path, bool trusted, ElectionView *view,
                    GError **error);
Notifier *elections_changes(const Elections *elections);
