#include "entries.h"

#include "keeper.h"

#include <zkside/base/path.h>

Entry *entry_new(Catalog *catalog, const char *name)
{
    Entry *entry = g_new0(Entry, 1);
    entry->service.name = g_strdup(name);
    entry->service.version = ++catalog->last_version;
    entry->service.counted = catalog->loaded && !catalog->demand;
    entry->catalog = catalog;
    roster_init(&entry->roster);
    if (!catalog->in_sync)
        roster_begin_gap(&entry->roster, freshness_confirmed_at(catalog->freshness));
    return entry;
}

/* Adds what it shows to the catalog's totals, or with a `sign` of -1 takes it out. */
static void tally(const Entry *entry, int sign)
{
    CatalogStatus *totals = &entry->catalog->totals;
    size_t factor = (size_t)sign;
    totals->services += factor * entry->service.known;
    totals->instances += factor * entry->service.count;
    totals->healthy += factor * entry->service.healthy_count;
    totals->retained += factor * entry->service.retained_count;
    totals->unreadable += factor * entry->unreadable_count;
}

void entry_free(Entry *entry)
{
    tally(entry, -1);
    roster_clear(&entry->roster);
    g_clear_pointer(&entry->timer, timer_free);
    g_clear_pointer(&entry->unreadable, g_hash_table_unref);
    g_clear_pointer(&entry->offered, g_hash_table_unref);
    g_clear_pointer(&entry->saved, g_ptr_array_unref);
    g_free((char *)entry->service.name);
    g_free(entry);
}

Entry *entries_find(const Catalog *catalog, const char *name)
{
    return g_hash_table_lookup(catalog->entries, name);
}

Entry *entries_reach(Catalog *catalog, const char *name)
{
    Entry *entry = entries_find(catalog, name);
    if (!entry) {
        entry = entry_new(catalog, name);
        g_hash_table_insert(catalog->entries, (char *)entry->service.name, entry);
    }
    return entry;
}

void entries_each(Catalog *catalog, void (*visit)(Entry *entry, void *data), void *data)
{
    g_autoptr(GList) entries = g_hash_table_get_values(catalog->entries);
    for (GList *link = entries; link; link = link->next)
        visit(link->data, data);
}

const char *entry_refused_path(const Entry *entry)
{
    GHashTable *refused = entry->catalog->refused;
    if (g_hash_table_size(refused) == 0)
        return NULL;
    if (entry->refused_count > 0 && entry->roster.instances->len == 0)
        return entry->service.name;

    /* A name that we have no node for may lie behind an ancestor that we cannot list. */
    g_autofree char *path = g_strdup(entry->service.name);
    for (;;) {
        const char *found = g_hash_table_lookup(refused, path);
        if (found || entry->has_node || !*path)
            return found;
        if (!path_go_up(path))
            *path = '\0';
    }
}

static bool is_counted(const Entry *entry)
{
    const Catalog *catalog = entry->catalog;
    if (entry_refused_path(entry))
        return false;
    /* A name that the snapshot holds without its instances was refused to us then. */
    if (!catalog->demand)
        return catalog->loaded && entry->remembered == entry->restored;
    return entry->restored || mirror_is_loaded(catalog->mirror, entry->service.name);
}

static void on_roster_due(void *data)
{
    Entry *entry = data;
    entry_settle(entry, roster_tick(&entry->roster, loop_now()));
}

static void schedule(Entry *entry)
{
    int64_t deadline = roster_deadline(&entry->roster);
    if (deadline == ROSTER_NEVER) {
        g_clear_pointer(&entry->timer, timer_free);
        return;
    }
    if (!entry->timer)
        entry->timer = timer_new(on_roster_due, entry);
    timer_start_at(entry->timer, deadline);
}

void entry_show(Entry *entry, bool changed)
{
    Catalog *catalog = entry->catalog;
    const Roster *roster = &entry->roster;
    Service *service = &entry->service;
    bool counted = is_counted(entry);
    bool known = entry->has_node || entry->named || entry->remembered || roster->instances->len > 0;
    if (changed)
        g_clear_pointer(&entry->saved, g_ptr_array_unref);
    changed = (changed && counted) || counted != service->counted || known != service->known;

    tally(entry, -1);
    service->known = known;
    service->counted = counted;
    service->instances = (Instance *const *)roster->instances->pdata;
    service->count = counted ? roster->instances->len : 0;
    service->healthy_count = counted ? roster->healthy : 0;
    service->retained = (Instance *const *)roster->missing->pdata;
    service->retained_count = counted && roster->holding ? roster->missing->len : 0;
    entry->unreadable_count = entry->unreadable ? g_hash_table_size(entry->unreadable) : 0;
    tally(entry, 1);
    schedule(entry);
    if (!changed)
        return;
    service->version = ++catalog->last_version;
    catalog->changes++;
    notifier_publish(catalog->notifier, service->name);
    keeper_note_change(catalog->keeper);
}

void entry_settle(Entry *entry, bool changed)
{
    entry_show(entry, changed);
    if (!entry->service.known && !entry->watched && !entry->roster.withdrawn)
        g_hash_table_remove(entry->catalog->entries, entry->service.name);
}
