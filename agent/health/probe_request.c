#include "probe_request.h"

#include <errno.h>
#include <openssl/x509v3.h>
#include <string.h>

#define MAX_HEADER_KIB 64
#define HEAD_BYTES ((size_t)64 * 1024)
#define MAX_BODY_BYTES ((size_t)PROBE_MAX_BODY_MIB * 1024 * 1024)

struct ProbeRequest {
    Attempt *attempt;
    ProbeReader reader;
    CURL *easy;
    struct curl_slist *headers, *connect_to;
    TlsContext *tls;
    TlsRequest *tls_loading;
    SSL_CTX *tls_settings;
    Transfer *transfer;
    int socket_errno;
    size_t header_bytes, body_bytes;
    GString *head;
    bool decompresses;
    char error[CURL_ERROR_SIZE];
};

char *probe_request_url(const CheckSpec *check, const char *host, const char *path)
{
    g_autofree char *endpoint = net_join(host, check->port);
    return g_strconcat(check->tls ? "https://" : "http://", endpoint, path, NULL);
}

static const char *server_name(const ProbeTarget *target)
{
    return target->check->server_name ? target->check->server_name : probe_target_host(target);
}

static size_t on_body(char *bytes, size_t size, size_t count, void *data)
{
    ProbeRequest *request = data;
    size_t length = size * count;
    g_string_append_len(request->head, bytes, (gssize)MIN(length, HEAD_BYTES - request->head->len));
    if (request->reader.read)
        request->reader.read(bytes, length, request->reader.data);
    request->body_bytes += length;
    return request->body_bytes > MAX_BODY_BYTES ? CURL_WRITEFUNC_ERROR : length;
}

static size_t on_header(G_GNUC_UNUSED char *bytes, size_t size, size_t count, void *data)
{
    ProbeRequest *request = data;
    request->header_bytes += size * count;
    if (request->header_bytes <= (size_t)MAX_HEADER_KIB * 1024)
        return size * count;
    attempt_finish(request->attempt, ATTEMPT_FAILED, "sent more than %d KiB of headers",
                   MAX_HEADER_KIB);
    return CURL_WRITEFUNC_ERROR;
}

/* libcurl would not tell a socket that cannot be made from a host that cannot be reached. */
static curl_socket_t open_socket(void *data, G_GNUC_UNUSED curlsocktype purpose,
                                 struct curl_sockaddr *address)
{
    ProbeRequest *request = data;
    int fd = socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
    request->socket_errno = fd < 0 ? errno : 0;
    return fd;
}

ProbeRequest *probe_request_new(Attempt *attempt, const char *path, ProbeReader reader)
{
    const CheckSpec *check = attempt->target->check;
    ProbeRequest *request = g_new0(ProbeRequest, 1);
    request->attempt = attempt;
    request->reader = reader;
    request->head = g_string_new(NULL);
    request->decompresses = true;
    CURL *easy = request->easy = curl_easy_init();

    /* The URL gives the name for the Host header and the certificate; the address is ours. */
    g_autofree char *url = probe_request_url(check, server_name(attempt->target), path);
    g_autofree char *endpoint = address_endpoint(&attempt->address);
    g_autofree char *route = g_strconcat("::", endpoint, NULL);
    request->connect_to = curl_slist_append(NULL, route);
    curl_easy_setopt(easy, CURLOPT_URL, url);
    curl_easy_setopt(easy, CURLOPT_PATH_AS_IS, 1L);
    curl_easy_setopt(easy, CURLOPT_CONNECT_TO, request->connect_to);
    curl_easy_setopt(easy, CURLOPT_PROXY, "");

    /* A kept connection would hide a listener that has closed, and tie up a server that takes one
     * caller at a time. libcurl 7.88 also fails on reusing HTTP/2 that began without TLS. */
    curl_easy_setopt(easy, CURLOPT_FRESH_CONNECT, 1L);
    curl_easy_setopt(easy, CURLOPT_FORBID_REUSE, 1L);
    /* A resumed TLS session shows no certificate, so it would outlive the trust in one. */
    curl_easy_setopt(easy, CURLOPT_SSL_SESSIONID_CACHE, 0L);
    /* This asks for no compression, and makes libcurl undo any that comes regardless. */
    curl_easy_setopt(easy, CURLOPT_ACCEPT_ENCODING, "identity");

    curl_easy_setopt(easy, CURLOPT_USERAGENT, "zkside-check");
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, request->error);
    curl_easy_setopt(easy, CURLOPT_OPENSOCKETFUNCTION, open_socket);
    curl_easy_setopt(easy, CURLOPT_OPENSOCKETDATA, request);
    curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, on_header);
    curl_easy_setopt(easy, CURLOPT_HEADERDATA, request);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, request);
    return request;
}

CURL *probe_request_easy(const ProbeRequest *request)
{
    return request->easy;
}

void probe_request_add_header(ProbeRequest *request, const char *header)
{
    /* To libcurl "Name:" removes a header, and "Name;" sends it empty. */
    g_autofree char *line = g_strchomp(g_strdup(header));
    char *colon = strchr(line, ':');
    if (colon && colon[1] == '\0')
        *colon = ';';
    request->headers = curl_slist_append(request->headers, line);
}

