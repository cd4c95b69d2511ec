/* A handle's insides: handle.c opens, greets and closes it, and requests.c makes its calls. Only
 * these two call libzookeeper. */
#pragma once

#include "handle.h"
#include "inbox.h"

#include <zkside/base/loop.h>

#include <zookeeper/zookeeper.h>

struct Handle {
    /* Shared with the library's threads. */
    Inbox *inbox;
    zoo_op_result_t multi_results[2]; /* the library writes them; nobody reads them */

    /* The opening worker's, until `opened`. */
    char *connect;
    int timeout;
    clientid_t session;
    zhandle_t *library;

    const HandleListener *listener;
    void *data;
    char *digest;
    Timer *retry;
    Callback retried; /* the step of the greeting that `retry` repeats */
    unsigned times_throttled;
    ZkCloseMode close_mode;
    bool opened, closed, authenticated, chroot_unseen, ever_connected;
};

/* What a MESSAGE_REPLY says. */
ZkReply requests_read_reply(const Message *message, GBytes *storage);
