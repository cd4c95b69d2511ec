/* The catalog's state, shared by its files: one entry for each name that there is anything to
 * remember about. */
#pragma once

#include "roster.h"

#include <zkside/base/loop.h>
#include <zkside/catalog.h>
#include <zkside/mirror.h>

typedef struct Demand Demand;
typedef struct Keeper Keeper;

typedef struct {
    Service service; /* first, so that a Service leads back to its entry; owns its name */
    Catalog *catalog;
    Roster roster;
    Timer *timer;            /* the roster's; NULL until it is needed */
    GHashTable *unreadable;  /* id to reason, or NULL */
    size_t unreadable_count; /* as of the last entry_show() */
    size_t refused_count;    /* the unreadable that an ACL refuses */
    GPtrArray *saved;        /* the instances as the last snapshot took them, until they change */
    bool has_node;           /* says the mirror */
    bool remembered;         /* says the snapshot, until ZooKeeper has been read */
    bool restored;           /* its instances came from the snapshot */

    /* On demand only. */
    bool named;          /* among the root's children */
    bool watched;        /* followed by the mirror */
    bool demanded;       /* for a caller, so it counts against the limit */
    GHashTable *offered; /* ids, or NULL */
    int64_t asked_at;
} Entry;

struct Catalog {
    Ensemble *ensemble;
    Zk *zk;
    Freshness *freshness;
    Mirror *mirror;
    Demand *demand; /* NULL when everything is watched */
    Keeper *keeper;
    Notifier *notifier;
    char *root;
    int64_t grace;

    GHashTable *entries;  /* by name */
    GHashTable *refused;  /* the paths that an ACL keeps from us; "" is the root */
    GPtrArray *strangers; /* Entry: this turn's answers for unknown names */
    Timer *next_turn;
    uint64_t last_version, changes;
    CatalogStatus totals; /* its counts only */

    bool loaded;  /* the names are known, from ZooKeeper or the snapshot */
    bool in_sync; /* connected, and everything has been read */
    bool last_put_was_instance;
    LogLimit fault_log, hold_log;
};

/* One that is in no table. */
Entry *entry_new(Catalog *catalog, const char *name);
void entry_free(Entry *entry);

Entry *entries_find(const Catalog *catalog, const char *name);
/* Makes the entry if need be. */
Entry *entries_reach(Catalog *catalog, const char *name);
/* `visit` may free the entry that it is given. */
void entries_each(Catalog *catalog, void (*visit)(Entry *entry, void *data), void *data);

/* Call after any change to an entry: updates what callers see, and tells them if that differs or
 * the roster has `changed`. */
void entry_show(Entry *entry, bool changed);
/* Likewise, then frees an entry with nothing left in it. Not while a caller may hold its Service.
 */
void entry_settle(Entry *entry, bool changed);

/* The path whose ACL keeps us from knowing the service's instances, or NULL. */
const char *entry_refused_path(const Entry *entry);

/* Connects the mirror to the entries. */
void intake_start(Catalog *catalog);
