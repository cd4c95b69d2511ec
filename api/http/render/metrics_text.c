#include "metrics_text.h"

void metrics_family(MetricsText *text, const char *name, const char *type, const char *help)
{
    text->family = name;
    g_string_append_printf(text->out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void append_label_value(GString *out, const char *value)
{
    g_autofree char *valid = g_utf8_make_valid(value, -1);
    for (const char *letter = valid; *letter; letter++) {
        if (*letter == '\\' || *letter == '"' || *letter == '\n')
            g_string_append_c(out, '\\');
        g_string_append_c(out, *letter == '\n' ? 'n' : *letter);
    }
}

static void metrics_part(MetricsText *text, const char *suffix, const char *const *labels,
                         double value)
{
    GString *out = text->out;
    g_string_append(out, text->family);
    g_string_append(out, suffix);
    for (const char *const *label = labels; label && *label; label += 2) {
        g_string_append_c(out, label == labels ? '{' : ',');
        g_string_append(out, label[0]);
        g_string_append(out, "=\"");
        append_label_value(out, label[1]);
        g_string_append(out, label[2] ? "\"" : "\"}");
    }
    char number[G_ASCII_DTOSTR_BUF_SIZE];
    g_string_append_c(out, ' ');
    g_string_append(out, g_ascii_formatd(number, sizeof number, "%.15g", value));
    g_string_append_c(out, '\n');
}

void metrics_sample(MetricsText *text, const char *const *labels, double value)
{
    metrics_part(text, "", labels, value);
}

void metrics_single(MetricsText *text, const char *name, const char *type, const char *help,
                    double value)
{
    metrics_family(text, name, type, help);
    metrics_sample(text, NULL, value);
}

void metrics_histogram(MetricsText *text, const char *const *labels, const Histogram *histogram)
{
    uint64_t total = 0, within = 0;
    for (size_t i = 0; i <= histogram->bound_count; i++)
        total += histogram->buckets[i];
    if (total == 0)
        return;

    char bound[G_ASCII_DTOSTR_BUF_SIZE];
    size_t count = labels ? g_strv_length((char **)labels) : 0;
    g_autofree const char **bounded = g_new0(const char *, count + 3);
    for (size_t i = 0; i < count; i++)
        bounded[i] = labels[i];
    bounded[count] = "le";
    for (size_t i = 0; i <= histogram->bound_count; i++) {
        bounded[count + 1] =
            i < histogram->bound_count
                ? g_ascii_formatd(bound, sizeof bound, "%g", (double)histogram->bounds_us[i] / 1e6)
                : "+Inf";
        within += histogram->buckets[i];
        metrics_part(text, "_bucket", bounded, (double)within);
    }
    metrics_part(text, "_sum", labels, histogram->sum_seconds);
    metrics_part(text, "_count", labels, (double)total);
}
