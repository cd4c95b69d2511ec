/* What the commands that wrap a program have in common. */
#pragma once

#include <zkside/base/process.h>

/* Notes the descriptors that we were started with, such as a shell's <(...), which are meant for
 * the program. Call it before libcurl opens any. */
void child_note_descriptors(void);
/* Starts the program with those, our streams and our terminal, guarded: it cannot outlive us, nor
 * `deadline` unless that is 0. `variables` is name, value, name, value, NULL; or NULL. */
Process *child_spawn(char *const *argv, const char *const *variables, int64_t deadline,
                     ProcessExited exited, void *data, GError **error);
/* The exit code after child_spawn() has failed, as a shell's: 127 if the program is missing, 126
 * if it cannot be run. */
int child_spawn_failure_code(const GError *error);
/* The exit code of a program that a signal ended. */
int child_signal_code(int number);
/* Call it last. On a terminal, turns the exit code of a Ctrl-C into death by SIGINT: only that
 * makes a shell abandon the script that it is running. */
void child_repeat_interrupt(int code);

/* Catches the signals that would end a wrapper. SIGTERM, SIGINT, SIGHUP and SIGQUIT go to `stop`,
 * but for SIGHUP under nohup. SIGUSR1 and SIGUSR2 go to `*child` while
 * that is not NULL. */
typedef struct ChildSignals ChildSignals;
ChildSignals *child_signals_new(Process *const *child, void (*stop)(int number, void *data),
                                void *data);
void child_signals_free(ChildSignals *signals);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ChildSignals, child_signals_free)
