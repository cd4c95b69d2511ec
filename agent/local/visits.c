#include "visits.h"

struct Visits {
    GQueue queue; /* KeyList */
    Timer *timer;
};

/* It has either `keys` and `visit`, or `done`. */
typedef struct {
    char **keys;
    size_t next;
    KeyVisitor visit;
    Callback done;
    void *data;
} KeyList;

/* False if there was nothing to do. */
static bool step(Visits *visits)
{
    KeyList *list = g_queue_peek_head(&visits->queue);
    if (!list)
        return false;
    if (list->keys && list->keys[list->next]) {
        g_autofree char *key = list->keys[list->next++];
        list->visit(key, list->data);
        return true;
    }
    g_queue_pop_head(&visits->queue);
    if (list->done)
        list->done(list->data);
    g_free(list->keys);
    g_free(list);
    return true;
}

static void run_slice(void *data)
{
    Visits *visits = data;
    int64_t end = loop_slice_end();
    while (step(visits) && !loop_slice_is_over(end))
        continue;
    if (visits->queue.head)
        timer_ensure(visits->timer, 0);
}

static void push(Visits *visits, KeyList list)
{
    g_queue_push_tail(&visits->queue, g_memdup2(&list, sizeof list));
    timer_ensure(visits->timer, 0);
}

void visits_add(Visits *visits, char **keys, KeyVisitor visit, void *data)
{
    push(visits, (KeyList){ .keys = keys, .visit = visit, .data = data });
}

void visits_await(Visits *visits, Callback done, void *data)
{
    push(visits, (KeyList){ .done = done, .data = data });
}

Visits *visits_new(void)
{
    Visits *visits = g_new0(Visits, 1);
    visits->timer = timer_new(run_slice, visits);
    return visits;
}

void visits_free(Visits *visits)
{
    while (step(visits))
        continue;
    timer_free(visits->timer);
    g_free(visits);
}
