#include "move/saved_shared.h"

#include "base/clock.h"
#include "base/hash.h"
#include "wire/fields.h"

/* Raise it only for a change that an older release must not pass over. */
enum { SAVED_SHARED_VERSION = 1 };

/* The old generation gives out ids until the new one is ready, which takes a minute at most. */
enum { IDS_LEFT_TO_OLD_GENERATION = 10000000 };

/* An old monitor that never says that its generation has stopped must not hold up the new one. */
#define LONGEST_WAIT_FOR_OLD_US (2 * US_PER_S)

static const struct member shared_members[] = {
    MEMBER(struct shared, hash_seed),
    MEMBER(struct shared, paused),
    MEMBER(struct shared, suspended),
    MEMBER(struct shared, has_route_orders),
    MEMBER(struct shared, backend_epoch),
    MEMBER(struct shared, last_client_id),
    MEMBER(struct shared, server_demands_passwords),
    MEMBER(struct shared, server_refused_at),
    { 0 },
};

static const struct member address_members[] = {
    MEMBER(struct address_record, node.status),       MEMBER(struct address_record, node.role),
    MEMBER(struct address_record, node.changed_at),   MEMBER(struct address_record, reached_since),
    MEMBER(struct address_record, missed_since),      MEMBER(struct address_record, fenced_at),
    MEMBER(struct address_record, is_silent),         MEMBER(struct address_record, instance),
    MEMBER(struct address_record, system_id),         MEMBER(struct address_record, timeline),
    MEMBER(struct address_record, primary_met_at),    MEMBER(struct address_record, standby_met_at),
    MEMBER(struct address_record, reads.is_detached), { 0 },
};

static const struct member cluster_members[] = {
    MEMBER(struct cluster_record, primary),
    MEMBER(struct cluster_record, primary_changed_at),
    { 0 },
};

static const struct member timeline_members[] = { { "timeline", 0, sizeof(uint32_t) }, { 0 } };

static const struct member route_members[] = {
    MEMBER(struct route_record, name),
    MEMBER(struct route_record, paused),
    MEMBER(struct route_record, backend_epoch),
    MEMBER(struct route_record, disabled),
    { 0 },
};

/* One of the keyed tables. Its keys are hashes, which hold because the seed is kept. */
static const struct table {
    const char *name;
    const struct member *members;
    size_t places, records, capacity, record_size;
} tables[] = {
#define TABLE(field, members)                                   \
    {                                                           \
#field, members, offsetof(struct shared, field.places), \
            offsetof(struct shared, field.records),             \
            ARRAY_LENGTH(((struct shared *)0)->field.places),   \
            sizeof((struct shared *)0)->field.records[0]        \
    }
    TABLE(addresses, address_members),
    TABLE(clusters, cluster_members),
    TABLE(timelines, timeline_members),
    TABLE(routes, route_members),
};

static void put_table(struct buffer *out, const struct shared *shared, const struct table *table)
{
    const uint8_t *base = (const uint8_t *)shared;
    const struct keyed_place *places = (const void *)(base + table->places);
    for (size_t i = 0; i < table->capacity; i++) {
        if (!places[i].key)
            continue;
        struct buffer fields = { 0 };
        fields_put_number(&fields, "key", places[i].key);
        fields_put_members(&fields, table->members, base + table->records + i * table->record_size);
        fields_put_buffer(out, table->name, &fields);
    }
}

static void get_table(struct span saved, struct shared *shared, const struct table *table)
{
    uint8_t *base = (uint8_t *)shared, *records = base + table->records;
    for (struct span fields; fields_next(&saved, table->name, &fields);) {
        size_t index =
            keyed_claim_in((void *)(base + table->places), table->capacity,
                           fields_get_number(fields, "key"), records, table->record_size);
        fields_get_members(fields, table->members, records + index * table->record_size);
    }
}

/* Hashes pass between the releases, here and with each client, so both must make the same. */
static uint64_t sample_hash(uint64_t seed)
{
    return hash_unseeded(seed, span_of_text("droverd"));
}

void saved_shared_write(const struct shared *shared, struct buffer *out)
{
    fields_put_number(out, "sample_hash", sample_hash(shared->hash_seed));
    fields_put_number(out, "version", SAVED_SHARED_VERSION);
    fields_put_number(out, "monitor", shared->monitor_mailbox);
    fields_put_members(out, shared_members, shared);
    for (size_t i = 0; i < ARRAY_LENGTH(tables); i++)
        put_table(out, shared, &tables[i]);
    saved_backends_write(shared, out);
    fields_put(out, "secret", span_of(shared->secret, sizeof shared->secret));
}

