/* Finds services by their host names, which know no letter case and have a dot for a slash. */
#pragma once

#include <zkside/catalog.h>

typedef struct Directory Directory;

Directory *directory_new(Catalog *catalog, WatchMode watch);
void directory_free(Directory *directory);

/* As balancer_find_by_host() and balancer_has_host_ending(). */
const Service *directory_find(Directory *directory, const char *host, GError **error);
bool directory_has_ending(const Directory *directory, const char *ending);
