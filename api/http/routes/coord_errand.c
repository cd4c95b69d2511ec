#include "coord.h"

/* Calls end by themselves, a write that is on the wire when the connection gives up at the latest.
 * This only backs that up. */
#define BACKSTOP MINUTES(1)

struct Errand {
    Request *request; /* NULL once it has ended */
    Coord *coord;
    ErrandReply reply; /* NULL once time is up */
    bool done;

    bool acquires, claims;
    LeaseId lease;
    bool granted;
};

static void errand_close(Errand *errand, bool delivered)
{
    if (errand->granted && !delivered)
        coord_release(errand->coord, errand->lease.text, 0, NULL, NULL);
    g_free(errand);
}

static void on_timed_out(Request *request, void *data)
{
    Errand *errand = data;
    if (errand->acquires)
        reply_problem(request, ERROR_UNAVAILABLE, "the agent is stopping; ask again");
    else
        reply_problem(request, ERROR_OUTCOME_UNKNOWN,
                      "the agent stopped waiting before ZooKeeper answered, so the call may or may "
                      "not have taken effect");
    errand->reply = NULL;
}

static void on_ended(bool answered, void *data)
{
    Errand *errand = data;
    errand->request = NULL;
    if (errand->done) {
        errand_close(errand, answered && errand->reply);
    } else {
        /* A copy, since withdrawing ends the call and so frees the errand. */
        LeaseId lease = errand->lease;
        coord_withdraw(errand->coord, lease.text);
    }
}

static Errand *park(Request *request, Coord *coord, int64_t wait, ErrandReply reply)
{
    static const ParkHandlers handlers = { on_timed_out, on_ended };
    g_autofree Errand *errand = g_new(Errand, 1);
    *errand = (Errand){ .request = request, .coord = coord, .reply = reply };
    return request_park(request, wait + BACKSTOP, &handlers, errand) ? g_steal_pointer(&errand)
                                                                     : NULL;
}

Errand *errand_new(Request *request, Coord *coord, ErrandReply reply)
{
    return park(request, coord, 0, reply);
}

void errand_done(const CoordReply *reply, void *data)
{
    Errand *errand = data;
    errand->done = true;
    errand->granted = errand->acquires && !reply->error;
    if (errand->granted)
        g_strlcpy(errand->lease.text, reply->lease, sizeof errand->lease.text);

    if (!errand->request)
        errand_close(errand, false);
    else if (!errand->reply)
        return;
    else if (!reply->error)
        errand->reply(errand->request, reply);
    else if (errand->claims && error_code(reply->error) == ERROR_BUSY)
        reply_empty(errand->request, 204); /* an empty queue is no fault */
    else
        reply_error(errand->request, reply->error);
}

void errand_acquire(Request *request, Coord *coord, const LeaseAsk *ask, ErrandReply reply)
{
    Errand *errand = park(request, coord, ask->wait, reply);
    if (!errand)
        return;
    errand->acquires = true;
    errand->claims = ask->recipe == RECIPE_CLAIM;
    const char *lease = request_parameter(request, "lease");
    if (lease)
        coord_reenter(coord, lease, ask, errand_done, errand);
    else
        errand->lease = coord_acquire(coord, ask, errand_done, errand);
}

void refuse_or_await_loading(Request *request, const GError *error, Notifier *changes,
                             const char *topic)
{
    if (error_code(error) != ERROR_NOT_READY ||
        !request_retry(request, changes, topic, COORD_TIMEOUT))
        reply_error(request, error);
}

void reply_done(Request *request, const CoordReply *reply)
{
    reply_empty(request, reply->pending ? 202 : 204);
}
