/* The http check: a GET whose status, and perhaps body, must be as expected. */
#include "probe_request.h"

#include <string.h>

static bool is_expected(const GArray *statuses, long status)
{
    for (unsigned i = 0; i < statuses->len; i++) {
        StatusRange range = g_array_index(statuses, StatusRange, i);
        if (status >= range.low && status <= range.high)
            return true;
    }
    return false;
}

/* The "status" of a body that is a JSON object, else NULL. The caller frees it. */
static char *reported_status(const ProbeAnswer *answer)
{
    const GString *body = answer->body;
    if (!strstr(body->str, "\"status\""))
        return NULL;
    /* What was cut cannot be parsed whole, but Actuator puts the status before its details. */
    g_autofree char *head = NULL;
    if (answer->truncated)
        head = g_strdup_printf("%.*s}", (int)strcspn(body->str, ","), body->str);
    g_autoptr(cJSON) json = head ? json_parse(head, strlen(head), NULL, NULL)
                                 : json_parse(body->str, body->len, NULL, NULL);
    return g_strdup(json_get_string(json, "status"));
}

static bool is_actuator(const Attempt *attempt, const ProbeAnswer *answer)
{
    const char *type = transfer_header(answer->easy, "Content-Type");
    return (type && strstr(type, "vnd.spring-boot.actuator")) ||
           strstr(attempt_target(attempt)->check->path, "/actuator/");
}

/* What the body says in place of UP, or NULL. Other frameworks answer "ok" or "pass", so a word
 * that is not Spring's own counts against Actuator alone. */
static const char *bad_status(const Attempt *attempt, const ProbeAnswer *answer)
{
    static const char *const words[] = { "DOWN", "OUT_OF_SERVICE", "UNKNOWN" };
    g_autofree char *status = reported_status(answer);
    if (!status || g_ascii_strcasecmp(status, "UP") == 0)
        return NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(words); i++) {
        if (g_ascii_strcasecmp(status, words[i]) == 0)
            return words[i];
    }
    return is_actuator(attempt, answer) ? "a status other than UP" : NULL;
}

static void judge(Attempt *attempt, const ProbeAnswer *answer)
{
    const CheckSpec *check = attempt_target(attempt)->check;
    const GString *body = answer->body;
    const char *wanted = check->body_contains;
    const char *reported = bad_status(attempt, answer);
    long status = answer->status;
    attempt_add_output(attempt, body->str, body->len);

    if (!is_expected(check->statuses, status))
        attempt_finish(attempt, ATTEMPT_FAILED, "status %ld%s", status,
                       status / 100 == 3 ? " (redirects are not followed)" : "");
    else if (reported)
        attempt_finish(attempt, ATTEMPT_FAILED, "status %ld, but the body reports %s", status,
                       reported);
    else if (wanted && !memmem(body->str, body->len, wanted, strlen(wanted)))
        attempt_finish(attempt, ATTEMPT_FAILED, "status %ld, but the expected text is not in %s",
                       status, answer->truncated ? "the body's first 64 KiB" : "the body");
    else
        attempt_finish(attempt, ATTEMPT_PASSED, "status %ld", status);
}

static void *start(Attempt *attempt)
{
    const CheckSpec *check = attempt_target(attempt)->check;
    ProbeRequest *request = probe_request_new(attempt, check->path, judge);
    curl_easy_setopt(probe_request_easy(request), CURLOPT_HTTP_VERSION,
                     (long)CURL_HTTP_VERSION_1_1);
    if (check->credentials)
        curl_easy_setopt(probe_request_easy(request), CURLOPT_USERPWD, check->credentials);
    for (char **header = check->headers; header && *header; header++)
        probe_request_add_header(request, *header);
    probe_request_send(request);
    return request;
}

static char *describe(const ProbeTarget *target)
{
    return probe_request_url(target->check, probe_target_host(target), target->check->path);
}

const ProbeKind probe_kind_http = {
    .connects = true, .describe = describe, .start = start, .stop = probe_request_free
};
