#include "agenda.h"

bool node_is_settled(const Node *node)
{
    return !node_has(node, NODE_BEHIND) && (!node->branch || node->branch->behind == 0);
}

void agenda_fall_behind(Agenda *agenda, Node *node)
{
    if (node_has(node, NODE_BEHIND))
        return;
    node_set(node, NODE_BEHIND);
    agenda->fell_behind = true;
    while ((node = node->parent))
        node->branch->behind++;
}

static void catch_up(Agenda *agenda, Node *node)
{
    node_clear(node, NODE_BEHIND);
    for (Node *above = node->parent; above; above = above->parent)
        above->branch->behind--;
    for (; node; node = node->parent) {
        if (!node_has(node, NODE_FOLLOWED) || node_has(node, NODE_LOADED) || !node_is_settled(node))
            continue;
        node_set(node, NODE_LOADED);
        agenda->loaded(node, agenda->data);
    }
}

bool node_can_start(const Node *node)
{
    return node_has(node, NODE_WANTS_READ | NODE_WANTS_STAT | NODE_WANTS_REMOVAL) ||
           (node_has(node, NODE_WANTS_LIST) && !node_has(node, NODE_COOLING));
}

static void enqueue(Agenda *agenda, Node *node)
{
    if (node_has(node, NODE_QUEUED | NODE_BUSY) || !node_can_start(node))
        return;
    Lane *lane = node_has(node, NODE_BEHIND) ? &agenda->backlog : &agenda->news;
    node_set(node, NODE_QUEUED);
    if (!lane->nodes)
        lane->nodes = g_ptr_array_new();
    g_ptr_array_add(lane->nodes, node);
}

Node *agenda_next(Agenda *agenda)
{
    Lane *lane = agenda->news.nodes ? &agenda->news : &agenda->backlog;
    if (!lane->nodes)
        return NULL;
    Node *node = lane->nodes->pdata[lane->next++];
    node_clear(node, NODE_QUEUED);
    if (lane->next * 2 >= lane->nodes->len) {
        g_ptr_array_remove_range(lane->nodes, 0, lane->next);
        lane->next = 0;
    }
    if (lane->nodes->len == 0)
        g_clear_pointer(&lane->nodes, g_ptr_array_unref);
    return node;
}

void agenda_want(Agenda *agenda, Node *node, unsigned work, bool behind)
{
    node_set(node, work);
    if (behind)
        agenda_fall_behind(agenda, node);
    enqueue(agenda, node);
}

void agenda_move_on(Agenda *agenda, Node *node)
{
    enqueue(agenda, node);
    if (node_has(node, NODE_BEHIND) && !node_has(node, NODE_WANTS | NODE_BUSY))
        catch_up(agenda, node);
    for (Node *parent = node->parent; node_release(node); parent = node->parent)
        node = parent;
}

void agenda_clear(Agenda *agenda)
{
    g_clear_pointer(&agenda->news.nodes, g_ptr_array_unref);
    g_clear_pointer(&agenda->backlog.nodes, g_ptr_array_unref);
}
