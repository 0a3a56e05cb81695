/* hash.h - hashing for tables whose keys come from peers: XXH3, with a secret seed. */
#pragma once

#include "base/span.h"

/* Every process of a daemon uses the same seed, so that hashes can be compared among them. */
void hash_set_seed(uint64_t seed);

uint64_t hash_bytes(struct span bytes);

/* A hash of `bytes` and of whatever `earlier` is the hash of. */
uint64_t hash_more(uint64_t earlier, struct span bytes);

/* The same in every daemon, and before there is a seed. Not for keys that peers choose. */
uint64_t hash_unseeded(uint64_t earlier, struct span bytes);

/* A child's table of clients comes and goes with each one, so the last blocks are kept. */
void *hash_take_block(size_t size);
void hash_give_block(void *block, size_t size);
#define uthash_malloc hash_take_block
#define uthash_free hash_give_block

/* After an addition that ran out of memory, the element's hh.tbl is NULL. */
#define HASH_NONFATAL_OOM 1
#define HASH_FUNCTION(key, size, result) ((result) = (unsigned)hash_bytes(span_of(key, size)))
#include <uthash.h>
