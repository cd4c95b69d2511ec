/* A long poll is its route's handler, run again whenever the answer may have changed. So there is
 * one way to compute an answer, and no change can slip between a comparison and a wait. */
#include "reply.h"
#include "waiting_private.h"

#include <string.h>

#define DEFAULT_WAIT SECONDS(30)

typedef struct {
    Request *request;
    int64_t started;
    Subscription *subscription;
} Retry;

static void run_again(Request *request, G_GNUC_UNUSED void *data)
{
    if (request->answered)
        return;
    g_clear_pointer(&request->lists, g_ptr_array_unref);
    g_clear_pointer(&request->headers, g_ptr_array_unref);
    dispatch_again(request);
}

static void on_change(G_GNUC_UNUSED const char *topic, void *data)
{
    Retry *retry = data;
    run_again(retry->request, retry);
}

static void on_ended(G_GNUC_UNUSED bool answered, void *data)
{
    Retry *retry = data;
    subscription_free(retry->subscription);
    g_free(retry);
}

static const ParkHandlers retry_handlers = { .timed_out = run_again, .ended = on_ended };

bool request_is_retried(const Request *request)
{
    return request->waiting && request->waiting->handlers == &retry_handlers;
}

bool request_retry(Request *request, Notifier *changes, const char *topic, int64_t timeout)
{
    Retry *retry = request_is_retried(request) ? request->waiting->data : NULL;
    int64_t now = loop_now();
    int64_t left = retry ? retry->started + timeout - now : timeout;
    if (left <= 0 || request->connection->server->stopping)
        return false;

    if (retry) {
        timer_start(request->waiting->timer, left);
    } else {
        retry = g_new(Retry, 1);
        *retry = (Retry){ .request = request, .started = now };
        if (!request_park(request, left, &retry_handlers, retry)) {
            g_free(retry);
            return true;
        }
    }
    Subscription *earlier = retry->subscription;
    retry->subscription = notifier_subscribe(changes, topic, on_change, retry);
    subscription_free(earlier);
    return true;
}

bool request_await_change(Request *request, const char *index, Notifier *changes, const char *topic)
{
    int64_t wait = DEFAULT_WAIT;
    if (!request_duration(request, "wait", API_MAX_WAIT, &wait))
        return true;
    return g_strcmp0(request_parameter(request, "index"), index) == 0 &&
           request_retry(request, changes, topic, wait);
}
