#include "ipc/cache.h"

#include "base/clock.h"
#include "base/hash.h"
#include "wire/message.h"

#include <stdatomic.h>

enum { ENTRY_HEAD_SIZE = offsetof(struct cache_entry, value) };

struct cache_key cache_key_of(const struct span *parts, size_t count)
{
    struct buffer material = { 0 };
    for (size_t i = 0; i < count; i++) {
        write_u32(&material, (uint32_t)parts[i].size);
        buffer_append_span(&material, parts[i]);
    }
    struct cache_key key = { 0 };
    key.valid = !material.failed && crypto_sha256(buffer_span(&material), key.digest);
    crypto_free_buffer(&material);
    return key;
}

static uint64_t checksum_of(const struct cache_entry *entry)
{
    struct span all = span_of(entry, ENTRY_HEAD_SIZE + entry->size);
    return hash_bytes(span_after(all, sizeof entry->checksum));
}

static size_t set_of(const struct cache_key *key)
{
    return hash_bytes(span_of(key->digest, sizeof key->digest)) % CACHE_SETS;
}

static bool holds(const struct cache_entry *entry, const struct cache_key *key)
{
    return memcmp(entry->digest, key->digest, sizeof key->digest) == 0;
}

/* Only the copy is judged: the original may change at any moment. */
static bool copy_intact(const struct cache_entry *entry, struct cache_entry *out)
{
    memcpy(out, entry, ENTRY_HEAD_SIZE);
    atomic_thread_fence(memory_order_acquire);
    if (out->size > CACHE_VALUE_SIZE)
        return false;
    memcpy(out->value, entry->value, out->size);
    atomic_thread_fence(memory_order_acquire);
    return out->checksum == checksum_of(out);
}

bool cache_get(const struct cache *cache, const struct cache_key *key, struct cache_entry *out)
{
    const struct cache_entry *set = cache->sets[set_of(key)];
    for (size_t way = 0; key->valid && way < CACHE_WAYS; way++)
        if (holds(&set[way], key) && copy_intact(&set[way], out) && holds(out, key))
            return true;
    return false;
}

bool cache_get_value(const struct cache *cache, const struct cache_key *key, void *out, size_t size)
{
    struct cache_entry entry;
    if (!cache_get(cache, key, &entry) || entry.size != size)
        return false;
    memcpy(out, entry.value, size);
    return true;
}

static void forget(struct cache *cache, const struct cache_key *key)
{
    struct cache_entry *set = cache->sets[set_of(key)];
    for (size_t way = 0; key->valid && way < CACHE_WAYS; way++)
        if (holds(&set[way], key))
            memset(&set[way], 0, sizeof set[way]);
}

void cache_put(struct cache *cache, const struct cache_key *key, struct span value)
{
    forget(cache, key);
    if (!key->valid || value.size > CACHE_VALUE_SIZE)
        return;
    struct cache_entry entry = { .stored_at = clock_now_us(), .size = value.size };
    memcpy(entry.digest, key->digest, sizeof key->digest);
    if (value.size)
        memcpy(entry.value, value.data, value.size);
    entry.checksum = checksum_of(&entry);

    struct cache_entry *set = cache->sets[set_of(key)], *oldest = set;
    for (size_t way = 1; way < CACHE_WAYS; way++)
        if (set[way].stored_at < oldest->stored_at)
            oldest = &set[way];
    memcpy(oldest, &entry, ENTRY_HEAD_SIZE + value.size);
}
