/* The children of a lock or election path in Curator's order, and who waits for whom. */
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
    const char *marker; /* precedes the sequence number in a node's name */
    Family family;
    bool shared; /* held together with others of its kind */
    const char *title;
} Rule;

/* For every recipe but RECIPE_CLAIM. */
const Rule *rule_for(Recipe recipe);

/* Reads the ten digits that ZooKeeper appends, which must end `text`. */
bool sequence_parse(const char *text, int32_t *sequence);

typedef struct Place Place;
struct Place {
    const char *name;
    const Rule *rule;
    int32_t sequence;
    const Place *blocker; /* the nearest earlier place that it must outlast; NULL: it holds */
};

typedef struct {
    Place *places; /* first in line first */
    size_t count;
} Lineup;

/* Borrows `names`. Fails with ERROR_CONFLICT unless all of them are nodes of one family. */
Lineup *lineup_new(const char *const *names, size_t count, GError **error);
void lineup_free(Lineup *lineup);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Lineup, lineup_free)

/* Fails with ERROR_CONFLICT if the path is in use by another family. */
bool lineup_admits(const Lineup *lineup, const Rule *rule, GError **error);
const Place *lineup_find(const Lineup *lineup, const char *name);
