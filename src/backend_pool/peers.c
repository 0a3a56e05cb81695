#include "backend_pool/peers.h"

#include <stdlib.h>
#include <sys/param.h>

/* So that a worker that is stopped cannot swallow a pool. */
enum { MAX_UNDER_WAY = 2 };

void peers_init(struct peers *peers, struct shared *shared, struct pool_record *own)
{
    *peers = (struct peers){ .shared = shared, .own = own };
    peers->epoch = (*shared_pool_epoch(shared, own->hash))++;
}

void peers_free(struct peers *peers)
{
    free((void *)peers->records);
}

static void find_peers(struct peers *peers)
{
    struct shared *shared = peers->shared;
    peers->epoch = *shared_pool_epoch(shared, peers->own->hash);
    peers->count = 0;
    for (int32_t i = 0, used = table_used(shared->pools); i < used; i++) {
        struct pool_record *record = &shared->pools.records[i];
        if (record == peers->own || !shared->pools.owners[i] || record->hash != peers->own->hash ||
            !record->transfers)
            continue;
        struct pool_record **records =
            realloc((void *)peers->records, (peers->count + 1) * sizeof(struct pool_record *));
        if (!records)
            return;
        peers->records = records;
        peers->records[peers->count++] = record;
        if (record->names_lastval)
            peers->own->names_lastval = 1;
    }
}

bool peers_exist(struct peers *peers)
{
    if (shared_get(peers->own->transfers) &&
        peers->epoch != *shared_pool_epoch(peers->shared, shared_get(peers->own->hash)))
        find_peers(peers);
    return peers->count > 0;
}

static void add_to_totals(struct pool_totals *totals, const struct pool_record *record)
{
    int64_t last_release = shared_get(record->last_release);
    totals->open += shared_get(record->open);
    totals->opening += shared_get(record->opening);
    totals->waiting += shared_get(record->waiting);
    totals->spare += shared_get(record->idle);
    totals->last_release = MAX(totals->last_release, last_release);
}

struct pool_totals peers_totals(struct peers *peers)
{
    struct pool_totals totals = { 0 };
    add_to_totals(&totals, peers->own);
    if (!peers_exist(peers))
        return totals;
    int32_t under_way = peers->own->incoming;
    for (size_t i = 0; i < peers->count; i++) {
        add_to_totals(&totals, peers->records[i]);
        under_way += peers->records[i]->incoming;
    }
    if (under_way > 0) {
        totals.open += (uint32_t)under_way;
        totals.spare += (uint32_t)under_way;
    }
    return totals;
}

struct pool_record *peers_find_neediest(const struct peers *peers, int64_t before)
{
    struct pool_record *neediest = NULL;
    for (size_t i = 0; i < peers->count; i++) {
        struct pool_record *peer = peers->records[i];
        int32_t incoming = peer->incoming;
        int64_t since = shared_get(peer->oldest_wait);
        if ((int64_t)peer->waiting > incoming && incoming < MAX_UNDER_WAY && since &&
            since < before && peer->hash == peers->own->hash) {
            neediest = peer;
            before = since;
        }
    }
    return neediest;
}

void peers_announce_lastval(struct peers *peers)
{
    if (shared_get(peers->own->names_lastval))
        return;
    peers->own->names_lastval = 1;
    for (size_t i = 0; peers_exist(peers) && i < peers->count; i++)
        peers->records[i]->names_lastval = 1;
}
