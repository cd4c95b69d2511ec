/* read_everything CONNECT ROOT [SERVICE]: the least that any mirror of a registry, or of one of its
 * services, must do. It lists and reads every node with a watch, keeps nothing, and prints the
 * count. It runs until its input ends. */

#include "session.h"

#include <stdbool.h>
#include <sys/queue.h>

#define WINDOW 256

enum {
    ROOT,
    SERVICE,
    INSTANCE
};

typedef struct Node {
    char *path;
    int depth;
    STAILQ_ENTRY(Node) link;
} Node;

/* After the first call, only the library's completion thread touches these. */
static STAILQ_HEAD(, Node) waiting = STAILQ_HEAD_INITIALIZER(waiting);
static zhandle_t *session;
static unsigned in_flight, instances;

static void finish(Node *node);

static void enqueue(char *path, int depth)
{
    Node *node = malloc(sizeof *node);
    *node = (Node){ .path = path, .depth = depth };
    STAILQ_INSERT_TAIL(&waiting, node, link);
}

static void on_children(int code, const struct String_vector *children, const void *data)
{
    require_ok(code);
    Node *node = (Node *)data;
    for (int i = 0; i < children->count; i++)
        enqueue(child_path(node->path, children->data[i]), node->depth + 1);
    finish(node);
}

static void on_data(int code, const char *, int length, const struct Stat *, const void *data)
{
    require_ok(code);
    instances += length > 0;
    finish((Node *)data);
}

static void send_next(void)
{
    Node *node = STAILQ_FIRST(&waiting);
    STAILQ_REMOVE_HEAD(&waiting, link);
    in_flight++;
    require_ok(node->depth == INSTANCE
                   ? zoo_aget(session, node->path, true, on_data, node)
                   : zoo_aget_children(session, node->path, true, on_children, node));
}

static void finish(Node *node)
{
    free(node->path);
    free(node);
    in_flight--;
    while (in_flight < WINDOW && !STAILQ_EMPTY(&waiting))
        send_next();
    if (in_flight == 0)
        dprintf(1, "cached %u\n", instances);
}

static void ignore_event(zhandle_t *, int, int, const char *, void *)
{
}

int main(int count, char **arguments)
{
    if (count != 3 && count != 4)
        errx(2, "usage: read_everything CONNECT ROOT [SERVICE]");
    session = open_session(arguments[1], ignore_event);
    if (count == 4)
        enqueue(child_path(arguments[2], arguments[3]), SERVICE);
    else
        enqueue(child_path("", arguments[2] + 1), ROOT);
    send_next();
    wait_for_end_of_input();
    return 0;
}
