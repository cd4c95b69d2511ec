/* Properties as text, in each of the formats of the REST API and the commands. */
#pragma once

#include <zkside/base/json.h>
#include <zkside/properties.h>

typedef enum {
    PROPERTIES_JSON, /* {"index", "stale", "properties"} */
    PROPERTIES_FILE, /* a Java .properties file */
    PROPERTIES_ENV,  /* assignments for a POSIX shell, of properties that are variables */
} PropertiesFormat;

/* As users type them. Ends with NULL. */
extern const char *const properties_format_names[];

typedef struct {
    PropertiesFormat format;
    const char *prefix; /* of variables; NULL for the usual one */
    bool stale;
    bool origins; /* JSON also has "contexts", and "origins" with each key's context */
} PropertiesStyle;

bool properties_check_prefix(const char *prefix, GError **error);
/* The whole name of a variable. The caller frees it. */
char *properties_variable(const Property *property, const char *prefix);

void properties_append(const Properties *properties, const PropertiesStyle *style, GString *out);
/* The same a property at a time, from a position that starts zeroed. False after the last piece. */
typedef struct {
    GTreeNode *node;
    bool in_origins;
} PropertiesPosition;
bool properties_append_next(const Properties *properties, const PropertiesStyle *style,
                            PropertiesPosition *position, GString *out);

/* {"key", "value", "context"} of the first one. The caller frees it. */
cJSON *properties_first_to_json(const Properties *properties);
/* From JSON with `origins`. NULL if it is anything else. */
Properties *properties_from_json(const cJSON *json);
