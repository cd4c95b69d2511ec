/* A member that this version does not know makes the whole document unreadable. Following half of a
 * rule could send traffic to the wrong place, and writing the document back would lose the rest. */
#include <zkside/service_rules.h>

#include <zkside/base/error.h>
#include <zkside/base/net.h>

#include <math.h>
#include <string.h>

#define MAX_METADATA_PAIRS 16
#define LATEST_TIME INT64_C(253402300799000) /* the end of the year 9999 */

static void disable_rule_free(void *data)
{
    DisableRule *rule = data;
    g_free(rule->id);
    g_free(rule->host);
    g_strfreev(rule->metadata);
    g_free(rule->reason);
    g_free(rule->by);
    g_free(rule);
}

static void mark_free(void *data)
{
    StatusMark *mark = data;
    g_free(mark->id);
    g_free(mark->was);
    g_free(mark);
}

ServiceRules *service_rules_new(void)
{
    ServiceRules *rules = g_new0(ServiceRules, 1);
    rules->disabled = g_ptr_array_new_with_free_func(disable_rule_free);
    rules->marks = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, mark_free);
    return rules;
}

void service_rules_free(ServiceRules *rules)
{
    if (!rules)
        return;
    g_ptr_array_unref(rules->disabled);
    g_hash_table_unref(rules->marks);
    if (rules->split) {
        g_strfreev(rules->split->metadata);
        g_free(rules->split->by);
        g_free(rules->split);
    }
    g_free(rules);
}

void service_rules_add_mark(ServiceRules *rules, const StatusMark *mark)
{
    StatusMark *copy = g_memdup2(mark, sizeof *mark);
    copy->id = g_strdup(mark->id);
    copy->was = g_strdup(mark->was);
    g_hash_table_replace(rules->marks, copy->id, copy);
}

/* Reading. A member that is null counts as absent. */

static const cJSON *member(const cJSON *object, const char *name)
{
    const cJSON *item = json_get(object, name);
    return cJSON_IsNull(item) ? NULL : item;
}

static bool check_members(const cJSON *object, const char *const *known, GError **error)
{
    if (!cJSON_IsObject(object))
        return error_set(error, ERROR_INVALID, "expected a JSON object");
    for (const cJSON *item = object->child; item; item = item->next) {
        if (g_strv_contains(known, item->string))
            continue;
        g_autofree char *name = g_strdup(item->string);
        g_autofree char *list = g_strjoinv(", ", (char **)known);
        if (g_utf8_strlen(name, -1) > 40)
            *g_utf8_offset_to_pointer(name, 40) = '\0';
        return error_set(error, ERROR_INVALID, "unknown member \"%s\"; expected one of %s", name,
                         list);
    }
    return true;
}

static bool is_short_text(const cJSON *item)
{
    return cJSON_IsString(item) && strlen(item->valuestring) <= RULES_MAX_TEXT_BYTES;
}

static bool read_text(const cJSON *object, const char *name, const char *fallback, char **text,
                      GError **error)
{
    const cJSON *item = member(object, name);
    if (item && !is_short_text(item))
        return error_set(error, ERROR_INVALID, "%s: expected a string of at most %d bytes", name,
                         RULES_MAX_TEXT_BYTES);
    *text = g_strdup(item ? item->valuestring : fallback);
    return true;
}

static bool read_time(const cJSON *object, const char *name, int64_t *time, GError **error)
{
    *time = member(object, name) ? json_get_integer(object, name, -1) : 0;
    return (*time >= 0 && *time <= LATEST_TIME) ||
           error_set(error, ERROR_INVALID, "%s: expected milliseconds since the epoch", name);
}

