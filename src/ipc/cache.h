/*
 * cache.h - a bounded map in shared memory that may forget anything at any time.
 * It has no lock: each entry carries a checksum, so one that is half written, by a process that
 * is busy, stopped or dead, reads as a miss. All zero is an empty cache.
 */
#pragma once

#include "wire/crypto.h"

enum { CACHE_VALUE_SIZE = 968, CACHE_SETS = 4096, CACHE_WAYS = 4 };

/* Keys may be made from passwords, and a collision would let a client in: hence SHA-256. */
struct cache_key {
    uint8_t digest[SHA256_SIZE];
    bool valid; /* a key that could not be made finds and stores nothing */
};

struct cache_entry {
    uint64_t checksum; /* of the rest, as far as it is used */
    int64_t stored_at; /* on the monotonic clock */
    uint8_t digest[SHA256_SIZE];
    uint64_t size;
    uint8_t value[CACHE_VALUE_SIZE];
};

struct cache {
    struct cache_entry sets[CACHE_SETS][CACHE_WAYS];
};

/* The key of a sequence of parts. The first should say what kind of entry it is. */
struct cache_key cache_key_of(const struct span *parts, size_t count);
#define CACHE_KEY(...)                                 \
    cache_key_of((const struct span[]){ __VA_ARGS__ }, \
                 sizeof((const struct span[]){ __VA_ARGS__ }) / sizeof(struct span))

bool cache_get(const struct cache *cache, const struct cache_key *key, struct cache_entry *out);

/* For values of one size. */
bool cache_get_value(const struct cache *cache, const struct cache_key *key, void *out,
                     size_t size);

/* A value that is too large is not stored. */
void cache_put(struct cache *cache, const struct cache_key *key, struct span value);
