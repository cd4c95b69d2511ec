/* Which contexts an application has, and how Spring Cloud Zookeeper merges them. No I/O. */
#pragma once

#include <zkside/coord_config.h>

/* Never edited, so a merge that is under way can keep it. */
typedef struct {
    char *text; /* a GRefString */
    int64_t zxid;
    char path[]; /* below the configuration root */
} ConfigValue;

/* A tree from paths to their ConfigValue. */
GTree *config_values_new(void);
const ConfigValue *config_values_put(GTree *values, const char *path, const char *text,
                                     int64_t zxid);

/* Returns such a tree, which has at least all the nodes below `context`. */
typedef GTree *(*ContextValues)(const char *context, void *data);

/* The other functions take only a query that has passed this. */
bool properties_check_query(const PropertiesQuery *query, GError **error);
/* The contexts of an application, the one that wins first. The caller frees the list. */
char **properties_contexts(const PropertiesQuery *query);

Merge *merge_new(const PropertiesQuery *query, ContextValues values_of, void *data);
