/* Mirrors the registry into the service table, and tells the table when a gap begins and ends. */
#pragma once

#include "service_table.h"

typedef struct CatalogMirror CatalogMirror;

/* With `catalog.watch: on-demand` it reads only the top-level names, until more is followed. */
CatalogMirror *catalog_mirror_new(const Config *config, Zk *zk, Freshness *freshness,
                                  const Notifier *notifier, ServiceTable *table);
/* Close the session first. */
void catalog_mirror_free(CatalogMirror *mirror);

/* The mirror of the services' subtrees. */
Mirror *catalog_mirror_services(const CatalogMirror *mirror);
/* As catalog_note_rules_read(). */
void catalog_mirror_note_rules_read(CatalogMirror *mirror);
/* The snapshot that the catalog starts from was right at this time. */
void catalog_mirror_restore(CatalogMirror *mirror, int64_t confirmed_at);
bool catalog_mirror_is_in_gap(const CatalogMirror *mirror);
/* When the whole table was last known to be right. */
int64_t catalog_mirror_confirmed_at(const CatalogMirror *mirror);
