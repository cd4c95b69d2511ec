#include "refusal.h"

#include <zkside/problem.h>

#define GRPC_PERMISSION_DENIED "7"
#define GRPC_RESOURCE_EXHAUSTED "8"
#define GRPC_INTERNAL "13"
#define GRPC_UNAVAILABLE "14"

static const struct {
    ErrorCode code;
    const char *proxy_error, *grpc_status;
} kinds[] = {
    [REFUSAL_MALFORMED] = { ERROR_INVALID, "http_request_error", GRPC_INTERNAL },
    [REFUSAL_HEAD_TOO_LARGE] = { ERROR_HEAD_TOO_LARGE, "http_request_error",
                                 GRPC_RESOURCE_EXHAUSTED },
    [REFUSAL_TOO_SLOW] = { ERROR_TOO_SLOW, "http_request_error", GRPC_UNAVAILABLE },
    [REFUSAL_DENIED] = { ERROR_FORBIDDEN, "http_request_denied", GRPC_PERMISSION_DENIED },
    [REFUSAL_UNKNOWN_SERVICE] = { ERROR_NO_INSTANCE, "destination_not_found", GRPC_UNAVAILABLE },
    [REFUSAL_NO_INSTANCE] = { ERROR_NO_INSTANCE, "destination_unavailable", GRPC_UNAVAILABLE },
    [REFUSAL_NOT_READY] = { ERROR_NOT_READY, "destination_unavailable", GRPC_UNAVAILABLE },
    [REFUSAL_NO_ADDRESS] = { ERROR_BAD_GATEWAY, "dns_error", GRPC_UNAVAILABLE },
    [REFUSAL_CONNECTION_REFUSED] = { ERROR_BAD_GATEWAY, "connection_refused", GRPC_UNAVAILABLE },
    [REFUSAL_CONNECTION_TIMEOUT] = { ERROR_GATEWAY_TIMEOUT, "connection_timeout",
                                     GRPC_UNAVAILABLE },
    [REFUSAL_TLS] = { ERROR_BAD_GATEWAY, "tls_protocol_error", GRPC_UNAVAILABLE },
    [REFUSAL_TERMINATED] = { ERROR_BAD_GATEWAY, "connection_terminated", GRPC_UNAVAILABLE },
    [REFUSAL_BAD_RESPONSE] = { ERROR_BAD_GATEWAY, "http_protocol_error", GRPC_UNAVAILABLE },
    [REFUSAL_LOOP] = { ERROR_LOOP, "proxy_loop_detected", GRPC_INTERNAL },
    [REFUSAL_AT_LIMIT] = { ERROR_UNAVAILABLE, "connection_limit_reached", GRPC_UNAVAILABLE },
    [REFUSAL_OWN_TROUBLE] = { ERROR_UNAVAILABLE, "proxy_internal_error", GRPC_UNAVAILABLE },
};

bool refusal_set(Refusal *refusal, RefusalKind kind, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_free(refusal->detail);
    *refusal = (Refusal){ .kind = kind, .detail = g_strdup_vprintf(format, arguments) };
    va_end(arguments);
    return false;
}

void refusal_clear(Refusal *refusal)
{
    g_clear_pointer(&refusal->detail, g_free);
}

static void add_proxy_status(Head *head, const Refusal *refusal)
{
    g_autofree char *value = g_strconcat("zkside; error=", kinds[refusal->kind].proxy_error, NULL);
    head_add(head, "Proxy-Status", value);
}

Head *refusal_response(const Refusal *refusal, GString *body)
{
    ErrorCode code = kinds[refusal->kind].code;
    g_autoptr(cJSON) problem = problem_new(code, refusal->detail);
    if (refusal->why_empty)
        json_add_string(problem, "reason", refusal->why_empty);
    g_autofree char *text = json_print(problem);
    g_string_append_printf(body, "%s\n", text);

    Head *head = head_new();
    head->status = problem_status(code);
    head->body = BODY_SIZED;
    head_set(head, &head->reason, problem_title(code));
    g_autofree char *length = g_strdup_printf("%zu", body->len);
    head_add(head, "Content-Type", MEDIA_PROBLEM);
    head_add(head, "Content-Length", length);
    head_add(head, "X-Content-Type-Options", "nosniff");
    add_proxy_status(head, refusal);
    return head;
}

static void add_grpc_status(Head *head, const Refusal *refusal)
{
    g_autofree char *message = g_uri_escape_string(refusal->detail, " \"`:;,/()=[]", false);
    head_add(head, "grpc-status", kinds[refusal->kind].grpc_status);
    head_add(head, "grpc-message", message);
    add_proxy_status(head, refusal);
}

unsigned refusal_send(const Refusal *refusal, Channel *channel, bool grpc)
{
    g_autoptr(GString) body = g_string_new(NULL);
    g_autoptr(Head) head = grpc ? head_new() : refusal_response(refusal, body);
    if (grpc) {
        head->status = 200;
        head_add(head, "content-type", "application/grpc");
        add_grpc_status(head, refusal);
    }
    channel->operations->send_head(channel, head);
    if (!grpc)
        channel->operations->send_body(channel, body->str, body->len);
    channel->operations->send_end(channel, NULL);
    return problem_status(kinds[refusal->kind].code);
}

void refusal_send_trailers(const Refusal *refusal, Channel *channel)
{
    g_autoptr(Head) trailers = head_new();
    add_grpc_status(trailers, refusal);
    channel->operations->send_end(channel, trailers);
}
