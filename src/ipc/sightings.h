/*
 * sightings.h - a set of hashes in shared memory, for things that need be found out only once.
 * It has no lock, and forgets when it is crowded. All zero is empty.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum { SIGHTING_SET_BITS = 14, SIGHTING_WAYS = 8 };

struct sightings {
    _Atomic uint64_t sets[1 << SIGHTING_SET_BITS][SIGHTING_WAYS];
};

static inline _Atomic uint64_t *sightings_set_of(struct sightings *sightings, uint64_t hash)
{
    return sightings->sets[hash * 0x9E3779B97F4A7C15U >> (64 - SIGHTING_SET_BITS)];
}

static inline bool sightings_has(struct sightings *sightings, uint64_t hash)
{
    _Atomic uint64_t *set = sightings_set_of(sightings, hash);
    for (int way = 0; way < SIGHTING_WAYS; way++)
        if (atomic_load_explicit(&set[way], memory_order_relaxed) == (hash | 1))
            return true;
    return false;
}

/* It takes the place of the oldest in its set. */
static inline void sightings_add(struct sightings *sightings, uint64_t hash)
{
    _Atomic uint64_t *set = sightings_set_of(sightings, hash);
    uint64_t moving = sightings_has(sightings, hash) ? 0 : hash | 1;
    for (int way = 0; moving && way < SIGHTING_WAYS; way++)
        moving = atomic_exchange_explicit(&set[way], moving, memory_order_relaxed);
}
