/* The `filter` parameter: Consul's expressions, such as `Service.Meta.version == 2`. */
#pragma once

#include "documents.h"

typedef struct Expression Expression;

/* For the documents that `write` writes. Fails on bad syntax, and on a field that they lack. With
 * `text` NULL or empty, everything matches. */
Expression *expression_new(const char *text, DocumentWriter write, GError **error);
void expression_free(Expression *expression);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Expression, expression_free)

bool expression_is_empty(const Expression *expression);
/* `document` must be from documents.c. */
bool expression_matches(Expression *expression, const char *document);
