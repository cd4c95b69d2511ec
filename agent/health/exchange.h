/* One request and its answer over a connection of its own: what http and grpc probes share. */
#pragma once

#include "authorities.h"
#include "probe.h"

#include <zkside/base/transfer.h>

#define EXCHANGE_MAX_BODY ((size_t)64 * 1024)

typedef struct Exchange Exchange;
/* Finishes the attempt, given an answer. Failures to get one never reach it. */
typedef void (*ExchangeJudge)(Exchange *exchange);

struct Exchange {
    Attempt *attempt;
    CURL *easy; /* for a kind to add options to, before exchange_send() */
    long status;
    GString *body;
    bool truncated; /* the body went on past EXCHANGE_MAX_BODY */

    ExchangeJudge judge;
    struct curl_slist *headers, *connect_to;
    size_t header_bytes;
    int socket_errno;
    AuthoritiesRequest *authorities;
    X509_STORE *store;
    Transfer *transfer;
    char error[CURL_ERROR_SIZE];
};

/* Becomes the attempt's state. */
Exchange *exchange_new(Attempt *attempt, const char *path, ExchangeJudge judge);
/* "Name: value" */
void exchange_add_header(Exchange *exchange, const char *header);
void exchange_send(Exchange *exchange);
void exchange_stop(Attempt *attempt);

/* "http[s]://host:port/path". The caller frees it. */
char *exchange_url(const CheckSpec *check, const char *host, const char *path);
