#include "probe.h"

#include <errno.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* More than starting a command, reading a file or looking a name up needs at once. */
#define SPARE_DESCRIPTORS 8

const char *probe_target_host(const ProbeTarget *target)
{
    return target->check->host ? target->check->host : target->advertised;
}

TlsContext *probe_target_tls(const ProbeTarget *target)
{
    const CheckSpec *check = target->check;
    TlsFiles files = { check->ca_file, check->cert_file, check->key_file };
    return check->tls ? tls_context_acquire(&files) : NULL;
}

void attempt_finish(Attempt *attempt, AttemptEnd end, const char *format, ...)
{
    if (attempt->end != ATTEMPT_RUNNING)
        return;
    va_list arguments;
    va_start(arguments, format);
    attempt->summary = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    attempt->end = end;
    timer_start(attempt->finished, 0);
}

static bool is_our_shortage(const Attempt *attempt, int number)
{
    /* With IPv4 this means no free source port; with IPv6, mostly that the host has no IPv6. */
    if (number == EADDRNOTAVAIL)
        return attempt->address.any.sa_family == AF_INET;
    return number == EMFILE || number == ENFILE || number == ENOMEM || number == ENOBUFS ||
           number == EAGAIN;
}

void attempt_finish_errno(Attempt *attempt, int number)
{
    if (number == ECONNREFUSED)
        attempt_finish(attempt, ATTEMPT_REFUSED, "connection refused");
    else if (is_our_shortage(attempt, number))
        attempt_finish(attempt, ATTEMPT_NOT_RUN, "the agent could not probe: %s",
                       g_strerror(number));
    else
        attempt_finish(attempt, ATTEMPT_UNREACHABLE, "cannot connect: %s", g_strerror(number));
}

/* 0, or the errno that says why the agent has no descriptors to spare. */
static int descriptor_shortage(void)
{
    int spares[SPARE_DESCRIPTORS];
    size_t count = 0;
    while (count < SPARE_DESCRIPTORS && (spares[count] = eventfd(0, EFD_CLOEXEC)) >= 0)
        count++;
    int shortage = count < SPARE_DESCRIPTORS ? errno : 0;
    while (count > 0)
        close(spares[--count]);
    return shortage;
}

void attempt_finish_unprepared(Attempt *attempt, const char *summary, const char *cause)
{
    attempt_add_output(attempt, cause, strlen(cause));
    int shortage = descriptor_shortage();
    if (shortage)
        attempt_finish_errno(attempt, shortage);
    else
        attempt_finish(attempt, ATTEMPT_FAILED, "%s", summary);
}

void attempt_add_output(Attempt *attempt, const char *bytes, size_t length)
{
    if (!attempt->output)
        attempt->output = g_string_new(NULL);
    size_t room = PROBE_MAX_OUTPUT - attempt->output->len;
    g_string_append_len(attempt->output, bytes, (gssize)MIN(length, room));
}
