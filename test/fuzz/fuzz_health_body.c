/* The body of a health endpoint. Where it is cut into pieces must not matter. */
#include "agent/health/health_body.h"

#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *text = (const char *)data;
    g_autofree HealthBody *whole = health_body_new(), *halves = health_body_new();
    health_body_feed(whole, text, size);
    health_body_feed(halves, text, size / 2);
    health_body_feed(halves, text + size / 2, size - size / 2);
    g_assert(health_body_finish(whole).word == health_body_finish(halves).word);
    return 0;
}
