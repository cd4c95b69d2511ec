/* A node together with the way to it, which is all that an error needs to say where it is. */
#pragma once

#include <zkside/base/error.h>

#include "source.h"

typedef struct Value Value;
struct Value {
    Source *source;
    const DocumentNode *node; /* NULL for a key that was not given */
    const Value *parent;      /* must outlive this one */
    const char *key;          /* NULL for a list's item or a root */
    unsigned index;           /* of an item */
    unsigned line;
};

Value value_root(Source *source, unsigned position);
/* The number of a list's items or a map's members; 0 for anything else. */
unsigned value_count(const Value *value);
/* An item or a member. */
Value value_child(const Value *value, unsigned position);
bool value_is(const Value *value, NodeKind kind);
/* Given, and not null. */
bool value_is_set(const Value *value);

/* A scalar after expansion, living as long as the source. `expected` is for the error. */
const char *value_text(const Value *value, const char *expected, GError **error);

/* Calls `visit` for each part of a comma-separated text, or of each such text in a list. */
typedef bool (*PartVisitor)(const Value *value, const char *part, void *data, GError **error);
bool value_each_part(const Value *value, const char *expected, PartVisitor visit, void *data,
                     GError **error);

/* "file:line", or less where that is unknown. The caller frees it. */
char *value_origin(const Value *value);

/* These all return false, with an error that starts "file:line: key: ". */
bool value_fail(const Value *value, GError **error, const char *format, ...) G_GNUC_PRINTF(3, 4);
/* 'got "5x", expected ...'. It shows the text as typed, so never the value of a ${VAR}. */
bool value_expected(const Value *value, GError **error, const char *format, ...)
    G_GNUC_PRINTF(3, 4);
/* 'got text, expected ...': for what may be a secret. */
bool value_expected_quietly(const Value *value, GError **error, const char *expected);
/* 'got "a b", but ...', with the message of `rule`. */
bool value_breaks(const Value *value, GError **error, const GError *rule);
