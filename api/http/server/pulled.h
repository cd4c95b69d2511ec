/* An answer that is written piece by piece, as the socket takes it. However long it is, it holds up
 * the loop for one buffer at a time, and a slow reader costs no more than that buffer. */
#pragma once

#include "request.h"

/* Appends the next piece. False if it was the last. */
typedef bool (*PieceWriter)(GString *out, void *data);

/* Replies with a 200. Takes `data`, which must not borrow from the request or the catalog. */
void reply_pulled(Request *request, const char *media_type, PieceWriter write_next, void *data,
                  GDestroyNotify free_data);
