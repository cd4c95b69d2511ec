/* zkside watch */
#include "api/cli/command.h"
#include "api/cli/output.h"
#include "api/cli/watch/rounds.h"

#include <zkside/base/text.h>

static struct {
    char *format, *out_dir, *zone;
    char **metadata;
} flags;

typedef struct {
    bool json;
    WatchFiles *files; /* or NULL */
    WatchRounds *rounds;
} Watch;

static void print_instance(Tone tone, char sign, const Instance *instance)
{
    g_autofree char *endpoint = instance_endpoint(instance);
    output_text(tone, "  %c %s", sign, endpoint);
    output_line(TONE_FAINT, "  %s", instance->id);
}

static void print_differences(const WatchedService *before, const WatchedService *after)
{
    g_autoptr(GDateTime) now = g_date_time_new_now_local();
    g_autofree char *clock = g_date_time_format(now, "%T");
    size_t old_count = before ? before->instances->len : 0, new_count = after->instances->len;
    output_text(TONE_FAINT, "%s ", clock);
    output_line(new_count ? TONE_HEADING : TONE_BAD, "%s: %zu instance%s", after->name, new_count,
                text_plural((int64_t)new_count));

    for (size_t i = 0, j = 0; i < old_count || j < new_count;) {
        const Instance *old = i < old_count ? before->instances->pdata[i] : NULL;
        const Instance *new = j < new_count ? after->instances->pdata[j] : NULL;
        if (old && (!new || strcmp(old->id, new->id) < 0)) {
            print_instance(TONE_BAD, '-', old);
            i++;
        } else if (!old || strcmp(old->id, new->id) > 0) {
            print_instance(TONE_GOOD, '+', new);
            j++;
        } else {
            if (old->content_hash != new->content_hash)
                print_instance(TONE_WARNING, '~', new);
            i++;
            j++;
        }
    }
}

static void on_change(const WatchedService *before, const WatchedService *after, void *data)
{
    Watch *watch = data;
    if (watch->files)
        watch_files_set(watch->files, after);
    watch_rounds_note_change(watch->rounds);

    if (watch->json) {
        g_autofree char *text = watched_service_json(after);
        g_autoptr(cJSON) json = cJSON_CreateRaw(text);
        output_json(json);
    } else {
        print_differences(before, after);
    }
    /* Files are worth keeping even when nobody reads the output. cli_main() reports the failure. */
    if (!output_flush() && !watch->files)
        watch_rounds_finish(watch->rounds, EXIT_SUCCESS, NULL);
}

static void on_synced(void *data)
{
    const Watch *watch = data;
    watch_rounds_note_change(watch->rounds);
}

static void on_feed_failure(const GError *error, void *data)
{
    const Watch *watch = data;
    watch_rounds_finish(watch->rounds, EXIT_FAILURE, error);
}

static int run_watch(const Invocation *invocation, GError **error)
{
    if ((flags.format && !flags.out_dir) || (flags.out_dir && !flags.format))
        return cli_wrong_call(error, "--format and --out-dir go together; give both or neither");
    g_autoptr(GString) target = target_new("/v1/events", NULL);
    target_add_all(target, "service", invocation->arguments);
    target_add(target, "zone", flags.zone);
    if (!target_add_metadata(target, flags.metadata, error))
        return EXIT_WRONG_CALL;

    Watch watch = { .json = invocation->json };
    if (flags.format) {
        watch.files = watch_files_new(flags.format, flags.out_dir, invocation->child, error);
        if (!watch.files)
            return EXIT_FAILURE;
    }
    watch.rounds = watch_rounds_new(watch.files, invocation->child);
    suggest_for_awaited_services(invocation->client, invocation->arguments);
    static const FeedHandlers handlers = { on_change, on_synced, on_feed_failure };
    /* Run as a service, it may well start before the agent does. */
    bool waits_for_agent = !round_flags.once && (watch.files || invocation->child);
    WatchFeed *feed =
        watch_feed_new(invocation->client, target->str, waits_for_agent, &handlers, &watch);
    int exit_code = watch_rounds_run(watch.rounds, error);
    watch_rounds_free(watch.rounds);
    watch_feed_free(feed);
    return exit_code;
}

const Command watch_command = {
    .name = "watch",
    .arguments = "[NAME...]",
    .summary = "Follow services, or keep files for a proxy",
    .description =
        "Shows the instances that get traffic, then each change. With no name, it follows every "
        "service.\n\n"
        "With --format and --out-dir it keeps one file per service: NAME.conf holds server lines "
        "to include in an nginx upstream, NAME.json the list. The program runs once per batch of "
        "changes to the files, and again if it fails. While the agent is away, nothing changes.",
    .examples =
        "zkside watch orders\n"
        "zkside watch orders --format nginx --out-dir /etc/nginx/zkside -- nginx -s reload\n"
        "zkside watch orders billing --format json --out-dir lists --once",
    .max_arguments = ANY_NUMBER,
    .child = CHILD_OPTIONAL,
    .json = true,
    .options =
        (const Option[]){
            { "format", "nginx|json", "What the files hold", .text = &flags.format },
            { "out-dir", "DIR", "Where to keep the files", .text = &flags.out_dir },
            { "meta", "KEY=VALUE", "Only instances with this metadata", .list = &flags.metadata },
            { "zone", "NAME|local|any", "The zone to prefer", .text = &flags.zone },
            ROUND_OPTIONS,
            { 0 },
        },
    .run = run_watch,
};
