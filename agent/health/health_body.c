/* A body can report the service's health in these ways:
 *
 *   {"status": "DOWN"}              Actuator, MicroProfile, health+json, Terminus, Elasticsearch
 *   {"healthy": false}              another of `overall_keys`; etcd has {"health": "false"}
 *   {"status": {"code": "DOWN"}}    such keys nested; Kibana has status.overall.level
 *   {"db": {"healthy": false}}      Dropwizard, which has no overall status
 *   Unhealthy                       the whole body is one word, as from ASP.NET Core
 *
 * This scans the bytes as they arrive and builds no tree. The overall status may follow megabytes
 * of details, and must still count if those hold NaN or invalid UTF-8, which cJSON refuses.
 *
 * A token is a key or a value, reduced to its letters and digits in lower case. So OUT_OF_SERVICE,
 * "out of service" and OutOfService are one word. */
#include "health_body.h"

#include <string.h>

#define MAX_TOKEN 32
#define MAX_DEPTH 3

static const char *const overall_keys[] = {
    "status", "outcome", "health", "healthy", "ishealthy",     "healthstatus", "overall",
    "ok",     "up",      "ready",  "alive",   "overallstatus", NULL,
};
/* These carry a status only inside an overall key. */
static const char *const inner_keys[] = { "code", "level", "state", "value", "name", NULL };

static const char *const up_words[] = {
    "UP",      "ok",        "okay",   "pass",  "passed",      "passing",           "healthy",
    "green",   "true",      "ready",  "alive", "running",     "SERVING",           "success",
    "correct", "available", "online", "good",  "operational", "ACCEPTING_TRAFFIC", NULL,
};
static const char *const down_words[] = {
    "DOWN",
    "OUT_OF_SERVICE",
    "UNKNOWN",
    "REFUSING_TRAFFIC",
    "BROKEN",
    "unhealthy",
    "not healthy",
    "fail",
    "failed",
    "failing",
    "failure",
    "error",
    "red",
    "critical",
    "fatal",
    "false",
    "KO",
    "NOK",
    "not ok",
    "not ready",
    "unready",
    "NOT_SERVING",
    "unavailable",
    "service unavailable",
    "shutting down",
    "stopping",
    "stopped",
    "draining",
    "starting",
    "initializing",
    "maintenance",
    "offline",
    "dead",
    "outage",
    "timeout during health check",
    NULL,
};

typedef enum {
    KEY_NONE,    /* an array's element, or a key of no interest */
    KEY_OVERALL, /* it and all the keys around it name the overall status */
    KEY_STATE,   /* "state" at the top, which counts only if there is no overall key */
    KEY_COMPONENT_HEALTHY,
    KEY_COMPONENT_CRITICAL,
} KeyRole;

struct HealthBody {
    bool is_done; /* the rest of the body cannot change the report */
    bool is_array;
    bool in_string, in_escape;
    size_t depth;
    KeyRole keys[MAX_DEPTH + 1]; /* the current key at each depth */
    bool key_is_status;          /* the current key at the top is "status" itself */
    char token[MAX_TOKEN + 1];
    size_t token_length;
    struct {
        bool unhealthy, critical;
    } component; /* the current object at depth 2 */
    BodyReport overall, fallback;
};

static bool is_word(const char *token, const char *word)
{
    for (; *word; word++) {
        if (g_ascii_isalnum(*word) && *token++ != g_ascii_tolower(*word))
            return false;
    }
    return *token == '\0';
}

static const char *find_word(const char *token, const char *const *words)
{
    while (*words && !is_word(token, *words))
        words++;
    return *words;
}

static BodyReport read_word(const char *token)
{
    if (find_word(token, up_words))
        return (BodyReport){ BODY_SAYS_UP, NULL };
    const char *word = find_word(token, down_words);
    return (BodyReport){ word ? BODY_SAYS_DOWN : BODY_SAYS_NOTHING, word };
}

static void keep_weightier(BodyReport *kept, BodyReport report)
{
    if (report.meaning > kept->meaning)
        *kept = report;
}

static void add_to_token(HealthBody *body, char c)
{
    if (g_ascii_isalnum(c) && body->token_length < MAX_TOKEN)
        body->token[body->token_length++] = g_ascii_tolower(c);
}

/* Valid until the next byte is added. */
static const char *take_token(HealthBody *body)
{
    body->token[body->token_length] = '\0';
    body->token_length = 0;
    return body->token;
}

