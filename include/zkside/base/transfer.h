/* Runs libcurl transfers on the loop. Hand libcurl numeric addresses in the agent: cancelling its
 * own name look-up can block. */
#pragma once

#include <curl/curl.h>

typedef struct Transfer Transfer;
typedef void (*TransferDone)(CURLcode result, void *data);

/* Borrows `easy` and its CURLOPT_PRIVATE until `done`, which is called once, on a later turn, and
 * frees the transfer. */
Transfer *transfer_start(CURL *easy, TransferDone done, void *data);
/* Not from inside one of libcurl's own callbacks. */
void transfer_cancel(Transfer *transfer);
/* A header or trailer of the answer, or NULL. Valid until the next call. */
const char *transfer_header(CURL *easy, const char *name);
/* Releases libcurl's shared state, once no transfer runs. */
void transfer_close(void);