static bool read_metadata(const cJSON *object, char ***metadata, GError **error)
{
    const cJSON *pairs = member(object, "metadata");
    int count = cJSON_IsObject(pairs) ? cJSON_GetArraySize(pairs) : 0;
    if (count < 1 || count > MAX_METADATA_PAIRS)
        return error_set(error, ERROR_INVALID, "metadata: expected an object of 1 to %d strings",
                         MAX_METADATA_PAIRS);
    char **end = *metadata = g_new0(char *, 2 * (size_t)count + 1);
    for (const cJSON *pair = pairs->child; pair; pair = pair->next) {
        if (!is_short_text(pair) || !*pair->string || strlen(pair->string) > RULES_MAX_TEXT_BYTES)
            return error_set(error, ERROR_INVALID,
                             "metadata: expected keys and values that are strings of at most %d "
                             "bytes, and no empty key",
                             RULES_MAX_TEXT_BYTES);
        if (g_str_equal(pair->string, SPRING_STATUS_KEY))
            return error_set(error, ERROR_INVALID,
                             "metadata: a rule cannot choose by " SPRING_STATUS_KEY
                             ", which disabling changes");
        *end++ = g_strdup(pair->string);
        *end++ = g_strdup(pair->valuestring);
    }
    return true;
}

static bool read_endpoint(const cJSON *object, DisableRule *rule, GError **error)
{
    if (!member(object, "endpoint"))
        return true;
    const char *endpoint = json_get_string(object, "endpoint");
    g_autofree char *host = NULL;
    if (endpoint && net_split(endpoint, 0, &host, &rule->port))
        rule->host = instance_read_host(host);
    return rule->host || error_set(error, ERROR_INVALID, "endpoint: expected \"host:port\"");
}

static bool read_disable(const cJSON *json, DisableRule *rule, GError **error)
{
    static const char *const known[] = { "id", "endpoint", "metadata", "reason",
                                         "by", "since",    "until",    NULL };
    if (!check_members(json, known, error) || !read_text(json, "id", NULL, &rule->id, error) ||
        !read_endpoint(json, rule, error) || !read_text(json, "reason", "", &rule->reason, error) ||
        !read_text(json, "by", "", &rule->by, error) ||
        !read_time(json, "since", &rule->since, error) ||
        !read_time(json, "until", &rule->until, error))
        return false;
    if (rule->id && !*rule->id)
        return error_set(error, ERROR_INVALID, "id: got an empty text, expected an instance's id");
    bool names_one = rule->id || rule->host;
    bool has_metadata = member(json, "metadata") != NULL;
    if (names_one == has_metadata)
        return error_set(error, ERROR_INVALID, "expected either metadata, or an id or an endpoint");
    return names_one || read_metadata(json, &rule->metadata, error);
}

static bool read_split(const cJSON *json, SplitRule *rule, GError **error)
{
    static const char *const known[] = { "metadata", "percent", "by", "since", NULL };
    if (!check_members(json, known, error) || !read_metadata(json, &rule->metadata, error) ||
        !read_text(json, "by", "", &rule->by, error) ||
        !read_time(json, "since", &rule->since, error))
        return false;
    const cJSON *percent = member(json, "percent");
    double share = cJSON_IsNumber(percent) ? percent->valuedouble * (SHARE_WHOLE / 100.0) : -1;
    if (share < 0 || share > SHARE_WHOLE || fabs(share - round(share)) > 1e-6)
        return error_set(error, ERROR_INVALID,
                         "percent: expected a number from 0 to 100, with at most two decimals");
    rule->share = (unsigned)lround(share);
    return true;
}

static bool read_mark(const cJSON *json, ServiceRules *rules, GError **error)
{
    static const char *const known[] = { "id", "created_zxid", "version", "was", NULL };
    if (!check_members(json, known, error))
        return false;
    const char *id = json_get_string(json, "id");
    int64_t created_zxid = json_get_integer(json, "created_zxid", -1);
    int64_t version = json_get_integer(json, "version", -1);
    if (!id || strchr(id, '/') || !instance_check_lookup_name(id, NULL) || created_zxid < 0 ||
        version < 0 || version > INT32_MAX)
        return error_set(error, ERROR_INVALID, "expected an id, a created_zxid and a version");
    service_rules_add_mark(rules, &(StatusMark){ (char *)id, created_zxid, (int32_t)version,
                                                 (char *)json_get_string(json, "was") });
    return true;
}