static KeyRole role_of(const HealthBody *body, const char *key)
{
    if (body->depth == 1 && g_str_equal(key, "state"))
        return KEY_STATE;
    if (body->depth == 1)
        return g_strv_contains(overall_keys, key) ? KEY_OVERALL : KEY_NONE;
    if (body->keys[body->depth - 1] == KEY_OVERALL)
        return g_strv_contains(overall_keys, key) || g_strv_contains(inner_keys, key) ? KEY_OVERALL
                                                                                      : KEY_NONE;
    if (body->depth == 2 && g_str_equal(key, "healthy"))
        return KEY_COMPONENT_HEALTHY;
    return body->depth == 2 && g_str_equal(key, "critical") ? KEY_COMPONENT_CRITICAL : KEY_NONE;
}

static void end_key(HealthBody *body)
{
    const char *key = take_token(body);
    if (body->depth <= MAX_DEPTH)
        body->keys[body->depth] = role_of(body, key);
    if (body->depth == 1)
        body->key_is_status = g_str_equal(key, "status");
}

/* Only under "status" itself does a number or an unknown word mean anything. */
static BodyReport read_status(const char *value)
{
    if (value[0] == '5' && strlen(value) == 3 && strspn(value, G_CSET_DIGITS) == 3)
        return (BodyReport){ BODY_SAYS_DOWN, "a 5xx status" };
    bool has_letters = g_ascii_isalpha(*value) && !g_str_equal(value, "null");
    return (BodyReport){ has_letters ? BODY_SAYS_OTHER : BODY_SAYS_NOTHING, NULL };
}

static void read_overall(HealthBody *body, const char *value)
{
    keep_weightier(&body->overall, read_word(value));
    if (body->key_is_status)
        keep_weightier(&body->overall, read_status(value));
}

static void end_value(HealthBody *body)
{
    const char *value = take_token(body);
    if (body->depth > MAX_DEPTH)
        return;
    KeyRole role = body->keys[body->depth];
    body->keys[body->depth] = KEY_NONE;
    if (role == KEY_OVERALL)
        read_overall(body, value);
    else if (role == KEY_STATE)
        keep_weightier(&body->fallback, read_word(value));
    else if (role == KEY_COMPONENT_HEALTHY)
        body->component.unhealthy = g_str_equal(value, "false");
    else if (role == KEY_COMPONENT_CRITICAL)
        body->component.critical = g_str_equal(value, "true");
}

/* In Dropwizard's list of checks, only a critical one takes the service down. */
static void end_component(HealthBody *body)
{
    if (body->component.unhealthy && (!body->is_array || body->component.critical))
        keep_weightier(&body->fallback, (BodyReport){ BODY_SAYS_DOWN, "an unhealthy component" });
    body->component.unhealthy = body->component.critical = false;
}

static void scan_json(HealthBody *body, char c)
{
    if (body->in_string) {
        body->in_string = body->in_escape || c != '"';
        if (!body->in_escape)
            add_to_token(body, c);
        body->in_escape = !body->in_escape && c == '\\';
    } else if (c == '"') {
        body->in_string = true;
    } else if (c == '{' || c == '[') {
        body->depth++;
    } else if (c == ':') {
        end_key(body);
    } else if (c == ',') {
        end_value(body);
    } else if (c == '}' || c == ']') {
        end_value(body);
        if (body->depth == 2)
            end_component(body);
        body->is_done = --body->depth == 0;
    } else {
        add_to_token(body, c);
    }
}

/* Until a bracket shows that the body is JSON, it may be a single word. */
static void scan_text(HealthBody *body, char c)
{
    if ((c == '{' || c == '[') && body->token_length == 0) {
        body->is_array = c == '[';
        body->depth = 1;
        return;
    }
    add_to_token(body, c);
    body->is_done = body->token_length == MAX_TOKEN;
}

HealthBody *health_body_new(void)
{
    return g_new0(HealthBody, 1);
}

void health_body_feed(HealthBody *body, const char *bytes, size_t length)
{
    for (size_t i = 0; i < length && !body->is_done; i++) {
        if (body->depth > 0)
            scan_json(body, bytes[i]);
        else
            scan_text(body, bytes[i]);
    }
}

/* One word, which may follow an overall key, as in "status: DOWN". */
static BodyReport read_text(const char *token)
{
    BodyReport report = read_word(token);
    for (const char *const *key = overall_keys; *key; key++) {
        if (g_str_has_prefix(token, *key))
            keep_weightier(&report, read_word(token + strlen(*key)));
    }
    return report;
}

BodyReport health_body_finish(HealthBody *body)
{
    if (body->depth == 0 && !body->is_done)
        return read_text(take_token(body));
    return body->overall.meaning != BODY_SAYS_NOTHING ? body->overall : body->fallback;
}

bool health_body_text_means_up(const char *text)
{
    HealthBody body = { 0 };
    for (const char *c = text; *c; c++)
        add_to_token(&body, *c);
    return read_text(take_token(&body)).meaning == BODY_SAYS_UP;
}
