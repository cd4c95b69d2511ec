/* Spring Cloud Zookeeper's configuration tree: merged properties from memory, and single values
 * straight from ZooKeeper. Values may be secrets, so none is ever logged or saved. */
#pragma once

#include <zkside/coord.h>
#include <zkside/properties.h>

#define COORD_MAX_CONTEXTS 256
#define COORD_MAX_CONTEXT_NODES 10000
#define COORD_MAX_CONTEXT_BYTES (4 * 1024 * 1024)
#define COORD_MAX_PROFILES 16

/* The merging of an application's contexts, as they were at one moment. Callers that ask for the
 * same share it, and each may advance it. */
typedef struct Merge Merge;
Merge *merge_ref(Merge *merge);
void merge_unref(Merge *merge);
/* Takes a short step. False once it is finished. */
bool merge_advance(Merge *merge);
/* NULL until it is finished. */
const Properties *merge_result(const Merge *merge);

/* What a Spring application would see. Follows its contexts from now on, and fails with
 * ERROR_NOT_READY until they have been read. Valid until the next call or the loop's next turn.
 * `*stale_seconds` is negative while they are current. */
Merge *coord_properties(Coord *coord, const PropertiesQuery *query, int64_t *stale_seconds,
                        GError **error);
Notifier *coord_config_changes(Coord *coord);

/* What a write expects to find, when it is not a version. */
#define VALUE_WHATEVER (-1)
#define VALUE_PRESENT (-2)
#define VALUE_ABSENT (-3)

typedef struct {
    enum {
        VALUE_GET,
        VALUE_SET,
        VALUE_DELETE,
        VALUE_LIST_ROOT
    } action;
    const char *path; /* relative to the configuration root; not for VALUE_LIST_ROOT */
    const void *bytes;
    size_t length;
    int32_t expected; /* if that is not met, the call fails with ERROR_VERSION_MISMATCH */
} ValueAsk;

void coord_call_value(Coord *coord, const ValueAsk *ask, CoordDone done, void *data);
