#include "cursor.h"

#include <zkside/catalog.h>

size_t cursor_advance(Cursor *cursor, Instance *const *instances, size_t count)
{
    size_t next;
    if (!cursor->last)
        next = g_random_int();
    else if (cursor->position < count && instances[cursor->position] == cursor->last)
        next = cursor->position + 1;
    else
        next = instances_first_after(instances, count, cursor->last->id);
    next %= count;

    cursor_clear(cursor);
    *cursor = (Cursor){ instance_ref(instances[next]), next };
    return next;
}

void cursor_clear(Cursor *cursor)
{
    g_clear_pointer(&cursor->last, instance_unref);
}
