/* The instances of a service that get traffic, as the event stream gives them. No I/O. */
#pragma once

#include <zkside/base/json.h>
#include <zkside/instance.h>

typedef struct {
    char *name;
    GPtrArray *instances; /* Instance, sorted by id */
    bool stale;
} WatchedService;

/* It has no instances. */
WatchedService *watched_service_new(const char *name);
/* Reads the data of a "service" event; NULL if it is not a service. */
WatchedService *watched_service_parse(const cJSON *json);
/* {"name","instances"}. The caller frees it. */
char *watched_service_json(const WatchedService *service);
bool watched_service_same_instances(const WatchedService *a, const WatchedService *b);
void watched_service_free(WatchedService *service);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(WatchedService, watched_service_free)
