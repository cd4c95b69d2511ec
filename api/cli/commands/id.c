/* zkside id */
#include "api/cli/command.h"
#include "api/cli/output.h"

#include <inttypes.h>

static char *count;

static int run_id(const Invocation *invocation, GError **error)
{
    g_autoptr(GString) target = target_for_node("/v1/ids/", invocation->arguments[0]);
    target_add(target, "count", count);
    g_autoptr(Answer) answer =
        client_call(invocation->client, &(Call){ .method = "POST", .target = target->str }, error);
    if (!answer)
        return EXIT_FAILURE;
    if (invocation->json) {
        output_json(answer->json);
        return EXIT_SUCCESS;
    }
    int64_t first = g_ascii_strtoll(answer_text(answer->json, "first"), NULL, 10);
    int64_t taken = json_get_integer(answer->json, "count", 0);
    for (int64_t i = 0; i < taken; i++)
        output_line(TONE_PLAIN, "%" PRId64, first + i);
    return EXIT_SUCCESS;
}

const Command id_command = {
    .name = "id",
    .arguments = "PATH",
    .summary = "Take unique, rising numbers from a shared counter",
    .description =
        "Prints one number a line. Curator's DistributedAtomicLong can share the counter. "
        "No number is given twice, but some may be skipped.",
    .examples = "zkside id /ids/invoices\n"
                "zkside id /ids/invoices --count 100",
    .min_arguments = 1,
    .max_arguments = 1,
    .json = true,
    .options =
        (const Option[]){
            { "count", "N", "How many, up to 1000000 (default: 1)", .text = &count },
            { 0 },
        },
    .run = run_id,
};
