#include "host_services.h"

#include <zkside/api_limits.h>
#include <zkside/base/duration.h>
#include <zkside/base/loop.h>

#include <inttypes.h>

#define PROGRESS_MS 1000

struct ServiceReport {
    cJSON *json; /* NULL for people */
};

static bool check_unambiguous(char **keys, const char *word, unsigned flags, GError **error)
{
    if (flags & SELECT_ALL || g_strv_length(keys) <= 1)
        return true;
    g_autofree char *list = g_strjoinv(", ", keys);
    return error_set(
        error, ERROR_INVALID, "this host has %u instances of %s: %s. Name one of those keys%s.",
        g_strv_length(keys), word, list, flags & SELECT_OFFER_ALL ? ", or add --all" : "");
}

static char **matching_keys(const cJSON *entries, const char *word, unsigned flags)
{
    g_autoptr(GStrvBuilder) keys = g_strv_builder_new();
    const cJSON *entry = NULL;
    cJSON_ArrayForEach(entry, entries) {
        const char *key = answer_text(entry, "key");
        bool is_key = g_strcmp0(key, word) == 0;
        if (is_key && !(flags & SELECT_ALL))
            return g_strdupv((char *[]){ (char *)key, NULL });
        if (!word || is_key || g_str_equal(answer_text(entry, "name"), word))
            g_strv_builder_add(keys, key);
    }
    return g_strv_builder_end(keys);
}

/* The agent's answer, with any unused drains among its services. */
static Answer *list_candidates(Client *client, const char *word, unsigned flags, GError **error)
{
    g_autoptr(GString) target = target_new("/v1/local", NULL);
    target_add(target, "service", word);
    Answer *answer = client_get(client, target->str, error);
    cJSON *drain = NULL;
    if (answer && flags & SELECT_UNUSED_DRAINS)
        cJSON_ArrayForEach(drain, json_get(answer->json, "unused_drains"))
            cJSON_AddItemReferenceToArray(json_get(answer->json, "services"), drain);
    return answer;
}

static void refuse_unknown(Client *client, const char *word, unsigned flags, GError **error)
{
    g_autoptr(Answer) answer = list_candidates(client, NULL, flags, NULL);
    g_autoptr(GPtrArray) words = g_ptr_array_new_null_terminated(1, NULL, true);
    const cJSON *entries = answer ? json_get(answer->json, "services") : NULL, *entry = NULL;
    cJSON_ArrayForEach(entry, entries) {
        g_ptr_array_add(words, (void *)answer_text(entry, "key"));
        g_ptr_array_add(words, (void *)answer_text(entry, "name"));
    }
    g_autofree char *suggestion = suggest_closest(word, (const char *const *)words->pdata);
    error_set(error, ERROR_UNKNOWN_SERVICE,
              "this host has no service with the key or name \"%s\".%s", word,
              *suggestion ? suggestion : " \"zkside status\" lists them.");
}

/* A NULL `word` stands for every service. */
static char **keys_of_word(Client *client, const char *word, unsigned flags, GError **error)
{
    g_autoptr(Answer) answer = list_candidates(client, word, flags, error);
    if (!answer)
        return NULL;
    g_auto(GStrv) keys = matching_keys(json_get(answer->json, "services"), word, flags);
    if (word && !*keys) {
        refuse_unknown(client, word, flags, error);
        return NULL;
    }
    return check_unambiguous(keys, word, flags, error) ? g_steal_pointer(&keys) : NULL;
}

char **host_services_select(Client *client, char *const *words, unsigned flags, GError **error)
{
    if (!*words && flags & SELECT_ALL)
        return keys_of_word(client, NULL, flags, error);
    if (!*words) {
        error_set(error, ERROR_INVALID, "expected a service's key or name, or --all");
        return NULL;
    }
    g_autoptr(GPtrArray) all = g_ptr_array_new_null_terminated(1, g_free, true);
    for (; *words; words++) {
        g_auto(GStrv) keys = keys_of_word(client, *words, flags, error);
        if (!keys)
            return NULL;
        for (char **key = keys; *key; key++)
            if (!g_ptr_array_find_with_equal_func(all, *key, g_str_equal, NULL))
                g_ptr_array_add(all, g_strdup(*key));
    }
    return (char **)g_ptr_array_free(g_steal_pointer(&all), false);
}

GString *host_service_target(const char *key, const char *suffix)
{
    GString *target = target_new("/v1/local/", NULL);
    g_string_append_uri_escaped(target, key, NULL, false);
    return g_string_append(target, suffix);
}

Answer *host_service_call(Client *client, const char *method, GString *target, const char *body,
                          int64_t wait, GError **error)
{
    wait = CLAMP(wait, 0, API_MAX_WAIT);
    if (wait > 0)
        target_add_duration(target, "wait", wait);
    Call call = { .method = method, .target = target->str, .body = body, .wait = wait };
    return client_call(client, &call, error);
}

/* A program that has just been restarted can still be registered on its predecessor's probes. */
static bool check_fresh(const cJSON *entry, int64_t since, GError **error)
{
    const cJSON *check = NULL;
    cJSON_ArrayForEach(check, json_get(entry, "checks")) {
        int64_t age = json_get_integer(check, "age_ms", INT64_MAX);
        if (age > loop_now() - since || !g_str_equal(answer_text(check, "outcome"), "passed"))
            return error_set(
                error, ERROR_NOT_READY,
                "%s is still registered, but its %s check has no fresh pass (last: %s)",
                answer_text(entry, "key"), answer_text(check, "kind"),
                answer_text(check, "summary"));
    }
    return true;
}

