/* sql_words.h - the keywords and the built-in names that mean something to the scanner. */
#pragma once

#include "sql/sql_result.h"

// clang-format off
enum sql_keyword {
    KW_NONE,
    KW_ALL, KW_AS, KW_ATOMIC, KW_AUTHORIZATION, KW_BEGIN, KW_CHAIN, KW_CHARACTER,
    KW_CHARACTERISTICS, KW_CONCURRENTLY, KW_CONSTRAINTS, KW_CREATE, KW_DATABASE, KW_DEALLOCATE,
    KW_DEFAULT, KW_DEFERRABLE, KW_DISCARD, KW_DO, KW_EXECUTE, KW_EXISTS, KW_EXPLAIN,
    KW_EXTENSION, KW_FALSE, KW_FOR, KW_FROM, KW_HOLD, KW_INTO, KW_ISOLATION, KW_KEY, KW_LANGUAGE,
    KW_LOAD, KW_LOCAL, KW_NAMES, KW_NULL, KW_OPTION, KW_PGPOOL, KW_PREPARE, KW_RESET, KW_ROLE,
    KW_SCHEMA, KW_SELECT, KW_SESSION, KW_SET, KW_SHARE, KW_SHOW, KW_SNAPSHOT, KW_TEMPLATE, KW_TIME,
    KW_TO, KW_TRANSACTION, KW_TRUE, KW_UESCAPE, KW_UPDATE, KW_USING, KW_VARYING, KW_WITH, KW_XML,
    KW_ZONE,
    /* Several words each. */
    KW_ACCESS_MODE, KW_ALTER_OR_DROP, KW_BRANCH, KW_GRANT, KW_MODIFY, KW_ROUTINE, KW_TEMP,
};
// clang-format on

enum sql_trait {
    /* Of keywords. */
    TRAIT_QUIET_VERB = 1 << 0,   /* starts a statement that is not SQL_WRITES by itself */
    TRAIT_WRITING_VERB = 1 << 1, /* starts one that is, even in a body */
    TRAIT_QUERY_VERB = 1 << 2,   /* starts a SELECT */
    TRAIT_INERT_VERB = 1 << 3,   /* starts a statement that runs nothing of what it names */
    TRAIT_INERT_OBJECT = 1 << 4, /* CREATE of that kind of object is such a statement */
    TRAIT_BEFORE_TEMP = 1 << 5,  /* may stand between CREATE and the kind of object */
    TRAIT_OPENS_OBJECT = 1 << 6, /* a relation is named after it */
    TRAIT_OPENS_BLOCK = 1 << 7,
    TRAIT_ENDS_BLOCK = 1 << 8,
    TRAIT_ROLLS_BACK = 1 << 9,
    /* Of names, which keep them when quoted. */
    TRAIT_LOSSLESS_CAST = 1 << 10, /* may be part of a cast that leaves a name as it is */
    TRAIT_TEXT_CAST = 1 << 11,     /* and any other value */
    TRAIT_PG_CATALOG = 1 << 12,
    TRAIT_PG_SETTINGS = 1 << 13,
    TRAIT_SET_CONFIG = 1 << 14,
    TRAIT_CURRVAL = 1 << 15,
    TRAIT_SERIAL = 1 << 16,       /* finds the sequence of a column */
    TRAIT_LOGIN_OBJECT = 1 << 17, /* a kind of object, or a catalog, on which logins depend */
    TRAIT_LOCKS = 1 << 18,
    TRAIT_UNLOCKS = 1 << 19,
    TRAIT_UNLOCKS_ALL = 1 << 20,
    TRAIT_OF_KEY = 1 << 21, /* makes the same key of an advisory lock from the same value */
    TRAIT_FORMAT = 1 << 22,
    TRAIT_QUOTES = 1 << 23,
    TRAIT_QUOTES_NAME = 1 << 24,
    TRAIT_DRAWS = 1 << 25,
    TRAIT_RESET_VAL = 1 << 26,
    TRAIT_SUITS_BLOCK = 1 << 27,  /* a verb that does the same within a transaction block */
    TRAIT_STANDS_ALONE = 1 << 28, /* unless this is the object of its CREATE, ALTER or DROP */
    TRAIT_RUNS_NO_CODE = 1 << 29, /* as a verb */
    TRAIT_OF_LOCK = TRAIT_LOCKS | TRAIT_UNLOCKS | TRAIT_UNLOCKS_ALL,
    TRAITS_OF_KEYWORDS = TRAIT_LOSSLESS_CAST - 1,
};

struct sql_meaning {
    enum sql_keyword keyword;
    uint32_t traits;
    uint32_t verb_flags; /* of a statement that starts with it */
    uint32_t name_flags; /* of a text that names it anywhere */
};

static inline uint32_t sql_word_hash(const char *text, size_t length)
{
    uint32_t hash = 2166136261U; /* FNV-1a */
    for (size_t i = 0; i < length; i++)
        hash = (hash ^ (uint8_t)text[i]) * 16777619U;
    return hash;
}

/* Never NULL: an unknown word's meaning is all zero. */
const struct sql_meaning *sql_word_meaning(const char *text, size_t length, uint32_t hash);

/* Goes through the built-in functions that have effects: *position starts at 0. Empty at the end.
 */
struct span sql_next_function_with_effects(size_t *position);
