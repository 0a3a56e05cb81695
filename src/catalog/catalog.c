#include "catalog/catalog.h"

#include "base/clock.h"

#include <sys/param.h>

#define READ_CLAIM_US (10 * US_PER_S)

/* What the shared cache has for a catalog. */
struct publication {
    struct catalog_stamp stamp;
    uint64_t checksum, ring_position, size;
};

static uint64_t hash_list(uint64_t hash, const struct string_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        hash = hash_more(hash, span_of_text(list->items[i]));
    return hash + 1;
}

void catalog_configure(struct catalog *catalog, struct process *process, const char *database,
                       const struct pool_settings *settings)
{
    /* Two clusters may be one server, so a change is announced to every database of that name. */
    uint64_t of_database = hash_bytes(span_of_text(database));
    uint64_t identity =
        hash_list(hash_list(of_database ^ settings->cluster, settings->suspect_functions),
                  settings->harmless_functions);
    if (settings->balances_reads)
        identity = hash_list(hash_list(identity, settings->write_functions),
                             settings->read_only_functions);
    identity += catalog->is_apart;
    if (identity != catalog->identity)
        catalog->stamp = (struct catalog_stamp){ 0 };
    catalog->process = process;
    catalog->settings = settings;
    catalog->database = database;
    catalog->identity = identity;
    catalog->record = &process->shared->catalog_records[of_database % POOL_EPOCHS];
}

void catalog_set_apart(struct catalog *catalog)
{
    catalog->is_apart = true;
    catalog_configure(catalog, catalog->process, catalog->database, catalog->settings);
}

void catalog_clear(struct catalog *catalog)
{
    atom_assign(&catalog->suspects, NULL);
}

/* Its age */

int64_t catalog_oldest_good_check(const struct catalog *catalog, int64_t now)
{
    int64_t changed_at = MAX(catalog->record->changed_at, 1);
    /* Nobody waits for the reading of a change that came from elsewhere. */
    if (catalog->stamp.checked_at && catalog_is_being_read(catalog, now))
        return changed_at;
    return MAX(changed_at, now - MAX(catalog->stamp.period, US_PER_S));
}

bool catalog_was_checked_since(struct catalog *catalog, int64_t time)
{
    if (catalog->stamp.checked_at < time)
        catalog_catch_up(catalog);
    return catalog->stamp.checked_at >= time;
}

bool catalog_is_ageing(const struct catalog *catalog, int64_t now)
{
    return catalog_is_near_expiry(catalog, now) &&
           now - catalog->record->check_claimed_at > catalog->stamp.period / 2;
}

bool catalog_claim_check(struct catalog *catalog, int64_t now)
{
    int64_t claimed_at = catalog->record->check_claimed_at;
    return catalog_is_ageing(catalog, now) && !catalog_is_being_read(catalog, now) &&
           atomic_compare_exchange_strong(&catalog->record->check_claimed_at, &claimed_at, now);
}

bool catalog_is_being_read(const struct catalog *catalog, int64_t now)
{
    int64_t claimed_at = catalog->record->read_claimed_at;
    return claimed_at && now - claimed_at < READ_CLAIM_US;
}

bool catalog_claim_read(struct catalog *catalog, int64_t now)
{
    int64_t claimed_at = catalog->record->read_claimed_at;
    return !catalog_is_being_read(catalog, now) &&
           atomic_compare_exchange_strong(&catalog->record->read_claimed_at, &claimed_at, now);
}

void catalog_release_read(struct catalog *catalog, int64_t claimed_at)
{
    atomic_compare_exchange_strong(&catalog->record->read_claimed_at, &claimed_at, 0);
}

void catalog_note_change(struct catalog *catalog)
{
    catalog->record->changed_at = clock_now_us() + 1;
}

/* Sharing it */

static struct cache_key key_of(const struct catalog *catalog)
{
    return CACHE_KEY(span_of_text(catalog->database),
                     span_of(&catalog->identity, sizeof catalog->identity));
}

/* False if memory ran out. */
static bool adopt(struct catalog *catalog, struct span table, uint64_t checksum)
{
    if (!atom_set(&catalog->suspects, table))
        return false;
    catalog->generation += checksum != catalog->checksum;
    catalog->checksum = checksum;
    return true;
}

/* Only the copy is judged: the ring may be overwritten at any moment. */
static bool adopt_from_ring(struct catalog *catalog, const struct publication *found)
{
    struct buffer copy = { 0 };
    buffer_append(&copy,
                  catalog->process->shared->catalog_bytes +
                      found->ring_position % SHARED_CATALOG_BYTES,
                  found->size);
    bool is_adopted = hash_bytes(buffer_span(&copy)) == found->checksum &&
                      adopt(catalog, buffer_span(&copy), found->checksum);
    buffer_free(&copy);
    return is_adopted;
}

void catalog_catch_up(struct catalog *catalog)
{
    struct cache_key key = key_of(catalog);
    struct publication found;
    if (!cache_get_value(&catalog->process->shared->catalogs, &key, &found, sizeof found) ||
        found.stamp.checked_at <= catalog->stamp.checked_at ||
        (found.checksum != catalog->checksum && !adopt_from_ring(catalog, &found)))
        return;
    catalog->stamp = found.stamp;
    catalog->ring_position = found.ring_position;
}

/* A table lies in one piece, so the end of the ring may be skipped. */
static uint64_t write_to_ring(struct shared *shared, struct span table)
{
    uint64_t position;
    do
        position = atomic_fetch_add(&shared->catalog_bytes_written, table.size);
    while (position % SHARED_CATALOG_BYTES + table.size > SHARED_CATALOG_BYTES);
    memcpy(shared->catalog_bytes + position % SHARED_CATALOG_BYTES, table.data, table.size);
    return position;
}

void catalog_publish(struct catalog *catalog, struct catalog_stamp stamp, struct span table)
{
    struct shared *shared = catalog->process->shared;
    uint32_t generation = catalog->generation;
    catalog_catch_up(catalog);
    if (stamp.checked_at < catalog->stamp.checked_at ||
        (table.size ? !adopt(catalog, table, hash_bytes(table))
                    : stamp.fingerprint != catalog->stamp.fingerprint) ||
        !catalog->suspects)
        return;
    catalog->stamp = stamp;
    if (catalog->generation != generation ||
        shared->catalog_bytes_written - catalog->ring_position > SHARED_CATALOG_BYTES)
        catalog->ring_position = write_to_ring(shared, atom_span(catalog->suspects));

    struct cache_key key = key_of(catalog);
    struct publication publication = { stamp, catalog->checksum, catalog->ring_position,
                                       catalog->suspects->size };
    cache_put(&shared->catalogs, &key, span_of(&publication, sizeof publication));
}
