/* Runs a program, with no shell, default signal handling and, unless it is given more, none of our
 * descriptors beyond the standard three.
 *
 * The program and all its descendants are a *job*. A watchdog process kills the whole job if we
 * die, if we free it, or if its deadline passes, even while we are paused. Only when the program
 * exits by itself are some spared: those that have left its process group, which are daemons. */
#pragma once

#include <zkside/base/loop.h>

#include <sys/types.h>

typedef struct Process Process;

/* Called once the job is dead. `status` is the program's, as a shell gives it: the exit code, or
 * 128 plus the signal. */
typedef void (*ProcessExited)(int status, void *data);

typedef void (*ProcessFailed)(const GError *error, void *data);

typedef struct {
    char *const *argv; /* argv[0] is looked up in PATH */
    char *const *envp; /* NULL: ours */
    /* Above 0: takes the program's output and errors, and its input is /dev/null. Otherwise the
     * program shares our standard streams. */
    int output_fd;
    const GArray *descriptors; /* int, ascending: more that it shares with us; or NULL */
    int64_t deadline;          /* on loop_now()'s clock; 0: none */
    bool in_our_group;         /* otherwise it gets a new process group */
    /* We run no other job meanwhile, so any orphan is this job's. That lets us kill them ourselves
     * if someone kills the watchdog. */
    bool only_job;

    /* Each of these may be NULL. */
    void (*starting)(pid_t group, void *data); /* its group exists, and the program does not yet */
    void (*stopped)(int number, void *data);   /* this signal has stopped the program */
    Callback interrupted;                      /* the kernel has sent SIGINT to its new group */
} ProcessOptions;

typedef enum {
    PROCESS_PROGRAM,
    PROCESS_GROUP, /* the job's part of the group that the program began in, and of one it made */
    PROCESS_JOB,
} ProcessScope;

/* Forks, and blocks until the program has started.
 * A program that is missing is ERROR_NOT_FOUND; a want of descriptors or memory is ERROR_LIMIT.
 * `exited` may be NULL. */
Process *process_spawn(const ProcessOptions *options, ProcessExited exited, void *data,
                       GError **error);
/* Likewise for a process that is large or must not block: another process does the fork. It takes
 * only `argv`, which must outlive the job, `envp` and `output_fd`, which is required. If the
 * program turns out not to start, `failed` is called in place of `exited`. */
Process *process_launch(const ProcessOptions *options, ProcessFailed failed, ProcessExited exited,
                        void *data, GError **error);
/* Call it first in main(). It does not return in the process that forks for process_launch(). */
void process_run_if_launcher(char **argv);

/* The group that the program is in at present. */
pid_t process_group(const Process *process);
/* Not for SIGKILL, which a deadline sends. */
void process_signal(Process *process, ProcessScope scope, int number);
/* Call it when the program is asked to stop. Its exit then spares no daemon. */
void process_spare_none(Process *process);
void process_set_deadline(Process *process, int64_t deadline);
/* Has the job killed, and does not wait for that. No callback is called afterwards. */
void process_free(Process *process);
/* Likewise, but blocks until the job is dead. */
void process_free_and_wait(Process *process);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Process, process_free)