static bool check_document(const cJSON *json, GError **error)
{
    static const char *const known[] = { "version", "disabled", "split", "marks", NULL };
    int64_t version =
        member(json, "version") ? json_get_integer(json, "version", 0) : RULES_FORMAT_VERSION;
    if (version > RULES_FORMAT_VERSION)
        return error_set(error, ERROR_INVALID,
                         "version %" G_GINT64_FORMAT " is from a newer zkside; this one reads %d",
                         version, RULES_FORMAT_VERSION);
    if (version < 1)
        return error_set(error, ERROR_INVALID, "version: expected %d", RULES_FORMAT_VERSION);
    if (!check_members(json, known, error))
        return false;
    const cJSON *disabled = member(json, "disabled"), *marks = member(json, "marks");
    if (disabled && (!cJSON_IsArray(disabled) || cJSON_GetArraySize(disabled) > RULES_MAX_DISABLED))
        return error_set(error, ERROR_INVALID,
                         "disabled: expected a list of at most %d rules; one rule with metadata "
                         "can disable any number of instances",
                         RULES_MAX_DISABLED);
    return !marks || cJSON_IsArray(marks) ||
           error_set(error, ERROR_INVALID, "marks: expected a list");
}

ServiceRules *service_rules_from_json(const cJSON *json, GError **error)
{
    if (!check_document(json, error))
        return NULL;
    g_autoptr(ServiceRules) rules = service_rules_new();
    const cJSON *disabled = member(json, "disabled"), *marks = member(json, "marks"), *item = NULL;
    cJSON_ArrayForEach(item, disabled) {
        DisableRule *rule = g_new0(DisableRule, 1);
        g_ptr_array_add(rules->disabled, rule);
        if (!read_disable(item, rule, error)) {
            g_prefix_error(error, "disabled[%u]: ", rules->disabled->len - 1);
            return NULL;
        }
    }
    cJSON_ArrayForEach(item, marks) {
        if (!read_mark(item, rules, error)) {
            g_prefix_error(error, "marks: ");
            return NULL;
        }
    }
    const cJSON *split = member(json, "split");
    rules->split = split ? g_new0(SplitRule, 1) : NULL;
    if (split && !read_split(split, rules->split, error)) {
        g_prefix_error(error, "split: ");
        return NULL;
    }
    return g_steal_pointer(&rules);
}

ServiceRules *service_rules_parse(const char *text, size_t length, GError **error)
{
    if (length == 0)
        return service_rules_new();
    g_autoptr(cJSON) json = json_parse(text, length, NULL, error);
    return json ? service_rules_from_json(json, error) : NULL;
}

/* Writing */

static void add_metadata(cJSON *json, char *const *metadata)
{
    cJSON *pairs = cJSON_AddObjectToObject(json, "metadata");
    for (char *const *pair = metadata; *pair; pair += 2)
        json_add_string(pairs, pair[0], pair[1]);
}

static cJSON *disable_rule_to_json(const DisableRule *rule)
{
    cJSON *json = cJSON_CreateObject();
    if (rule->id)
        json_add_string(json, "id", rule->id);
    if (rule->host) {
        g_autofree char *endpoint = net_join(rule->host, rule->port);
        json_add_string(json, "endpoint", endpoint);
    }
    if (rule->metadata)
        add_metadata(json, rule->metadata);
    json_add_string(json, "reason", rule->reason);
    json_add_string(json, "by", rule->by);
    json_add_count(json, "since", (uint64_t)rule->since);
    if (rule->until)
        json_add_count(json, "until", (uint64_t)rule->until);
    else
        cJSON_AddNullToObject(json, "until");
    return json;
}

