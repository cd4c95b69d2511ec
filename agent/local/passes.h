/* Work on many services, cut into slices. A *pass* visits each of a list of keys. Passes run one
 * after another, starting on a later turn, so a key's service may have gone when it is visited. */
#pragma once

#include <zkside/base/loop.h>

typedef struct Passes Passes;
typedef void (*KeyVisitor)(const char *key, void *data);

Passes *passes_new(void);
/* Finishes them first. */
void passes_free(Passes *passes);

/* Takes `keys`. */
void passes_add(Passes *passes, char **keys, KeyVisitor visit, void *data);
/* Calls `done` after the passes that have been added so far. */
void passes_await(Passes *passes, Callback done, void *data);
