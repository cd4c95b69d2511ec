/* What is remembered of one query: its rotations, which last, and its instances, which are worked
 * out again when the service changes.
 *
 * A split divides the instances into two *sides*: the canary, which has the split's metadata, and
 * the stable rest. A pick first chooses a side by the share, and then an instance of that side as
 * usual. With no split, or while a side has no instance, all are on the stable side. */
#pragma once

#include "cursor.h"
#include "filter.h"
#include "picker.h"

typedef enum {
    SIDE_STABLE,
    SIDE_CANARY,
    SIDE_COUNT
} SplitSide;

typedef struct {
    Selection selection; /* first, so that a Selection leads back here */
    char *key;
    GList age_link;
    size_t *pool_bytes; /* the running total that `bytes` counts towards */
    size_t bytes;       /* of what view_unload() would release, but for the join */

    /* What `selection` was made from. It borrows its instances, so it is good only while these
     * hold. */
    bool loaded;
    uint64_t service_version, policy_version;

    Cursor list_cursor;
    Picker pickers[SIDE_COUNT];
    bool is_split;
    Selection sides[SIDE_COUNT]; /* while it is split; only their instances are set */
    unsigned share;              /* the canary's */
    unsigned credit;             /* towards the canary's next pick, which costs SHARE_WHOLE */
    GPtrArray *excluded;         /* made for the first view_excluded() */
    Join *join;                  /* made for the first list */
} View;

View *view_new(const char *key, size_t *pool_bytes);
void view_free(View *view);

void view_load(View *view, const Service *service, const ServiceRules *rules, const Query *query,
               Avoided avoided, const void *data);
void view_unload(View *view);
/* What that would release. */
size_t view_memory(const View *view);

/* The service's instances that the query's exclusions name. */
const GPtrArray *view_excluded(View *view, const Query *query);

/* The two steps of selection_pick(), for a view that is not empty. */
SplitSide view_choose_side(View *view, const char *key);
const Instance *view_pick(View *view, SplitSide side, const char *key);
/* The instances that view_pick() chooses from. */
const Selection *view_side(const View *view, SplitSide side);
