/* A question that cannot be answered yet is tried again, at growing intervals. It may be waiting
 * for a service to load and for hundreds of host names at once, and trying again is simpler than
 * subscribing to each of them. */
#include "responder.h"

#include <zkside/base/log.h>
#include <zkside/base/loop.h>

/* Below the two seconds after which the least patient resolvers give up. */
#define LONGEST_WAIT_MS 1500
#define MAX_WAITING 1024
#define LONGEST_PAUSE_MS 100

struct DnsResponder {
    DnsZone *zone;
    DnsTraffic *traffic;
    GQueue waiting; /* PendingQuestion */
    LogLimit log_limit;
    DnsReply reply;
};

typedef struct {
    GList link;
    DnsResponder *responder;
    DnsQuestion question;
    DnsCaller caller;
    Timer *timer;
    int64_t asked_at;
} PendingQuestion;

DnsResponder *dns_responder_new(const DnsSource *source, DnsTraffic *traffic)
{
    DnsResponder *responder = g_new0(DnsResponder, 1);
    responder->zone = dns_zone_new(source);
    responder->traffic = traffic;
    return responder;
}

void dns_responder_free(DnsResponder *responder)
{
    if (!responder)
        return;
    g_assert(g_queue_is_empty(&responder->waiting));
    dns_zone_free(responder->zone);
    g_free(responder);
}

static void pending_free(PendingQuestion *pending)
{
    g_queue_unlink(&pending->responder->waiting, &pending->link);
    timer_free(pending->timer);
    g_free(pending);
}

static void send_reply(DnsResponder *responder, const DnsCaller *caller)
{
    const DnsReply *reply = &responder->reply;
    responder->traffic->replies[reply->outcome]++;
    if (dns_reply_invites_retry(reply)) {
        responder->traffic->truncated++;
        /* Most callers ask again over TCP, so this is worth one line and not one for each reply. */
        if (reply->first_cut)
            log_limited(&responder->log_limit, LOG_LEVEL_WARNING,
                        "%s." DNS_ZONE " does not fit in a caller's %zu bytes over UDP; unless it "
                        "asks again over TCP, it gets the same %u instances each time",
                        reply->question->subject, reply->question->room,
                        reply->counts[LDNS_SECTION_ANSWER]);
    } else if (reply->truncated) {
        responder->traffic->incomplete++;
        log_limited(&responder->log_limit, LOG_LEVEL_WARNING,
                    "%s." DNS_ZONE " has more instances than a DNS message holds, so each answer "
                    "has the same %u of them; the REST API lists them all",
                    reply->question->subject, reply->counts[LDNS_SECTION_ANSWER]);
    }
    caller->send(caller, reply->wire, reply->length);
}

static void try_again(void *data)
{
    PendingQuestion *pending = data;
    DnsResponder *responder = pending->responder;
    int64_t waited = loop_now() - pending->asked_at;
    if (!dns_zone_answer(responder->zone, &pending->question, waited < LONGEST_WAIT_MS,
                         &responder->reply)) {
        timer_start(pending->timer, MIN(waited / 2 + 1, LONGEST_PAUSE_MS));
        return;
    }
    DnsCaller caller = pending->caller;
    pending_free(pending);
    send_reply(responder, &caller);
}

bool dns_responder_ask(DnsResponder *responder, const uint8_t *wire, size_t length,
                       const DnsCaller *caller)
{
    DnsQuestion question;
    if (!dns_question_read(&question, wire, length, caller->transport))
        return false;
    bool may_wait = responder->waiting.length < MAX_WAITING;
    if (dns_zone_answer(responder->zone, &question, may_wait, &responder->reply)) {
        send_reply(responder, caller);
        return true;
    }
    PendingQuestion *pending = g_new(PendingQuestion, 1);
    *pending = (PendingQuestion){ .link.data = pending,
                                  .responder = responder,
                                  .question = question,
                                  .caller = *caller,
                                  .timer = timer_new(try_again, pending),
                                  .asked_at = loop_now() };
    g_queue_push_tail_link(&responder->waiting, &pending->link);
    timer_start(pending->timer, 1);
    return true;
}

void dns_responder_forget(DnsResponder *responder, const void *channel)
{
    for (GList *link = responder->waiting.head; link;) {
        PendingQuestion *pending = link->data;
        link = link->next;
        if (pending->caller.channel == channel)
            pending_free(pending);
    }
}
