#include "client.h"

#include <zkside/base/duration.h>
#include <zkside/base/error.h>
#include <zkside/base/loop.h>
#include <zkside/base/text.h>
#include <zkside/base/transfer.h>

#include "api/cli/output.h"

#include <string.h>

struct Client {
    Places *places;
    const char *place;  /* where an agent has answered, or NULL */
    const char *denied; /* a socket that this user may not use, or NULL */
    char *warning;      /* the agent's latest, or NULL */
};

struct PendingCall {
    Client *client;
    const char *place;
    CURL *easy;
    struct curl_slist *headers;
    GString *received;
    char curl_message[CURL_ERROR_SIZE];
    int64_t timeout; /* 0: endless */
    bool raw;

    Transfer *transfer; /* NULL once it has ended, with `result` */
    CURLcode result;
    Timer *delivery; /* callers are called from here, where they may cancel */
    Timer *silence;
    bool delivering, cancelled;
    CallEvent event;
    CallDone done;
    void *data;
};

GQuark client_error_domain(void)
{
    return g_quark_from_static_string("zkside-client-error");
}

const char *client_error_name(const GError *error)
{
    if (error->domain != CLIENT_ERROR)
        return error_code_name(error_code(error));
    return error->code == CLIENT_UNREACHABLE ? "agent_unreachable" : "agent_lost";
}

bool client_error_is_outage(const GError *error)
{
    return error->domain == CLIENT_ERROR || error_code(error) == ERROR_UNAVAILABLE;
}

Client *client_new(Places *places)
{
    Client *client = g_new0(Client, 1);
    client->places = places;
    return client;
}

void client_free(Client *client)
{
    places_free(client->places);
    g_free(client->warning);
    g_free(client);
}

const char *client_place(const Client *client)
{
    return client->place;
}

GString *target_new(const char *route, const char *name)
{
    GString *target = g_string_new(route);
    return name ? g_string_append_uri_escaped(target, name, "/", false) : target;
}

GString *target_for_node(const char *route, const char *path)
{
    /* The root keeps its slash, so that it is refused as a path and not as a route. */
    return target_new(route, path[0] == '/' && path[1] ? path + 1 : path);
}

void target_add(GString *target, const char *parameter, const char *value)
{
    if (!value)
        return;
    g_string_append_c(target, strchr(target->str, '?') ? '&' : '?');
    g_string_append_uri_escaped(target, parameter, NULL, false);
    g_string_append_c(target, '=');
    g_string_append_uri_escaped(target, value, NULL, false);
}

void target_add_all(GString *target, const char *parameter, char *const *values)
{
    for (; values && *values; values++)
        target_add(target, parameter, *values);
}

void target_add_duration(GString *target, const char *parameter, int64_t duration)
{
    g_autofree char *text = duration_format(duration);
    target_add(target, parameter, text);
}

void answer_free(Answer *answer)
{
    g_string_free(answer->body, true);
    cJSON_Delete(answer->json);
    g_free(answer->etag);
    g_free(answer);
}

static size_t receive(char *bytes, size_t size, size_t count, void *data)
{
    PendingCall *pending = data;
    g_string_append_len(pending->received, bytes, (gssize)(size * count));
    if (pending->event) {
        timer_ensure(pending->delivery, 0);
        if (pending->timeout)
            timer_start(pending->silence, pending->timeout);
    }
    return size * count;
}

static void set_request(PendingCall *pending, const Call *call)
{
    CURL *easy = pending->easy;
    bool by_url = place_is_url(pending->place);
    g_autofree char *url =
        g_strconcat(by_url ? pending->place : "http://localhost", call->target, NULL);
    curl_easy_setopt(easy, CURLOPT_URL, url);
    curl_easy_setopt(easy, CURLOPT_UNIX_SOCKET_PATH, by_url ? NULL : pending->place);
    curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, call->method);

    if (call->body) {
        size_t length = call->body_length ? call->body_length : strlen(call->body);
        curl_easy_setopt(easy, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)length);
        curl_easy_setopt(easy, CURLOPT_COPYPOSTFIELDS, call->body);
        pending->headers = curl_slist_append(pending->headers, "Content-Type:");
    }
    if (call->header)
        pending->headers = curl_slist_append(pending->headers, call->header);
    if (by_url && pending->client->places->token) {
        g_autofree char *header =
            g_strconcat("Authorization: Bearer ", pending->client->places->token, NULL);
        pending->headers = curl_slist_append(pending->headers, header);
    }
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, pending->headers);
}

