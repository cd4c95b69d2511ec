/* Spring Cloud Zookeeper's reading of the configuration tree, as plain functions. */
#pragma once

#include <zkside/coord_config.h>

/* The contexts of an application, the one that wins first; `profiles` is "a,b" or NULL. The caller
 * frees the list. */
char **properties_contexts(const char *application, const char *profiles, GError **error);

/* Each layer is a context's nodes, from the path below it to the data as a GRefString. An earlier
 * layer beats a later one. */
Properties *properties_merge(GHashTable *const *layers, size_t count);
void properties_free(Properties *properties);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Properties, properties_free)
