/* The listeners of one address, in udp.c and tcp.c. Each hands its messages to the responder. */
#pragma once

#include "responder.h"

typedef struct DnsUdp DnsUdp;
typedef struct DnsTcp DnsTcp;

DnsUdp *dns_udp_new(const char *endpoint, DnsResponder *responder, GError **error);
void dns_udp_free(DnsUdp *udp);

DnsTcp *dns_tcp_new(const char *endpoint, DnsResponder *responder, GError **error);
void dns_tcp_free(DnsTcp *tcp);
