#include <zkside/base/duration.h>

#include <inttypes.h>
#include <math.h>
#include <string.h>

#define LONGEST DAYS(3650)

static const struct {
    const char *suffix;
    int64_t length;
} units[] = {
    { "d", DAYS(1) }, { "h", MINUTES(60) }, { "m", MINUTES(1) }, { "s", SECONDS(1) }, { "ms", 1 },
};

/* Reads one number and its unit, and moves past them. */
static bool parse_term(const char **text, double *length)
{
    const char *number_end = *text + strspn(*text, "0123456789.");
    g_autofree char *number = g_strndup(*text, (size_t)(number_end - *text));
    char *rest;
    double count = g_ascii_strtod(number, &rest);
    if (rest == number || *rest)
        return false;

    const char *unit = number_end + strspn(number_end, " ");
    size_t unit_length = strcspn(unit, "0123456789. ");
    for (size_t i = 0; i < G_N_ELEMENTS(units); i++) {
        if (strlen(units[i].suffix) == unit_length &&
            g_ascii_strncasecmp(unit, units[i].suffix, unit_length) == 0) {
            *length = count * (double)units[i].length;
            *text = unit + unit_length + strspn(unit + unit_length, " ");
            return true;
        }
    }
    return false;
}

bool duration_parse(const char *text, int64_t *duration)
{
    double total = 0;
    if (strcmp(text, "0") != 0) {
        do {
            double length;
            if (!parse_term(&text, &length))
                return false;
            total += length;
        } while (*text);
    }
    if (total > (double)LONGEST)
        return false;
    *duration = llround(total);
    return true;
}

char *duration_format(int64_t duration)
{
    if (duration == 0)
        return g_strdup("0s");
    size_t i = 0;
    while (duration % units[i].length != 0)
        i++;
    return g_strdup_printf("%" PRId64 "%s", duration / units[i].length, units[i].suffix);
}

char *duration_format_age(int64_t age)
{
    size_t i = 0;
    while (units[i].length > SECONDS(1) && age < 2 * units[i].length)
        i++;
    return duration_format(age - age % units[i].length);
}

int64_t duration_backoff(int64_t first, int64_t longest, unsigned attempt, double random)
{
    double delay = fmin(ldexp((double)first, (int)MIN(attempt, 62)), (double)longest);
    return llround(delay * (1 + random) / 2);
}
