/* The text of a selection's instances, each followed by a comma. That of thousands takes many
 * turns to make, so it is made in steps, and outlasts the selection. */
#pragma once

#include <zkside/base/text.h>
#include <zkside/instance.h>

typedef struct Join Join;
typedef const char *(*InstanceText)(const Instance *instance);

/* `total` counts the join's memory until join_stop_counting(). */
Join *join_new(Instance *const *instances, size_t count, Index index, InstanceText text,
               size_t *total);
void join_stop_counting(Join *join);
size_t join_memory(const Join *join);
Join *join_ref(Join *join);
void join_unref(Join *join);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Join, join_unref)

/* Takes a short step, if one is left. False once the join is finished. */
bool join_advance(Join *join);
/* That of the selection. */
const char *join_index(const Join *join);
/* Of a finished join. `*offset` is where the instance at `position` starts, counting round. */
GBytes *join_text(const Join *join, size_t position, size_t *offset);
