/* A *round* writes the files that have changed, and then runs the command. The command is *owed*
 * from when a file is replaced until it has succeeded. */
#include "rounds.h"

#include "api/cli/output.h"
#include "api/cli/wrap/child.h"

#include <signal.h>
#include <stdlib.h>
#include <zkside/base/duration.h>
#include <zkside/base/error.h>
#include <zkside/base/loop.h>
#include <zkside/base/resolver.h>

/* After the first round a slow name must not delay a withdrawal; it joins a later round. */
#define LATER_NAME_WAIT 500
#define SHORTEST_RETRY_MS 250
#define NAME_POLL 20
#define ADDRESS_CHECK_INTERVAL SECONDS(1)

RoundFlags round_flags = { .interval = SECONDS(1), .timeout = SECONDS(30) };

struct WatchRounds {
    WatchFiles *files;
    char *const *command;
    RoundPace pace;
    Timer *next, *address_check, *deadline;
    Process *process;
    int64_t names_due; /* until when this round waits for host names; 0 between rounds */
    bool owes_reload, has_spawned;
    GError *write_error; /* of this round */

    bool finished;
    int exit_code;
    GError **error;
};

void round_pace_note_change(RoundPace *pace, int64_t now)
{
    if (!pace->changed)
        pace->changed_at = now;
    pace->changed = true;
}

int64_t round_pace_due(const RoundPace *pace)
{
    if (pace->running)
        return PACE_NEVER;
    int64_t due = PACE_NEVER;
    if (pace->failures > 0)
        due = pace->ended_at + duration_backoff(MAX(pace->interval, SHORTEST_RETRY_MS),
                                                PACE_LONGEST_RETRY_MS, pace->failures - 1, 1);
    /* A change does not wait out the back-off: it may be what mends the failure. */
    if (pace->changed)
        due = MIN(due, pace->changed_at + (pace->has_run ? PACE_GATHER_MS : 0));
    return pace->has_run ? MAX(due, pace->ended_at + pace->interval) : due;
}

void round_pace_begin(RoundPace *pace)
{
    pace->running = true;
    pace->changed = false;
}

void round_pace_end(RoundPace *pace, RoundResult result, int64_t now)
{
    pace->running = false;
    pace->failures = result == ROUND_FAILED ? pace->failures + 1 : 0;
    if (result != ROUND_NEEDLESS || !pace->has_run)
        pace->ended_at = result == ROUND_NEEDLESS ? now - pace->interval : now;
    pace->has_run = true;
}

static void schedule(WatchRounds *rounds)
{
    int64_t due = round_pace_due(&rounds->pace);
    if (due != PACE_NEVER)
        timer_start_at(rounds->next, due);
}

void watch_rounds_note_change(WatchRounds *rounds)
{
    round_pace_note_change(&rounds->pace, loop_now());
    schedule(rounds);
}

void watch_rounds_finish(WatchRounds *rounds, int exit_code, const GError *error)
{
    if (rounds->finished)
        return;
    rounds->finished = true;
    rounds->exit_code = exit_code;
    if (error)
        g_propagate_error(rounds->error, g_error_copy(error));
    loop_stop();
}

/* `status` is the command's, or 0 if it did not run. */
static void end_round(WatchRounds *rounds, RoundResult result, int status)
{
    g_autoptr(GError) error = g_steal_pointer(&rounds->write_error);
    if (round_flags.once) {
        watch_rounds_finish(rounds, error ? EXIT_FAILURE : status, error);
        return;
    }
    if (error)
        output_warning("%s; trying again", error->message);
    if (status != 0)
        output_warning("%s failed with status %d; trying again", rounds->command[0], status);
    round_pace_end(&rounds->pace, error || status != 0 ? ROUND_FAILED : result, loop_now());
    schedule(rounds);
}

