/* A body can report the service's health in these ways:
 *
 *   {"status": "DOWN"}              Actuator, MicroProfile, health+json, Terminus, Elasticsearch
 *   {"healthy": false}              another of `overall_keys`; etcd has {"health": "false"}
 *   {"status": {"code": "DOWN"}}    such keys nested; Kibana has status.overall.level
 *   {"db": {"healthy": false}}      Dropwizard, which has no overall status
 *   Unhealthy                       the whole body is one word, as from ASP.NET Core
 *   DOWN: no database               text that begins with a verdict
 *   <Health><status>DOWN</status>   the same keys in XML, which Actuator can also write
 *
 * Text and XML are judged by their beginning. JSON is scanned as it arrives, with no tree built:
 * the overall status may follow megabytes of details, and must still count if those hold NaN or
 * invalid UTF-8, which cJSON refuses.
 *
 * A token is a key or a value, reduced to its letters and digits in lower case. So OUT_OF_SERVICE,
 * "out of service" and OutOfService are one word. */
#include "health_body.h"

#include <string.h>

#define MAX_TOKEN 32
#define MAX_DEPTH 3
#define MAX_BEGINNING 4096

static const char *const overall_keys[] = {
    "status",        "outcome", "health",  "healthy", "ishealthy", "healthstatus",
    "overall",       "ok",      "up",      "ready",   "alive",     "overallstatus",
    "overallresult", "isready", "isalive", "success", NULL,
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
/* These can begin a sentence that gives the reason. Others, such as "maintenance", begin too many
 * that report no failure. */
static const char *const leading_down_words[] = {
    "DOWN",     "OUT_OF_SERVICE", "unhealthy",   "not healthy",
    "fail",     "failed",         "failure",     "error",
    "critical", "fatal",          "KO",          "NOK",
    "not ok",   "not ready",      "unavailable", "service unavailable",
    NULL,
};
/* As in "Failed: 0". */
static const char *const denials[] = { "0", "no", "none", "false", "null", "nil", NULL };

typedef enum {
    KEY_NONE,    /* an array's element, or a key of no interest */
    KEY_OVERALL, /* it and all the keys around it name the overall status */
    KEY_STATE,   /* "state" at the top, which counts only if there is no overall key */
    KEY_COMPONENT_HEALTHY,
    KEY_COMPONENT_CRITICAL,
} KeyRole;

struct HealthBody {
    bool is_done; /* the rest of the body cannot change the report */
    bool is_json, is_array;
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
    char beginning[MAX_BEGINNING + 1]; /* of a body that is not JSON */
    size_t beginning_length;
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

/* A bracket before any word or tag shows that the body is JSON. */
static void scan_text(HealthBody *body, char c)
{
    if ((c == '{' || c == '[') && body->token_length == 0) {
        body->is_json = true;
        body->is_array = c == '[';
        body->depth = 1;
        return;
    }
    add_to_token(body, c);
    /* UTF-16 pads each letter with a zero. */
    if (c != '\0')
        body->beginning[body->beginning_length++] = c;
    body->is_done = body->beginning_length == MAX_BEGINNING;
}

HealthBody *health_body_new(void)
{
    return g_new0(HealthBody, 1);
}

void health_body_feed(HealthBody *body, const char *bytes, size_t length)
{
    for (size_t i = 0; i < length && !body->is_done; i++) {
        if (body->is_json)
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

static void add_text_to_token(HealthBody *body, const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++)
        add_to_token(body, text[i]);
}

/* The token of what comes before the first of `ends`. */
static const char *token_before(HealthBody *body, const char *text, const char *ends)
{
    add_text_to_token(body, text, strcspn(text, ends));
    return take_token(body);
}

/* The first line may be a verdict, or begin with one and go on to its reason. */
static BodyReport read_lines(HealthBody *body, const char *text)
{
    static const char phrase_ends[] = "\n:,;(-";
    BodyReport report = read_text(token_before(body, text, ""));
    keep_weightier(&report, read_text(token_before(body, text, "\n")));
    const char *word = find_word(token_before(body, text, phrase_ends), leading_down_words);
    const char *rest = strpbrk(text, phrase_ends);
    bool is_hyphen = rest && rest[0] == '-' && rest[1] != ' ';
    if (word && rest && !is_hyphen && !find_word(token_before(body, rest + 1, "\n,;"), denials))
        return (BodyReport){ BODY_SAYS_DOWN, word };
    return report;
}

/* XML is read as JSON would be: the root element is the outer object, and any other element or
 * attribute is a key. The root's own name is the key of its text. */
static void set_xml_key(HealthBody *body, const char *name)
{
    const char *colon = strchr(name, ':');
    const char *local_name = colon ? colon + 1 : name;
    add_text_to_token(body, local_name, strlen(local_name));
    end_key(body);
}

static void on_element(G_GNUC_UNUSED GMarkupParseContext *context, const char *name,
                       const char **attributes, const char **values, void *data, GError **error)
{
    HealthBody *body = data;
    if (g_ascii_strcasecmp(name, "html") == 0) {
        g_set_error_literal(error, G_MARKUP_ERROR, G_MARKUP_ERROR_UNKNOWN_ELEMENT, "a web page");
        return;
    }
    take_token(body);
    bool is_root = body->depth == 0;
    if (!is_root)
        set_xml_key(body, name);
    body->depth++;
    for (; *attributes; attributes++, values++) {
        set_xml_key(body, *attributes);
        add_text_to_token(body, *values, strlen(*values));
        end_value(body);
    }
    if (is_root)
        set_xml_key(body, name);
}

static void on_element_end(G_GNUC_UNUSED GMarkupParseContext *context,
                           G_GNUC_UNUSED const char *name, void *data, G_GNUC_UNUSED GError **error)
{
    HealthBody *body = data;
    if (body->depth > 1)
        body->depth--;
    end_value(body);
}

static void on_element_text(G_GNUC_UNUSED GMarkupParseContext *context, const char *text,
                            size_t length, void *body, G_GNUC_UNUSED GError **error)
{
    add_text_to_token(body, text, length);
}

/* What comes before a fault or the cut still counts. */
static void scan_xml(HealthBody *body, const char *text)
{
    static const GMarkupParser parser = { .start_element = on_element,
                                          .end_element = on_element_end,
                                          .text = on_element_text };
    g_autoptr(GMarkupParseContext) context =
        g_markup_parse_context_new(&parser, G_MARKUP_TREAT_CDATA_AS_TEXT, body, NULL);
    g_markup_parse_context_parse(context, text, -1, NULL);
}

BodyReport health_body_finish(HealthBody *body)
{
    if (!body->is_json) {
        take_token(body);
        const char *text = body->beginning;
        while (*text && !g_ascii_isgraph(*text))
            text++;
        if (*text != '<')
            return read_lines(body, text);
        scan_xml(body, text);
    }
    return body->overall.meaning != BODY_SAYS_NOTHING ? body->overall : body->fallback;
}

bool health_body_text_means_up(const char *text)
{
    HealthBody body = { 0 };
    return read_text(token_before(&body, text, "")).meaning == BODY_SAYS_UP;
}
