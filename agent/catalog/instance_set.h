/* The instances of one service as callers see them: what ZooKeeper has, less what this host has
 * withdrawn, plus what is retained after an outage. No I/O; the time is an argument. Functions that
 * return bool say whether what callers see has changed. */
#pragma once

#include <zkside/instance.h>

/* Curator re-registers by deleting and creating. */
#define INSTANCE_SET_LINGER_MS 250
/* A withdrawal is forgotten after one to two of these with no such node in ZooKeeper. */
#define INSTANCE_SET_WITHDRAWAL_MS 10000
#define INSTANCE_SET_NEVER INT64_MAX

typedef struct InstanceSet InstanceSet;

/* Valid until the set changes. */
typedef struct {
    Instance *const *instances; /* sorted by id; the retained included */
    size_t count, healthy_count;
    Instance *const *retained;
    size_t retained_count;
    int64_t retained_since;   /* when ZooKeeper last confirmed them */
    size_t count_before_loss; /* how many instances it had then */
    bool has_withdrawals, in_gap;
    int64_t gap_start;
} InstanceSetView;

InstanceSet *instance_set_new(void);
void instance_set_free(InstanceSet *set);

InstanceSetView instance_set_view(const InstanceSet *set);
/* The instance, if callers see it. */
Instance *instance_set_find(const InstanceSet *set, const char *id);
/* The instance, if callers see it and ZooKeeper has it. */
const Instance *instance_set_find_confirmed(const InstanceSet *set, const char *id);

/* ZooKeeper has this instance. Takes it. */
bool instance_set_put(InstanceSet *set, Instance *instance);
/* Its node was seen to go. */
bool instance_set_remove(InstanceSet *set, const char *id, int64_t now);
/* Its node is there, but is no instance any more. */
bool instance_set_discard(InstanceSet *set, const char *id);
/* Its node went while nobody was watching: it stays until instance_set_end_gap() decides. */
bool instance_set_miss(InstanceSet *set, const char *id);
/* Fills an empty set with instances, sorted by id, that ZooKeeper has yet to confirm. It keeps
 * and edits the array, which must own its instances. */
void instance_set_restore(InstanceSet *set, GPtrArray *instances, int64_t confirmed_at);

void instance_set_begin_gap(InstanceSet *set, int64_t now);
bool instance_set_end_gap(InstanceSet *set, int64_t now, int64_t grace);

bool instance_set_withdraw(InstanceSet *set, const char *id, int64_t now);
bool instance_set_offer(InstanceSet *set, const char *id);

/* When instance_set_tick() is next due, or INSTANCE_SET_NEVER. */
int64_t instance_set_deadline(const InstanceSet *set);
bool instance_set_tick(InstanceSet *set, int64_t now);
