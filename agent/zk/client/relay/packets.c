/* Numbers are big-endian, and a buffer is its length and then its bytes. The fields, with their
 * sizes, after the packet's length:
 *
 *   connect request  version 4, last zxid 8, timeout 4, session 8, password 4+16, read-only 1
 *   connect reply    version 4, timeout 4, session 8, password 4+16, perhaps read-only 1
 *   SASL request     xid 4, type 4, token 4+n
 *   SASL reply       xid 4, zxid 8, error 4, and without an error token 4+n, where -1 means none */
#include "packets.h"

#define REQUEST_SESSION_AT 20
#define REPLY_SESSION_AT 12
#define PASSWORD_AFTER_SESSION 12

#define SASL_XID 1
#define SASL_TYPE 102
#define SASL_ERROR_AT 16
#define SASL_TOKEN_AT 24

static uint32_t read_number(const char *bytes)
{
    uint32_t number;
    memcpy(&number, bytes, sizeof number);
    return GUINT32_FROM_BE(number);
}

static void write_number(GString *output, size_t value)
{
    uint32_t number = GUINT32_TO_BE((uint32_t)value);
    g_string_append_len(output, (const char *)&number, sizeof number);
}

static ZkSession read_session(const char *bytes)
{
    ZkSession session = {
        .id = (int64_t)((uint64_t)read_number(bytes) << 32 | read_number(bytes + 4)),
    };
    memcpy(session.password, bytes + PASSWORD_AFTER_SESSION, sizeof session.password);
    return session;
}

static PacketState read_size(const char *bytes, size_t length, size_t least, size_t most,
                             size_t *size)
{
    if (length < sizeof(uint32_t))
        return PACKET_PARTIAL;
    *size = MIN(read_number(bytes), most) + sizeof(uint32_t);
    if (*size < least || *size > most)
        return PACKET_INVALID;
    return length < *size ? PACKET_PARTIAL : PACKET_WHOLE;
}

ZkSession connect_request_session(const ConnectRequest *request)
{
    return read_session(request->bytes + REQUEST_SESSION_AT);
}

void connect_request_set_password(ConnectRequest *request, const ZkSession *session)
{
    memcpy(request->bytes + REQUEST_SESSION_AT + PASSWORD_AFTER_SESSION, session->password,
           sizeof session->password);
}

PacketState connect_reply_read(const char *bytes, size_t length, ConnectReply *reply)
{
    PacketState state = read_size(bytes, length, MAX_CONNECT_REPLY_BYTES - 1,
                                  MAX_CONNECT_REPLY_BYTES, &reply->size);
    if (state == PACKET_WHOLE)
        memcpy(reply->bytes, bytes, reply->size);
    return state;
}

ZkSession connect_reply_session(const ConnectReply *reply)
{
    return read_session(reply->bytes + REPLY_SESSION_AT);
}

void connect_reply_set_password(ConnectReply *reply, const ZkSession *session)
{
    memcpy(reply->bytes + REPLY_SESSION_AT + PASSWORD_AFTER_SESSION, session->password,
           sizeof session->password);
}

void sasl_request_write(GString *output, const void *token, size_t length)
{
    write_number(output, 3 * sizeof(uint32_t) + length);
    write_number(output, SASL_XID);
    write_number(output, SASL_TYPE);
    write_number(output, length);
    if (length > 0)
        g_string_append_len(output, token, (gssize)length);
}

PacketState sasl_reply_read(const char *bytes, size_t length, SaslReply *reply)
{
    *reply = (SaslReply){ 0 };
    PacketState state = read_size(bytes, length, SASL_ERROR_AT + sizeof(uint32_t),
                                  MAX_SASL_REPLY_BYTES, &reply->size);
    if (state != PACKET_WHOLE)
        return state;
    if (read_number(bytes + sizeof(uint32_t)) != SASL_XID)
        return PACKET_INVALID;
    reply->refused = read_number(bytes + SASL_ERROR_AT) != 0;
    if (reply->refused)
        return PACKET_WHOLE;
    if (reply->size < SASL_TOKEN_AT)
        return PACKET_INVALID;
    uint32_t declared = read_number(bytes + SASL_TOKEN_AT - sizeof(uint32_t));
    reply->token = bytes + SASL_TOKEN_AT;
    reply->token_length = declared == UINT32_MAX ? 0 : declared;
    return reply->token_length == reply->size - SASL_TOKEN_AT ? PACKET_WHOLE : PACKET_INVALID;
}
