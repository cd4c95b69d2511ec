/* Reads what a health endpoint's body says of the service as a whole, in the common formats. */
#pragma once

#include <glib.h>
#include <stdbool.h>

/* When a body says several things, the one that comes last in this list counts. */
typedef enum {
    BODY_SAYS_NOTHING,
    BODY_SAYS_OTHER, /* its "status" is a word that means neither up nor down, such as DEGRADED */
    BODY_SAYS_UP,
    BODY_SAYS_DOWN,
} BodyMeaning;

typedef struct {
    BodyMeaning meaning;
    const char
        *word; /* for BODY_SAYS_DOWN; a constant, so it holds nothing that the service sent */
} BodyReport;

typedef struct HealthBody HealthBody;

/* The caller frees it with g_free(). */
HealthBody *health_body_new(void);
/* The body may come in pieces of any size. */
void health_body_feed(HealthBody *body, const char *bytes, size_t length);
BodyReport health_body_finish(HealthBody *body);

/* Whether `text` is only a way to say "up", such as `ok` or `"status": "UP"`. */
bool health_body_text_means_up(const char *text);
