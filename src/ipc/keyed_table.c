#include "ipc/keyed_table.h"

#include "base/clock.h"

enum { PLACES_FOR_A_KEY = 32 };

/* Where the key is; or else the first free place, or the one that was claimed longest ago. */
static size_t place_of(const struct keyed_place *places, size_t capacity, uint64_t key)
{
    size_t oldest = (key >> 8) % capacity;
    for (size_t step = 0, at = oldest; step < PLACES_FOR_A_KEY; step++, at = (at + 1) % capacity) {
        uint64_t found = places[at].key;
        if (!found || found == key)
            return at;
        if (places[at].claimed_at < places[oldest].claimed_at)
            oldest = at;
    }
    return oldest;
}

size_t keyed_find_in(const struct keyed_place *places, size_t capacity, uint64_t key)
{
    size_t at = place_of(places, capacity, key);
    return key && places[at].key == key ? at : capacity;
}

size_t keyed_claim_in(struct keyed_place *places, size_t capacity, uint64_t key, void *records,
                      size_t record_size)
{
    int64_t now = clock_now_us();
    for (;;) {
        size_t at = place_of(places, capacity, key);
        uint64_t old = places[at].key;
        /* Another process may take the place meanwhile, which the second look shows. */
        if (old != key && (place_of(places, capacity, key) != at ||
                           !atomic_compare_exchange_strong(&places[at].key, &old, key)))
            continue;
        places[at].claimed_at = now;
        if (old && old != key)
            memset((char *)records + at * record_size, 0, record_size);
        return at;
    }
}