static const char *failure_summary(CURLcode result)
{
    switch (result) {
    case CURLE_PEER_FAILED_VERIFICATION:
        return "the certificate was not accepted";
    case CURLE_SSL_CONNECT_ERROR:
        return "the TLS handshake failed";
    case CURLE_GOT_NOTHING:
        return "the connection was closed with no answer";
    case CURLE_UNSUPPORTED_PROTOCOL:
    case CURLE_WEIRD_SERVER_REPLY:
        return "the answer is not HTTP";
    default:
        return curl_easy_strerror(result);
    }
}

static void judge(ProbeRequest *request, bool truncated)
{
    ProbeAnswer answer = { .easy = request->easy, .head = request->head, .truncated = truncated };
    curl_easy_getinfo(request->easy, CURLINFO_RESPONSE_CODE, &answer.status);
    request->reader.judge(request->attempt, &answer, request->reader.data);
}

void probe_request_conclude(ProbeRequest *request)
{
    if (request->transfer && request->body_bytes > HEAD_BYTES)
        judge(request, true);
}

static void on_done(CURLcode result, void *data)
{
    ProbeRequest *request = data;
    Attempt *attempt = request->attempt;
    request->transfer = NULL;

    if (result == CURLE_OK || request->body_bytes > MAX_BODY_BYTES) {
        judge(request, result != CURLE_OK);
    } else if (result == CURLE_BAD_CONTENT_ENCODING && request->decompresses &&
               request->body_bytes == 0) {
        /* Some servers put a character set in Content-Encoding. Their body is plain. */
        request->decompresses = false;
        curl_easy_setopt(request->easy, CURLOPT_ACCEPT_ENCODING, NULL);
        request->transfer = transfer_start(request->easy, on_done, request);
    } else if (result == CURLE_OUT_OF_MEMORY) {
        attempt_finish_errno(attempt, ENOMEM);
    } else if (result == CURLE_COULDNT_CONNECT) {
        long number = 0;
        curl_easy_getinfo(request->easy, CURLINFO_OS_ERRNO, &number);
        attempt_finish_errno(attempt, request->socket_errno ? request->socket_errno : (int)number);
    } else {
        attempt_add_output(attempt, request->error, strlen(request->error));
        attempt_finish(attempt, ATTEMPT_FAILED, "%s", failure_summary(result));
    }
}

static bool copy_identity(SSL_CTX *context, SSL_CTX *settings)
{
    X509 *certificate = SSL_CTX_get0_certificate(settings);
    STACK_OF(X509) *chain = NULL;
    return !certificate || (SSL_CTX_get0_chain_certs(settings, &chain) &&
                            SSL_CTX_use_cert_and_key(context, certificate,
                                                     SSL_CTX_get0_privatekey(settings), chain, 1));
}

/* libcurl makes an SSL_CTX of its own for each connection, into which ours is copied. */
static CURLcode apply_tls_settings(G_GNUC_UNUSED CURL *easy, void *context, void *data)
{
    const ProbeRequest *request = data;
    const ProbeTarget *target = request->attempt->target;
    SSL_CTX *settings = request->tls_settings;
    /* The callback excuses a certificate with no names, but a `server_name` must be in it. */
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER,
                       target->check->server_name ? NULL : SSL_CTX_get_verify_callback(settings));
    bool applied = SSL_CTX_set1_verify_cert_store(context, SSL_CTX_get_cert_store(settings)) &&
                   tls_expect_name(SSL_CTX_get0_param(context), server_name(target)) &&
                   copy_identity(context, settings);
    return applied ? CURLE_OK : CURLE_SSL_CERTPROBLEM;
}

static void on_tls_loaded(SSL_CTX *settings, const char *failure, void *data)
{
    ProbeRequest *request = data;
    request->tls_loading = NULL;
    if (!settings) {
        attempt_finish_unprepared(request->attempt,
                                  request->attempt->target->check->cert_file
                                      ? "the CA file, the certificate or its key cannot be read"
                                      : "the CA file cannot be read",
                                  failure);
        return;
    }
    SSL_CTX_up_ref(settings);
    request->tls_settings = settings;
    curl_easy_setopt(request->easy, CURLOPT_CAINFO, NULL);
    curl_easy_setopt(request->easy, CURLOPT_CAPATH, NULL);
    curl_easy_setopt(request->easy, CURLOPT_SSL_CTX_FUNCTION, apply_tls_settings);
    curl_easy_setopt(request->easy, CURLOPT_SSL_CTX_DATA, request);
    /* OpenSSL checks the name, along with the chain. */
    curl_easy_setopt(request->easy, CURLOPT_SSL_VERIFYHOST, 0L);
    request->transfer = transfer_start(request->easy, on_done, request);
}

void probe_request_send(ProbeRequest *request)
{
    curl_easy_setopt(request->easy, CURLOPT_HTTPHEADER, request->headers);
    request->tls = probe_target_tls(request->attempt->target);
    if (request->tls)
        request->tls_loading = tls_context_request(request->tls, on_tls_loaded, request);
    else
        request->transfer = transfer_start(request->easy, on_done, request);
}

void probe_request_free(void *state)
{
    ProbeRequest *request = state;
    g_clear_pointer(&request->tls_loading, tls_request_cancel);
    g_clear_pointer(&request->tls, tls_context_release);
    g_clear_pointer(&request->transfer, transfer_cancel);
    curl_easy_cleanup(request->easy);
    curl_slist_free_all(request->headers);
    curl_slist_free_all(request->connect_to);
    SSL_CTX_free(request->tls_settings);
    g_string_free(request->head, true);
    g_free(request);
}
