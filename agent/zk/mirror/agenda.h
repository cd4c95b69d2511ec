/* Which of a mirror's nodes have work to be done, and in what order.
 *
 * Work that belongs to a load, or to catching up after a gap, is marked BEHIND, and so is the work
 * that it uncovers. A subtree is settled when none of that is left, however busy the tree is. */
#pragma once

#include "tree.h"

/* A queue of nodes that holds no memory once it is empty. */
typedef struct {
    GPtrArray *nodes;
    unsigned next;
} Lane;

typedef struct {
    Lane news, backlog; /* news overtakes a long load */
    bool fell_behind;   /* since the owner last cleared it */
    NodeVisitor loaded; /* a followed node has settled for the first time */
    void *data;
} Agenda;

void agenda_clear(Agenda *agenda);

/* `work` is some of NODE_WANTS. */
void agenda_want(Agenda *agenda, Node *node, unsigned work, bool behind);
void agenda_fall_behind(Agenda *agenda, Node *node);
/* The next node, or NULL. Its work may have been called off since it was queued. */
Node *agenda_next(Agenda *agenda);
/* Ends a step of a node's work. It and its ancestors may be freed. */
void agenda_move_on(Agenda *agenda, Node *node);

bool node_is_settled(const Node *node);
bool node_can_start(const Node *node);
