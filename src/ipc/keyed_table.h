/*
 * keyed_table.h - records in shared memory that belong to nobody, and are found by a hash.
 *
 * They are never freed. A table is sized well above what any settings can need, and once the few
 * places where a key may lie are taken, the record that was claimed longest ago makes room.
 */
#pragma once

#include "base/span.h"

#include <stdatomic.h>

struct keyed_place {
    _Atomic uint64_t key; /* 0 while it is free */
    _Atomic int64_t claimed_at;
};

#define KEYED_TABLE(type, capacity)          \
    struct {                                 \
        struct keyed_place places[capacity]; \
        type records[(capacity) + 1];        \
    }

/* The record of `key`, to read. An unknown key gives the last record, which stays all zero. */
#define keyed_find(table, key) \
    (&(table).records[keyed_find_in((table).places, ARRAY_LENGTH((table).places), key)])

/* The record of `key`, to write. A new one is all zero. */
#define keyed_claim(table, key)                                                         \
    (&(table).records[keyed_claim_in((table).places, ARRAY_LENGTH((table).places), key, \
                                     (table).records, sizeof(table).records[0])])

size_t keyed_find_in(const struct keyed_place *places, size_t capacity, uint64_t key);
size_t keyed_claim_in(struct keyed_place *places, size_t capacity, uint64_t key, void *records,
                      size_t record_size);
