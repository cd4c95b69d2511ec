/* Errors as HTTP callers see them: a status, and an RFC 9457 problem document. Nothing here depends
 * on a server, so whatever speaks HTTP can use it. */
#pragma once

#include <zkside/base/json.h>
#include <zkside/http.h>

#define MEDIA_PROBLEM "application/problem+json"

unsigned problem_status(ErrorCode code);
/* The reason phrase of that status, such as "Not Found". */
const char *problem_title(ErrorCode code);

/* `detail` names the cause and the fix. The caller may add members, and frees it. */
cJSON *problem_new(ErrorCode code, const char *detail);
/* An ErrorFormat: that document as one line of text, with its newline. */
ErrorHead problem_format(GString *body, ErrorCode code, const char *detail);
