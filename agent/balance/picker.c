/* Instances of equal weight form a class. Classes take turns by smooth weighted round robin, and
 * within a class a cursor gives exact turns. So a pick costs one step per distinct weight, however
 * many instances there are, and equal weights are plain round robin. */
#include "picker.h"

#include "cursor.h"

#include <zkside/base/text.h>

#include <math.h>
#include <string.h>

typedef struct {
    uint32_t weight;
    size_t start, count; /* in `members` */
    int64_t credit;
    Cursor cursor;
} WeightClass;

static WeightClass *class_at(const GArray *classes, unsigned position)
{
    return &g_array_index(classes, WeightClass, position);
}

static int64_t class_share(const WeightClass *weight_class)
{
    return (int64_t)weight_class->weight * (int64_t)weight_class->count;
}

static void class_clear(void *class)
{
    cursor_clear(&((WeightClass *)class)->cursor);
}

static int compare_weights(const void *a, const void *b, G_GNUC_UNUSED void *data)
{
    return (int)(*(Instance *const *)a)->weight - (int)(*(Instance *const *)b)->weight;
}

static GArray *classes_of(Instance *const *members, size_t count)
{
    GArray *classes = g_array_new(false, false, sizeof(WeightClass));
    g_array_set_clear_func(classes, class_clear);
    for (size_t i = 0; i < count; i++) {
        if (i == 0 || members[i]->weight != members[i - 1]->weight)
            g_array_append_vals(classes, &(WeightClass){ .weight = members[i]->weight, .start = i },
                                1);
        class_at(classes, classes->len - 1)->count++;
    }
    return classes;
}

/* Credit is capped at one round, or a class would pay in a burst for members that have left. */
static void inherit_rotations(GArray *classes, GArray *earlier)
{
    int64_t round = 0;
    for (unsigned i = 0; i < classes->len; i++)
        round += class_share(class_at(classes, i));

    for (unsigned i = 0, j = 0; i < classes->len && j < earlier->len;) {
        WeightClass *class = class_at(classes, i), *old = class_at(earlier, j);
        if (class->weight == old->weight) {
            class->credit = CLAMP(old->credit, -round, round);
            class->cursor = old->cursor;
            old->cursor.last = NULL;
        }
        if (class->weight <= old->weight)
            i++;
        if (old->weight <= class->weight)
            j++;
    }
}

void picker_load(Picker *picker, Instance *const *instances, size_t count)
{
    picker_unload(picker);
    picker->members = g_memdup2(instances, count * sizeof(Instance *));
    for (size_t i = 1; i < count; i++) {
        if (instances[i]->weight != instances[0]->weight) {
            /* A stable sort, so each class stays sorted by id. */
            g_qsort_with_data(picker->members, (int)count, sizeof(Instance *), compare_weights,
                              NULL);
            break;
        }
    }
    picker->count = count;
    g_autoptr(GArray) earlier = picker->classes;
    picker->classes = classes_of(picker->members, count);
    if (earlier)
        inherit_rotations(picker->classes, earlier);
}

void picker_unload(Picker *picker)
{
    g_clear_pointer(&picker->members, g_free);
    g_clear_pointer(&picker->endpoints, g_free);
}

void picker_clear(Picker *picker)
{
    picker_unload(picker);
    g_clear_pointer(&picker->classes, g_array_unref);
}

const Instance *picker_next(Picker *picker)
{
    WeightClass *chosen = class_at(picker->classes, 0);
    int64_t round = 0, most = INT64_MIN;
    for (unsigned i = 0; i < picker->classes->len; i++) {
        WeightClass *class = class_at(picker->classes, i);
        class->credit += class_share(class);
        round += class_share(class);
        if (class->credit >= most) {
            most = class->credit;
            chosen = class;
        }
    }
    chosen->credit -= round;
    Instance *const *members = picker->members + chosen->start;
    return members[cursor_advance(&chosen->cursor, members, chosen->count)];
}

/* Both inputs are already well mixed, so one folded multiplication is enough. Every host must
 * compute the same, in every version. */
static uint64_t draw(uint64_t endpoint, uint64_t key)
{
    uint64_t mixed = (endpoint ^ key) * UINT64_C(0x9e3779b97f4a7c15);
    return (mixed ^ (mixed >> 32)) * UINT64_C(0xd6e8feb86659fd93);
}

/* Rendezvous hashing: each instance draws a number for the key, and the best draw wins, so a change
 * of members moves only the keys that the changed member wins or had won. Endpoints draw, not ids,
 * because a Spring application takes a new id at each start. */
const Instance *picker_for_key(Picker *picker, const char *key)
{
    if (!picker->endpoints) {
        picker->endpoints = g_new(uint64_t, picker->count);
        for (size_t i = 0; i < picker->count; i++)
            picker->endpoints[i] = instance_endpoint_hash(picker->members[i]);
    }
    uint64_t key_hash = text_hash(key, strlen(key), 0);
    size_t winner = 0;
    double best_score = -INFINITY;
    for (unsigned c = 0; c < picker->classes->len; c++) {
        const WeightClass *class = class_at(picker->classes, c);
        size_t leader = class->start;
        uint64_t highest = 0;
        for (size_t i = class->start; i < class->start + class->count; i++) {
            uint64_t drawn = draw(picker->endpoints[i], key_hash);
            if (G_UNLIKELY(drawn > highest)) {
                highest = drawn;
                leader = i;
            }
        }
        /* The logarithm makes a class's chance proportional to its share. */
        double score = log(((double)highest + 1) * 0x1p-64) / class->weight;
        if (score > best_score) {
            best_score = score;
            winner = leader;
        }
    }
    return picker->members[winner];
}
