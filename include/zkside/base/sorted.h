/* Binary search among pointers to structs, which are sorted with strcmp() by a text that each holds
 * at `key_offset`. */
#pragma once

#include <string.h>

/* The item that has this key, or NULL. `*index` is where it is, or belongs. */
static inline void *sorted_find(void *const *items, unsigned count, size_t key_offset,
                                const char *key, unsigned *index)
{
    unsigned low = 0, high = count;
    while (low < high) {
        *index = low + (high - low) / 2;
        int order = strcmp(key, (const char *)items[*index] + key_offset);
        if (order == 0)
            return items[*index];
        if (order < 0)
            high = *index;
        else
            low = *index + 1;
    }
    *index = low;
    return NULL;
}
