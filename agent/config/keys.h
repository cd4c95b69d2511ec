/* Tables of keys. A row says how a key is read and which member of a struct it fills; look-up,
 * hints, defaults, comparing and freeing all come from the same rows. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "value.h"

typedef enum {
    STORAGE_NONE, /* the table's owner looks after it */
    STORAGE_PLAIN,
    STORAGE_STRING,
    STORAGE_STRINGS
} Storage;

typedef struct Key Key;
/* `slot` is the key's member. A text that is empty leaves it as it is, unless a reader says
 * otherwise, so that ${VAR:-} can stand for a key that is left out. */
typedef bool (*KeyReader)(const Value *value, const Key *key, void *slot, GError **error);

struct Key {
    const char *name; /* with dots between levels; NULL ends a table */
    KeyReader read;   /* NULL: the table's owner reads it */
    size_t offset, size;
    Storage storage;
    const char *fallback; /* the default, as it would be typed */
    int64_t min, max;
    const char *const *choices; /* in the order of the enumeration */
    unsigned flags;             /* the table's own */
};

// clang-format off
#define KEY_MEMBER(Type, member)                                                                   \
    .offset = offsetof(Type, member), .size = sizeof(((Type *)0)->member),                         \
    .storage = _Generic(((Type *)0)->member,                                                       \
                        char *: STORAGE_STRING, char **: STORAGE_STRINGS, default: STORAGE_PLAIN)
// clang-format on

/* Sorts the members of `map` into `found`, one place for each key, refusing unknown and repeated
 * ones. Members whose names start with "x-" are there to hold anchors, and are passed over. */
bool keys_match(const Key *keys, const Value *map, Value *found, GError **error);
/* Fills the key's member of `object` with its default, and then from `value` if that is set. */
bool key_read(const Key *key, const Value *value, void *object, GError **error);
/* Likewise each key, from what keys_match() has found. */
bool keys_read(const Key *keys, const Value *found, void *object, GError **error);

bool key_equal(const Key *key, const void *a, const void *b);
void key_copy(const Key *key, void *to, const void *from);
bool keys_equal(const Key *keys, const void *a, const void *b);
void keys_clear(const Key *keys, void *object);
