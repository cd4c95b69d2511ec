/* There are two passes over the instances. The first has each rendered and adds up the lengths, and
 * the second copies the texts and lets the instances go. */
#include <zkside/join.h>

#include <string.h>

#define INSTANCES_PER_STEP 32

struct Join {
    Index index;
    InstanceText render;
    size_t count, measured, copied;
    Instance **instances; /* with a reference from `copied` on; NULL once it is finished */
    size_t *offsets;      /* one more than there are instances */
    GBytes *text;         /* from the second pass on */
    size_t memory, *total;
};

static void count_memory(Join *join, size_t bytes)
{
    join->memory += bytes;
    if (join->total)
        *join->total += bytes;
}

Join *join_new(Instance *const *instances, size_t count, Index index, InstanceText text,
               size_t *total)
{
    Join *join = g_rc_box_new(Join);
    *join = (Join){
        .index = index,
        .render = text,
        .count = count,
        .instances = g_new(Instance *, count + 1),
        .offsets = g_new(size_t, count + 1),
    };
    join->offsets[0] = 0;
    join->total = total;
    for (size_t i = 0; i < count; i++)
        join->instances[i] = instance_ref(instances[i]);
    count_memory(join, count * (sizeof(Instance *) + sizeof(size_t)));
    return join;
}

void join_stop_counting(Join *join)
{
    *g_steal_pointer(&join->total) -= join->memory;
}

size_t join_memory(const Join *join)
{
    return join->memory;
}

Join *join_ref(Join *join)
{
    return g_rc_box_acquire(join);
}

static void join_clear(void *data)
{
    Join *join = data;
    for (size_t i = join->copied; i < join->count; i++)
        instance_unref(join->instances[i]);
    g_free(join->instances);
    g_free(join->offsets);
    g_clear_pointer(&join->text, g_bytes_unref);
}

void join_unref(Join *join)
{
    g_rc_box_release_full(join, join_clear);
}

static void measure_some(Join *join)
{
    size_t end = MIN(join->measured + INSTANCES_PER_STEP, join->count);
    for (size_t i = join->measured; i < end; i++)
        join->offsets[i + 1] = join->offsets[i] + strlen(join->render(join->instances[i])) + 1;
    join->measured = end;
}

static void copy_some(Join *join)
{
    if (!join->text) {
        size_t length = join->offsets[join->count];
        join->text = g_bytes_new_take(g_malloc(length + 1), length);
        count_memory(join, length);
    }
    char *text = (char *)g_bytes_get_data(join->text, NULL);
    size_t end = MIN(join->copied + INSTANCES_PER_STEP, join->count);
    for (size_t i = join->copied; i < end; i++) {
        *g_stpcpy(text + join->offsets[i], join->render(join->instances[i])) = ',';
        instance_unref(join->instances[i]);
    }
    join->copied = end;
    if (end == join->count)
        g_free(g_steal_pointer(&join->instances));
}

bool join_advance(Join *join)
{
    if (!join->instances)
        return false;
    measure_some(join);
    if (join->measured == join->count)
        copy_some(join);
    return join->instances != NULL;
}

const char *join_index(const Join *join)
{
    return join->index.text;
}

GBytes *join_text(const Join *join, size_t position, size_t *offset)
{
    *offset = join->count > 0 ? join->offsets[position % join->count] : 0;
    return join->text;
}
