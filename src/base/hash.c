#include "base/hash.h"

#include "base/buffer.h"

/* It is on every connection's path, which a call into another library would spread out. */
#define XXH_INLINE_ALL
#include <xxhash.h>

static uint64_t secret_seed;

void hash_set_seed(uint64_t seed)
{
    secret_seed = seed;
}

uint64_t hash_bytes(struct span bytes)
{
    return hash_more(0, bytes);
}

uint64_t hash_more(uint64_t earlier, struct span bytes)
{
    return XXH3_64bits_withSeed(bytes.data, bytes.size, secret_seed ^ earlier);
}

uint64_t hash_unseeded(uint64_t earlier, struct span bytes)
{
    return XXH3_64bits_withSeed(bytes.data, bytes.size, earlier);
}

/* A new table takes one block of each size. Larger ones are not kept. */
static void **spare_for(size_t size)
{
    static void *table, *buckets;
    if (size == sizeof(UT_hash_table))
        return &table;
    return size == HASH_INITIAL_NUM_BUCKETS * sizeof(UT_hash_bucket) ? &buckets : NULL;
}

void *hash_take_block(size_t size)
{
    void **spare = spare_for(size), *block = spare && *spare ? *spare : malloc(size);
    if (spare)
        *spare = NULL;
    return block;
}

void hash_give_block(void *block, size_t size)
{
    void **spare = spare_for(size);
    if (KEEPS_SPARES && spare && !*spare)
        *spare = block;
    else
        free(block);
}