static PendingCall *pending_call_new(Client *client, const Call *call)
{
    PendingCall *pending = g_new0(PendingCall, 1);
    pending->client = client;
    pending->place = client->place ? client->place : places_choose(client->places, &client->denied);
    pending->received = g_string_new(NULL);
    pending->timeout = call->wait + CLIENT_TIMEOUT_MS;
    pending->raw = call->raw;

    CURL *easy = pending->easy = curl_easy_init();
    curl_easy_setopt(easy, CURLOPT_USERAGENT, "zkside/" ZKSIDE_VERSION);
    curl_easy_setopt(easy, CURLOPT_PROXY, "");
    curl_easy_setopt(easy, CURLOPT_PATH_AS_IS, 1L);
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    /* libcurl silently repeats a request that dies on a reused connection, which could add a queue
     * item twice. */
    curl_easy_setopt(easy, CURLOPT_FORBID_REUSE, 1L);
    curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT_MS, (long)CLIENT_TIMEOUT_MS);
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, pending->curl_message);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, pending);
    set_request(pending, call);
    return pending;
}

static void pending_call_free(PendingCall *pending)
{
    g_clear_pointer(&pending->transfer, transfer_cancel);
    g_clear_pointer(&pending->delivery, timer_free);
    g_clear_pointer(&pending->silence, timer_free);
    curl_easy_cleanup(pending->easy);
    curl_slist_free_all(pending->headers);
    g_string_free(pending->received, true);
    g_free(pending);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PendingCall, pending_call_free)

static long pending_call_number(const PendingCall *pending, CURLINFO which)
{
    long number = 0;
    curl_easy_getinfo(pending->easy, which, &number);
    return number;
}

static void explain_denied_socket(const Client *client, GError **error)
{
    error_set(error, ERROR_FORBIDDEN,
              "permission denied on the agent's socket, %s. Use sudo, or join the group that owns "
              "it (\"sudo adduser $USER zkside\", then log in again).",
              client->denied);
}

static void explain_no_answer(const PendingCall *pending, GError **error)
{
    const Client *client = pending->client;
    const char *cause =
        *pending->curl_message ? pending->curl_message : curl_easy_strerror(pending->result);

    if (pending->result == CURLE_COULDNT_CONNECT && client->denied && !client->place) {
        explain_denied_socket(client, error);
    } else if (pending->result == CURLE_COULDNT_CONNECT) {
        g_autofree char *places = g_strjoinv(" or ", client->places->candidates);
        g_set_error(error, CLIENT_ERROR, CLIENT_UNREACHABLE,
                    "no agent is running at %s. Start one (\"systemctl start zkside\" or \"zkside "
                    "agent\"), or say where it is with --agent or ZKSIDE_AGENT.",
                    client->place ? client->place : places);
    } else if (pending_call_number(pending, CURLINFO_REQUEST_SIZE) == 0) {
        g_set_error(error, CLIENT_ERROR, CLIENT_UNREACHABLE, "cannot reach the agent at %s: %s",
                    pending->place, cause);
    } else if (pending->result == CURLE_OPERATION_TIMEDOUT) {
        g_autofree char *timeout = duration_format(pending->timeout);
        g_set_error(error, CLIENT_ERROR, CLIENT_LOST,
                    "the agent at %s said nothing for %s; it may be paused or overloaded",
                    pending->place, timeout);
    } else {
        g_set_error(error, CLIENT_ERROR, CLIENT_LOST, "lost the agent at %s: %s", pending->place,
                    pending->result == CURLE_OK ? "it closed the stream" : cause);
    }
}

