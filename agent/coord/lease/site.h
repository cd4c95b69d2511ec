/* A path at which this agent has leases: a lock, an election or a queue. It lives as long as
 * something refers to it, and its leases share each listing of its children. */
#pragma once

#include "agent/coord/parts.h"
#include "lineup.h"

typedef struct Site Site;

typedef struct {
    /* Takes the waiting leases a step further. Called only while the session is ready. */
    void (*advance)(Site *site);
} SiteKind;

extern const SiteKind line_kind, queue_kind;

struct Site {
    Coord *coord;
    const SiteKind *kind;
    char *path;
    GQueue leases; /* Lease, oldest first */
    bool listing;  /* a listing is on its way */
    Timer *revisit;
    bool revisit_due;

    Family vetted; /* a line: the family that its last listing had room for */
    struct {
        GArray *items; /* int32_t: the unclaimed of the last listing, the oldest last */
        unsigned uses; /* how many more claims may rely on it */
    } backlog;         /* a queue */
};

/* The result is a new reference. */
Site *site_obtain(Coord *coord, const SiteKind *kind, const char *path);
Site *site_ref(Site *site);
void site_unref(Site *site);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Site, site_unref)

void site_advance(Site *site);
/* False if an interruption has made the listing worthless. A missing path reads as empty, and any
 * other failure fills `error`. */
bool site_take_listing(Site *site, const ZkReply *reply, GError **error);
/* Keeps the site, and advances it with a new listing in a moment: for when no watch can be set. */
void site_revisit(Site *site);
/* Its leases as they are now, each with a reference, so that they may end along the way. */
GPtrArray *site_leases(const Site *site);

void sites_advance(Coord *coord);
/* Advances whichever site set a watch on `path`. */
void sites_wake(Coord *coord, const char *path);
void sites_cancel_revisits(Coord *coord);
