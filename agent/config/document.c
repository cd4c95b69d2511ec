#include "document.h"

#include <zkside/base/json.h>

static void node_free(void *data)
{
    DocumentNode *node = data;
    g_clear_pointer(&node->items, g_ptr_array_unref);
    g_free(node);
}

Document *document_new(void)
{
    Document *document = g_new(Document, 1);
    document->roots = g_ptr_array_new();
    document->nodes = g_ptr_array_new_with_free_func(node_free);
    document->texts = g_string_chunk_new(4096);
    return document;
}

void document_free(Document *document)
{
    g_ptr_array_unref(document->roots);
    g_ptr_array_unref(document->nodes);
    g_string_chunk_free(document->texts);
    g_free(document);
}

DocumentNode *document_add_node(Document *document, NodeKind kind, unsigned line, const char *text)
{
    DocumentNode *node = g_new(DocumentNode, 1);
    *node = (DocumentNode){ .kind = kind, .line = line };
    if (kind == NODE_LIST || kind == NODE_MAP)
        node->items = g_ptr_array_new();
    else
        node->text = g_string_chunk_insert(document->texts, text);
    g_ptr_array_add(document->nodes, node);
    return node;
}

/* cJSON bounds the depth. */
static DocumentNode *convert(Document *document, const cJSON *item) // NOLINT(misc-no-recursion)
{
    if (cJSON_IsNull(item))
        return document_add_node(document, NODE_NULL, 0, "null");
    if (json_literal(item))
        return document_add_node(document, NODE_TEXT, 0, json_literal(item));

    DocumentNode *node =
        document_add_node(document, cJSON_IsObject(item) ? NODE_MAP : NODE_LIST, 0, NULL);
    for (const cJSON *child = item->child; child; child = child->next) {
        if (node->kind == NODE_MAP)
            g_ptr_array_add(node->items, document_add_node(document, NODE_TEXT, 0, child->string));
        g_ptr_array_add(node->items, convert(document, child));
    }
    return node;
}

Document *document_from_json(const char *text, size_t length, GError **error)
{
    g_autoptr(cJSON) tree = json_parse(text, length, NULL, error);
    if (!tree)
        return NULL;
    json_literals_attach(tree, text, length);
    Document *document = document_new();
    g_ptr_array_add(document->roots, convert(document, tree));
    return document;
}
