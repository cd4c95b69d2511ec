#include "caller.h"

void caller_answer(Caller *caller, const CoordReply *reply)
{
    Caller answered = *caller;
    caller->done = NULL;
    if (answered.done)
        answered.done(reply, answered.data);
}

void caller_refuse(Caller *caller, const GError *error)
{
    caller_answer(caller, &(CoordReply){ .error = error });
}

void caller_fail(Caller *caller, ErrorCode code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    g_autoptr(GError) error = g_error_new_valist(ERROR_DOMAIN, (int)code, format, arguments);
    va_end(arguments);
    caller_refuse(caller, error);
}

void caller_fail_with(Caller *caller, const ZkReply *reply)
{
    g_autoptr(GError) error = reply_to_error(reply);
    caller_refuse(caller, error);
}

GError *reply_to_error(const ZkReply *reply)
{
    switch (reply->result) {
    case ZK_NOT_AUTHORISED:
        return g_error_new(ERROR_DOMAIN, ERROR_NOT_AUTHORISED,
                           "ZooKeeper denies access to %s; check its ACL and " ZK_IDENTITY_KEYS,
                           reply->path);
    case ZK_EPHEMERAL_PARENT:
        return g_error_new(ERROR_DOMAIN, ERROR_CONFLICT,
                           "%s is below an ephemeral node; use another path", reply->path);
    case ZK_NO_NODE:
        return g_error_new(ERROR_DOMAIN, ERROR_UNAVAILABLE,
                           "%s has no parent; check that the chroot in zookeeper.connect exists",
                           reply->path);
    default:
        return g_error_new(ERROR_DOMAIN, ERROR_UNAVAILABLE, "%s: %s; try again", reply->path,
                           zk_result_text(reply->result));
    }
}