static void on_command_exit(int status, void *data)
{
    WatchRounds *rounds = data;
    timer_stop(rounds->deadline);
    g_clear_pointer(&rounds->process, process_free);
    rounds->owes_reload = status != 0;
    if (status == 0 && rounds->files)
        watch_files_reloaded(rounds->files);
    end_round(rounds, ROUND_DONE, status);
}

static void on_command_overdue(void *data)
{
    WatchRounds *rounds = data;
    g_autofree char *timeout = duration_format(round_flags.timeout);
    output_warning("killing %s, which has run for %s (see --timeout)", rounds->command[0], timeout);
    process_set_deadline(rounds->process, loop_now());
}

static void run_command(WatchRounds *rounds)
{
    g_autoptr(GError) error = NULL;
    ProcessOptions options = { .argv = rounds->command, .only_job = true };
    rounds->process = process_spawn(&options, on_command_exit, rounds, &error);
    if (rounds->process) {
        rounds->has_spawned = true;
        if (round_flags.timeout > 0)
            timer_start(rounds->deadline, round_flags.timeout);
    } else if (rounds->has_spawned) {
        /* It was there before, so it is probably being upgraded. */
        output_warning("%s", error->message);
        end_round(rounds, ROUND_FAILED, child_spawn_failure_code(error));
    } else {
        watch_rounds_finish(rounds, child_spawn_failure_code(error), error);
    }
}

static void run_round(void *data)
{
    WatchRounds *rounds = data;
    WatchFiles *files = rounds->files;
    if (rounds->names_due == 0)
        rounds->names_due =
            loop_now() + (rounds->pace.has_run ? LATER_NAME_WAIT : RESOLVER_TIMEOUT_MS);
    if (files && watch_files_are_resolving(files) && loop_now() < rounds->names_due) {
        timer_start(rounds->next, NAME_POLL);
        return;
    }
    rounds->names_due = 0;
    round_pace_begin(&rounds->pace);

    bool changed = !files;
    if (files)
        watch_files_write(files, &changed, &rounds->write_error);
    if (changed)
        rounds->owes_reload = true;
    if (rounds->command && rounds->owes_reload)
        run_command(rounds);
    else
        end_round(rounds, changed ? ROUND_DONE : ROUND_NEEDLESS, 0);
}

static void check_addresses(void *data)
{
    WatchRounds *rounds = data;
    if (watch_files_check_addresses(rounds->files))
        watch_rounds_note_change(rounds);
    timer_start(rounds->address_check, ADDRESS_CHECK_INTERVAL);
}

WatchRounds *watch_rounds_new(WatchFiles *files, char *const *command)
{
    WatchRounds *rounds = g_new(WatchRounds, 1);
    *rounds = (WatchRounds){
        .files = files,
        .command = command,
        .pace.interval = round_flags.interval,
        .next = timer_new(run_round, rounds),
        .address_check = timer_new(check_addresses, rounds),
        .deadline = timer_new(on_command_overdue, rounds),
        .owes_reload = files && watch_files_owe_reload(files),
    };
    if (files)
        timer_start(rounds->address_check, ADDRESS_CHECK_INTERVAL);
    return rounds;
}

void watch_rounds_free(WatchRounds *rounds)
{
    g_clear_pointer(&rounds->process, process_free_and_wait);
    timer_free(rounds->next);
    timer_free(rounds->address_check);
    timer_free(rounds->deadline);
    g_clear_error(&rounds->write_error);
    watch_files_free(rounds->files);
    g_free(rounds);
}

static void on_signal(int number, void *rounds)
{
    watch_rounds_finish(rounds, round_flags.once ? child_signal_code(number) : EXIT_SUCCESS, NULL);
}

int watch_rounds_run(WatchRounds *rounds, GError **error)
{
    g_autoptr(SignalWatch) terminate = signal_watch_new(SIGTERM, on_signal, rounds);
    g_autoptr(SignalWatch) interrupt = signal_watch_new(SIGINT, on_signal, rounds);
    rounds->error = error;
    loop_run();
    return rounds->exit_code;
}
