#include "request.h"

#include <zkside/base/duration.h>
#include <zkside/http/reply.h>

#include <inttypes.h>
#include <string.h>

#define METADATA_PREFIX "meta."

const char *request_parameter(const Request *request, const char *name)
{
    const RequestTarget *target = request_target(request);
    for (size_t i = 0; i < target->parameter_count; i++) {
        if (strcmp(target->parameters[i].name, name) == 0)
            return target->parameters[i].value;
    }
    return NULL;
}

/* The values of the parameter `name`; or with `is_prefix`, the rest of each name that starts so,
 * followed by its value. */
static const char *const *collect(Request *request, const char *name, bool is_prefix)
{
    const RequestTarget *target = request_target(request);
    const char **list = NULL;
    size_t count = 0;
    for (size_t i = 0; i < target->parameter_count; i++) {
        const Parameter *parameter = &target->parameters[i];
        if (is_prefix ? !g_str_has_prefix(parameter->name, name)
                      : strcmp(parameter->name, name) != 0)
            continue;
        if (!list)
            list = g_new0(const char *, 2 * target->parameter_count + 1);
        if (is_prefix)
            list[count++] = parameter->name + strlen(name);
        list[count++] = parameter->value;
    }
    if (list)
        request_keep(request, list);
    return list;
}

const char *const *request_parameters(Request *request, const char *name)
{
    return collect(request, name, false);
}

const char *const *request_metadata(Request *request)
{
    return collect(request, METADATA_PREFIX, true);
}

static bool refuse_value(Request *request, const char *name, const char *expected)
{
    reply_problem(request, ERROR_INVALID, "%s: got \"%s\", expected %s", name,
                  request_parameter(request, name), expected);
    return false;
}

bool request_choice(Request *request, const char *name, const char *const *choices, unsigned *value)
{
    const char *text = request_parameter(request, name);
    if (!text)
        return true;
    for (unsigned i = 0; choices[i]; i++) {
        if (g_ascii_strcasecmp(text, choices[i]) == 0) {
            *value = i;
            return true;
        }
    }
    g_autofree char *expected = g_strjoinv(" or ", (char **)choices);
    return refuse_value(request, name, expected);
}

bool request_flag(Request *request, const char *name, bool *value)
{
    unsigned choice = *value ? 1 : 0;
    if (!request_choice(request, name, (const char *const[]){ "false", "true", NULL }, &choice))
        return false;
    *value = choice == 1;
    return true;
}

bool request_duration(Request *request, const char *name, int64_t longest, int64_t *value)
{
    const char *text = request_parameter(request, name);
    int64_t duration;
    if (!text)
        return true;
    if (duration_parse(text, &duration) && duration <= longest) {
        *value = duration;
        return true;
    }
    g_autofree char *limit = duration_format(longest);
    g_autofree char *expected = g_strdup_printf("a duration such as \"5s\", of at most %s", limit);
    return refuse_value(request, name, expected);
}

bool request_integer(Request *request, const char *name, int64_t low, int64_t high, int64_t *value)
{
    const char *text = request_parameter(request, name);
    if (!text || g_ascii_string_to_signed(text, 10, low, high, value, NULL))
        return true;
    g_autofree char *expected =
        g_strdup_printf("a whole number from %" PRId64 " to %" PRId64, low, high);
    return refuse_value(request, name, expected);
}
