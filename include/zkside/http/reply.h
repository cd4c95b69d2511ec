/* Answers to a request. The first one counts; any later one is ignored. */
#pragma once

#include <zkside/base/json.h>
#include <zkside/http/request.h>

#define MEDIA_JSON "application/json"
#define MEDIA_TEXT "text/plain; charset=utf-8"

/* Adds Zkside-Stale, unless `seconds` is negative. */
void reply_staleness(Request *request, int64_t seconds);
/* Adds the ETag. If the caller has that version, this returns true, and the 200 that follows goes
 * out as a 304 with no body. */
bool reply_etag(Request *request, const char *index);

void reply_json(Request *request, unsigned status, const cJSON *json);
void reply_json_as(Request *request, unsigned status, const char *media_type, const cJSON *json);
/* Copies `body`. */
void reply_bytes(Request *request, unsigned status, const char *media_type, const void *body,
                 size_t length);
/* A 200 of `text` and a newline. */
void reply_line(Request *request, const char *media_type, const char *text);
/* Takes `body`. */
void reply_string(Request *request, unsigned status, const char *media_type, GString *body);
/* JSON made of `head`, the items in `shared` starting with the one at `offset`, and `tail`, a
 * literal. Each item is followed by a comma, and the last of those is left out. A big `shared` is
 * referenced, not copied. */
void reply_rotated(Request *request, const GString *head, GBytes *shared, size_t offset,
                   const char *tail);
/* A 200 of JSON that other replies may be sending too. It is referenced, not copied. */
void reply_shared(Request *request, GBytes *shared);
void reply_empty(Request *request, unsigned status);

/* An error, in the format of the request's API. The detail names the cause and the fix. */
void reply_problem(Request *request, ErrorCode code, const char *format, ...) G_GNUC_PRINTF(3, 4);
void reply_error(Request *request, const GError *error);
