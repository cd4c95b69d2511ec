#include "reply.h"

#include "server_private.h"

#include <inttypes.h>
#include <string.h>
#include <sys/socket.h>

/* Up to here, copying into one buffer is cheaper than the extra send that scattered parts cost. */
#define LARGEST_COPIED ((size_t)32 * 1024)

void reply_header(Request *request, const char *name, const char *value)
{
    if (!request->headers)
        request->headers = g_ptr_array_new_with_free_func(g_free);
    g_ptr_array_add(request->headers, g_strdup(name));
    g_ptr_array_add(request->headers, g_strdup(value));
}

void reply_staleness(Request *request, int64_t seconds)
{
    if (seconds < 0)
        return;
    char digits[24];
    g_snprintf(digits, sizeof digits, "%" PRId64, seconds);
    reply_header(request, "Zkside-Stale", digits);
}

bool reply_if_unchanged(Request *request, const char *index)
{
    g_autofree char *tag = g_strconcat("\"", index, "\"", NULL);
    reply_header(request, MHD_HTTP_HEADER_ETAG, tag);
    const char *known = request_header(request, MHD_HTTP_HEADER_IF_NONE_MATCH);
    if (!known || !(strstr(known, tag) || strcmp(known, "*") == 0))
        return false;
    reply_empty(request, MHD_HTTP_NOT_MODIFIED);
    return true;
}

void reply_response(Request *request, unsigned status, const char *media_type,
                    struct MHD_Response *response)
{
    if (!response)
        g_error("out of memory for a reply");
    if (request->answered) {
        MHD_destroy_response(response);
        return;
    }
    if (media_type)
        MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, media_type);
    for (unsigned i = 0; request->headers && i < request->headers->len; i += 2)
        MHD_add_response_header(response, request->headers->pdata[i],
                                request->headers->pdata[i + 1]);
    if (request->connection->server->stopping)
        MHD_add_response_header(response, MHD_HTTP_HEADER_CONNECTION, "close");
    request->answered = true;
    request->status = status;
    request->response = response;
    if (request->waiting)
        waiting_resume(request);
}

void reply_bytes(Request *request, unsigned status, const char *media_type, const void *body,
                 size_t length)
{
    reply_response(request, status, media_type,
                   MHD_create_response_from_buffer(length, (void *)body, MHD_RESPMEM_MUST_COPY));
}

static void reply_taking(Request *request, unsigned status, const char *media_type, char *body,
                         size_t length)
{
    reply_response(request, status, media_type,
                   MHD_create_response_from_buffer_with_free_callback(length, body, g_free));
}

void reply_line(Request *request, const char *media_type, const char *text)
{
    size_t length = strlen(text);
    char *line = g_malloc(length + 1);
    *(char *)mempcpy(line, text, length) = '\n';
    reply_taking(request, MHD_HTTP_OK, media_type, line, length + 1);
}

void reply_string(Request *request, unsigned status, const char *media_type, GString *body)
{
    size_t length = body->len;
    reply_taking(request, status, media_type, g_string_free(body, false), length);
}

typedef struct {
    GBytes *shared;
    char head[];
} Scattered;

static void scattered_free(void *data)
{
    Scattered *scattered = data;
    g_bytes_unref(scattered->shared);
    g_free(scattered);
}

void reply_rotated(Request *request, const GString *head, GBytes *shared, size_t offset,
                   const char *tail)
{
    size_t length;
    const char *bytes = g_bytes_get_data(shared, &length);
    struct MHD_IoVec parts[] = {
        { head->str, head->len },
        { bytes + offset, length - offset - (length > 0 && offset == 0) },
        { bytes, offset - (offset > 0) },
        { tail, strlen(tail) },
    };
    if (length <= LARGEST_COPIED) {
        char *body = g_malloc(head->len + length + strlen(tail));
        char *end = body;
        for (size_t i = 0; i < G_N_ELEMENTS(parts); i++)
            end = mempcpy(end, parts[i].iov_base, parts[i].iov_len);
        reply_taking(request, MHD_HTTP_OK, MEDIA_JSON, body, (size_t)(end - body));
        return;
    }
    Scattered *scattered = g_malloc(sizeof *scattered + head->len);
    scattered->shared = g_bytes_ref(shared);
    parts[0].iov_base = memcpy(scattered->head, head->str, head->len);
    reply_response(
        request, MHD_HTTP_OK, MEDIA_JSON,
        MHD_create_response_from_iovec(parts, G_N_ELEMENTS(parts), scattered_free, scattered));
}

void reply_empty(Request *request, unsigned status)
{
    reply_bytes(request, status, NULL, "", 0);
}

/* Ends with a newline, for those who read it in a terminal. */
static void reply_document(Request *request, unsigned status, const char *media_type,
                           const cJSON *json)
{
    char *text = json_print(json);
    size_t length = strlen(text);
    text[length] = '\n';
    reply_taking(request, status, media_type, text, length + 1);
}

void reply_json(Request *request, unsigned status, const cJSON *json)
{
    reply_document(request, status, MEDIA_JSON, json);
}

void reply_problem_json(Request *request, const cJSON *problem)
{
    unsigned status = (unsigned)json_get_integer(problem, "status", MHD_HTTP_INTERNAL_SERVER_ERROR);
    reply_document(request, status, MEDIA_PROBLEM, problem);
}

void reply_problem(Request *request, ErrorCode code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *detail = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autoptr(cJSON) problem = problem_new(code, detail);
    reply_problem_json(request, problem);
}

void reply_error(Request *request, const GError *error)
{
    reply_problem(request, error_code(error), "%s", error->message);
}

void reply_raw_problem(int fd, ErrorCode code, const char *detail)
{
    unsigned status = problem_status(code);
    g_autoptr(cJSON) problem = problem_new(code, detail);
    g_autofree char *body = json_print(problem);
    g_autofree char *answer =
        g_strdup_printf("HTTP/1.1 %u %s\r\nConnection: close\r\nContent-Type: " MEDIA_PROBLEM
                        "\r\nContent-Length: %zu\r\n\r\n%s\n",
                        status, MHD_get_reason_phrase_for(status), strlen(body) + 1, body);
    send(fd, answer, strlen(answer), MSG_DONTWAIT | MSG_NOSIGNAL);
}
