#include "metadata.h"

#include <string.h>
#include <zkside/base/text.h>

static GHashTable *in_use;

static unsigned hash_metadata(const void *metadata)
{
    return (unsigned)((const Metadata *)metadata)->hash;
}

static gboolean same_metadata(const void *left, const void *right)
{
    const Metadata *a = left, *b = right;
    return a->length == b->length && memcmp(a->text, b->text, a->length) == 0;
}

static Metadata *metadata_new(const char *const *pairs)
{
    size_t length = 0;
    for (const char *const *text = pairs; text && *text; text++)
        length += strlen(*text) + 1;
    Metadata *metadata = g_malloc0(sizeof(Metadata) + length);
    char *end = metadata->text;
    for (const char *const *text = pairs; text && *text; text++)
        end = g_stpcpy(end, *text) + 1;
    metadata->length = (uint32_t)length;
    metadata->hash = text_hash(metadata->text, length, 0);
    return metadata;
}

Metadata *metadata_obtain(const char *const *pairs)
{
    if (!in_use)
        in_use = g_hash_table_new_full(hash_metadata, same_metadata, g_free, NULL);
    g_autofree Metadata *wanted = metadata_new(pairs);
    Metadata *metadata = g_hash_table_lookup(in_use, wanted);
    if (!metadata) {
        metadata = g_steal_pointer(&wanted);
        g_hash_table_add(in_use, metadata);
    }
    metadata->users++;
    return metadata;
}

void metadata_release(Metadata *metadata)
{
    if (--metadata->users == 0)
        g_hash_table_remove(in_use, metadata);
}
