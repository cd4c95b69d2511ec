/* The watchdog process, and the messages on the socket between it and its parent. */
#pragma once

#include <zkside/base/process.h>

#include <spawn.h>

typedef enum {
    /* To the watchdog. */
    WATCHDOG_START,         /* the program; `value` is the first deadline */
    WATCHDOG_DEADLINE,      /* 0: none */
    WATCHDOG_SPARE_DAEMONS, /* and end */
    /* From the watchdog. */
    WATCHDOG_FORKED,  /* its own id; only from one that the launcher has forked */
    WATCHDOG_STARTED, /* the program's id, or minus an errno value */
    WATCHDOG_STOPPED, /* the signal */
    WATCHDOG_INTERRUPTED,
    WATCHDOG_EXITED, /* the program's status, as for ProcessExited */
} WatchdogMessageKind;

typedef struct {
    WatchdogMessageKind kind;
    int64_t value;
} WatchdogMessage;

/* From job.c. */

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

/* From watchdog.c. */

/* Never blocks. */
void watchdog_send(int socket, WatchdogMessageKind kind, int64_t value);

/* Becomes the watchdog. Call it in a fresh fork, with every signal blocked. */
G_GNUC_NORETURN void watchdog_main(int socket, const ProcessOptions *options,
                                   const posix_spawn_file_actions_t *actions);
/* The `actions` for watchdog_main(). It allocates, so a process with threads calls it before the
 * fork. */
void watchdog_arrange_descriptors(posix_spawn_file_actions_t *actions,
                                  const ProcessOptions *options);
/* Says that `program` cannot be run because of an errno value, and returns false. */
bool process_error(GError **error, const char *program, int cause);

/* From launcher.c. */

/* Asks for a watchdog at the other end of `socket`, which is borrowed. Never blocks. */
bool launcher_ask(int socket, const ProcessOptions *options, GError **error);
