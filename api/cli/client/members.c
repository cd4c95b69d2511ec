#include "members.h"

#include <zkside/base/net.h>

const char *answer_text(const cJSON *object, const char *name)
{
    return json_get_string(object, name) ?: "";
}

char *answer_list(const cJSON *object, const char *name)
{
    GString *text = g_string_new(NULL);
    const cJSON *item = NULL;
    cJSON_ArrayForEach(item, json_get(object, name))
        g_string_append_printf(text, "%s%s", text->len ? ", " : "", json_literal(item) ?: "");
    return g_string_free(text, false);
}

char *answer_time(const cJSON *object, const char *name)
{
    int64_t at = json_get_integer(object, name, 0);
    g_autoptr(GDateTime) time = at ? g_date_time_new_from_unix_local(at / 1000) : NULL;
    return time ? g_date_time_format(time, "%F %T") : g_strdup("");
}

char *answer_metadata(const cJSON *object)
{
    GString *text = g_string_new(NULL);
    const cJSON *pair = NULL;
    cJSON_ArrayForEach(pair, json_get(object, "metadata"))
        if (pair->string && cJSON_IsString(pair))
            g_string_append_printf(text, "%s%s=%s", text->len ? " " : "", pair->string,
                                   pair->valuestring);
    return g_string_free(text, false);
}

char *answer_endpoint(const cJSON *object)
{
    return net_join(answer_text(object, "host"), (uint16_t)json_get_integer(object, "port", 0));
}
