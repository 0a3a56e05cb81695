/*
 * description.h - what the server first said of a statement's parameters and result.
 * The server never changes either: it fails with 0A000 instead. A statement that is prepared again
 * on another backend is held to the same.
 */
#pragma once

#include "base/atom.h"
#include "wire/message.h"

/* All zero until it is known. */
struct description {
    uint64_t result_hash; /* a hash of both; stays 0 if the result is free to change */
    struct atom *types;   /* the body of the ParameterDescription, unless that was huge */
    bool has_no_result;
};

static inline void description_clear(struct description *description)
{
    if (description->types)
        atom_assign(&description->types, NULL);
    *description = (struct description){ 0 };
}

/* Keeps the types of a ParameterDescription. False if memory ran out. */
bool description_take_types(struct description *description, const struct message *parameters);

uint64_t description_hash_types(const struct message *parameters);

/* Of that hash, and the RowDescription or NoData that came after it. Never 0. */
uint64_t description_result_hash(uint64_t types_hash, const struct message *result);
