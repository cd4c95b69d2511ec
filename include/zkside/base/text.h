/* Text that comes from users or the registry. */
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

/* A copy that is safe on one line of a log or terminal: control characters, invisible formatting
 * and invalid UTF-8 become escapes such as \n and \x1b. The caller frees it. */
char *text_printable(const char *text);

/* "s", or "" for a count of 1. */
const char *text_plural(int64_t count);
/* For qsort() and g_ptr_array_sort(), whose arguments point at the strings' pointers. */
int text_compare_elements(const void *a, const void *b);
/* A tree whose keys are texts, in the order of strcmp(). Either function may be NULL. */
GTree *text_tree_new(GDestroyNotify free_key, GDestroyNotify free_value);
/* Frees `*slot` and puts `text` there. Takes `text`, which may be NULL. */
void text_replace(char **slot, char *text);

/* The candidate that `word` is most likely a misspelling of, or NULL. The list ends with NULL. */
const char *text_closest(const char *word, const char *const *candidates);
/* Whether two words are within a slip of the keyboard, letter case aside. */
bool text_is_similar(const char *a, const char *b);

/* The same on every host and in every version: sticky picks and list indexes depend on that. */
uint64_t text_hash(const void *bytes, size_t length, uint64_t seed);

/* A hash as the opaque `index` of a reply. */
typedef struct {
    char text[17];
} Index;
Index index_from_hash(uint64_t hash);
Index index_from_bytes(const void *bytes, size_t length);
