/* An application's Spring properties as a value, and what Spring makes of them. No I/O. The agent
 * merges them from the configuration tree. The commands use them too, because only they know the
 * environment that placeholders may refer to. */
#pragma once

#include <zkside/base/text.h>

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
    bool as_variables; /* as for properties_new() */
} PropertiesQuery;

typedef struct {
    char *key, *value; /* UTF-8; the value is a GRefString */
    unsigned rank;     /* its context's place in `contexts` */
} Property;

typedef struct {
    GTree *all;      /* key to Property */
    char **contexts; /* the one that wins first */
    char *warning;   /* names the keys to which another order gives other values; or NULL */
    /* Empty until they are finished. The second changes also when a value's context does. */
    Index index, origins_index;

    /* The rest belongs to properties.c. */
    GTree *unnamed; /* those that have yet to be made variables; or NULL */
    GTreeNode *hashed;
    uint64_t hash, origins_hash;
} Properties;

/* Moves `*node` on by one. Before the first and after the last, it and the result are NULL. */
const Property *properties_next(const Properties *properties, GTreeNode **node);
#define PROPERTIES_FOR_EACH(property, properties)                                                  \
    for (GTreeNode *node_ = NULL; ((property) = properties_next(properties, &node_));)

/* Copies `contexts`. With `as_variables`, finishing turns keys into names such as DB_POOL_SIZE. */
Properties *properties_new(char **contexts, bool as_variables);
void properties_free(Properties *properties);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Properties, properties_free)

/* Does nothing if the key has a value from a context that ranks higher. Copies `key`, and adds a
 * reference to `value`, a GRefString. */
void properties_put(Properties *properties, const char *key, char *value, unsigned rank);
/* After the last put, takes a step towards finishing them. False once they are finished. */
bool properties_advance(Properties *properties);

/* From placeholders.c. */

typedef struct {
    const char *key;                /* only the property that Spring finds by this name; or NULL */
    bool resolve;                   /* replace the ${...} placeholders in the values */
    const char *const *environment; /* "NAME=value", for placeholders; or NULL */
} PropertiesReading;

/* A copy as `reading` asks, of the properties of `query` before they are made variables. Fails with
 * ERROR_NOT_FOUND for an unknown key, ERROR_CONFLICT for a placeholder that has no value or is
 * circular, and ERROR_LIMIT if placeholders grow beyond reason. */
Properties *properties_read(const Properties *properties, const PropertiesQuery *query,
                            const PropertiesReading *reading, GError **error);

/* The same in steps. It borrows its arguments until the last step. */
typedef struct Resolving Resolving;
Resolving *resolving_new(const Properties *properties, const PropertiesQuery *query,
                         const PropertiesReading *reading);
void resolving_free(Resolving *resolving);
/* False once it has ended. */
bool resolving_advance(Resolving *resolving);
/* Once it has ended: the copy, which it keeps; or NULL if it failed. */
const Properties *resolving_result(const Resolving *resolving, GError **error);
