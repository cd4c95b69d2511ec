/* Which contexts an application has, and how Spring Cloud Zookeeper merges them. No I/O. */
#pragma once

#include <zkside/coord_config.h>

typedef struct {
    char *text; /* a GRefString */
    int64_t zxid;
} ConfigValue;

/* A table from paths below the configuration root to their ConfigValue. It has all the nodes below
 * `context`, and may have others. */
typedef GHashTable *(*ContextValues)(const char *context, void *data);

/* The other functions take only a query that has passed this. */
bool properties_check_query(const PropertiesQuery *query, GError **error);
/* The contexts of an application, the one that wins first. The caller frees the list. */
char **properties_contexts(const PropertiesQuery *query);

Properties *properties_merge(const PropertiesQuery *query, ContextValues values_of, void *data);
