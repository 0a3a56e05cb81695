#include "base/hash.h"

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
