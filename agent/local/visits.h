/* Work on many services, cut into slices. Lists of keys are visited one after another, starting on
 * a later turn, so a key's service may have gone when it is visited. */
#pragma once

#include <zkside/base/loop.h>

typedef struct Visits Visits;
typedef void (*KeyVisitor)(const char *key, void *data);

Visits *visits_new(void);
/* Finishes them first. */
void visits_free(Visits *visits);

/* Takes `keys`. */
void visits_add(Visits *visits, char **keys, KeyVisitor visit, void *data);
/* Calls `done` once the keys that have been added so far have been visited. */
void visits_await(Visits *visits, Callback done, void *data);
