#include "http1_text.h"

#include <stdio.h>
#include <string.h>

/* For a start line, and for the fields that are written here and are not in the head. */
#define EXTRA_BYTES 256
#define PUT(end, literal) mempcpy(end, literal, sizeof(literal) - 1)

/* Makes room for a whole head at once, so that the pieces need no checks. */
static char *reserve(GString *out, const Head *head)
{
    size_t start = out->len;
    g_string_set_size(out, start + head->text->len + (size_t)head->count * 4 + EXTRA_BYTES);
    return out->str + start;
}

static char *put_span(char *end, const Head *head, Span span)
{
    return mempcpy(end, head_text(head, span), span.length);
}

static char *put_field(char *end, const Head *head, Span name, Span value)
{
    return PUT(put_span(PUT(put_span(end, head, name), ": "), head, value), "\r\n");
}

/* HTTP/2 may send each cookie as a field of its own, and HTTP/1 allows only one field. */
static char *put_joined_cookies(char *end, const Head *head)
{
    const char *lead = "cookie: ";
    for (unsigned i = 0; i < head->count; i++) {
        if (head->fields[i].kind == FIELD_COOKIE) {
            end = put_span(stpcpy(end, lead), head, head->fields[i].value);
            lead = "; ";
        }
    }
    return PUT(end, "\r\n");
}

static char *put_fields(char *end, const Head *head)
{
    bool joins_cookies = head->version == HTTP_2 && head_field(head, FIELD_COOKIE);
    for (const Field *field = head->fields; field < head->fields + head->count; field++) {
        if (!field->dropped && !(joins_cookies && field->kind == FIELD_COOKIE))
            end = put_field(end, head, field->name, field->value);
    }
    return joins_cookies ? put_joined_cookies(end, head) : end;
}

static void finish(GString *out, char *end, Framing framing)
{
    if (framing.chunked)
        end = PUT(end, "Transfer-Encoding: chunked\r\n");
    if (framing.connection)
        end = PUT(stpcpy(PUT(end, "Connection: "), framing.connection), "\r\n");
    g_string_truncate(out, (size_t)((char *)PUT(end, "\r\n") - out->str));
}

/* HTTP/2 ends a request without a body by a flag, and HTTP/1 servers want to be told the length. */
static bool needs_zero_length(const Head *head)
{
    return head->version == HTTP_2 && head->body == BODY_NONE &&
           !head_field(head, FIELD_CONTENT_LENGTH) &&
           (head_method_is(head, "POST") || head_method_is(head, "PUT") ||
            head_method_is(head, "PATCH"));
}

void http1_write_request(GString *out, const Head *head, Framing framing)
{
    char *end = PUT(put_span(reserve(out, head), head, head->method), " ");
    end = PUT(put_span(end, head, head->target), " HTTP/1.1\r\nHost: ");
    end = put_fields(PUT(put_span(end, head, head->authority), "\r\n"), head);
    finish(out, needs_zero_length(head) ? PUT(end, "Content-Length: 0\r\n") : end, framing);
}

void http1_write_response(GString *out, const Head *head, Framing framing)
{
    char *end = PUT(reserve(out, head), "HTTP/1.1 ");
    for (unsigned digit = 100; digit > 0; digit /= 10)
        *end++ = (char)('0' + head->status / digit % 10);
    end = PUT(put_span(PUT(end, " "), head, head->reason), "\r\n");
    finish(out, put_fields(end, head), framing);
}

void http1_write_chunk_size(GString *out, size_t size)
{
    char line[sizeof "ffffffffffffffff\r\n"];
    g_string_append_len(out, line, snprintf(line, sizeof line, "%zx\r\n", size));
}

void http1_write_last_chunk(GString *out, const Head *trailers)
{
    g_string_append(out, trailers ? "0\r\n" : "0\r\n\r\n");
    if (trailers)
        finish(out, put_fields(reserve(out, trailers), trailers), (Framing){ 0 });
}
