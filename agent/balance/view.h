/* What is remembered of one query: its rotations, which last, and its instances, which are worked
 * out again when the service changes. */
#pragma once

#include "cursor.h"
#include "filter.h"
#include "picker.h"

typedef struct {
    Selection selection; /* first, so that a Selection leads back here */
    char *key;
    GList age_link;
    size_t *pool_bytes; /* the running total that `bytes` counts towards */
    size_t bytes;       /* of what view_unload() would release */

    /* What `selection` was made from. It borrows its instances, so it is good only while these
     * hold. */
    bool loaded;
    uint64_t service_version, avoidance_version;

    Cursor list_cursor;
    Picker picker;
    GBytes *joined; /* made for the first list */
    size_t *offsets;
} View;

View *view_new(const char *key, size_t *pool_bytes);
void view_free(View *view);

void view_load(View *view, const Service *service, const Query *query, Avoided avoided,
               const void *data);
void view_unload(View *view);
