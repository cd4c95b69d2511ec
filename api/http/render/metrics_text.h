/* Writes Prometheus's text format. */
#pragma once

#include <glib.h>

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
/* For a histogram's _bucket, _sum and _count. */
void metrics_part(MetricsText *text, const char *suffix, const char *const *labels, double value);
/* A family of one sample. */
void metrics_single(MetricsText *text, const char *name, const char *type, const char *help,
                    double value);
