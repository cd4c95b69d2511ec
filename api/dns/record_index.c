/* For each service and kind of record, the index keeps a list of the instances that can give such a
 * record, with repeats left out. After a change of the service, the instances are put in a heap,
 * and the list takes from it only as many as replies have needed. So a question costs only what its
 * reply holds. Without the index, an AAAA question would walk all of a service's IPv4 instances to
 * find nothing.
 *
 * A reply is made in two steps. First records are chosen from the start of the list until the reply
 * is full; if some are left over, the reply is "cut". Then the chosen records are written, starting
 * one further along each time. So the order rotates, but a cut reply always has the same records.
 */
#include "record_index.h"

#define MAX_SERVICES 10000
#define SRV_FIXED_LENGTH 6 /* priority, weight and port */

typedef struct {
    GArray *positions; /* uint32_t, in the selection's instances; in this host's own order */
    bool is_begun;
    /* Both are NULL once the list is complete. */
    GArray *heap;       /* RankedInstance: those that may follow */
    GHashTable *listed; /* the hashes of the hosts, or for SRV the endpoints, in `positions` */
    /* Places in the rotation, which outlast changes. Truncated replies have their own, or a caller
     * that then asks again over TCP would only ever see every second record first. */
    size_t turn, truncated_turn;
    bool was_cut; /* some reply had no room for all of them */
} RecordList;

typedef struct {
    Index index; /* with `count`, of the selection that the positions are in */
    size_t count;
    bool has_numeric_host;
    RecordList lists[DNS_KIND_NONE];
} ServiceRecords;

typedef struct {
    uint64_t hash;
    uint32_t position;
} RankedInstance;

/* A record that has been chosen for the answer section. */
typedef struct {
    DnsTarget target;
    size_t offset; /* of its data in the reply, once it is written */
    size_t length;
    uint8_t data[SRV_FIXED_LENGTH + DNS_TARGET_MAX_LENGTH];
} ChosenRecord;

struct DnsRecordIndex {
    const Resolution *(*resolve)(const char *host);
    GHashTable *services; /* name to ServiceRecords */
    /* Scratch for one reply. */
    GArray *records;    /* ChosenRecord */
    GHashTable *hashes; /* of those records */
};

static const struct {
    ldns_rr_type type;
    size_t least_data;
} record_kinds[] = {
    [DNS_KIND_A] = { LDNS_RR_TYPE_A, 4 },
    [DNS_KIND_AAAA] = { LDNS_RR_TYPE_AAAA, 16 },
    [DNS_KIND_SRV] = { LDNS_RR_TYPE_SRV,
                       SRV_FIXED_LENGTH + sizeof ".1-7f000001." DNS_TARGET_PARENT "." DNS_ZONE },
};

/* ANY gets one set of records, as RFC 8482 allows: SRV, which says the most. */
DnsKind dns_kind_asked_for(const DnsQuestion *question)
{
    DnsKind kind = 0;
    while (kind < DNS_KIND_NONE && record_kinds[kind].type != question->type)
        kind++;
    return question->type == LDNS_RR_TYPE_ANY ? DNS_KIND_SRV : kind;
}

static bool ranks_before(RankedInstance a, RankedInstance b)
{
    return a.hash != b.hash ? a.hash < b.hash : a.position < b.position;
}

static void sift_down(GArray *heap, size_t at)
{
    RankedInstance *ranks = &g_array_index(heap, RankedInstance, 0), sinking = ranks[at];
    for (size_t child; (child = 2 * at + 1) < heap->len; at = child) {
        if (child + 1 < heap->len && ranks_before(ranks[child + 1], ranks[child]))
            child++;
        if (!ranks_before(ranks[child], sinking))
            break;
        ranks[at] = ranks[child];
    }
    ranks[at] = sinking;
}

/* A host name may turn out to have either family. */
static bool may_give(const char *host, DnsKind kind)
{
    if (kind == DNS_KIND_A)
        return !strchr(host, ':');
    return kind == DNS_KIND_SRV || host[strspn(host, "0123456789.")] != '\0';
}

/* A reply that is cut holds the first instances in this order. The order follows from addresses, so
 * an instance that comes or goes displaces at most one other. It also follows from this host's
 * name, so that the hosts of a fleet do not all leave out the same instances. */
static GArray *rank(const Selection *selection, DnsKind kind)
{
    const char *host = g_get_host_name();
    uint64_t seed = text_hash(host, strlen(host), 0);
    GArray *heap = g_array_new(false, false, sizeof(RankedInstance));
    g_array_set_size(heap, (unsigned)selection->count);
    unsigned count = 0;
    for (uint32_t position = 0; position < selection->count; position++) {
        const Instance *instance = selection->instances[position];
        if (!may_give(instance->host, kind))
            continue;
        uint64_t endpoint = instance_endpoint_hash(instance);
        g_array_index(heap, RankedInstance, count++) =
            (RankedInstance){ text_hash(&endpoint, sizeof endpoint, seed), position };
    }
    g_array_set_size(heap, count);
    for (size_t parent = count / 2; parent-- > 0;)
        sift_down(heap, parent);
    return heap;
}

