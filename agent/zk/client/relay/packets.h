/* The few packets of ZooKeeper's protocol that the relay must understand. Each begins with its
 * length, which the sizes here include. */
#pragma once

#include <zkside/zk.h>

#define CONNECT_REQUEST_BYTES 49
#define MAX_CONNECT_REPLY_BYTES 41
/* A Kerberos ticket from Active Directory is the largest token, at up to 48,000 bytes. */
#define MAX_SASL_REPLY_BYTES (64 * 1024)

typedef enum {
    PACKET_WHOLE,
    PACKET_PARTIAL,
    PACKET_INVALID,
} PacketState;

typedef struct {
    char bytes[CONNECT_REQUEST_BYTES];
} ConnectRequest;

ZkSession connect_request_session(const ConnectRequest *request);
void connect_request_set_password(ConnectRequest *request, const ZkSession *session);

typedef struct {
    char bytes[MAX_CONNECT_REPLY_BYTES];
    size_t size;
} ConnectReply;

PacketState connect_reply_read(const char *bytes, size_t length, ConnectReply *reply);
ZkSession connect_reply_session(const ConnectReply *reply);
void connect_reply_set_password(ConnectReply *reply, const ZkSession *session);

void sasl_request_write(GString *output, const void *token, size_t length);

typedef struct {
    size_t size;
    bool refused;
    const char *token; /* points into the packet */
    size_t token_length;
} SaslReply;

PacketState sasl_reply_read(const char *bytes, size_t length, SaslReply *reply);
