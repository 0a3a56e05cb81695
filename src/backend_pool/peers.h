/*
 * peers.h - the other workers' parts in a pool, as they publish them in shared memory: how many
 * wait, since when, and how many backends are idle. Each looks at the others' numbers after it has
 * published its own, so of a new waiter and a newly idle backend at least one notices the other.
 */
#pragma once

#include "backend_pool/growth.h"
#include "ipc/process.h"

struct peers {
    struct shared *shared;
    struct pool_record *own;
    struct pool_record **records;
    size_t count;
    uint32_t epoch; /* of the pool, when they were last looked for */
};

/* `own` is filled in already. Makes the others look again. */
void peers_init(struct peers *peers, struct shared *shared, struct pool_record *own);
void peers_free(struct peers *peers);

/* Brings `records` up to date, and says whether there are any. A child has none. */
bool peers_exist(struct peers *peers);

/* Over this part and all the others. */
struct pool_totals peers_totals(struct peers *peers);

/* The one with the oldest waiter for whom no backend is under way, if older than `before`. */
struct pool_record *peers_find_neediest(const struct peers *peers, int64_t before);

/* From now on, no client of this pool may see another's sequence values. */
void peers_announce_lastval(struct peers *peers);