/* On standby, callers find it through another agent's node. */
static bool is_serving(const cJSON *entry)
{
    return json_get_bool(entry, "registered") ||
           g_str_equal(answer_text(entry, "state"), "standby");
}

static bool check_registered(const cJSON *entry, GError **error)
{
    if (is_serving(entry))
        return true;

    const char *key = answer_text(entry, "key"), *state = answer_text(entry, "state");
    g_autofree char *description = host_service_describe(entry);
    bool with_host = g_str_equal(answer_text(json_get(entry, "drain"), "key"), "*");
    if (g_str_equal(state, "drained"))
        return error_set(error, ERROR_CONFLICT, "%s is %s\nRun \"zkside undrain %s\".", key,
                         description, with_host ? "--all" : key);
    if (g_str_equal(state, "disabled"))
        return error_set(error, ERROR_CONFLICT, "%s is %s\nSee \"zkside rules\".", key,
                         description);
    return error_set(error, g_str_equal(state, "read_only") ? ERROR_READ_ONLY : ERROR_NOT_READY,
                     "%s is not registered (%s)\n\"zkside explain %s\" says more.", key,
                     description, answer_text(entry, "name"));
}

static bool announce_wait(const GError *error, int64_t deadline)
{
    ErrorCode code = error_code(error);
    bool may_pass =
        client_error_is_outage(error) || code == ERROR_NOT_READY || code == ERROR_UNKNOWN_SERVICE;
    int64_t left = deadline - loop_now();
    if (!may_pass || left <= 0)
        return false;

    g_auto(GStrv) lines = g_strsplit(error->message, "\n", 2);
    output_progress("waiting up to %" PRId64 "s: %s", (left + 999) / 1000, lines[0]);
    return true;
}

bool host_service_keep_waiting(const GError *error, int64_t deadline)
{
    if (!announce_wait(error, deadline))
        return false;
    retry_sleep(&(RetryState){ 0 }, RETRY_URGENT, NULL, error);
    return true;
}

bool host_services_await(Client *client, char *const *keys, int64_t since, int64_t deadline,
                         ServiceReport *report, GError **error)
{
    /* The first call for a key only looks, so the second needs no pause before it. */
    for (bool first = true; *keys; g_clear_error(error)) {
        int64_t wait = first ? 0 : MIN(deadline - loop_now(), PROGRESS_MS);
        g_autoptr(GString) target = host_service_target(*keys, "");
        g_autoptr(Answer) answer = host_service_call(client, NULL, target, NULL, wait, error);
        if (answer && check_registered(answer->json, error) &&
            check_fresh(answer->json, since, error)) {
            service_report_add(report, answer->json);
            keys++;
        } else if (first ? !announce_wait(*error, deadline)
                         : !host_service_keep_waiting(*error, deadline)) {
            return false;
        }
        first = !*error;
    }
    return true;
}

ServiceReport *service_report_new(bool json)
{
    ServiceReport *report = g_new0(ServiceReport, 1);
    if (json) {
        report->json = cJSON_CreateObject();
        cJSON_AddArrayToObject(report->json, "services");
    }
    return report;
}

void service_report_add(ServiceReport *report, const cJSON *entry)
{
    if (report->json) {
        cJSON_AddItemToArray(json_get(report->json, "services"), cJSON_Duplicate(entry, true));
        return;
    }
    g_autofree char *description = host_service_describe(entry);
    output_progress_end();
    output_text(TONE_PLAIN, "%s: ", answer_text(entry, "key"));
    output_line(host_service_tone(entry), "%s", description);
    output_flush();
}

void service_report_add_drains(ServiceReport *report, const cJSON *drains)
{
    if (report->json) {
        cJSON_AddItemToObject(report->json, "drains", cJSON_Duplicate(drains, true));
        return;
    }
    const cJSON *drain = NULL;
    cJSON_ArrayForEach(drain, drains) {
        const char *key = answer_text(drain, "key"), *reason = answer_text(drain, "reason");
        output_text(TONE_PLAIN, "%s: ", key);
        output_line(TONE_WARNING, "still drained%s%s; lift that with \"zkside undrain %s\"",
                    *reason ? ": " : "", reason, key);
    }
    output_flush();
}

void service_report_free(ServiceReport *report)
{
    output_progress_end();
    if (report->json)
        output_json(report->json);
    cJSON_Delete(report->json);
    g_free(report);
}

char *host_service_describe(const cJSON *entry)
{
    const char *state = answer_text(entry, "state"), *reason = answer_text(entry, "reason");
    if (!*reason || g_str_has_prefix(reason, state))
        return g_strdup(*reason ? reason : state);
    return g_strconcat(state, ": ", reason, NULL);
}

Tone host_service_tone(const cJSON *entry)
{
    static const char *const expected[] = { "starting", "registering", "drained",   "disabled",
                                            "removed",  "stopping",    "read_only", NULL };
    if (is_serving(entry))
        return TONE_GOOD;
    return g_strv_contains(expected, answer_text(entry, "state")) ? TONE_WARNING : TONE_BAD;
}
