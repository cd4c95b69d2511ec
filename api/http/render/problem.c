#include <zkside/problem.h>

typedef struct {
    unsigned number;
    const char *phrase;
} HttpStatus;

/* A switch, so that the compiler notices a code that has no status. */
static HttpStatus status_of(ErrorCode code)
{
    switch (code) {
    case ERROR_INVALID:
    case ERROR_UNKNOWN_PARAMETER:
        return (HttpStatus){ 400, "Bad Request" };
    case ERROR_UNAUTHENTICATED:
        return (HttpStatus){ 401, "Unauthorized" };
    case ERROR_FORBIDDEN:
    case ERROR_READ_ONLY:
    case ERROR_NOT_AUTHORISED:
        return (HttpStatus){ 403, "Forbidden" };
    case ERROR_NOT_FOUND:
    case ERROR_UNKNOWN_SERVICE:
        return (HttpStatus){ 404, "Not Found" };
    case ERROR_METHOD_NOT_ALLOWED:
        return (HttpStatus){ 405, "Method Not Allowed" };
    case ERROR_TOO_SLOW:
        return (HttpStatus){ 408, "Request Timeout" };
    case ERROR_CONFLICT:
    case ERROR_BUSY:
    case ERROR_TOO_FEW:
        return (HttpStatus){ 409, "Conflict" };
    case ERROR_LEASE_LOST:
        return (HttpStatus){ 410, "Gone" };
    case ERROR_VERSION_MISMATCH:
        return (HttpStatus){ 412, "Precondition Failed" };
    case ERROR_TOO_LARGE:
        return (HttpStatus){ 413, "Content Too Large" };
    case ERROR_CONFIG:
        return (HttpStatus){ 422, "Unprocessable Content" };
    case ERROR_LIMIT:
        return (HttpStatus){ 429, "Too Many Requests" };
    case ERROR_NOT_READY:
    case ERROR_NO_INSTANCE:
    case ERROR_UNAVAILABLE:
        return (HttpStatus){ 503, "Service Unavailable" };
    case ERROR_OUTCOME_UNKNOWN:
    case ERROR_GATEWAY_TIMEOUT:
        return (HttpStatus){ 504, "Gateway Timeout" };
    case ERROR_STORAGE:
        return (HttpStatus){ 507, "Insufficient Storage" };
    case ERROR_HEAD_TOO_LARGE:
        return (HttpStatus){ 431, "Request Header Fields Too Large" };
    case ERROR_BAD_GATEWAY:
        return (HttpStatus){ 502, "Bad Gateway" };
    case ERROR_LOOP:
        return (HttpStatus){ 508, "Loop Detected" };
    case ERROR_FAILED:
        break;
    }
    return (HttpStatus){ 500, "Internal Server Error" };
}

unsigned problem_status(ErrorCode code)
{
    return status_of(code).number;
}

const char *problem_title(ErrorCode code)
{
    return status_of(code).phrase;
}

cJSON *problem_new(ErrorCode code, const char *detail)
{
    cJSON *problem = cJSON_CreateObject();
    json_add_string(problem, "type", "about:blank");
    json_add_string(problem, "title", problem_title(code));
    json_add_count(problem, "status", problem_status(code));
    json_add_string(problem, "code", error_code_name(code));
    json_add_string(problem, "detail", detail);
    return problem;
}

ErrorHead problem_format(GString *body, ErrorCode code, const char *detail)
{
    g_autoptr(cJSON) problem = problem_new(code, detail);
    g_autofree char *text = json_print(problem);
    g_string_append_printf(body, "%s\n", text);
    return (ErrorHead){ problem_status(code), MEDIA_PROBLEM };
}
