/* Who leads an election, for callers who only look on. Standing in one is lock.c's job.
 *
 * A mirror watches each election's path. Whenever it reports something there, the election gets a
 * new reading (see readings.h), and callers are answered from the last one. */
#pragma once

#include "readings.h"

typedef struct Elections Elections;

/* Borrows `readings`, which are of the same session. */
Elections *elections_new(Session *session, Readings *readings);
/* Close the session first. */
void elections_free(Elections *elections);

/* For SESSION_READY. */
void elections_resume(Elections *elections);

/* As coord_refresh_election(). */
void elections_refresh(Elections *elections, const char *path, Caller caller);
/* As coord_election() and coord_election_changes(), for a path that has been checked. */
bool elections_view(Elections *elections, const char *path, bool trusted, ElectionView *view,
                    GError **error);
Notifier *elections_changes(const Elections *elections);
