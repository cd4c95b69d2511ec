/* A list of /v1/catalog or /v1/health. Each takes the instances of one service or of all, drops
 * those that the query does not want, and writes the rest in its own layout. */
#pragma once

#include "answers.h"
#include "expression.h"
#include "local_instances.h"

#include <zkside/agent.h>

typedef enum {
    LAYOUT_ARRAY, /* of each instance's document */
    LAYOUT_TAGS,  /* each service, with the tags of all its instances */
    LAYOUT_NODES, /* each address once */
    LAYOUT_NODE,  /* one address, with its services */
} Layout;

/* What is asked for. It borrows from the request. */
typedef struct {
    DocumentWriter write; /* the document of one instance, which is also what `filter` tests */
    Layout layout;
    /* NULL: any. */
    const char *service, *node, *state;
    const char *const *tags; /* as Query.metadata */
    const char *const *node_metadata;

    Agent *agent;
    const LocalInstances *local_instances;
} Listing;

/* A hash of all that the list shows of one service. `passing` is its selection for the tags. */
uint64_t listing_source(const Listing *listing, const Selection *passing);

/* The making of a list's body, in steps. Each service is as it was at one moment. */
typedef struct Rendering Rendering;

/* Takes `filter`. What has not changed is copied from `last`. `source` is for answers_store(). */
Rendering *rendering_new(const Listing *listing, Expression *filter, const KeptAnswer *last,
                         uint64_t source);
void rendering_free(void *rendering);
/* False after the last step. */
bool rendering_advance(void *rendering);
/* Makes the finished body the answer's. */
void rendering_store(Rendering *rendering, Answers *answers, KeptAnswer *answer);
