/* Turns requests into the library's calls, and its answers into replies. */
#pragma once

#include "handle.h"
#include "inbox.h"

#include <zookeeper/zookeeper.h>

/* Where requests go, and where their answers arrive. It must outlive the library's handle. */
typedef struct {
    zhandle_t *library;
    Inbox *inbox;
    bool has_identity;                          /* by a digest or by SASL */
    zoo_op_result_t multi_results[ZK_MAX_SETS]; /* the library writes them; nobody reads them */
} LibraryLink;

/* With ZK_OK one MESSAGE_REPLY follows; otherwise nothing was sent. */
ZkResult requests_send(LibraryLink *link, const ZkRequest *request);
/* What a MESSAGE_REPLY says. */
ZkReply requests_read_reply(const Message *message, GBytes *storage);
