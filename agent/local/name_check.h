/* Decides whether a node may be made under a service's name without breaking Java's look-ups.
 *
 * Java reads every child of a service as an instance of one payload class, and throws on any other
 * child. So a name clashes:
 *
 * - with a name that nests with it, as "first" and "first/second" do, and has instances;
 * - with Dubbo's instances of the same name;
 * - with instances whose payload is of some application's own class, unless it also has instances
 *   such as ours. Otherwise one stray node would keep a working service from ever coming back.
 *
 * This asks ZooKeeper itself, since the catalog may not watch those names. */
#pragma once

#include <zkside/base/notifier.h>
#include <zkside/catalog.h>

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

/* Reads ahead what name_check() will need. */
void name_check_start(NameChecker *checker, const char *name);
/* A clash sets `*reason`, which the caller frees. */
NameVerdict name_check(NameChecker *checker, const char *name, char **reason);
/* The reason, if the catalog shows a Dubbo instance of this name, else NULL. It costs no call, so
 * it also serves for a node that is in place. The caller frees it. */
char *name_check_for_dubbo(NameChecker *checker, Catalog *catalog, const char *name);
/* After NAME_PENDING for this name: notices when it is worth asking again. */
Subscription *name_check_subscribe(NameChecker *checker, const char *name, Notice notice,
                                   void *data);
/* An instance of this name, just found clear, is being created. */
void name_check_note_instance(NameChecker *checker, const char *name);
