/* The grpc check: one call of the standard health protocol, which must answer SERVING. */
#include "grpc_health.h"
#include "probe_request.h"

#include <string.h>

#define UNKNOWN_NAME "the server does not know the gRPC service that was asked about"

enum {
    GRPC_OK = 0,
    GRPC_NOT_FOUND = 5,
    GRPC_UNIMPLEMENTED = 12
};

static void judge_error(Attempt *attempt, const ProbeAnswer *answer, int64_t code)
{
    const char *message = transfer_header(answer->easy, "grpc-message");
    g_autofree char *decoded = g_uri_unescape_string(message, NULL);
    if (decoded)
        attempt_add_output(attempt, decoded, strlen(decoded));

    if (code == GRPC_NOT_FOUND)
        attempt_finish(attempt, ATTEMPT_FAILED, UNKNOWN_NAME);
    else if (code == GRPC_UNIMPLEMENTED)
        attempt_finish(attempt, ATTEMPT_FAILED, "the server does not offer grpc.health.v1.Health");
    else
        attempt_finish(attempt, ATTEMPT_FAILED, "gRPC status %" G_GINT64_FORMAT, code);
}

static void judge(Attempt *attempt, const ProbeAnswer *answer, G_GNUC_UNUSED void *data)
{
    const GString *body = answer->head;
    const char *code_text = transfer_header(answer->easy, "grpc-status");
    int64_t code = GRPC_OK;
    uint64_t status = GRPC_HEALTH_UNKNOWN;

    if (!code_text || !g_ascii_string_to_signed(code_text, 10, 0, INT32_MAX, &code, NULL))
        attempt_finish(attempt, ATTEMPT_FAILED, "the answer is not gRPC (HTTP status %ld)",
                       answer->status);
    else if (code != GRPC_OK)
        judge_error(attempt, answer, code);
    else if (!grpc_health_read_status((const uint8_t *)body->str, body->len, &status))
        attempt_finish(attempt, ATTEMPT_FAILED, "the answer is no HealthCheckResponse");
    else if (status == GRPC_HEALTH_SERVING)
        attempt_finish(attempt, ATTEMPT_PASSED, "SERVING");
    else if (status == GRPC_HEALTH_SERVICE_UNKNOWN)
        attempt_finish(attempt, ATTEMPT_FAILED, UNKNOWN_NAME);
    else
        attempt_finish(attempt, ATTEMPT_FAILED, "%s",
                       status == GRPC_HEALTH_NOT_SERVING ? "NOT_SERVING" : "UNKNOWN");
}

static void *start(Attempt *attempt)
{
    g_autoptr(GByteArray) message = grpc_health_request(attempt->target->check->grpc_service);
    ProbeRequest *request =
        probe_request_new(attempt, "/grpc.health.v1.Health/Check", (ProbeReader){ .judge = judge });
    CURL *easy = probe_request_easy(request);
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_2_PRIOR_KNOWLEDGE);
    curl_easy_setopt(easy, CURLOPT_POSTFIELDSIZE, (long)message->len);
    curl_easy_setopt(easy, CURLOPT_COPYPOSTFIELDS, (const char *)message->data);
    probe_request_add_header(request, "Content-Type: application/grpc");
    probe_request_add_header(request, "TE: trailers");
    probe_request_send(request);
    return request;
}

static char *describe(const ProbeTarget *target)
{
    const CheckSpec *check = target->check;
    g_autofree char *endpoint = net_join(probe_target_host(target), check->port);
    return g_strconcat(check->tls ? "grpcs://" : "grpc://", endpoint, "/", check->grpc_service,
                       NULL);
}

const ProbeKind probe_kind_grpc = {
    .connects = true,
    .advice = "Have the program report SERVING through grpc.health.v1.Health. If it does, correct "
              "the check's service name or TLS settings.",
    .describe = describe,
    .start = start,
    .stop = probe_request_free,
};
