#include "client.h"

#include <zkside/base/duration.h>
#include <zkside/base/error.h>
#include <zkside/base/loop.h>
#include <zkside/base/transfer.h>

#include "api/cli/output.h"
#include "event_reader.h"

#include <string.h>

struct Client {
    Places *places;
    const char *place;  /* where an agent has answered, or NULL */
    const char *denied; /* a socket that this user may not use, or NULL */
    char *warning;      /* the agent's latest, or NULL */
};

struct Exchange {
    Client *client;
    const char *place;
    CURL *easy;
    struct curl_slist *headers;
    GString *received;
    char curl_message[CURL_ERROR_SIZE];
    int64_t patience; /* 0: endless */
    bool raw;

    Transfer *transfer; /* NULL once it has ended, with `result` */
    CURLcode result;
    Timer *delivery; /* callers are called from here, where they may cancel */
    Timer *silence;
    bool delivering, cancelled;
    ExchangeEvent event;
    ExchangeDone done;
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

void answer_free(Answer *answer)
{
    g_string_free(answer->body, true);
    cJSON_Delete(answer->json);
    g_free(answer->etag);
    g_free(answer);
}

const char *answer_text(const cJSON *object, const char *name)
{
    const char *text = json_get_string(object, name);
    return text ? text : "";
}

static size_t receive(char *bytes, size_t size, size_t count, void *data)
{
    Exchange *exchange = data;
    g_string_append_len(exchange->received, bytes, (gssize)(size * count));
    if (exchange->event) {
        timer_ensure(exchange->delivery, 0);
        if (exchange->patience)
            timer_start(exchange->silence, exchange->patience);
    }
    return size * count;
}

static void add_header(Exchange *exchange, const char *header)
{
    exchange->headers = curl_slist_append(exchange->headers, header);
}

static void set_request(Exchange *exchange, const Call *call)
{
    CURL *easy = exchange->easy;
    bool by_url = place_is_url(exchange->place);
    g_autofree char *url =
        g_strconcat(by_url ? exchange->place : "http://localhost", call->target, NULL);
    curl_easy_setopt(easy, CURLOPT_URL, url);
    curl_easy_setopt(easy, CURLOPT_UNIX_SOCKET_PATH, by_url ? NULL : exchange->place);
    curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, call->method);

    if (call->body) {
        size_t length = call->body_length ? call->body_length : strlen(call->body);
        curl_easy_setopt(easy, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)length);
        curl_easy_setopt(easy, CURLOPT_COPYPOSTFIELDS, call->body);
        add_header(exchange, "Content-Type:");
    }
    if (call->header)
        add_header(exchange, call->header);
    if (by_url && exchange->client->places->token) {
        g_autofree char *header =
            g_strconcat("Authorization: Bearer ", exchange->client->places->token, NULL);
        add_header(exchange, header);
    }
    curl_easy_setopt(easy, CURLOPT_HTTPHEADER, exchange->headers);
}

static Exchange *exchange_new(Client *client, const Call *call)
{
    Exchange *exchange = g_new0(Exchange, 1);
    exchange->client = client;
    exchange->place =
        client->place ? client->place : places_choose(client->places, &client->denied);
    exchange->received = g_string_new(NULL);
    exchange->patience = call->wait + CLIENT_PATIENCE_MS;
    exchange->raw = call->raw;

    CURL *easy = exchange->easy = curl_easy_init();
    curl_easy_setopt(easy, CURLOPT_USERAGENT, "zkside/" ZKSIDE_VERSION);
    curl_easy_setopt(easy, CURLOPT_PROXY, "");
    curl_easy_setopt(easy, CURLOPT_PATH_AS_IS, 1L);
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    /* libcurl silently repeats a request that dies on a reused connection, which could add a queue
     * item twice. */
    curl_easy_setopt(easy, CURLOPT_FORBID_REUSE, 1L);
    curl_easy_setopt(easy, CURLOPT_CONNECTTIMEOUT_MS, (long)CLIENT_PATIENCE_MS);
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, exchange->curl_message);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, exchange);
    set_request(exchange, call);
    return exchange;
}

