#include <zkside/http/reply.h>

#include "request.h"

#include <inttypes.h>
#include <string.h>

/* Up to here, copying into one buffer is cheaper than the extra send that scattered parts cost. */
#define LARGEST_COPIED ((size_t)32 * 1024)

void reply_staleness(Request *request, int64_t seconds)
{
    if (seconds < 0)
        return;
    char digits[24];
    g_snprintf(digits, sizeof digits, "%" PRId64, seconds);
    reply_header(request, "Zkside-Stale", digits);
}

bool reply_etag(Request *request, const char *index)
{
    g_autofree char *tag = g_strconcat("\"", index, "\"", NULL);
    reply_header(request, MHD_HTTP_HEADER_ETAG, tag);
    const char *known = request_header(request, MHD_HTTP_HEADER_IF_NONE_MATCH);
    if (!known || !(strstr(known, tag) || strcmp(known, "*") == 0))
        return false;
    request_mark_unchanged(request);
    return true;
}

static void reply_taking(Request *request, unsigned status, const char *media_type, char *body,
                         size_t length)
{
    Reply reply = {
        .status = status,
        .media_type = media_type,
        .response = MHD_create_response_from_buffer_with_free_callback(length, body, g_free),
        .own_bytes = length,
    };
    request_answer(request, reply);
}

void reply_bytes(Request *request, unsigned status, const char *media_type, const void *body,
                 size_t length)
{
    reply_taking(request, status, media_type, g_memdup2(body, length), length);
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
    /* A GString has up to twice the room that it needs, which the budget would not see. */
    size_t length = body->len;
    reply_taking(request, status, media_type, g_realloc(g_string_free(body, false), length),
                 length);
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
        { bytes + offset, length - offset },
        { bytes, offset },
        { tail, strlen(tail) },
    };
    struct MHD_IoVec *last_items = offset > 0 ? &parts[2] : &parts[1];
    if (length > 0)
        last_items->iov_len--; /* the last comma */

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
    Reply reply = {
        .status = MHD_HTTP_OK,
        .media_type = MEDIA_JSON,
        .response =
            MHD_create_response_from_iovec(parts, G_N_ELEMENTS(parts), scattered_free, scattered),
        .own_bytes = head->len,
        .shared_bytes = shared,
    };
    request_answer(request, reply);
}

void reply_shared(Request *request, GBytes *shared)
{
    Reply reply = {
        .status = MHD_HTTP_OK,
        .media_type = MEDIA_JSON,
        .response = MHD_create_response_from_buffer_with_free_callback_cls(
            g_bytes_get_size(shared), (void *)g_bytes_get_data(shared, NULL),
            (MHD_ContentReaderFreeCallback)g_bytes_unref, g_bytes_ref(shared)),
        .shared_bytes = shared,
    };
    request_answer(request, reply);
}

void reply_empty(Request *request, unsigned status)
{
    reply_taking(request, status, NULL, NULL, 0);
}

/* Ends with a newline, for those who read it in a terminal. */
void reply_json_as(Request *request, unsigned status, const char *media_type, const cJSON *json)
{
    char *text = json_print(json);
    size_t length = strlen(text);
    text[length] = '\n';
    reply_taking(request, status, media_type, text, length + 1);
}

void reply_json(Request *request, unsigned status, const cJSON *json)
{
    reply_json_as(request, status, MEDIA_JSON, json);
}

void reply_problem(Request *request, ErrorCode code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autofree char *detail = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    request_fail(request, code, detail);
}

void reply_error(Request *request, const GError *error)
{
    request_fail(request, error_code(error), error->message);
}
