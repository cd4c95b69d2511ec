/* The steps, of which those in brackets are for SASL:
 *
 *   1. connect, and verify the server's certificate
 *  (2. make the first token; without a password or a ticket, no session is asked for)
 *   3. send the library's connect request, and keep the reply back
 *  (4. exchange tokens, until the server has proved that it knows the password or has the key)
 *
 * The library sends nothing before it has the reply, so no request goes out unauthenticated. That
 * also holds where the server would let it: one without SASL, or with allowSaslFailedClients, sends
 * an empty token in place of an error. */
#include "handshake.h"

#include "login.h"
#include "tickets.h"

#include <zkside/base/duration.h>

/* Under the least time that a handle has to connect, so that the cause is known by then. */
#define SLOW_LOGIN_MS 800

struct Handshake {
    const ZooKeeperConfig *config;
    const Server *server;
    const HandshakeListener *listener;
    void *data;
    Connector *connector;
    Stream *stream; /* paused while the login makes a token */
    Login *login;
    Timer *slow_login;
    const LoginStep *step; /* the login's latest */
    ConnectRequest request;
    ConnectReply reply;
    bool has_reply;
    unsigned tokens_sent;
};

static void report(Handshake *handshake, const char *cause)
{
    handshake->listener->troubled(handshake->server, cause, handshake->has_reply, handshake->data);
}

/* With no cause it is left to the probe of the servers to find one. */
static void fail(Handshake *handshake, const char *cause)
{
    if (cause)
        report(handshake, cause);
    handshake->listener->finished(NULL, NULL, handshake->data);
}

static void succeed(Handshake *handshake)
{
    handshake->listener->finished(g_steal_pointer(&handshake->stream), &handshake->reply,
                                  handshake->data);
}

static const char *explain_refusal(const Handshake *handshake, bool is_error)
{
    bool is_first = handshake->tokens_sent == 1;
    if (handshake->config->principal && is_error)
        return "the server refuses the Kerberos ticket; check that its principal is zookeeper/ and "
               "its name in zookeeper.connect, its keytab, and the clocks";
    if (handshake->config->principal)
        return "the server does not offer SASL, or refuses the Kerberos ticket; see its log";
    if (!is_first)
        return "the server refuses zookeeper.sasl_file: wrong user or password (spaces and "
               "quotes in the file count)";
    return is_error ? "the server does not offer SASL with DIGEST-MD5; it may want Kerberos, or "
                      "need fips-mode=false"
                    : "the server does not offer SASL; it needs a Server section in its JAAS file";
}

static void send_token(Handshake *handshake)
{
    handshake->tokens_sent++;
    sasl_request_write(stream_output(handshake->stream), handshake->step->token,
                       handshake->step->length);
}

static void send_request(Handshake *handshake)
{
    stream_write(handshake->stream, &handshake->request, sizeof handshake->request);
}

static void on_stepped(const LoginStep *step, void *data)
{
    Handshake *handshake = data;
    handshake->step = step;
    timer_stop(handshake->slow_login);
    stream_pause(handshake->stream, false);
    if (step->failure)
        fail(handshake, step->failure);
    else if (!handshake->has_reply)
        send_request(handshake);
    else if (step->is_complete && step->length == 0)
        succeed(handshake);
    else
        send_token(handshake);
}

static void on_slow_login(void *data)
{
    Handshake *handshake = data;
    report(handshake, handshake->config->principal
                          ? "no Kerberos ticket yet; the KDC or DNS is slow, or does not answer"
                          : "SASL is slow to start; it reads zookeeper.sasl_file, and looks this "
                            "host's own name up");
}

static void take_connect_reply(Handshake *handshake)
{
    handshake->has_reply = true;
    int64_t asked = connect_request_session(&handshake->request).id;
    /* The library takes another id to mean that its session has expired, and then hangs up. */
    bool has_expired = asked != 0 && connect_reply_session(&handshake->reply).id != asked;
    if (handshake->login && !has_expired)
        send_token(handshake);
    else
        succeed(handshake);
}

static void take_sasl_reply(Handshake *handshake, const SaslReply *reply)
{
    if (!reply->refused && handshake->step->is_complete) {
        succeed(handshake);
    } else if (reply->token_length == 0) {
        if (handshake->config->principal)
            tickets_doubt(handshake->server->name);
        fail(handshake, explain_refusal(handshake, reply->refused));
    } else {
        stream_pause(handshake->stream, true);
        login_step(handshake->login, reply->token, reply->token_length);
    }
}

static size_t on_received(const char *bytes, size_t length, void *data)
{
    Handshake *handshake = data;
    SaslReply sasl;
    bool is_sasl = handshake->has_reply;
    PacketState state = is_sasl ? sasl_reply_read(bytes, length, &sasl)
                                : connect_reply_read(bytes, length, &handshake->reply);
    if (state == PACKET_INVALID)
        fail(handshake, NULL);
    if (state != PACKET_WHOLE)
        return 0;
    size_t size = is_sasl ? sasl.size : handshake->reply.size;
    if (is_sasl)
        take_sasl_reply(handshake, &sasl);
    else
        take_connect_reply(handshake);
    return size;
}

static void on_ended(void *data)
{
    Handshake *handshake = data;
    fail(handshake, handshake->has_reply ? "the server closed the connection during SASL" : NULL);
}

static void on_writable(G_GNUC_UNUSED void *data)
{
}

/* TLS 1.3 refuses a client's certificate only after the client's side of the handshake. */
static void on_failed(const char *reason, void *data)
{
    Handshake *handshake = data;
    if (stream_error(handshake->stream) == 0)
        fail(handshake, reason);
    else
        on_ended(handshake);
}

static void on_connected(ConnectResult result, Stream *stream, const char *reason, void *data)
{
    static const StreamHandlers handlers = { on_received, on_ended, on_writable, on_failed };
    Handshake *handshake = data;
    handshake->connector = NULL;
    if (result != CONNECT_OK) {
        bool is_named = result == CONNECT_TLS_FAILED || result == CONNECT_OWN_TROUBLE;
        fail(handshake, is_named ? reason : NULL);
        return;
    }
    handshake->stream = stream;
    stream_set_handlers(stream, &handlers, handshake);
    if (!handshake->config->sasl_user) {
        send_request(handshake);
        return;
    }
    stream_pause(stream, true);
    timer_start(handshake->slow_login, SLOW_LOGIN_MS);
    handshake->login = login_new(handshake->config, handshake->server->name, on_stepped, handshake);
}

Handshake *handshake_new(const ZooKeeperConfig *config, const Server *server,
                         const ConnectRequest *request, const HandshakeListener *listener,
                         void *data)
{
    Handshake *handshake = g_new(Handshake, 1);
    *handshake = (Handshake){
        .config = config,
        .server = server,
        .listener = listener,
        .data = data,
        .slow_login = timer_new(on_slow_login, handshake),
        .request = *request,
        .connector = server_connect(server, DAYS(1), on_connected, handshake),
    };
    return handshake;
}

void handshake_free(Handshake *handshake)
{
    g_clear_pointer(&handshake->connector, connector_cancel);
    g_clear_pointer(&handshake->login, login_free);
    stream_free(handshake->stream);
    timer_free(handshake->slow_login);
    g_free(handshake);
}
