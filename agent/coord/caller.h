/* Whoever waits for the end of a call. Only the first answer reaches them. */
#pragma once

#include <zkside/base/error.h>
#include <zkside/coord.h>
#include <zkside/zk.h>

typedef struct {
    CoordDone done;
    void *data;
} Caller;

void caller_answer(Caller *caller, const CoordReply *reply);
void caller_refuse(Caller *caller, const GError *error);
void caller_fail(Caller *caller, ErrorCode code, const char *format, ...) G_GNUC_PRINTF(3, 4);
/* With reply_to_error(). */
void caller_fail_with(Caller *caller, const ZkReply *reply);

/* What to tell a caller about a result that its recipe has no use for. The caller frees it. */
GError *reply_to_error(const ZkReply *reply);
