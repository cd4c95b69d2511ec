#include "spec_edit.h"

#include <string.h>

ServiceSpec *spec_patch_metadata(const ServiceSpec *spec, const cJSON *patch, GError **error)
{
    g_autoptr(cJSON) service = service_spec_to_json(spec);
    cJSON *metadata = cJSON_CreateObject();
    g_autoptr(GHashTable) patched = g_hash_table_new(g_str_hash, g_str_equal);
    cJSON *member = NULL;
    cJSON_ArrayForEach(member, patch)
        g_hash_table_insert(patched, member->string, member);

    for (char **pair = spec->metadata; *pair && !cJSON_IsNull(patch); pair += 2) {
        const cJSON *change = g_hash_table_lookup(patched, pair[0]);
        /* A key keeps its place, so that repeating a patch writes nothing. */
        if (!change || json_literal(change)) {
            json_add_string(metadata, pair[0], change ? json_literal(change) : pair[1]);
            g_hash_table_remove(patched, pair[0]);
        }
    }
    cJSON_ArrayForEach(member, patch) {
        if (cJSON_IsNull(member) || g_hash_table_lookup(patched, member->string) != member)
            continue;
        /* What is no scalar is left for the reader below to refuse. */
        const char *text = json_literal(member);
        cJSON_AddItemToObject(metadata, member->string,
                              text ? cJSON_CreateString(text) : cJSON_Duplicate(member, true));
    }
    cJSON_ReplaceItemInObjectCaseSensitive(service, "metadata", metadata);
    g_autofree char *text = json_print(service);
    return service_spec_from_json(spec->key, text, strlen(text), error);
}

static unsigned count_checks(const ServiceSpec *spec, CheckKind kind)
{
    unsigned count = 0;
    for (unsigned i = 0; i < spec->checks->len; i++) {
        const CheckSpec *check = spec->checks->pdata[i];
        if (check->kind == kind)
            count++;
    }
    return count;
}

char **spec_list_dropped(const ServiceSpec *old, const ServiceSpec *spec)
{
    GPtrArray *dropped = g_ptr_array_new();
    g_autoptr(GHashTable) kept = g_hash_table_new(g_str_hash, g_str_equal);
    for (char **pair = spec->metadata; *pair; pair += 2)
        g_hash_table_add(kept, pair[0]);
    for (char **pair = old->metadata; *pair; pair += 2) {
        if (!g_hash_table_contains(kept, pair[0]))
            g_ptr_array_add(dropped, g_strdup_printf("metadata %s=%s", pair[0], pair[1]));
    }

    /* The implicit check is meant to give way to real ones. */
    bool was_implicit =
        old->checks->len == 1 && ((const CheckSpec *)old->checks->pdata[0])->implicit;
    for (CheckKind kind = 0; kind < CHECK_KIND_COUNT && !was_implicit; kind++) {
        for (unsigned i = count_checks(spec, kind); i < count_checks(old, kind); i++)
            g_ptr_array_add(dropped, g_strdup_printf("%s check", check_kind_name(kind)));
    }
    if (old->address && !spec->address)
        g_ptr_array_add(dropped, g_strdup_printf("address %s", old->address));
    if (old->secure && !spec->secure)
        g_ptr_array_add(dropped, g_strdup("secure"));
    if (old->shared && !spec->shared)
        g_ptr_array_add(dropped, g_strdup("shared"));
    if (old->deregister_after && !spec->deregister_after)
        g_ptr_array_add(dropped, g_strdup("deregister_after"));
    g_ptr_array_add(dropped, NULL);
    return (char **)g_ptr_array_free(dropped, false);
}
