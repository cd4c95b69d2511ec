/* Spring Cloud Zookeeper's configuration tree: merged properties from memory, and single values
 * straight from ZooKeeper. Values may be secrets, so none is ever logged or saved. */
#pragma once

#include <zkside/coord.h>

#define COORD_MAX_CONTEXTS 256
#define COORD_MAX_CONTEXT_NODES 10000
#define COORD_MAX_CONTEXT_BYTES (4 * 1024 * 1024)
#define COORD_MAX_PROFILES 16

/* Spring ranks an application's contexts in one of three ways, depending on how it is told to read
 * them. The lists are for the profile p, and the first context wins. */
typedef enum {
    ORDER_PROFILE_FIRST,     /* app,p  application,p  app  application */
    ORDER_APPLICATION_FIRST, /* app,p  app  application,p  application */
    ORDER_BOOTSTRAP,         /* the same, but no profile does not mean the profile "default" */
    ORDER_COUNT,
} ContextOrder;

/* As users type them. Ends with NULL. */
extern const char *const context_order_names[ORDER_COUNT + 1];

typedef struct {
    const char *application;
    const char *profiles; /* "a,b", or NULL */
    ContextOrder order;
    bool as_variables; /* keys become names such as DB_POOL_SIZE before the contexts are merged */
} PropertiesQuery;

typedef struct {
    char *key, *value; /* UTF-8 */
} Property;

typedef struct {
    Property *all; /* sorted by key */
    size_t count;
    Index index;
    char *warning; /* names the keys to which another order gives other values; or NULL */
} Properties;

/* What a Spring application would see. Follows its contexts from now on, and fails with
 * ERROR_NOT_READY until they have been read. Valid until the next call or the loop's next turn.
 * `*stale_seconds` is negative while they are current. */
const Properties *coord_properties(Coord *coord, const PropertiesQuery *query,
                                   int64_t *stale_seconds, GError **error);
Notifier *coord_config_changes(Coord *coord);

/* What a write expects to find, when it is not a version. */
#define VALUE_WHATEVER (-1)
#define VALUE_PRESENT (-2)
#define VALUE_ABSENT (-3)

typedef struct {
    enum {
        VALUE_GET,
        VALUE_SET,
        VALUE_DELETE
    } action;
    const char *path; /* relative to the configuration root */
    const void *bytes;
    size_t length;
    int32_t expected; /* if that is not met, the call fails with ERROR_VERSION_MISMATCH */
} ValueAsk;

void coord_call_value(Coord *coord, const ValueAsk *ask, CoordDone done, void *data);
