/* A mirror's insides: mirror.c turns events and its owner's wishes into work on the agenda, and
 * reader.c does that work. */
#pragma once

#include "agenda.h"

#include <zkside/mirror.h>

struct Mirror {
    Zk *zk;
    MirrorHandlers handlers;
    void *data;
    Node *root;
    GString *path; /* the root's, then that of the node in hand */
    size_t root_length;

    Agenda agenda;
    GQueue asked; /* the nodes whose calls are out, oldest first */
    GQueue listings;
    Timer *next_slice, *retry_refused;
    GHashTable *refused; /* the nodes with NODE_REFUSED */
    bool in_gap;         /* from a disconnect until the watches that it held back have fired */
};

/* Valid until the next call. */
const char *mirror_absolute_path(Mirror *mirror, const Node *node);
/* As the handlers are given it; likewise. */
const char *mirror_owner_path(Mirror *mirror, const Node *node);
/* NULL for a path outside the root. */
const char *mirror_relative_path(const Mirror *mirror, const char *path);

void reader_init(Mirror *mirror);
void reader_clear(Mirror *mirror);
/* Does a slice of the work that is due, and comes back for the rest. */
void reader_advance(void *data);
/* Wants a subtree read again, as if it had no watch. A NodeVisitor whose data is the Mirror. */
void reader_read_afresh(Node *node, void *data);
/* Tells the owner that a node has gone. Its children follow, in slices. */
void reader_remove(Mirror *mirror, Node *node, bool live);
/* Drops what is known and wanted of a node. One with work queued or under way stays as a husk until
 * agenda_move_on(). */
void reader_forget(Mirror *mirror, Node *node);
