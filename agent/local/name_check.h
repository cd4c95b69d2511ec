/* Decides whether a node may be made under a service's name without breaking Java's look-ups.
 *
 * Java reads every child of a service as an instance, and throws on a folder. So two names that
 * nest, such as "first" and "first/second", cannot both have instances.
 *
 * This asks ZooKeeper itself, since the catalog may not watch those names. */
#pragma once

#include <zkside/base/notifier.h>
#include <zkside/zk.h>

/* How long an answer is used for, and so how often a clash is worth checking again. */
#define NAME_CHECK_FRESH_MS 1000

typedef struct NameChecker NameChecker;

typedef enum {
    NAME_PENDING,
    NAME_CLEAR,
    NAME_CLASH,
} NameVerdict;

NameChecker *name_checker_new(Zk *zk, const char *root);
/* Close the session first. */
void name_checker_free(NameChecker *checker);

/* A clash sets `*reason`, which the caller frees. */
NameVerdict name_check(NameChecker *checker, const char *name, char **reason);
/* After NAME_PENDING for this name: notices when it is worth asking again. */
Subscription *name_check_subscribe(NameChecker *checker, const char *name, Notice notice,
                                   void *data);
/* An instance of this name, just found clear, is being created. */
void name_check_note_instance(NameChecker *checker, const char *name);
