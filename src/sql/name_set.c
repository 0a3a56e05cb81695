#include "sql/name_set.h"

#include "sql/sql_words.h"

#include <stdlib.h>

uint32_t name_key(const char *name, size_t length)
{
    size_t used = 0;
    while (used < length && used < SQL_MAX_IDENTIFIER && (uint8_t)name[used] < 0x80)
        used++;
    return name_key_of_hash(sql_word_hash(name, used));
}

void name_set_clear(struct name_set *set)
{
    free(set->table);
    set->table = NULL;
    set->count = set->capacity = 0;
    set->has_overflowed = false;
}

/* Where it is, or would be. The table has room. */
static uint32_t place_of(const uint32_t *table, uint32_t capacity, uint32_t entry)
{
    uint32_t at = entry >> 8;
    while (table[at % capacity] && table[at % capacity] != entry)
        at++;
    return at % capacity;
}

/* Returns whether it is new. */
static bool put(uint32_t *table, uint32_t capacity, uint32_t entry)
{
    uint32_t *place = &table[place_of(table, capacity, entry)];
    bool is_new = !*place;
    *place = entry;
    return is_new;
}

bool name_set_has(const struct name_set *set, uint32_t entry)
{
    if (set->table)
        return set->table[place_of(set->table, set->capacity, entry)] != 0;
    for (uint32_t i = 0; i < set->count; i++)
        if (set->few[i] == entry)
            return true;
    return false;
}

static bool grow(struct name_set *set)
{
    uint32_t capacity = set->capacity ? 4 * set->capacity : 4 * NAME_SET_INLINE;
    uint32_t *table = set->count < NAME_SET_LIMIT ? calloc(capacity, sizeof *table) : NULL;
    if (!table)
        return false;
    for (uint32_t position = 0, entry; (entry = name_set_next(set, &position));)
        put(table, capacity, entry);
    free(set->table);
    set->table = table;
    set->capacity = capacity;
    return true;
}

void name_set_add(struct name_set *set, uint32_t entry)
{
    if (set->has_overflowed || (!set->table && name_set_has(set, entry)))
        return;
    if (!set->table && set->count < NAME_SET_INLINE) {
        set->few[set->count++] = entry;
    } else if ((set->table && 2 * set->count < set->capacity) || grow(set)) {
        set->count += put(set->table, set->capacity, entry);
    } else {
        name_set_clear(set);
        set->few[set->count++] = KEY_OF_ANY_NAME;
        set->has_overflowed = true;
    }
}

void name_set_merge(struct name_set *set, const struct name_set *other, uint32_t use)
{
    /* A transaction's first statement, which is often its only one. */
    if (!set->count && !other->table && !use) {
        *set = *other;
        return;
    }
    for (uint32_t position = 0, entry; (entry = name_set_next(other, &position));)
        name_set_add(set, entry | use);
}