static void exchange_free(Exchange *exchange)
{
    g_clear_pointer(&exchange->transfer, transfer_cancel);
    g_clear_pointer(&exchange->delivery, timer_free);
    g_clear_pointer(&exchange->silence, timer_free);
    curl_easy_cleanup(exchange->easy);
    curl_slist_free_all(exchange->headers);
    g_string_free(exchange->received, true);
    g_free(exchange);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Exchange, exchange_free)

static long exchange_number(const Exchange *exchange, CURLINFO which)
{
    long number = 0;
    curl_easy_getinfo(exchange->easy, which, &number);
    return number;
}

static void explain_denied_socket(const Client *client, GError **error)
{
    error_set(error, ERROR_FORBIDDEN,
              "permission denied on the agent's socket, %s. Use sudo, or join the group that owns "
              "it (\"sudo adduser $USER zkside\", then log in again).",
              client->denied);
}

static void explain_no_answer(const Exchange *exchange, GError **error)
{
    const Client *client = exchange->client;
    const char *cause =
        *exchange->curl_message ? exchange->curl_message : curl_easy_strerror(exchange->result);

    if (exchange->result == CURLE_COULDNT_CONNECT && client->denied && !client->place) {
        explain_denied_socket(client, error);
    } else if (exchange->result == CURLE_COULDNT_CONNECT) {
        g_autofree char *places = g_strjoinv(" or ", client->places->candidates);
        g_set_error(error, CLIENT_ERROR, CLIENT_UNREACHABLE,
                    "no agent is running at %s. Start one (\"systemctl start zkside\" or \"zkside "
                    "agent\"), or say where it is with --agent or ZKSIDE_AGENT.",
                    client->place ? client->place : places);
    } else if (exchange_number(exchange, CURLINFO_REQUEST_SIZE) == 0) {
        g_set_error(error, CLIENT_ERROR, CLIENT_UNREACHABLE, "cannot reach the agent at %s: %s",
                    exchange->place, cause);
    } else if (exchange->result == CURLE_OPERATION_TIMEDOUT) {
        g_autofree char *patience = duration_format(exchange->patience);
        g_set_error(error, CLIENT_ERROR, CLIENT_LOST,
                    "the agent at %s said nothing for %s; it may be paused or overloaded",
                    exchange->place, patience);
    } else {
        g_set_error(error, CLIENT_ERROR, CLIENT_LOST, "lost the agent at %s: %s", exchange->place,
                    exchange->result == CURLE_OK ? "it closed the stream" : cause);
    }
}

