/* The children of a lock or election path in Curator's order, and who waits for whom. No I/O.
 *
 * Each child is a *contender*: a sequential node whose name has its recipe's *marker* before the
 * number. A contender's *blocker* is the nearest earlier one that it cannot share the lock with. A
 * contender with no blocker owns the lock. */
#pragma once

#include <zkside/coord.h>

/* Curator's recipes sort by their own marker and pass other nodes by, so two families on one path
 * would not exclude each other. */
typedef enum {
    FAMILY_NONE,
    FAMILY_MUTEX,
    FAMILY_READ_WRITE,
    FAMILY_LATCH,
} Family;

typedef struct {
    const char *marker;
    Family family;
    const char *mode; /* as users know it */
    const char *title;
    bool shared; /* several of its kind own the lock together */
    bool kazoo;  /* made by Python's kazoo, which passes Curator's nodes by unless told not to */
} ContenderKind;

/* For every recipe but RECIPE_CLAIM. */
const ContenderKind *contender_kind_for(Recipe recipe);
/* NULL if the name is no contender's. */
const ContenderKind *contender_kind_of(const char *name);

/* Reads the ten digits that ZooKeeper appends, which must end `text`. */
bool sequence_parse(const char *text, int32_t *sequence);

typedef struct Contender Contender;
struct Contender {
    const char *name;
    const ContenderKind *kind;
    int32_t sequence;
    const Contender *previous_unshared;
    bool gone; /* since the listing */
};

typedef struct {
    Contender *all; /* in order */
    size_t count;
    size_t front; /* all before this one are gone */
} Contenders;

/* Borrows `names`. Fails with ERROR_CONFLICT unless all of them are nodes of one family. */
Contenders *contenders_new(const char *const *names, size_t count, GError **error);
void contenders_free(Contenders *contenders);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Contenders, contenders_free)

/* Fails with ERROR_CONFLICT if the path is in use by another family. */
bool contenders_admit(const Contenders *contenders, const ContenderKind *kind, GError **error);
/* Whether all are named exactly as Curator or kazoo names its nodes. */
bool contenders_are_well_named(const Contenders *contenders);
/* Whether all are named exactly as LeaderLatch or LeaderSelector names its nodes. */
bool contenders_are_election(const Contenders *contenders);

Contender *contenders_find(const Contenders *contenders, const char *name);
/* Does nothing for a name that is not among them. */
void contenders_mark_gone(Contenders *contenders, const char *name);
const Contender *contenders_blocker(const Contenders *contenders, const Contender *contender);