static void drop_heap(RecordList *list)
{
    g_clear_pointer(&list->heap, g_array_unref);
    g_clear_pointer(&list->listed, g_hash_table_unref);
}

/* Makes the list `length` long, or else complete. */
static void extend(RecordList *list, const Selection *selection, DnsKind kind, size_t length)
{
    if (!list->is_begun) {
        list->heap = rank(selection, kind);
        list->listed = g_hash_table_new(NULL, NULL);
        list->is_begun = true;
    }
    GArray *heap = list->heap;
    while (heap && heap->len > 0 && list->positions->len < length) {
        uint32_t position = g_array_index(heap, RankedInstance, 0).position;
        g_array_remove_index_fast(heap, 0);
        if (heap->len > 0)
            sift_down(heap, 0);
        const Instance *instance = selection->instances[position];
        uint64_t hash = kind == DNS_KIND_SRV ? instance_endpoint_hash(instance)
                                             : text_hash(instance->host, strlen(instance->host), 0);
        if (g_hash_table_add(list->listed, GSIZE_TO_POINTER(hash)))
            g_array_append_val(list->positions, position);
    }
    if (heap && heap->len == 0)
        drop_heap(list);
}

static void service_records_free(void *data)
{
    ServiceRecords *service = data;
    for (size_t kind = 0; kind < DNS_KIND_NONE; kind++) {
        g_array_unref(service->lists[kind].positions);
        drop_heap(&service->lists[kind]);
    }
    g_free(service);
}

/* Costs nothing while the selection's content is the same. */
static void update(ServiceRecords *service, const Selection *selection)
{
    if (service->count == selection->count &&
        g_str_equal(service->index.text, selection->index.text))
        return;
    service->index = selection->index;
    service->count = selection->count;
    for (size_t kind = 0; kind < DNS_KIND_NONE; kind++) {
        g_array_set_size(service->lists[kind].positions, 0);
        drop_heap(&service->lists[kind]);
        service->lists[kind].is_begun = false;
    }
    service->has_numeric_host = false;
    for (size_t i = 0; i < selection->count && !service->has_numeric_host; i++)
        service->has_numeric_host =
            address_parse(selection->instances[i]->host, 0, &(Address){ 0 });
}

static ServiceRecords *find_service(DnsRecordIndex *index, const Selection *selection)
{
    ServiceRecords *service = g_hash_table_lookup(index->services, selection->service->name);
    if (!service) {
        /* Starting afresh drops the entries of services that are long gone. */
        if (g_hash_table_size(index->services) >= MAX_SERVICES)
            g_hash_table_remove_all(index->services);
        service = g_new0(ServiceRecords, 1);
        for (size_t kind = 0; kind < DNS_KIND_NONE; kind++)
            service->lists[kind].positions = g_array_new(false, false, sizeof(uint32_t));
        g_hash_table_insert(index->services, g_strdup(selection->service->name), service);
    }
    update(service, selection);
    return service;
}

/* Gives the target the host's addresses. False if it has none, or none is known yet. */
static bool locate(DnsRecordIndex *index, DnsDraft *draft, const char *host, DnsTarget *target)
{
    Address address;
    if (address_parse(host, 0, &address)) {
        dns_target_add(target, &address);
        return true;
    }
    const Resolution *resolution = index->resolve(host);
    if (!resolution) {
        draft->unsettled = true;
        return false;
    }
    for (size_t i = 0; i < resolution->count; i++)
        dns_target_add(target, &resolution->addresses[i]);
    return resolution->count > 0;
}

/* Fills in the record's data from its target. False if the target has no address of that kind. */
static bool fill_record(ChosenRecord *record, DnsKind kind, const Instance *instance)
{
    const DnsTarget *target = &record->target;
    if (kind == DNS_KIND_SRV) {
        ldns_write_uint16(record->data, 1);
        ldns_write_uint16(record->data + 2, instance->weight);
        ldns_write_uint16(record->data + 4, instance->port);
        record->length = SRV_FIXED_LENGTH +
                         dns_target_write(target, instance->port, record->data + SRV_FIXED_LENGTH);
        return true;
    }
    record->length = record_kinds[kind].least_data;
    memcpy(record->data, kind == DNS_KIND_A ? target->v4 : target->v6, record->length);
    return kind == DNS_KIND_A ? target->has_v4 : target->has_v6;
}

