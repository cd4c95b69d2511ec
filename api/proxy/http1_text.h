/* Writes the text of HTTP/1 messages. Every message is written afresh from what the parser made of
 * it, so an instance and the proxy cannot disagree about where one ends. No I/O. */
#pragma once

#include "head.h"

typedef struct {
    bool chunked;
    const char *connection; /* the value of the Connection field, or NULL */
} Framing;

void http1_write_request(GString *out, const Head *head, Framing framing);
void http1_write_response(GString *out, const Head *head, Framing framing);
void http1_write_chunk_size(GString *out, size_t size);
/* `trailers` may be NULL. */
void http1_write_last_chunk(GString *out, const Head *trailers);
