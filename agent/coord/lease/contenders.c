#include "contenders.h"

#include <stdlib.h>
#include <zkside/base/error.h>

#define SEQUENCE_DIGITS 10
#define UUID_DIGITS 32

static const ContenderKind kinds[] = {
    [RECIPE_EXCLUSIVE] = { "lock-", FAMILY_MUTEX, "exclusive",
                           .title = "an exclusive lock or a LeaderSelector" },
    [RECIPE_READ] = { "__READ__", FAMILY_READ_WRITE, "read", "a read-write lock", .shared = true },
    [RECIPE_WRITE] = { "__WRIT__", FAMILY_READ_WRITE, "write", .title = "a read-write lock" },
    [RECIPE_LATCH] = { "latch-", FAMILY_LATCH, "exclusive", .title = "a LeaderLatch" },
    { "__lock__", FAMILY_MUTEX, "exclusive", "kazoo's Lock", .kazoo = true },
    { "__rlock__", FAMILY_MUTEX, "read", "kazoo's ReadLock", .shared = true, .kazoo = true },
};

const ContenderKind *contender_kind_for(Recipe recipe)
{
    g_assert(recipe != RECIPE_CLAIM);
    /* A LeaderSelector is a mutex whose nodes hold the candidates' ids. */
    return &kinds[recipe == RECIPE_SELECTOR ? RECIPE_EXCLUSIVE : recipe];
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

/* Whether the first `length` bytes of `name` end with the kind's marker. */
static bool has_marker(const char *name, size_t length, const ContenderKind *kind)
{
    size_t marker = strlen(kind->marker);
    return length >= marker && memcmp(name + length - marker, kind->marker, marker) == 0;
}

static bool contender_parse(const char *name, Contender *contender, GError **error)
{
    *contender = (Contender){ .name = name };
    size_t length = strlen(name), number_at = length - SEQUENCE_DIGITS;
    bool numbered =
        length > SEQUENCE_DIGITS && sequence_parse(name + number_at, &contender->sequence);
    for (size_t i = 0; numbered && i < G_N_ELEMENTS(kinds); i++) {
        contender->kind = &kinds[i];
        bool positive = has_marker(name, number_at, &kinds[i]);
        if (!positive &&
            !(name[number_at - 1] == '-' && has_marker(name, number_at - 1, &kinds[i])))
            continue;
        /* From here on ZooKeeper repeats numbers, and Java grants a lock to several at once. */
        if (!positive || contender->sequence == INT32_MAX)
            return error_set(error, ERROR_CONFLICT,
                             "its sequence numbers have run out; delete it while it is not in use");
        return true;
    }
    return error_set(error, ERROR_CONFLICT,
                     "its child \"%s\" is no lock or election node; use a path of its own", name);
}

const ContenderKind *contender_kind_of(const char *name)
{
    Contender contender;
    return contender_parse(name, &contender, NULL) ? contender.kind : NULL;
}

static int contender_compare(const void *left, const void *right)
{
    const Contender *a = left, *b = right;
    if (a->sequence != b->sequence)
        return a->sequence < b->sequence ? -1 : 1;
    /* A Java writer that also takes the read lock gives that node its own number. */
    if (a->kind->shared != b->kind->shared)
        return a->kind->shared ? 1 : -1;
    return strcmp(a->name, b->name);
}

Contenders *contenders_new(const char *const *names, size_t count, GError **error)
{
    g_autoptr(Contenders) contenders = g_new0(Contenders, 1);
    contenders->all = g_new(Contender, count + 1);
    for (size_t i = 0; i < count; i++) {
        Contender *contender = &contenders->all[i];
        if (!contender_parse(names[i], contender, error) ||
            !contenders_admit(contenders, contender->kind, error))
            return NULL;
        contenders->count++;
    }
    qsort(contenders->all, count, sizeof(Contender), contender_compare);

    const Contender *unshared = NULL;
    for (size_t i = 0; i < count; i++) {
        contenders->all[i].previous_unshared = unshared;
        if (!contenders->all[i].kind->shared)
            unshared = &contenders->all[i];
    }
    return g_steal_pointer(&contenders);
}

void contenders_free(Contenders *contenders)
{
    g_free(contenders->all);
    g_free(contenders);
}

bool contenders_admit(const Contenders *contenders, const ContenderKind *kind, GError **error)
{
    if (contenders->count == 0 || contenders->all[0].kind->family == kind->family)
        return true;
    return error_set(error, ERROR_CONFLICT,
                     "it is in use as %s, which %s would not exclude; use the same recipe or "
                     "another path",
                     contenders->all[0].kind->title, kind->title);
}

/* Curator puts "_c_", a UUID and a dash before the marker. Its oldest versions put nothing. kazoo
 * puts a UUID's digits. */
static bool is_well_named(const Contender *contender)
{
    const char *name = contender->name;
    const char *marker = g_strrstr(name, contender->kind->marker);
    if (contender->kind->kazoo)
        return marker == name + UUID_DIGITS && strspn(name, "0123456789abcdef") == UUID_DIGITS;
    return marker == name || (g_str_has_prefix(name, "_c_") && marker[-1] == '-');
}

bool contenders_are_well_named(const Contenders *contenders)
{
    for (size_t i = 0; i < contenders->count; i++)
        if (!is_well_named(&contenders->all[i]))
            return false;
    return true;
}

bool contenders_are_election(const Contenders *contenders)
{
    for (size_t i = 0; i < contenders->count; i++) {
        const Contender *contender = &contenders->all[i];
        if (contender->kind->family == FAMILY_READ_WRITE || contender->kind->kazoo ||
            !is_well_named(contender))
            return false;
    }
    return true;
}

Contender *contenders_find(const Contenders *contenders, const char *name)
{
    Contender key;
    if (!contender_parse(name, &key, NULL))
        return NULL;
    return bsearch(&key, contenders->all, contenders->count, sizeof key, contender_compare);
}

void contenders_mark_gone(Contenders *contenders, const char *name)
{
    Contender *contender = contenders_find(contenders, name);
    if (contender)
        contender->gone = true;
    while (contenders->front < contenders->count && contenders->all[contenders->front].gone)
        contenders->front++;
}

const Contender *contenders_blocker(const Contenders *contenders, const Contender *contender)
{
    const Contender *front = &contenders->all[contenders->front];
    for (const Contender *earlier = contender; earlier > front;) {
        earlier = contender->kind->shared ? earlier->previous_unshared : earlier - 1;
        if (!earlier || !earlier->gone)
            return earlier;
    }
    return NULL;
}
