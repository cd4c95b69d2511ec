/* Finds what a mirror has missed, by comparing its nodes with ZooKeeper's in the background. */
#pragma once

#include "tree.h"

#include <zkside/zk.h>

typedef struct Audit Audit;

typedef struct {
    /* ZooKeeper's node is not as the tree has it, and no event has said so. */
    NodeVisitor differs;
    /* Whether a subtree is still in use, although audit_note_use() has not been called lately. */
    bool (*is_in_use)(const char *path, void *data);
} AuditHandlers;

/* Free `zk` before the audit. */
Audit *audit_new(Zk *zk, Tree *tree, const AuditHandlers *handlers, void *data);
void audit_free(Audit *audit);

/* A subtree that is in use is compared more often than the rest. */
void audit_note_use(Audit *audit, const char *path);
void audit_forget_use(Audit *audit, const char *path);
/* Fills `paths` with the subtrees in use, the latest first, and returns how many. */
size_t audit_last_used(const Audit *audit, const char **paths, size_t limit);
