/* Child processes. Each runs in a process group of its own, with no shell, default signal handling
 * and, unless it is given more, none of our descriptors beyond the standard three. */
#pragma once

#include <zkside/base/loop.h>

typedef struct Process Process;

/* `status` is as a shell gives it: the exit code, or 128 plus the signal. */
typedef void (*ProcessExited)(int status, void *data);

typedef struct {
    char *const *argv; /* argv[0] is looked up in PATH */
    char *const *envp; /* NULL: ours */
    /* Above 0: takes the child's output and errors, and its input is /dev/null. Otherwise the
     * child shares our standard streams. */
    int output_fd;
    const GArray *descriptors; /* int, ascending: more that it shares with us; or NULL */
    /* The kernel kills the whole group if we die, however we die. It takes no extra process, so it
     * suits a program that is run often. */
    bool tethered;
    /* A guardian process kills the whole group if we die, however we die, or when the deadline
     * passes, even while we are paused. */
    bool guarded;
    int64_t deadline; /* on loop_now()'s clock; 0: none. Needs `guarded` */
    /* On a terminal it is part of our job, and Ctrl-Z suspends both. It gets the terminal at once,
     * or in a script or a pipeline when it first reads it or sets its modes; until then Ctrl-C
     * comes to us alone. Needs `guarded` */
    bool foreground;
} ProcessOptions;

/* What the keyboard does to a `foreground` child. Either may be NULL. */
typedef struct {
    Callback suspending;  /* just before we suspend ourselves along with it */
    Callback interrupted; /* it has the terminal, and has got a Ctrl-C that we did not */
} TerminalEvents;

/* A program that is missing is ERROR_NOT_FOUND; a want of descriptors or memory is ERROR_LIMIT.
 * `exited` may be NULL. */
Process *process_spawn(const ProcessOptions *options, ProcessExited exited, void *data,
                       GError **error);
/* Signals the whole group. */
void process_signal(Process *process, int number);
/* Signals the child alone, as for a server that passes a reload on to its own workers. */
void process_signal_child(Process *process, int number);
void process_watch_terminal(Process *process, const TerminalEvents *events, void *data);
void process_set_deadline(Process *process, int64_t deadline);
/* Kills what is left of the group. `exited` is not called afterwards. */
void process_free(Process *process);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Process, process_free)
