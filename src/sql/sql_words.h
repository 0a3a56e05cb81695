/* sql_words.h - the keywords and the built-in names that mean something to the scanner. */
#pragma once

#include "sql/sql_result.h"

// clang-format off
enum sql_keyword {
    KW_NONE,
    KW_ALL, KW_AS, KW_AUTHORIZATION, KW_BEGIN, KW_CALL, KW_CHARACTER, KW_CHARACTERISTICS,
    KW_CONSTRAINTS, KW_CREATE, KW_DATABASE, KW_DEALLOCATE, KW_DEFAULT, KW_DEFERRABLE, KW_DISCARD,
    KW_DO, KW_EXECUTE, KW_EXISTS, KW_EXPLAIN, KW_FALSE, KW_FOR, KW_FROM, KW_HOLD, KW_INTO,
    KW_ISOLATION, KW_KEY, KW_LOAD, KW_LOCAL, KW_NAMES, KW_NULL, KW_OPTION, KW_PGPOOL, KW_PREPARE,
    KW_RESET, KW_ROLE, KW_SCHEMA, KW_SELECT, KW_SESSION, KW_SET, KW_SHARE, KW_SHOW, KW_TEMPLATE,
    KW_TIME, KW_TO, KW_TRANSACTION, KW_TRUE, KW_UESCAPE, KW_UPDATE, KW_VARYING, KW_WITH, KW_XML,
    KW_ZONE,
    /* Several words each. */
    KW_ACCESS_MODE, KW_ALTER_OR_DROP, KW_BRANCH, KW_MODIFY, KW_TEMP,
};
// clang-format on

enum sql_trait {
    /* Of keywords. */
    TRAIT_SYNTAX = 1 << 0,      /* a parenthesis after it is no function call */
    TRAIT_AFTER_CALL = 1 << 1,  /* the same, if it follows a parenthesis too */
    TRAIT_QUIET_VERB = 1 << 2,  /* starts a statement that is not SQL_WRITES by itself */
    TRAIT_QUERY_VERB = 1 << 3,  /* starts a SELECT */
    TRAIT_BEFORE_TEMP = 1 << 4, /* may stand between CREATE and TEMP */
    TRAIT_INFIX = 1 << 5,       /* as TRAIT_SYNTAX, but a function's name where a value starts */
    TRAIT_OPENS_VALUE = 1 << 6, /* a value or a table starts after it */
    /* Of names, which keep them when quoted. */
    TRAIT_SAFE_FUNCTION = 1 << 7, /* quick, pure and built in */
    TRAIT_LOSSLESS_CAST = 1 << 8, /* may be part of a cast that leaves a value as it is */
    TRAIT_PG_CATALOG = 1 << 9,
    TRAIT_PG_SETTINGS = 1 << 10,
    TRAIT_SET_CONFIG = 1 << 11,
    TRAIT_CURRVAL = 1 << 12,
    TRAIT_SERIAL = 1 << 13,       /* finds the sequence of a column */
    TRAIT_LOGIN_OBJECT = 1 << 14, /* a kind of object, or a catalog, on which logins depend */
    TRAITS_OF_KEYWORDS = TRAIT_SAFE_FUNCTION - 1,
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
