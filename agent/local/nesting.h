/* Whether a name may be registered beside those that nest with it. Java reads every child of a
 * service as an instance and throws on a folder, so "first" and "first/second" cannot both have
 * instances. This asks ZooKeeper itself, since the catalog may not watch those names. */
#pragma once

#include <zkside/zk.h>

/* How long an answer is used for, and so how often a clash is worth checking again. */
#define NESTING_FRESH_MS 1000

typedef struct Nesting Nesting;

typedef enum {
    NESTING_PENDING,
    NESTING_CLEAR,
    NESTING_CLASH,
} NestingVerdict;

typedef void (*NestingWake)(const char *waiter, void *data);

Nesting *nesting_new(Zk *zk, const char *root, NestingWake wake, void *data);
/* Free `zk` first. */
void nesting_free(Nesting *nesting);

/* While pending, `wake` is called with `waiter` when it is worth asking again. A clash sets
 * `*reason`, which the caller frees. */
NestingVerdict nesting_check(Nesting *nesting, const char *name, const char *waiter, char **reason);
/* An instance of this name, just found clear, is being created. */
void nesting_note_instance(Nesting *nesting, const char *name);
