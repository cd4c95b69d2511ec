/* The latest answer to each query, so that it is rendered once for each change, and its index.
 *
 * Consul's clients wait by sending back the index of the answer that they have. It must rise
 * whenever the answer changes, so it is the time at which this agent first rendered that body. That
 * also holds across a restart, with nothing stored. */
#pragma once

#include <zkside/catalog.h>

typedef struct Answers Answers;

/* Where one service's text is in a body, so that the next body can copy it. */
typedef struct {
    uint64_t source; /* a hash of what that text was rendered from */
    size_t start, length;
} BodyPart;

typedef struct {
    GBytes *text;      /* NULL if there is none yet, or it was dropped to save memory */
    GHashTable *parts; /* a set of BodyPart, by source */
    uint64_t source;   /* a hash of what it was rendered from */
    uint64_t hash;     /* of the text */
} Body;

/* Leaves the hashes. */
void body_clear(Body *body);

typedef struct {
    uint64_t index; /* milliseconds since the epoch */
    Body body;
    /* The rest belongs to answers.c. */
    uint64_t query;
    GList link;
} KeptAnswer;

Answers *answers_new(Catalog *catalog);
void answers_free(Answers *answers);

/* `query` is a hash of the route and its parameters. Valid until the next call. */
KeptAnswer *answers_find(Answers *answers, uint64_t query);
/* Takes `body`, which took `spent_us` to render. */
void answers_store(Answers *answers, KeptAnswer *answer, Body body, int64_t spent_us);

/* For answers about the whole registry: their `source`, and the notifier to wait on. Its notices
 * are spaced out, so that rendering for those who wait takes about a tenth of the time at most. */
uint64_t answers_registry_source(const Answers *answers);
Notifier *answers_registry_changes(Answers *answers);
