#include "pulled.h"

#include "server_private.h"

#include <string.h>

#define BLOCK_SIZE 8192

typedef struct {
    PieceWriter write_next;
    void *data;
    GDestroyNotify free_data;
    GString *piece;
    size_t taken;
    bool has_more;
} Pulled;

static ssize_t read_pieces(void *data, G_GNUC_UNUSED uint64_t position, char *buffer, size_t room)
{
    Pulled *pulled = data;
    size_t filled = 0;
    while (filled < room && (pulled->taken < pulled->piece->len || pulled->has_more)) {
        if (pulled->taken == pulled->piece->len) {
            pulled->taken = 0;
            pulled->has_more =
                pulled->write_next(g_string_truncate(pulled->piece, 0), pulled->data);
        }
        size_t length = MIN(room - filled, pulled->piece->len - pulled->taken);
        memcpy(buffer + filled, pulled->piece->str + pulled->taken, length);
        pulled->taken += length;
        filled += length;
    }
    return filled > 0 ? (ssize_t)filled : MHD_CONTENT_READER_END_OF_STREAM;
}

static void pulled_free(void *data)
{
    Pulled *pulled = data;
    pulled->free_data(pulled->data);
    g_string_free(pulled->piece, true);
    g_free(pulled);
}

void reply_pulled(Request *request, const char *media_type, PieceWriter write_next, void *data,
                  GDestroyNotify free_data)
{
    Pulled *pulled = g_new(Pulled, 1);
    *pulled = (Pulled){ write_next, data, free_data, g_string_new(NULL), .has_more = true };
    reply_response(request, MHD_HTTP_OK, media_type,
                   MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, BLOCK_SIZE, read_pieces,
                                                     pulled, pulled_free));
}
