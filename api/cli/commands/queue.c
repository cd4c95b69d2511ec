/* zkside queue add and take */
#include "api/cli/output.h"
#include "api/cli/wrap/lease_owner.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

static struct {
    int64_t wait, ttl;
} flags = { .ttl = LEASE_USUAL_TTL };

static int run_add(const Invocation *invocation, GError **error)
{
    g_autoptr(GString) item = options_argument_or_input(invocation->arguments[1], error);
    if (!item)
        return EXIT_FAILURE;
    g_autoptr(GString) target = target_for_node("/v1/queues/", invocation->arguments[0]);
    Call call = {
        .method = "POST", .target = target->str, .body = item->str, .body_length = item->len
    };
    g_autoptr(Answer) answer = client_call(invocation->client, &call, error);
    if (answer && invocation->json)
        output_json(answer->json);
    return answer ? EXIT_SUCCESS : EXIT_FAILURE;
}

static GString *item_content(const cJSON *grant)
{
    const char *encoded = json_get_string(grant, "data_base64");
    if (!encoded)
        return g_string_new(answer_text(grant, "data"));
    size_t length;
    g_autofree guchar *bytes = g_base64_decode(encoded, &length);
    return g_string_new_len((const char *)bytes, (gssize)length);
}

/* A file, not a pipe, so that a program that does not read it cannot delay the renewals. */
static bool replace_input(const GString *content, GError **error)
{
    int fd = memfd_create("item", 0);
    bool replaced = fd >= 0 && pwrite(fd, content->str, content->len, 0) == (ssize_t)content->len &&
                    dup2(fd, STDIN_FILENO) >= 0;
    if (!replaced)
        error_set(error, ERROR_FAILED, "cannot pass the item on: %s", g_strerror(errno));
    if (fd > STDIN_FILENO)
        close(fd);
    return replaced;
}

static int deliver(LeaseOwner *owner, char *const *program, GError **error)
{
    g_autoptr(GString) content = item_content(lease_owner_grant(owner));
    if (!program)
        return output_raw(content, error) ? EXIT_SUCCESS : EXIT_FAILURE;
    return replace_input(content, error) ? lease_owner_run(owner, program, error) : EXIT_FAILURE;
}

static int run_take(const Invocation *invocation, GError **error)
{
    g_autoptr(GString) target =
        lease_owner_target("/v1/claims/", invocation->arguments[0], flags.ttl);
    g_autoptr(LeaseOwner) owner = lease_owner_new(invocation->client);
    int code = lease_owner_acquire(owner, target->str, flags.wait, error);
    if (code != EXIT_SUCCESS)
        return code;
    code = deliver(owner, invocation->child, error);
    if (code == EXIT_SUCCESS)
        return lease_owner_acknowledge(owner, error) ? EXIT_SUCCESS : EXIT_FAILURE;
    lease_owner_release(owner, 0);
    return code;
}

static const Command add_command = {
    .name = "add",
    .arguments = "PATH [ITEM]",
    .summary = "Add an item to a queue",
    .description = "With no ITEM, standard input is the item.",
    .examples = "zkside queue add /queues/thumbnails photo-17.jpg\n"
                "zkside queue add /queues/mail < message.json",
    .min_arguments = 1,
    .max_arguments = 2,
    .json = true,
    .run = run_add,
};

static const Command take_command = {
    .name = "take",
    .arguments = "PATH",
    .summary = "Print the oldest item, or hand it to a program",
    .description =
        "The program reads the item on its standard input. The item is deleted if the program "
        "exits with 0, and otherwise goes back to the queue. With no program it is deleted once it "
        "has been printed.\n\n"
        "Exits with the program's code, or with 75 if there is no item.",
    .examples = "zkside queue take /queues/mail --wait 1m -- ./send-mail",
    .min_arguments = 1,
    .max_arguments = 1,
    .child = CHILD_OPTIONAL,
    .options =
        (const Option[]){
            { "wait", "DURATION", "How long to wait for one (default: 0)",
              .duration = &flags.wait },
            { "ttl", "DURATION", "Return the item this long after the last renewal (default: 15s)",
              .duration = &flags.ttl },
            { 0 },
        },
    .run = run_take,
};

const Command queue_command = {
    .name = "queue",
    .summary = "Add items to a queue shared with Java, and take them",
    .examples = "zkside queue add /queues/mail < message.json\n"
                "zkside queue take /queues/mail --wait 1m -- ./send-mail",
    .subcommands = (const Command *const[]){ &add_command, &take_command, NULL },
};