bool saved_shared_restore(struct shared *shared, struct span saved)
{
    struct span secret = fields_get(saved, "secret");
    if (fields_get_number(saved, "version") != SAVED_SHARED_VERSION ||
        fields_get_number(saved, "sample_hash") !=
            sample_hash(fields_get_number(saved, "hash_seed")) ||
        secret.size != sizeof shared->secret)
        return false;
    memcpy(shared->secret, secret.data, secret.size);
    fields_get_members(saved, shared_members, shared);
    shared->last_client_id += IDS_LEFT_TO_OLD_GENERATION;
    for (size_t i = 0; i < ARRAY_LENGTH(tables); i++)
        get_table(saved, shared, &tables[i]);
    shared->old_monitor_mailbox = fields_get_number(saved, "monitor");
    if (shared->old_monitor_mailbox) {
        shared->old_may_grow_until = clock_now_us() + LONGEST_WAIT_FOR_OLD_US;
        saved_backends_restore(shared, saved);
    }
    return true;
}

void saved_pauses_write(const struct shared *shared, struct buffer *out)
{
    struct buffer keys = { 0 };
    for (size_t i = 0; i < ARRAY_LENGTH(shared->routes.places); i++)
        if (shared_get(shared->routes.places[i].key) && shared->routes.records[i].paused)
            write_u64(&keys, shared->routes.places[i].key);
    fields_put_buffer(out, "paused_routes", &keys);
    fields_put_number(out, "paused", shared->paused);
    fields_put_number(out, "suspended", shared->suspended);
}

static bool has_key(struct span keys, uint64_t key)
{
    for (struct reader in = reader_over(keys); in.rest.size && !in.overran;)
        if (read_u64(&in) == key)
            return true;
    return false;
}

bool saved_pauses_restore(struct shared *shared, struct span saved)
{
    struct span keys = fields_get(saved, "paused_routes");
    uint32_t paused = (uint32_t)fields_get_number(saved, "paused");
    bool suspended = fields_get_number(saved, "suspended");
    bool has_changed = atomic_exchange(&shared->paused, paused) != paused;
    has_changed |= atomic_exchange(&shared->suspended, suspended) != suspended;
    for (size_t i = 0; i < ARRAY_LENGTH(shared->routes.places); i++) {
        uint64_t key = shared_get(shared->routes.places[i].key);
        if (key && shared->routes.records[i].paused && !has_key(keys, key)) {
            shared->routes.records[i].paused = 0;
            has_changed = true;
        }
    }
    for (struct reader in = reader_over(keys); in.rest.size && !in.overran;)
        has_changed |= !atomic_exchange(&keyed_claim(shared->routes, read_u64(&in))->paused, 1);
    return has_changed;
}

static void put_backend(struct buffer *list, uint64_t user, uint64_t database)
{
    if (buffer_size(list) < SHARED_OLD_BACKENDS * 2 * sizeof(uint64_t)) {
        write_u64(list, user);
        write_u64(list, database);
    }
}

void saved_backends_write(const struct shared *shared, struct buffer *out)
{
    struct buffer list = { 0 };
    /* Until then its pools grow as ever, so the list may be too short by the time it is read. */
    fields_put_number(out, "is_superseded", shared->is_superseded);
    for (int32_t i = 0, used = table_used(shared->backends); i < used; i++) {
        const struct backend_record *record = &shared->backends.records[i];
        if (record->slot == SLOT_HELD)
            put_backend(&list, record->groups[CAP_OF_USER], record->groups[CAP_OF_DATABASE]);
    }
    for (uint32_t i = 0, count = shared->old_backend_count; i < count; i++)
        put_backend(&list, shared->old_backends[i].user, shared->old_backends[i].database);
    fields_put_buffer(out, "backends", &list);
}

void saved_backends_restore(struct shared *shared, struct span saved)
{
    struct reader in = reader_over(fields_get(saved, "backends"));
    uint32_t count = 0;
    for (; in.rest.size && !in.overran && count < SHARED_OLD_BACKENDS; count++) {
        shared->old_backends[count].user = read_u64(&in);
        shared->old_backends[count].database = read_u64(&in);
    }
    shared->old_backend_count = count;
    if (fields_get_number(saved, "is_superseded"))
        shared->old_may_grow_until = 0;
}
