/*
 * atom.h - counted, unchanging byte strings, of which each process holds one copy: equal contents
 * are equal pointers. Thousands of clients share a few sets of settings, and comparing two sets is
 * on the path of every transaction. NULL is the empty atom.
 */
#pragma once

#include "base/buffer.h"
#include "base/hash.h"

struct atom {
    UT_hash_handle hh;
    size_t references, size;
    uint8_t bytes[];
};

static inline struct span atom_span(const struct atom *atom)
{
    return atom ? span_of(atom->bytes, atom->size) : span_of(NULL, 0);
}

/* Replaces *slot by the atom of `bytes`. False, with no change, if memory ran out. */
bool atom_set(struct atom **slot, struct span bytes);

/* The same from a buffer, which may have failed, and which is freed. */
bool atom_take(struct atom **slot, struct buffer *bytes);

/* Replaces *slot by another reference to `atom`. With NULL, that releases it. */
void atom_assign(struct atom **slot, struct atom *atom);
