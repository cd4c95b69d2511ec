/* Node data from any producer. What is read as an instance must be safe to pass on. */
#include <string.h>
#include <zkside/base/json.h>
#include <zkside/instance.h>
#include <zkside/instance_json.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_free(instance_java_fault((const char *)data, size));

    g_autoptr(GError) error = NULL;
    g_autoptr(Instance) instance = instance_parse("a/b", "id", (const char *)data, size, &error);
    g_assert((instance == NULL) == (error != NULL));
    if (!instance)
        return 0;

    g_autoptr(cJSON) shown =
        json_parse(instance_json(instance), strlen(instance_json(instance)), NULL, NULL);
    g_assert(shown && !strpbrk(instance_json(instance), "\r\n"));
    g_assert(instance->port && !strpbrk(instance->host, " \t\r\n/;{}\"'$#@%[]\\"));
    g_autofree char *uri = instance_uri(instance);
    g_assert(!strpbrk(uri, " \t\r\n;{}\"'$#?&`\\<>|"));

    g_autofree char *written = instance_to_spring(instance, 1);
    g_assert(!instance_java_fault(written, strlen(written)));
    g_autoptr(Instance) again = instance_parse("a/b", "id", written, strlen(written), NULL);
    g_assert(again ? instance_endpoint_hash(again) == instance_endpoint_hash(instance)
                   : strlen(written) > INSTANCE_MAX_DATA);
    return 0;
}