static void explain_foreign_answer(const PendingCall *pending, GError **error)
{
    error_set(error, ERROR_FAILED,
              "the answer from %s (status %ld) is not a zkside agent's; check --agent and "
              "ZKSIDE_AGENT",
              pending->place, pending_call_number(pending, CURLINFO_RESPONSE_CODE));
}

static ErrorCode code_named(const char *text)
{
#define X(code, name) code,
    static const ErrorCode codes[] = { ERROR_CODES(X) };
#undef X
    for (size_t i = 0; i < G_N_ELEMENTS(codes); i++)
        if (g_str_equal(error_code_name(codes[i]), text))
            return codes[i];
    return ERROR_FAILED;
}

static void explain_problem(const PendingCall *pending, const cJSON *problem, GError **error)
{
    const char *name = json_get_string(problem, "code");
    const char *detail = json_get_string(problem, "detail");
    if (!name || !detail) {
        explain_foreign_answer(pending, error);
        return;
    }

    const Client *client = pending->client;
    ErrorCode code = code_named(name);
    if (code == ERROR_UNAUTHENTICATED)
        places_reread_token(client->places, NULL);
    bool lacks_token = (code == ERROR_UNAUTHENTICATED || code == ERROR_FORBIDDEN) &&
                       place_is_url(pending->place) && !client->places->token;
    if (lacks_token && client->denied)
        explain_denied_socket(client, error);
    else if (lacks_token)
        error_set(error, code,
                  "%s\nName the agent's socket with --agent, or give its token with --token-file "
                  "or ZKSIDE_TOKEN.",
                  detail);
    else
        error_set(error, code, "%s", detail);
}

/* A lease's renewals would repeat a warning every few seconds. */
static void show_warning(Client *client, const char *warning)
{
    if (!warning || g_strcmp0(warning, client->warning) == 0)
        return;
    text_replace(&client->warning, g_strdup(warning));
    output_warning("%s", warning);
}

static Answer *pending_call_finish(PendingCall *pending, GError **error)
{
    long status = pending_call_number(pending, CURLINFO_RESPONSE_CODE);
    if (status)
        pending->client->place = pending->place;
    if (pending->result != CURLE_OK || (pending->event && status / 100 == 2)) {
        explain_no_answer(pending, error);
        return NULL;
    }

    show_warning(pending->client, transfer_header(pending->easy, "Zkside-Warning"));
    g_autoptr(Answer) answer = g_new0(Answer, 1);
    answer->status = (unsigned)status;
    answer->body = g_string_new_len(pending->received->str, (gssize)pending->received->len);
    answer->etag = g_strdup(transfer_header(pending->easy, "ETag"));
    const char *stale = transfer_header(pending->easy, "Zkside-Stale");
    answer->stale = stale ? g_ascii_strtoll(stale, NULL, 10) : -1;
    const char *type = transfer_header(pending->easy, "Content-Type");
    if (type && strstr(type, "json"))
        answer->json = json_parse(answer->body->str, answer->body->len, NULL, NULL);

    if (status / 100 != 2)
        explain_problem(pending, answer->json, error);
    else if (answer->json || pending->raw || status == 202 || status == 204)
        return g_steal_pointer(&answer);
    else
        explain_foreign_answer(pending, error);
    return NULL;
}

Answer *client_call(Client *client, const Call *call, GError **error)
{
    g_autoptr(PendingCall) pending = pending_call_new(client, call);
    curl_easy_setopt(pending->easy, CURLOPT_TIMEOUT_MS, (long)pending->timeout);
    pending->result = curl_easy_perform(pending->easy);
    return pending_call_finish(pending, error);
}

Answer *client_get(Client *client, const char *target, GError **error)
{
    return client_call(client, &(Call){ .target = target }, error);
}

/* What follows "field:" and an optional space; NULL if the line is about something else. */
static const char *field_value(const char *line, const char *field)
{
    if (!g_str_has_prefix(line, field))
        return NULL;
    const char *value = line + strlen(field);
    return *value == ' ' ? value + 1 : value;
}

