/* What one process leaves for the next, in the state folder: its ZooKeeper session, the
 * nodes it may have made, health verdicts, attached services and the detected address. Losing them
 * costs an invisible restart and nothing else, so trouble with the disk never stops the agent. */
#pragma once

#include <zkside/base/loop.h>
#include <zkside/zk.h>

typedef struct Handover Handover;

typedef enum {
    HANDOVER_NODES,
    HANDOVER_RETIRED,
    HANDOVER_SERVICES,
    HANDOVER_SECTION_COUNT,
} HandoverSection;

/* The kernel's id for this boot, or NULL. The caller frees it. */
char *handover_boot_id(void);

/* Reads what the last process left, as far as it holds for this `boot` and configuration. With
 * `read_only` it neither reads nor writes. */
Handover *handover_new(const Config *config, const char *boot);
/* Writes what is unsaved, blocking. */
void handover_free(Handover *handover);

/* The entries that were left, as an array; NULL if there are none. They are saved again only if
 * they are put again. The caller frees them. */
cJSON *handover_take(Handover *handover, HandoverSection section);
/* Sets an entry, or with `entry` NULL removes it. */
void handover_put(Handover *handover, HandoverSection section, const char *id, const cJSON *entry);

/* The session to resume; its id is 0 if there is none. */
ZkSession handover_session(const Handover *handover);
/* The one before becomes an earlier session. An id of 0 leaves nothing to resume. */
void handover_set_session(Handover *handover, ZkSession session);
bool handover_is_earlier_session(const Handover *handover, int64_t id);

/* NULL if there is none. */
const char *handover_address(const Handover *handover);
void handover_set_address(Handover *handover, const char *address);

/* Grows with every change. */
uint64_t handover_revision(const Handover *handover);
/* Whether that revision is on disk, or there is no use in waiting for the disk. */
bool handover_is_settled(const Handover *handover, uint64_t revision);
/* Saves the present revision soon, then calls `settled` on a later turn. One caller only. */
void handover_hurry(Handover *handover, Callback settled, void *data);
