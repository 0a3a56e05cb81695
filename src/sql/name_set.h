/*
 * name_set.h - the names that a text mentions, each as a short hash: its key. Schemas and kinds of
 * object are not told apart, and two names may share a key; both only make more things suspect.
 */
#pragma once

#include "base/span.h"

/* How a name is used. These are the low bits of an entry; the rest is its key. */
enum name_use {
    NAME_IS_WRITTEN = 1 << 0, /* in a statement that may write */
    NAME_IS_OBJECT = 1 << 1,  /* where a routine, a relation, a type or an operator stands */
    NAME_IS_INERT = 1 << 2,   /* in a statement that runs nothing, such as DROP */
    NAME_USES = (1 << 3) - 1,
};

/* Two keys that are no name's: one that every statement has, and one that may be any name. */
enum { KEY_OF_EVERY_STATEMENT = 1 << 3, KEY_OF_ANY_NAME = 2 << 3 };

/* An operator goes by the first of its characters. */
#define SQL_OPERATOR_CHARACTERS "+-*/<>=~!@#%^&|`?"

enum { NAME_SET_INLINE = 16, NAME_SET_LIMIT = 8192 };

/* All zero is empty. Past the limit, or without memory, it holds KEY_OF_ANY_NAME alone. */
struct name_set {
    uint32_t count, capacity; /* of `table`; 0 while `few` is enough */
    bool has_overflowed;
    uint32_t few[NAME_SET_INLINE];
    uint32_t *table;
};

/* Only a name's ASCII start counts, so that its key is the same in every encoding. */
uint32_t name_key(const char *name, size_t length);

static inline uint32_t name_key_of_hash(uint32_t hash)
{
    uint32_t key = (hash ^ hash << 29) & ~(uint32_t)NAME_USES;
    return key > KEY_OF_ANY_NAME ? key : ~key & ~(uint32_t)NAME_USES;
}

void name_set_add(struct name_set *set, uint32_t entry);

bool name_set_has(const struct name_set *set, uint32_t entry);

/* Adds each entry of `other`, with the bits of `use` too. */
void name_set_merge(struct name_set *set, const struct name_set *other, uint32_t use);

/* Goes through the entries: *position starts at 0. Returns 0 at the end. */
static inline uint32_t name_set_next(const struct name_set *set, uint32_t *position)
{
    if (!set->table)
        return *position < set->count ? set->few[(*position)++] : 0;
    while (*position < set->capacity)
        if (set->table[(*position)++])
            return set->table[*position - 1];
    return 0;
}

void name_set_clear(struct name_set *set);
