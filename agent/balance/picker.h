/* Chooses one instance: in turn, by weight, or by a key. */
#pragma once

#include <zkside/instance.h>

/* Starts zeroed. */
typedef struct {
    GArray *classes;     /* one per weight in use, lightest first */
    Instance **members;  /* by weight, then id; borrowed. NULL while not loaded */
    uint64_t *endpoints; /* their hashes, side by side, from the first sticky pick on */
    size_t count;
} Picker;

/* Takes a new list, sorted by id and not empty. Rotations carry on from where they were. */
void picker_load(Picker *picker, Instance *const *instances, size_t count);
/* Forgets the list and keeps the rotations. */
void picker_unload(Picker *picker);
void picker_clear(Picker *picker);

const Instance *picker_next(Picker *picker);
/* Depends on nothing but the key and the instances' endpoints and weights. */
const Instance *picker_for_key(Picker *picker, const char *key);