/* Two host names may share an address, and a set of records must not hold one twice. */
static bool is_repeat(DnsRecordIndex *index, const ChosenRecord *record, DnsKind kind)
{
    size_t skipped = kind == DNS_KIND_SRV ? SRV_FIXED_LENGTH : 0;
    uint64_t hash = text_hash(record->data + skipped, record->length - skipped, 0);
    return !g_hash_table_add(index->hashes, GSIZE_TO_POINTER(hash));
}

/* Fills index->records with as many as fit, always from the start of the list: HAProxy takes a
 * truncated reply for the whole, and takes down each server that is missing from it. Returns
 * whether any host that it looked at has an address. */
static bool choose_records(DnsRecordIndex *index, DnsDraft *draft, const Selection *selection,
                           RecordList *list, DnsKind kind)
{
    g_hash_table_remove_all(index->hashes);
    g_array_set_size(index->records, 0);
    size_t room = dns_reply_room(draft->reply);
    /* No more hosts are looked at, and so no more names resolved, than the reply could hold. */
    size_t most = room / (DNS_RECORD_OVERHEAD + record_kinds[kind].least_data);
    extend(list, selection, kind, most + 1); /* one more shows that the reply is cut */
    bool any_address = false;
    size_t done = 0;
    for (; done < MIN(list->positions->len, most); done++) {
        const Instance *instance =
            selection->instances[g_array_index(list->positions, uint32_t, done)];
        ChosenRecord record = { 0 };
        if (!locate(index, draft, instance->host, &record.target))
            continue;
        any_address = true;
        if (!fill_record(&record, kind, instance) || is_repeat(index, &record, kind))
            continue;
        if (DNS_RECORD_OVERHEAD + record.length > room)
            break;
        room -= DNS_RECORD_OVERHEAD + record.length;
        g_array_append_val(index->records, record);
    }
    draft->reply->truncated = done < list->positions->len;
    return any_address;
}

static void add_answers(DnsReply *reply, GArray *records, DnsKind kind, size_t first)
{
    for (size_t i = 0; i < records->len; i++) {
        ChosenRecord *record = &g_array_index(records, ChosenRecord, (first + i) % records->len);
        record->offset = dns_reply_add(reply, LDNS_SECTION_ANSWER, DNS_OWNER_QUESTION,
                                       record_kinds[kind].type, record->data, record->length);
    }
}

/* As many as fit: a caller asks for those that are left out. */
static void add_target_addresses(DnsReply *reply, const GArray *records)
{
    for (size_t i = 0; i < records->len; i++) {
        const ChosenRecord *record = &g_array_index(records, ChosenRecord, i);
        size_t owner = record->offset + SRV_FIXED_LENGTH;
        if (record->target.has_v4)
            dns_reply_add(reply, LDNS_SECTION_ADDITIONAL, owner, LDNS_RR_TYPE_A, record->target.v4,
                          sizeof record->target.v4);
        if (record->target.has_v6)
            dns_reply_add(reply, LDNS_SECTION_ADDITIONAL, owner, LDNS_RR_TYPE_AAAA,
                          record->target.v6, sizeof record->target.v6);
    }
}

DnsOutcome dns_record_index_list(DnsRecordIndex *index, const Selection *selection, DnsKind kind,
                                 DnsDraft *draft)
{
    DnsReply *reply = draft->reply;
    GArray *records = index->records;
    ServiceRecords *service = find_service(index, selection);
    RecordList *list = &service->lists[kind];
    bool any_address =
        choose_records(index, draft, selection, list, kind) || service->has_numeric_host;
    if (draft->unsettled && draft->may_wait)
        return DNS_SERVFAIL;

    bool invites_retry = dns_reply_invites_retry(reply);
    add_answers(reply, records, kind, invites_retry ? list->truncated_turn++ : list->turn++);
    if (kind == DNS_KIND_SRV)
        add_target_addresses(reply, records);
    if (reply->truncated && records->len > 0) {
        reply->first_cut = !list->was_cut;
        list->was_cut = true;
    }
    /* An empty answer would say that there are no instances, when only their addresses are unknown.
     */
    bool unknown = records->len == 0 && (draft->unsettled || !any_address);
    return unknown && !invites_retry ? DNS_SERVFAIL : DNS_NOERROR;
}

DnsRecordIndex *dns_record_index_new(const Resolution *(*resolve)(const char *host))
{
    DnsRecordIndex *index = g_new0(DnsRecordIndex, 1);
    index->resolve = resolve;
    index->services = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, service_records_free);
    index->records = g_array_new(false, false, sizeof(ChosenRecord));
    index->hashes = g_hash_table_new(NULL, NULL);
    return index;
}

void dns_record_index_free(DnsRecordIndex *index)
{
    g_hash_table_unref(index->services);
    g_array_unref(index->records);
    g_hash_table_unref(index->hashes);
    g_free(index);
}
