#include "lineup.h"

#include <stdlib.h>
#include <zkside/base/error.h>

#define SEQUENCE_DIGITS 10

static const Rule rules[] = {
    [RECIPE_EXCLUSIVE] = { "lock-", FAMILY_MUTEX, false, "an exclusive lock or a LeaderSelector" },
    [RECIPE_READ] = { "__READ__", FAMILY_READ_WRITE, true, "a read-write lock" },
    [RECIPE_WRITE] = { "__WRIT__", FAMILY_READ_WRITE, false, "a read-write lock" },
    [RECIPE_LATCH] = { "latch-", FAMILY_LATCH, false, "a LeaderLatch" },
};

const Rule *rule_for(Recipe recipe)
{
    g_assert(recipe != RECIPE_CLAIM);
    /* A LeaderSelector is a mutex whose nodes hold the candidates' ids. */
    return &rules[recipe == RECIPE_SELECTOR ? RECIPE_EXCLUSIVE : recipe];
}

bool sequence_parse(const char *text, int32_t *sequence)
{
    int64_t number = 0;
    for (int i = 0; i < SEQUENCE_DIGITS; i++) {
        if (!g_ascii_isdigit(text[i]))
            return false;
        number = number * 10 + (text[i] - '0');
    }
    if (text[SEQUENCE_DIGITS] || number > INT32_MAX)
        return false;
    *sequence = (int32_t)number;
    return true;
}

static bool place_parse(const char *name, Place *place, GError **error)
{
    for (size_t i = 0; i < G_N_ELEMENTS(rules); i++) {
        const char *marker = g_strrstr(name, rules[i].marker);
        if (!marker)
            continue;
        const char *number = marker + strlen(rules[i].marker);
        *place = (Place){ .name = name, .rule = &rules[i] };
        bool negative = *number == '-';
        if (!sequence_parse(number + negative, &place->sequence))
            continue;
        /* From here on ZooKeeper repeats numbers, and Java grants a lock to several at once. */
        if (negative || place->sequence == INT32_MAX)
            return error_set(error, ERROR_CONFLICT,
                             "its sequence numbers have run out; delete it while it is not in use");
        return true;
    }
    return error_set(error, ERROR_CONFLICT,
                     "its child \"%s\" is no lock or election node; use a path of its own", name);
}

static int place_compare(const void *left, const void *right)
{
    const Place *a = left, *b = right;
    if (a->sequence != b->sequence)
        return a->sequence < b->sequence ? -1 : 1;
    /* A Java writer that also takes the read lock gives that node its own number. */
    if (a->rule->shared != b->rule->shared)
        return a->rule->shared ? 1 : -1;
    return strcmp(a->name, b->name);
}

Lineup *lineup_new(const char *const *names, size_t count, GError **error)
{
    g_autoptr(Lineup) lineup = g_new0(Lineup, 1);
    lineup->places = g_new(Place, count + 1);
    for (size_t i = 0; i < count; i++) {
        Place *place = &lineup->places[i];
        if (!place_parse(names[i], place, error) || !lineup_admits(lineup, place->rule, error))
            return NULL;
        lineup->count++;
    }
    qsort(lineup->places, count, sizeof(Place), place_compare);

    const Place *previous = NULL, *previous_sole = NULL;
    for (size_t i = 0; i < count; i++) {
        Place *place = &lineup->places[i];
        place->blocker = place->rule->shared ? previous_sole : previous;
        previous = place;
        if (!place->rule->shared)
            previous_sole = place;
    }
    return g_steal_pointer(&lineup);
}

void lineup_free(Lineup *lineup)
{
    g_free(lineup->places);
    g_free(lineup);
}

bool lineup_admits(const Lineup *lineup, const Rule *rule, GError **error)
{
    if (lineup->count == 0 || lineup->places[0].rule->family == rule->family)
        return true;
    return error_set(error, ERROR_CONFLICT,
                     "it is in use as %s, which %s would not exclude; use the same recipe or "
                     "another path",
                     lineup->places[0].rule->title, rule->title);
}

const Place *lineup_find(const Lineup *lineup, const char *name)
{
    Place key;
    if (!place_parse(name, &key, NULL))
        return NULL;
    return bsearch(&key, lineup->places, lineup->count, sizeof(Place), place_compare);
}
