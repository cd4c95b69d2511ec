/* The instances of this host's services, by service name. One that fails or is drained has no node
 * in the registry, but Consul's clients expect its own agent to list it, as critical. */
#pragma once

#include <zkside/local.h>

typedef struct LocalInstances LocalInstances;

/* When an instance comes, changes or goes, its service's name is published on `changes`. */
LocalInstances *local_instances_new(LocalServices *local, Notifier *changes);
void local_instances_free(LocalInstances *instances);

/* A list of Instance. */
const GList *local_instances_of(const LocalInstances *instances, const char *name);
/* Walks the names, as catalog_next() does. */
const char *local_instances_next_name(const LocalInstances *instances, const char *after);
