/*
 * suspects.h - the names in one database through which a statement can reach code that changes or
 * reads session state, and what that code may do. The table is one run of bytes without pointers,
 * so that processes can pass it on. NULL is a table with no names.
 */
#pragma once

#include "base/atom.h"
#include "sql/sql_result.h"

enum { SUSPECTS_MAX_SETTINGS = 256, SUSPECTS_MAX_BYTES = 16 << 20 };

struct effects {
    uint64_t settings;  /* custom ones that may be set: see suspects_setting_bit() */
    uint64_t resets;    /* a mask of the settings that may go back to their defaults */
    uint32_t flags;     /* SQL_EFFECTS, SQL_WRITES, and those that come only from stored code */
    bool may_seed;      /* as in sql_result */
    uint8_t padding[3]; /* equal tables must be equal bytes */
};

/* What a statement must do with a name, to reach the code. */
enum route_to_code { WHEN_NAMED, WHEN_WRITTEN, WHEN_CALLED, ROUTES_TO_CODE };

struct suspect {
    uint32_t key; /* 0 in an empty slot */
    uint32_t name_at, reason_at;
    uint32_t padding;
    struct effects effects[ROUTES_TO_CODE];
};

/* Texts follow the slots: first the names of the settings. */
struct suspects {
    uint32_t slot_count, setting_count; /* the first is a power of two */
    uint64_t resets;                    /* of all source that can be read */
    uint64_t flags;                     /* of all code */
    struct suspect slots[];
};

static inline const struct suspects *suspects_of(const struct atom *atom)
{
    return atom ? (const void *)atom->bytes : NULL;
}

static inline bool suspects_include_unreadable(const struct suspects *suspects)
{
    return suspects && suspects->flags & SQL_UNREADABLE;
}

/* The mask of all that any stored code might reset. */
static inline uint64_t suspects_may_reset(const struct suspects *suspects)
{
    return (suspects_include_unreadable(suspects) ? SQL_MASK_OF_ALL : 0) |
           (suspects ? suspects->resets : 0);
}

static inline void effects_add(struct effects *effects, struct effects more)
{
    effects->flags |= more.flags;
    effects->settings |= more.settings;
    effects->resets |= more.resets;
    effects->may_seed |= more.may_seed;
}

/* The mask of all that such code might reset. */
static inline uint64_t effects_may_reset(struct effects effects)
{
    return (effects.flags & SQL_UNREADABLE ? SQL_MASK_OF_ALL : 0) | effects.resets;
}

/* Whether they can tell on a session. */
static inline bool effects_matter(struct effects effects)
{
    return effects.flags & SQL_EFFECTS || effects.resets || effects.may_seed;
}

/* What an entry of a name_set reaches. */
static inline struct effects effects_of_use(const struct effects by_route[ROUTES_TO_CODE],
                                            uint32_t entry)
{
    struct effects effects = by_route[WHEN_NAMED];
    if (entry & NAME_IS_WRITTEN)
        effects_add(&effects, by_route[WHEN_WRITTEN]);
    if (entry & NAME_IS_OBJECT)
        effects_add(&effects, by_route[WHEN_CALLED]);
    return effects;
}

/* The slot of that key, or the empty one where it would be. */
static inline uint32_t suspects_slot_for(const struct suspects *suspects, uint32_t key)
{
    uint32_t mask = suspects->slot_count - 1, at = key >> 8 & mask;
    while (suspects->slots[at].key && suspects->slots[at].key != key)
        at = (at + 1) & mask;
    return at;
}

/* What those names reach, with the bits of `use` added to each. Inert ones reach nothing. */
struct effects suspects_reached_by(const struct suspects *suspects, const struct name_set *names,
                                   uint32_t use);

/* What those names could reach, however they were used. */
struct effects suspects_named_by(const struct suspects *suspects, const struct name_set *names);

static inline const char *suspects_text(const struct suspects *suspects, uint32_t at)
{
    return (const char *)&suspects->slots[suspects->slot_count] + at;
}

/* The settings past the 63rd share the last bit. */
static inline uint64_t suspects_setting_bit(uint32_t number)
{
    return (uint64_t)1 << (number < 63 ? number : 63);
}

struct setting_cursor {
    uint32_t number, at;
};

/* Goes through the settings in that mask; the cursor starts as all zero. NULL at the end. */
const char *suspects_next_setting(const struct suspects *suspects, uint64_t mask,
                                  struct setting_cursor *cursor);
