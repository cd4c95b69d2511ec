/* The program that a command wraps. It gets our streams, our terminal and the signals that are
 * meant for it, and it cannot outlive us. */
#pragma once

#include <zkside/base/process.h>

typedef struct Child Child;

typedef struct {
    /* We got SIGTERM, SIGINT, SIGQUIT, or SIGHUP other than under nohup. A Ctrl-C that went to the
     * program counts too. No program need be running. */
    void (*signalled)(int number, void *data);
    ProcessExited exited;
    Callback suspending; /* before Ctrl-Z suspends us along with it; may be NULL */
} ChildEvents;

/* Notes the descriptors that we were started with, such as a shell's <(...), which are meant for
 * the program. Call it before libcurl opens any. */
void child_note_descriptors(void);

/* Catches signals until it is freed. Call it before any thread is started. */
Child *child_new(const ChildEvents *events, void *data);
void child_free(Child *child);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Child, child_free)

/* `deadline` is as in ProcessOptions. May be called again after `exited`. */
bool child_start(Child *child, char *const *argv, char *const *environment, int64_t deadline,
                 GError **error);
/* NULL unless a program is running. */
Process *child_process(const Child *child);
/* Signals the program alone, as for a server that passes a reload on to its own workers. */
void child_pass_on(Child *child, int number);
/* Signals `scope`. Whatever is left of the job when the program exits is killed. */
void child_ask_to_stop(Child *child, ProcessScope scope, int number);

/* The exit code when a program cannot be started, as a shell's: 127 if it is missing, else 126. */
int child_spawn_failure_code(const GError *error);
/* The exit code of a program that a signal ended. */
int child_signal_code(int number);
/* Call it last. On a terminal, turns the exit code of a Ctrl-C into death by SIGINT: only that
 * makes a shell abandon the script that it is running. */
void child_repeat_interrupt(int code);
