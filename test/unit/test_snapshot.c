#include "agent/catalog/snapshot.h"

#include <zkside/base/error.h>
#include <zkside/instance_json.h>

static void add(GPtrArray *instances, const char *id, uint16_t port, const char *const *metadata)
{
    InstanceFields fields = {
        id, "a/b", "::1", port, port % 2, port / 2 % 2, .metadata = metadata
    };
    g_ptr_array_add(instances, instance_new(&fields));
}

static void test_round_trip(void)
{
    g_autoptr(GPtrArray) instances = g_ptr_array_new_with_free_func((GDestroyNotify)instance_unref);
    add(instances, "a", 1, (const char *[]){ "zone", "zürich", "", "", NULL });
    add(instances, "b", 2, (const char *[]){ "zone", "zürich", "", "", NULL });
    add(instances, "c", 65535, (const char *[]){ "zone", "bern", "", "", NULL });
    InstanceFields dubbo = {
        "cd", "a/b", "::1", 20880, .format = INSTANCE_FORMAT_DUBBO, .uri = "http://[::1]:50051"
    };
    g_ptr_array_add(instances, instance_new(&dubbo));
    add(instances, "d", 4, NULL);
    const uint64_t stamps[] = { 1, 0, UINT64_MAX, 0xabc, 0 };
    SnapshotWriter *writer = snapshot_writer_new("source", "reader", 1750000000000);
    snapshot_writer_add_service(writer, "unwatched", false);
    snapshot_writer_add_service(writer, "a/b", true);
    for (unsigned i = 0; i < instances->len; i++)
        snapshot_writer_add_instance(writer, instances->pdata[i], stamps[i]);

    g_autoptr(GBytes) payload = snapshot_writer_finish(writer);
    g_autoptr(Snapshot) read = snapshot_parse(payload, NULL);
    g_assert_cmpstr(read->source, ==, "source");
    g_assert_cmpstr(read->reader, ==, "reader");
    g_assert_cmpint(read->confirmed_at, ==, 1750000000000);
    g_assert_cmpuint(read->services->len, ==, 2);
    g_assert_null(g_array_index(read->services, SnapshotService, 0).instances);
    GPtrArray *again = g_array_index(read->services, SnapshotService, 1).instances;
    g_assert_cmpuint(again->len, ==, instances->len);
    const GArray *read_stamps = read->stamps;
    g_assert_cmpmem(read_stamps->data, read_stamps->len * sizeof *stamps, stamps, sizeof stamps);
    for (unsigned i = 0; i < again->len; i++) {
        const Instance *before = instances->pdata[i], *after = again->pdata[i];
        g_assert_cmpstr(instance_json(after), ==, instance_json(before));
        g_assert_cmpint(after->format, ==, before->format);
    }
}

/* A bar stands for NUL. */
static Snapshot *parse(const char *text, GError **error)
{
    g_autoptr(GBytes) payload =
        g_bytes_new_take(g_strdelimit(g_strdup(text), "|", '\0'), strlen(text));
    return snapshot_parse(payload, error);
}

static void test_malformed(void)
{
    g_autoptr(Snapshot) sound = parse("s|1|Sx|280|a|h|280|b|h|", NULL);
    g_assert_nonnull(sound);
    const char *const payloads[] = {
        "",
        "s|soon|",
        "s|1|Sx",
        "s|1|S\xff|",
        "s|1|Sx|Sx|",
        "s|1|?|",
        "s|1|Sx|U|280|a|h|",
        "s|1|Sx|U9|280|a|h|",
        "s|1|Sx|T|280|a|h|",
        "s|1|Sx|T1g|280|a|h|",
        "s|1|280|a|h|",
        "s|1|Nx|280|a|h|",
        "s|1|Sx|20|a|h|",
        "s|1|Sx|280|a|",
        "s|1|Sx|Pkey|",
        "s|1|Sx|Pkey|value|280 1|a|h|",
        "s|1|Sx|265536|a|h|",
        "s|1|Sx|280|b|h|280|a|h|",
        "s|1|Sx|280|a|h|280|a|h|",
    };
    for (size_t i = 0; i < G_N_ELEMENTS(payloads); i++) {
        g_autoptr(GError) error = NULL;
        g_assert_null(parse(payloads[i], &error));
        g_assert_cmpint(error_code(error), ==, ERROR_STORAGE);
    }
}

int main(int argc, char **argv)
{
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/snapshot/round_trip", test_round_trip);
    g_test_add_func("/snapshot/malformed", test_malformed);
    return g_test_run();
}
