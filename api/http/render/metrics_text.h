/* Writes Prometheus's text format. */
#pragma once

#include <glib.h>
#include <stdint.h>

#define MEDIA_METRICS "text/plain; version=0.0.4; charset=utf-8"

typedef struct {
    GString *out;
    const char *family; /* the one being written */
} MetricsText;

/* Name, value, name, value. Values may hold any text. */
#define LABELS(...) ((const char *const[]){ __VA_ARGS__, NULL })

/* Starts a family; all of its samples must follow before the next. */
void metrics_family(MetricsText *text, const char *name, const char *type, const char *help);
/* `labels` may be NULL. */
void metrics_sample(MetricsText *text, const char *const *labels, double value);

typedef struct {
    const int64_t *bounds_us;
    size_t bound_count;
    const uint64_t *buckets; /* one more than there are bounds, each with its own count alone */
    double sum_seconds;
} Histogram;

/* Writes nothing for a histogram that is empty. */
void metrics_histogram(MetricsText *text, const char *const *labels, const Histogram *histogram);
/* A family of one sample. */
void metrics_single(MetricsText *text, const char *name, const char *type, const char *help,
                    double value);