static void explain_stranger(const Exchange *exchange, GError **error)
{
    error_set(error, ERROR_FAILED,
              "the answer from %s (status %ld) is not a zkside agent's; check --agent and "
              "ZKSIDE_AGENT",
              exchange->place, exchange_number(exchange, CURLINFO_RESPONSE_CODE));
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

static void explain_problem(const Exchange *exchange, const cJSON *problem, GError **error)
{
    const char *name = json_get_string(problem, "code");
    const char *detail = json_get_string(problem, "detail");
    if (!name || !detail) {
        explain_stranger(exchange, error);
        return;
    }

    const Client *client = exchange->client;
    ErrorCode code = code_named(name);
    bool lacks_token = (code == ERROR_UNAUTHENTICATED || code == ERROR_FORBIDDEN) &&
                       place_is_url(exchange->place) && !client->places->token;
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
    g_free(client->warning);
    client->warning = g_strdup(warning);
    output_warning("%s", warning);
}

static Answer *exchange_finish(Exchange *exchange, GError **error)
{
    long status = exchange_number(exchange, CURLINFO_RESPONSE_CODE);
    if (status)
        exchange->client->place = exchange->place;
    if (exchange->result != CURLE_OK || (exchange->event && status / 100 == 2)) {
        explain_no_answer(exchange, error);
        return NULL;
    }

    show_warning(exchange->client, transfer_header(exchange->easy, "Zkside-Warning"));
    g_autoptr(Answer) answer = g_new0(Answer, 1);
    answer->status = (unsigned)status;
    answer->body = g_string_new_len(exchange->received->str, (gssize)exchange->received->len);
    answer->etag = g_strdup(transfer_header(exchange->easy, "ETag"));
    const char *stale = transfer_header(exchange->easy, "Zkside-Stale");
    answer->stale = stale ? g_ascii_strtoll(stale, NULL, 10) : -1;
    const char *type = transfer_header(exchange->easy, "Content-Type");
    if (type && strstr(type, "json"))
        answer->json = json_parse(answer->body->str, answer->body->len, NULL, NULL);

    if (status / 100 != 2)
        explain_problem(exchange, answer->json, error);
    else if (answer->json || exchange->raw || status == 202 || status == 204)
        return g_steal_pointer(&answer);
    else
        explain_stranger(exchange, error);
    return NULL;
}

Answer *client_call(Client *client, const Call *call, GError **error)
{
    g_autoptr(Exchange) exchange = exchange_new(client, call);
    curl_easy_setopt(exchange->easy, CURLOPT_TIMEOUT_MS, (long)exchange->patience);
    exchange->result = curl_easy_perform(exchange->easy);
    return exchange_finish(exchange, error);
}

Answer *client_get(Client *client, const char *target, GError **error)
{
    return client_call(client, &(Call){ .target = target }, error);
}

static void deliver_events(Exchange *exchange)
{
    g_autoptr(GString) name = g_string_new(NULL);
    g_autoptr(GString) text = g_string_new(NULL);
    exchange->client->place = exchange->place;
    exchange->delivering = true;
    while (!exchange->cancelled && event_reader_next(exchange->received, name, text)) {
        g_autoptr(cJSON) json = json_parse(text->str, text->len, NULL, NULL);
        exchange->event(name->str, json, exchange->data);
    }
    exchange->delivering = false;
}

static void deliver(void *data)
{
    Exchange *exchange = data;
    if (exchange->event && exchange_number(exchange, CURLINFO_RESPONSE_CODE) / 100 == 2)
        deliver_events(exchange);
    if (exchange->cancelled) {
        exchange_free(exchange);
    } else if (!exchange->transfer) {
        g_autoptr(GError) error = NULL;
        g_autoptr(Answer) answer = exchange_finish(exchange, &error);
        ExchangeDone done = exchange->done;
        void *done_data = exchange->data;
        exchange_free(exchange);
        done(answer, error, done_data);
    }
}

static void on_transfer_done(CURLcode result, void *data)
{
    Exchange *exchange = data;
    exchange->transfer = NULL;
    exchange->result = result;
    timer_stop(exchange->silence);
    timer_ensure(exchange->delivery, 0);
}

static void on_silence(void *data)
{
    transfer_cancel(((Exchange *)data)->transfer);
    on_transfer_done(CURLE_OPERATION_TIMEDOUT, data);
}

Exchange *client_stream(Client *client, const Call *call, ExchangeEvent event, ExchangeDone done,
                        void *data)
{
    Exchange *exchange = exchange_new(client, call);
    exchange->event = event;
    exchange->done = done;
    exchange->data = data;
    exchange->delivery = timer_new(deliver, exchange);
    exchange->silence = timer_new(on_silence, exchange);
    if (event && call->wait == 0)
        exchange->patience = 0;
    else
        timer_start(exchange->silence, exchange->patience);
    exchange->transfer = transfer_start(exchange->easy, on_transfer_done, exchange);
    return exchange;
}

Exchange *client_start(Client *client, const Call *call, ExchangeDone done, void *data)
{
    return client_stream(client, call, NULL, done, data);
}

void exchange_cancel(Exchange *exchange)
{
    if (exchange->delivering)
        exchange->cancelled = true;
    else
        exchange_free(exchange);
}
