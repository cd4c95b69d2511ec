/* Finds and kills the members of a job. Linux lists descendants only through each process's parent
 * in /proc, so this reads all of /proc. It never calls malloc(), so the watchdog may use it. */
#pragma once

#include <zkside/base/process.h>

typedef struct {
    pid_t watchdog, program;
    pid_t group; /* that the program began in */
} ProcessJob;

typedef struct {
    pid_t pid, parent, group;
    char state;       /* as ps shows it */
    uint64_t started; /* in clock ticks since boot */
} JobMember;

typedef bool (*JobVisitor)(const JobMember *member, void *data);

/* Visits the members in `scope`, zombies included. Returns whether any visit returned true. */
bool job_visit(const ProcessJob *job, ProcessScope scope, JobVisitor visit, void *data);
/* Returns when all in `scope` are dead. The caller must be the subreaper of the job: its watchdog,
 * or the parent of a watchdog that has died and is not yet reaped. */
void job_kill(const ProcessJob *job, ProcessScope scope);
