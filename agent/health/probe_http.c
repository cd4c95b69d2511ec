/* The http check: a GET whose status, and perhaps body, must be as expected. */
#include "probe_request.h"

#include <string.h>

#include "health_body.h"

typedef struct {
    ProbeRequest *request;
    HealthBody *body;
    const char *wanted; /* `body_contains`, until it has been found; else NULL */
    GString *tail;      /* the end of the body so far, in which `wanted` may have begun */
} HttpProbe;

static bool is_expected(const GArray *statuses, long status)
{
    for (unsigned i = 0; i < statuses->len; i++) {
        StatusRange range = g_array_index(statuses, StatusRange, i);
        if (status >= range.low && status <= range.high)
            return true;
    }
    return false;
}

static void read_body(const char *bytes, size_t length, void *data)
{
    HttpProbe *http = data;
    health_body_feed(http->body, bytes, length);
    if (!http->wanted)
        return;
    GString *tail = g_string_append_len(http->tail, bytes, (gssize)length);
    size_t wanted_length = strlen(http->wanted);
    if (memmem(tail->str, tail->len, http->wanted, wanted_length))
        http->wanted = NULL;
    else if (tail->len > wanted_length)
        g_string_erase(tail, 0, (gssize)(tail->len - wanted_length));
}

static bool is_actuator(const Attempt *attempt, const ProbeAnswer *answer)
{
    const char *type = transfer_header(answer->easy, "Content-Type");
    return (type && strstr(type, "vnd.spring-boot.actuator")) ||
           strstr(attempt->target->check->path, "/actuator/");
}

/* Whether the check itself says which answers are good. Text that only means "up" does not: it also
 * occurs in "unhealthy", and in the components of a service that is down. */
static bool overrules_body(const CheckSpec *check, long status)
{
    const char *text = check->body_contains;
    return status / 100 != 2 || (text && *text && !health_body_text_means_up(text));
}

/* What the body says in place of up, or NULL. Actuator answers 200 for a status that an application
 * has added itself, so there an unknown word is a failure. */
static const char *bad_report(const Attempt *attempt, const ProbeAnswer *answer, HealthBody *body)
{
    if (overrules_body(attempt->target->check, answer->status))
        return NULL;
    BodyReport report = health_body_finish(body);
    if (report.meaning == BODY_SAYS_OTHER && is_actuator(attempt, answer))
        return "a status other than UP";
    return report.word;
}

static void judge(Attempt *attempt, const ProbeAnswer *answer, void *data)
{
    const HttpProbe *http = data;
    const char *reported = bad_report(attempt, answer, http->body);
    long status = answer->status;
    attempt_add_output(attempt, answer->head->str, answer->head->len);

    if (!is_expected(attempt->target->check->statuses, status))
        attempt_finish(attempt, ATTEMPT_FAILED, "status %ld%s", status,
                       status / 100 == 3 ? " (redirects are not followed)" : "");
    else if (reported)
        attempt_finish(attempt, ATTEMPT_FAILED, "status %ld, but the body reports %s", status,
                       reported);
    else if (http->wanted)
        attempt_finish(attempt, ATTEMPT_FAILED, "status %ld, but the expected text is not in %s",
                       status, answer->truncated ? "as much of the body as was read" : "the body");
    else
        attempt_finish(attempt, ATTEMPT_PASSED, "status %ld", status);
}

static void *start(Attempt *attempt)
{
    const CheckSpec *check = attempt->target->check;
    HttpProbe *http = g_new(HttpProbe, 1);
    *http = (HttpProbe){
        .request = probe_request_new(attempt, check->path, (ProbeReader){ read_body, judge, http }),
        .body = health_body_new(),
        .wanted = check->body_contains && *check->body_contains ? check->body_contains : NULL,
        .tail = g_string_new(NULL),
    };
    CURL *easy = probe_request_easy(http->request);
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    if (check->credentials)
        curl_easy_setopt(easy, CURLOPT_USERPWD, check->credentials);
    for (char **header = check->headers; header && *header; header++)
        probe_request_add_header(http->request, *header);
    probe_request_send(http->request);
    return http;
}

static void conclude(void *state)
{
    const HttpProbe *http = state;
    probe_request_conclude(http->request);
}

static void stop(void *state)
{
    HttpProbe *http = state;
    probe_request_free(http->request);
    g_string_free(http->tail, true);
    g_free(http->body);
    g_free(http);
}

static char *describe(const ProbeTarget *target)
{
    return probe_request_url(target->check, probe_target_host(target), target->check->path);
}

const ProbeKind probe_kind_http = {
    .connects = true,
    .advice = "See the output and the program's log. If the program is well, correct the check's "
              "path, status, headers or TLS settings.",
    .describe = describe,
    .start = start,
    .conclude = conclude,
    .stop = stop,
};
