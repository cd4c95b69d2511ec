/* A TCP listener, which hands its messages to the responder. */
#pragma once

#include "responder.h"

typedef struct DnsTcp DnsTcp;

DnsTcp *dns_tcp_new(const char *endpoint, DnsResponder *responder, GError **error);
void dns_tcp_free(DnsTcp *tcp);
