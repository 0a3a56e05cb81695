/* learned.h - what the server's answers have shown about settings, kept for the whole daemon. */
#pragma once

#include "backend_pool/pool.h"

enum lesson {
    LESSON_NEEDS_NO_ROLE,       /* the login user may make that setting */
    LESSON_IS_MODULE,           /* a prefix of settings, on some backend */
    LESSON_IS_CUSTOM,           /* no module defines it, so it takes any value from any role */
    LESSON_SET_IS_VALID,        /* the fingerprint of a SET that has succeeded */
    LESSON_MUST_BE_DEFAULT,     /* a startup setting with its value: see defaults.h */
    LESSON_IS_FOREIGN_ENCODING, /* a client's name for one that is not the server's */
    LESSON_SETS_TEMP_BUFFERS,   /* at a point where its client could not change backends */
    /* For precaution.h. */
    LESSON_GETS_TIED,            /* a client with those startup settings, to its backend */
    LESSON_HAS_MORE_CONFLICTS,   /* than that number */
    LESSON_RUNS_UNREADABLE_CODE, /* some client has reached such stored code */
};

static inline uint64_t lesson_hash(const struct pool *pool, enum lesson lesson, struct span subject)
{
    return hash_more(pool->hash + route_last_target(&pool->owner.route) + lesson, subject);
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

/* Any backend may come to load the modules that are built in or much used, and load them unseen. */
static inline bool learned_is_of_module(const struct pool *pool, const char *name)
{
    static const char usual[] = " auto_explain hnsw ivfflat pg_hint_plan pg_trgm pgaudit pgcrypto"
                                " plperl plpgsql pltcl postgis postgres_fdw ";
    struct span prefix = prefix_of_setting(name);
    for (const char *at = usual; at[1]; at = strchr(at + 1, ' '))
        if (strncmp(at + 1, name, prefix.size) == 0 && at[prefix.size + 1] == ' ')
            return true;
    return learned_has(pool, LESSON_IS_MODULE, prefix);
}

static inline bool learned_is_custom(const struct pool *pool, const char *name)
{
    return learned_has(pool, LESSON_IS_CUSTOM, span_of_text(name)) &&
           !learned_is_of_module(pool, name);
}

/* It has been set on a backend that had not loaded its module, and so took any value. */
static inline bool learned_may_be_unchecked(const struct pool *pool, const char *name)
{
    return strchr(name, '.') && learned_has(pool, LESSON_IS_CUSTOM, span_of_text(name)) &&
           learned_is_of_module(pool, name);
}
