/* learned.h - what the server's answers have shown about settings, kept for the whole daemon. */
#pragma once

#include "backend_pool/pool.h"

enum lesson {
    LESSON_NEEDS_NO_ROLE, /* the login user may make that setting */
    LESSON_IS_MODULE,     /* a prefix of settings, on some backend */
    LESSON_IS_CUSTOM,     /* no module defines it, so it takes any value from any role */
    LESSON_SET_IS_VALID,  /* the fingerprint of a SET that has succeeded */
};

static inline uint64_t lesson_hash(const struct pool *pool, enum lesson lesson, struct span subject)
{
    return hash_more(pool->hash + route_target(pool->route) + lesson, subject);
}

static inline bool learned_has(const struct pool *pool, enum lesson lesson, struct span subject)
{
    return sightings_has(&pool->owner.process->shared->sightings,
                         lesson_hash(pool, lesson, subject));
}

static inline void learned_add(const struct pool *pool, enum lesson lesson, struct span subject)
{
    sightings_add(&pool->owner.process->shared->sightings, lesson_hash(pool, lesson, subject));
}

static inline struct span prefix_of_setting(const char *name)
{
    return span_of(name, strcspn(name, "."));
}

static inline bool learned_is_custom(const struct pool *pool, const char *name)
{
    return learned_has(pool, LESSON_IS_CUSTOM, span_of_text(name)) &&
           !learned_has(pool, LESSON_IS_MODULE, prefix_of_setting(name));
}