static bool read_block(const char *block, GString *name, GString *data)
{
    g_string_assign(name, "message");
    g_string_truncate(data, 0);
    bool has_data = false;
    g_auto(GStrv) lines = g_strsplit(block, "\n", 0);
    for (char **line = lines; *line; line++) {
        const char *event = field_value(*line, "event:");
        const char *text = field_value(*line, "data:");
        if (event)
            g_string_assign(name, event);
        if (text) {
            g_string_append(data, has_data ? "\n" : "");
            g_string_append(data, text);
            has_data = true;
        }
    }
    return has_data;
}

bool client_next_event(GString *buffer, GString *name, GString *data)
{
    char *end = NULL;
    while ((end = strstr(buffer->str, "\n\n"))) {
        *end = '\0';
        bool is_event = read_block(buffer->str, name, data);
        g_string_erase(buffer, 0, end + 2 - buffer->str);
        if (is_event)
            return true;
    }
    return false;
}

static void deliver_events(PendingCall *pending)
{
    g_autoptr(GString) name = g_string_new(NULL);
    g_autoptr(GString) text = g_string_new(NULL);
    pending->client->place = pending->place;
    pending->delivering = true;
    while (!pending->cancelled && client_next_event(pending->received, name, text)) {
        g_autoptr(cJSON) json = json_parse(text->str, text->len, NULL, NULL);
        pending->event(name->str, json, pending->data);
    }
    pending->delivering = false;
}

static void deliver(void *data)
{
    PendingCall *pending = data;
    if (pending->event && pending_call_number(pending, CURLINFO_RESPONSE_CODE) / 100 == 2)
        deliver_events(pending);
    if (pending->cancelled) {
        pending_call_free(pending);
    } else if (!pending->transfer) {
        g_autoptr(GError) error = NULL;
        g_autoptr(Answer) answer = pending_call_finish(pending, &error);
        CallDone done = pending->done;
        void *done_data = pending->data;
        pending_call_free(pending);
        done(answer, error, done_data);
    }
}

static void on_transfer_done(CURLcode result, void *data)
{
    PendingCall *pending = data;
    pending->transfer = NULL;
    pending->result = result;
    timer_stop(pending->silence);
    timer_ensure(pending->delivery, 0);
}

static void on_silence(void *data)
{
    transfer_cancel(((PendingCall *)data)->transfer);
    on_transfer_done(CURLE_OPERATION_TIMEDOUT, data);
}

PendingCall *client_stream(Client *client, const Call *call, CallEvent event, CallDone done,
                           void *data)
{
    PendingCall *pending = pending_call_new(client, call);
    pending->event = event;
    pending->done = done;
    pending->data = data;
    pending->delivery = timer_new(deliver, pending);
    pending->silence = timer_new(on_silence, pending);
    if (event && call->wait == 0)
        pending->timeout = 0;
    else
        timer_start(pending->silence, pending->timeout);
    pending->transfer = transfer_start(pending->easy, on_transfer_done, pending);
    return pending;
}

PendingCall *client_start(Client *client, const Call *call, CallDone done, void *data)
{
    return client_stream(client, call, NULL, done, data);
}

void pending_call_cancel(PendingCall *pending)
{
    if (pending->delivering)
        pending->cancelled = true;
    else
        pending_call_free(pending);
}

int64_t retry_after(RetryState *retry, RetryUrgency urgency, const char *note, const GError *error)
{
    bool refused = !client_error_is_outage(error);
    if (note && (retry->failures == 0 || refused != retry->refused))
        output_warning("%s: %s", note, error->message);
    retry->refused = refused;
    return duration_backoff(RETRY_URGENT, urgency, retry->failures++, g_random_double());
}

void retry_sleep(RetryState *retry, RetryUrgency urgency, const char *note, const GError *error)
{
    g_usleep((gulong)retry_after(retry, urgency, note, error) * 1000);
}