cJSON *service_rules_to_json(const ServiceRules *rules)
{
    cJSON *json = cJSON_CreateObject();
    json_add_count(json, "version", RULES_FORMAT_VERSION);
    cJSON *disabled = cJSON_AddArrayToObject(json, "disabled");
    for (unsigned i = 0; rules && i < rules->disabled->len; i++)
        cJSON_AddItemToArray(disabled, disable_rule_to_json(rules->disabled->pdata[i]));
    if (!rules || !rules->split) {
        cJSON_AddNullToObject(json, "split");
        return json;
    }
    cJSON *split = cJSON_AddObjectToObject(json, "split");
    add_metadata(split, rules->split->metadata);
    cJSON_AddNumberToObject(split, "percent", rules->split->share / (SHARE_WHOLE / 100.0));
    json_add_string(split, "by", rules->split->by);
    json_add_count(split, "since", (uint64_t)rules->split->since);
    return json;
}

char *service_rules_print(const ServiceRules *rules)
{
    g_autoptr(cJSON) json = service_rules_to_json(rules);
    cJSON *marks = cJSON_AddArrayToObject(json, "marks");
    GHashTableIter all;
    g_hash_table_iter_init(&all, rules->marks);
    for (void *value; g_hash_table_iter_next(&all, NULL, &value);) {
        const StatusMark *mark = value;
        cJSON *item = json_append_object(marks);
        json_add_string(item, "id", mark->id);
        json_add_int64(item, "created_zxid", mark->created_zxid);
        json_add_count(item, "version", (uint64_t)mark->version);
        json_add_string(item, "was", mark->was);
    }
    return json_print(json);
}

Index service_rules_index(const ServiceRules *rules)
{
    g_autoptr(cJSON) json = service_rules_to_json(rules);
    g_autofree char *text = json_print(json);
    return index_from_bytes(text, strlen(text));
}

char *disable_rule_describe(const DisableRule *rule)
{
    GString *text = g_string_new("disabled");
    if (*rule->by)
        g_string_append_printf(text, " by %s", rule->by);
    if (rule->until) {
        g_autoptr(GDateTime) time = g_date_time_new_from_unix_utc(rule->until / 1000);
        g_autofree char *until = g_date_time_format_iso8601(time);
        g_string_append_printf(text, " until %s", until);
    }
    if (*rule->reason)
        g_string_append_printf(text, ": %s", rule->reason);
    return g_string_free(text, false);
}

/* What the rules say */

bool service_rules_any(const ServiceRules *rules)
{
    return rules->disabled->len > 0 || rules->split;
}

bool service_rules_is_empty(const ServiceRules *rules)
{
    return !service_rules_any(rules) && g_hash_table_size(rules->marks) == 0;
}

bool service_rules_drop_ended(ServiceRules *rules, int64_t now)
{
    unsigned before = rules->disabled->len;
    for (unsigned i = before; i-- > 0;) {
        const DisableRule *rule = rules->disabled->pdata[i];
        if (rule->until && rule->until <= now)
            g_ptr_array_remove_index(rules->disabled, i);
    }
    return rules->disabled->len < before;
}

int64_t service_rules_next_end(const ServiceRules *rules)
{
    int64_t earliest = 0;
    for (unsigned i = 0; i < rules->disabled->len; i++) {
        const DisableRule *rule = rules->disabled->pdata[i];
        if (rule->until && (!earliest || rule->until < earliest))
            earliest = rule->until;
    }
    return earliest;
}

static bool disables(const DisableRule *rule, const Instance *instance)
{
    if (rule->metadata)
        return instance_has_metadata(instance, (const char *const *)rule->metadata);
    return (rule->host && instance_is_at(instance, rule->host, rule->port)) ||
           g_strcmp0(rule->id, instance->id) == 0;
}

const DisableRule *service_rules_disabling(const ServiceRules *rules, const Instance *instance)
{
    for (unsigned i = 0; rules && i < rules->disabled->len; i++) {
        if (disables(rules->disabled->pdata[i], instance))
            return rules->disabled->pdata[i];
    }
    return NULL;
}

static bool leaves_any(const ServiceRules *rules, Instance *const *instances, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (instance_takes_traffic(instances[i]) && !service_rules_disabling(rules, instances[i]))
            return true;
    }
    return false;
}

bool service_rules_would_empty(const ServiceRules *before, const ServiceRules *after,
                               Instance *const *instances, size_t count)
{
    return leaves_any(before, instances, count) && !leaves_any(after, instances, count);
}
