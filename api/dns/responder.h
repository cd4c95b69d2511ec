/* Answers the messages of either transport: at once, or after a short wait for a service that is
 * loading or a host name that is being resolved. */
#pragma once

#include "zone.h"

typedef struct DnsResponder DnsResponder;

/* Where a message came from. Plain data. */
typedef struct DnsCaller DnsCaller;
struct DnsCaller {
    DnsTransport transport;
    void (*send)(const DnsCaller *caller, const uint8_t *wire, size_t length);
    void *channel;      /* the socket or connection */
    Address peer, self; /* UDP; `self` is the address that was asked */
};

DnsResponder *dns_responder_new(const DnsSource *source, DnsTraffic *traffic);
/* Call dns_responder_forget() for each channel first. */
void dns_responder_free(DnsResponder *responder);

/* `send` is called once, now or later. False, with no call, for a message that gets no reply. */
bool dns_responder_ask(DnsResponder *responder, const uint8_t *wire, size_t length,
                       const DnsCaller *caller);
/* Drops the questions of a channel that closes. Safe inside `send`. */
void dns_responder_forget(DnsResponder *responder, const void *channel);
