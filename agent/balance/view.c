#include "view.h"

#include <string.h>

View *view_new(const char *key, size_t *pool_bytes)
{
    View *view = g_new0(View, 1);
    view->key = g_strdup(key);
    view->age_link.data = view;
    view->pool_bytes = pool_bytes;
    return view;
}

void view_free(View *view)
{
    view_unload(view);
    cursor_clear(&view->list_cursor);
    picker_clear(&view->picker);
    g_free(view->key);
    g_free(view);
}

static void count_bytes(View *view, size_t bytes)
{
    view->bytes += bytes;
    *view->pool_bytes += bytes;
}

void view_load(View *view, const Service *service, const Query *query, Avoided avoided,
               const void *data)
{
    view_unload(view);
    Selection *selection = &view->selection;
    Instance **kept = g_new(Instance *, service->count);
    selection->count = filter_apply(service, query, avoided, data, kept, &selection->why_empty);
    selection->instances = kept = g_renew(Instance *, kept, selection->count);
    count_bytes(view, selection->count * sizeof(Instance *));

    uint64_t sum = 0;
    for (size_t i = 0; i < selection->count; i++)
        sum += kept[i]->content_hash;
    selection->index = index_from_hash(sum);
    view->service_version = service->version;
    view->loaded = true;
}

void view_unload(View *view)
{
    g_free((void *)view->selection.instances);
    view->selection = (Selection){ 0 };
    picker_unload(&view->picker);
    g_clear_pointer(&view->joined, g_bytes_unref);
    g_clear_pointer(&view->offsets, g_free);
    *view->pool_bytes -= view->bytes;
    view->bytes = 0;
    view->loaded = false;
}

size_t selection_rotate(Selection *selection)
{
    View *view = (View *)selection;
    if (selection->count == 0)
        return 0;
    return cursor_advance(&view->list_cursor, selection->instances, selection->count);
}

const Instance *selection_pick(Selection *selection, const char *key)
{
    View *view = (View *)selection;
    if (selection->count == 0)
        return NULL;
    if (!view->picker.members) {
        picker_load(&view->picker, selection->instances, selection->count);
        count_bytes(view, selection->count * (sizeof(Instance *) + sizeof(uint64_t)));
    }
    return key ? picker_for_key(&view->picker, key) : picker_next(&view->picker);
}

static void join(View *view, InstanceText text)
{
    const Selection *selection = &view->selection;
    size_t *offsets = view->offsets = g_new(size_t, selection->count + 1);
    offsets[0] = 0;
    for (size_t i = 0; i < selection->count; i++)
        offsets[i + 1] = offsets[i] + strlen(text(selection->instances[i])) + 1;

    size_t length = offsets[selection->count];
    char *joined = g_malloc(length + 1);
    for (size_t i = 0; i < selection->count; i++)
        *g_stpcpy(joined + offsets[i], text(selection->instances[i])) = ',';
    view->joined = g_bytes_new_take(joined, length);
    count_bytes(view, length + selection->count * sizeof *offsets);
}

GBytes *selection_join(Selection *selection, InstanceText text, size_t position, size_t *offset)
{
    View *view = (View *)selection;
    if (!view->joined)
        join(view, text);
    *offset = view->offsets[position];
    return view->joined;
}
