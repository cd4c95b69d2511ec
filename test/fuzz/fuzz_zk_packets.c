/* Whatever a server sends in a handshake, a packet that is taken lies within it, and no shorter
 * part of it is taken. */
#include "agent/zk/client/relay/packets.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *bytes = (const char *)data;
    ConnectReply reply;
    if (connect_reply_read(bytes, size, &reply) == PACKET_WHOLE) {
        g_assert(reply.size <= size && memcmp(reply.bytes, bytes, reply.size) == 0);
        ZkSession session = connect_reply_session(&reply);
        connect_reply_set_password(&reply, &session);
        g_assert(memcmp(reply.bytes, bytes, reply.size) == 0);
        g_assert(connect_reply_read(bytes, reply.size - 1, &reply) == PACKET_PARTIAL);
    }
    SaslReply sasl;
    if (sasl_reply_read(bytes, size, &sasl) == PACKET_WHOLE) {
        g_assert(sasl.size <= size);
        g_assert(sasl.refused ? sasl.token_length == 0
                              : sasl.token + sasl.token_length == bytes + sasl.size);
        g_assert(sasl_reply_read(bytes, sasl.size - 1, &sasl) == PACKET_PARTIAL);
    }
    return 0;
}
