/* YAML or JSON text as one kind of tree, in which every scalar is still the text that was typed. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef enum {
    NODE_NULL,
    NODE_TEXT,
    NODE_LIST,
    NODE_MAP
} NodeKind;

/* An alias is the very node that it names, so a node may have several parents. */
typedef struct {
    NodeKind kind;
    unsigned line;    /* from 1; 0 if unknown */
    const char *text; /* of a scalar: UTF-8 with no NUL */
    GPtrArray *items; /* of a list; for a map key, value, key, value, with merges applied */
    size_t cost;      /* roughly its bytes, were all aliases written out */
} DocumentNode;

typedef struct {
    GPtrArray *roots; /* DocumentNode: one for each part between "---" lines that is not empty */
    GPtrArray *nodes; /* owns them all */
    GStringChunk *texts;
} Document;

#define DOCUMENT_SYNTAX_ERROR "not valid YAML"

/* Errors start with `name` and the line; bad syntax is called DOCUMENT_SYNTAX_ERROR. */
Document *document_from_yaml(const char *name, const char *text, size_t length, GError **error);
Document *document_from_json(const char *text, size_t length, GError **error);
void document_free(Document *document);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Document, document_free)

/* For the two builders. */
Document *document_new(void);
DocumentNode *document_add_node(Document *document, NodeKind kind, unsigned line, const char *text);
