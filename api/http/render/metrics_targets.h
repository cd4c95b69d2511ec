/* A list of scrape targets in the format of Prometheus's HTTP discovery. */
#pragma once

#include <zkside/local.h>

typedef struct TargetList TargetList;

TargetList *target_list_new(void);
void target_list_free(TargetList *list);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(TargetList, target_list_free)

/* Only takes a reference; the text is written by target_list_write_next(). */
void target_list_add(TargetList *list, Instance *instance);
/* The service must have an instance. */
void target_list_add_local(TargetList *list, const LocalService *service);

/* For a ChunkSource: one target a call. */
bool target_list_write_next(GString *out, void *list);
size_t target_list_memory(const void *list, GBytes **shared);
