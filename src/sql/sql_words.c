#include "sql/sql_words.h"

#include <stdlib.h>

/* A word may be in several groups, and gets the meanings of all. */
static const struct group {
    const char *words;
    struct sql_meaning meaning;
} groups[] = {
#define KEYWORD(word, name)      \
    {                            \
        word,                    \
        {                        \
            .keyword = KW_##name \
        }                        \
    }
    // clang-format off
    KEYWORD("all", ALL), KEYWORD("as", AS), KEYWORD("authorization", AUTHORIZATION),
    KEYWORD("begin", BEGIN), KEYWORD("chain", CHAIN), KEYWORD("character", CHARACTER),
    KEYWORD("characteristics", CHARACTERISTICS), KEYWORD("constraints", CONSTRAINTS),
    KEYWORD("create", CREATE), KEYWORD("deallocate", DEALLOCATE), KEYWORD("default", DEFAULT),
    KEYWORD("deferrable", DEFERRABLE), KEYWORD("discard", DISCARD), KEYWORD("do", DO),
    KEYWORD("execute", EXECUTE), KEYWORD("explain", EXPLAIN), KEYWORD("false", FALSE),
    KEYWORD("for", FOR), KEYWORD("from", FROM), KEYWORD("hold", HOLD), KEYWORD("into", INTO),
    KEYWORD("isolation", ISOLATION), KEYWORD("key", KEY), KEYWORD("load", LOAD),
    KEYWORD("local", LOCAL), KEYWORD("names", NAMES), KEYWORD("null", NULL),
    KEYWORD("option", OPTION), KEYWORD("pgpool", PGPOOL), KEYWORD("prepare", PREPARE),
    KEYWORD("reset", RESET), KEYWORD("role", ROLE), KEYWORD("schema", SCHEMA),
    KEYWORD("select", SELECT), KEYWORD("session", SESSION), KEYWORD("set", SET),
    KEYWORD("share", SHARE), KEYWORD("show", SHOW), KEYWORD("time", TIME), KEYWORD("to", TO),
    KEYWORD("transaction", TRANSACTION), KEYWORD("true", TRUE), KEYWORD("uescape", UESCAPE),
    KEYWORD("update", UPDATE), KEYWORD("varying", VARYING), KEYWORD("with", WITH),
    KEYWORD("xml", XML), KEYWORD("zone", ZONE), KEYWORD("database", DATABASE),
    KEYWORD("exists", EXISTS), KEYWORD("template", TEMPLATE), KEYWORD("alter drop", ALTER_OR_DROP),
    KEYWORD("only write", ACCESS_MODE), KEYWORD("then else loop", BRANCH),
    KEYWORD("insert delete merge", MODIFY), KEYWORD("temp temporary", TEMP),
    KEYWORD("extension", EXTENSION), KEYWORD("language", LANGUAGE), KEYWORD("using", USING),
    KEYWORD("grant revoke", GRANT), KEYWORD("atomic", ATOMIC),
    KEYWORD("function procedure", ROUTINE), KEYWORD("snapshot", SNAPSHOT),
    KEYWORD("concurrently", CONCURRENTLY),
    // clang-format on

    { "listen", { .verb_flags = SQL_LISTEN } },
    { "deallocate", { .verb_flags = SQL_DEALLOCATE } },
    { "deallocate discard unlisten drop close alter", { .verb_flags = SQL_RELEASES } },
    { "do", { .verb_flags = SQL_OPAQUE } },
    { "copy", { .verb_flags = SQL_COPY } },
    { "fetch move", { .verb_flags = SQL_FETCH } },
    { "grant revoke reassign", { .verb_flags = SQL_LOGINS } },
    { "pg_reload_conf pg_promote", { .name_flags = SQL_LOGINS } },
    { "role user group database system owned event pg_authid pg_database pg_db_role_setting",
      { .traits = TRAIT_LOGIN_OBJECT } },

    { "pg_advisory_lock pg_advisory_lock_shared pg_try_advisory_lock pg_try_advisory_lock_shared",
      { .name_flags = SQL_ADVISORY } },
    { "pg_advisory_unlock pg_advisory_unlock_shared pg_advisory_unlock_all",
      { .name_flags = SQL_RELEASES } },
    { "pg_export_snapshot", { .name_flags = SQL_SNAPSHOT } },
    { "setseed", { .name_flags = SQL_SEED } },
    { "lastval currval", { .name_flags = SQL_LASTVAL } },
    { "nextval setval", { .name_flags = SQL_WRITES } },
    { "set_limit", { .name_flags = SQL_SETTINGS } }, /* pg_trgm's */
    /* These run a query that is given as a string. */
    { "query_to_xml query_to_xml_and_xmlschema ts_stat ts_rewrite",
      { .name_flags = SQL_OPAQUE | SQL_DOUBT | SQL_UNREADABLE } },
    /* These leave something that lasts as long as the session, and outlives DISCARD ALL. */
    { "dblink_connect dblink_connect_u pg_backup_start pg_start_backup "
      "pg_replication_origin_session_setup pg_create_physical_replication_slot "
      "pg_create_logical_replication_slot pg_copy_physical_replication_slot "
      "pg_copy_logical_replication_slot",
      { .name_flags = SQL_DOUBT } },

    { "begin start commit end rollback abort savepoint release prepare set reset show pgpool",
      { .traits = TRAIT_QUIET_VERB } },
    { "select with values table", { .traits = TRAIT_QUIET_VERB | TRAIT_QUERY_VERB } },
    { "truncate copy refresh alter drop", { .traits = TRAIT_WRITING_VERB } },
    { "drop grant revoke comment", { .traits = TRAIT_INERT_VERB } },
    { "function procedure view trigger policy rule operator cast aggregate domain event",
      { .traits = TRAIT_INERT_OBJECT } },
    { "or replace global local constraint", { .traits = TRAIT_BEFORE_TEMP } },
    { "from into update join table copy truncate only", { .traits = TRAIT_OPENS_OBJECT } },
    { "begin start", { .traits = TRAIT_OPENS_BLOCK } },
    { "commit end rollback abort", { .traits = TRAIT_ENDS_BLOCK } },
    { "select with values table insert update delete merge copy execute explain fetch move create "
      "alter drop grant revoke comment truncate refresh",
      { .traits = TRAIT_SUITS_BLOCK } },
    { "begin start commit end rollback abort savepoint release set reset show lock listen unlisten "
      "notify checkpoint pgpool",
      { .traits = TRAIT_RUNS_NO_CODE } },
    { "database tablespace system subscription", { .traits = TRAIT_STANDS_ALONE } },
    { "rollback abort", { .traits = TRAIT_ROLLS_BACK } },
    { "cast as text varchar", { .traits = TRAIT_TEXT_CAST } },
    { "cast as text varchar character varying name bool boolean regclass unknown pg_catalog",
      { .traits = TRAIT_LOSSLESS_CAST } },
    { "pg_catalog", { .traits = TRAIT_PG_CATALOG } },
    { "pg_settings", { .traits = TRAIT_PG_SETTINGS } },
    { "reset_val", { .traits = TRAIT_RESET_VAL } },
    { "set_config", { .traits = TRAIT_SET_CONFIG } },
    { "currval", { .traits = TRAIT_CURRVAL } },
    { "pg_get_serial_sequence", { .traits = TRAIT_SERIAL } },

    { "pg_advisory_lock", { .traits = TRAIT_LOCKS } },
    { "pg_advisory_unlock", { .traits = TRAIT_UNLOCKS } },
    { "pg_advisory_unlock_all", { .traits = TRAIT_UNLOCKS_ALL } },
    { "hashtext int integer int4 bigint int8", { .traits = TRAIT_OF_KEY } },
    { "insert merge nextval", { .traits = TRAIT_DRAWS } },
    { "format", { .traits = TRAIT_FORMAT } },
    { "quote_ident quote_literal quote_nullable", { .traits = TRAIT_QUOTES } },
    { "quote_ident", { .traits = TRAIT_QUOTES_NAME } },
};

/* Open addressing, kept nearly empty so that an unknown word mostly costs one probe. */
enum { MAX_WORDS = 255, SLOTS = 2048 };

static struct word {
    const char *text;
    size_t length;
    struct sql_meaning meaning;
} words[MAX_WORDS + 1]; /* the first stands for every unknown word */
static uint8_t slots[SLOTS];

static uint8_t *slot_of(const char *text, size_t length, uint32_t hash)
{
    for (;; hash++) {
        uint8_t *slot = &slots[hash % SLOTS];
        const struct word *word = &words[*slot];
        if (*slot == 0 || (word->length == length && memcmp(word->text, text, length) == 0))
            return slot;
    }
}

const struct sql_meaning *sql_word_meaning(const char *text, size_t length, uint32_t hash)
{
    return &words[*slot_of(text, length, hash)].meaning;
}

struct span sql_next_function_with_effects(size_t *position)
{
    while (++*position <= MAX_WORDS) {
        const struct word *word = &words[*position];
        if (word->meaning.name_flags & SQL_EFFECTS || word->meaning.traits & TRAIT_SET_CONFIG)
            return span_of(word->text, word->length);
    }
    return span_of(NULL, 0);
}

static void add_word(const char *text, size_t length, const struct sql_meaning *more)
{
    static uint8_t count;
    uint8_t *slot = slot_of(text, length, sql_word_hash(text, length));
    if (*slot == 0) {
        if (count == MAX_WORDS)
            abort();
        *slot = ++count;
        words[count] = (struct word){ .text = text, .length = length };
    }
    struct sql_meaning *meaning = &words[*slot].meaning;
    if (more->keyword != KW_NONE)
        meaning->keyword = more->keyword;
    meaning->traits |= more->traits;
    meaning->verb_flags |= more->verb_flags;
    meaning->name_flags |= more->name_flags;
}

/* Before main(), so that all children share the table's pages. */
__attribute__((constructor)) static void build_table(void)
{
    for (size_t i = 0; i < ARRAY_LENGTH(groups); i++) {
        for (const char *next = groups[i].words; *next; next += strspn(next, " ")) {
            size_t length = strcspn(next, " ");
            add_word(next, length, &groups[i].meaning);
            next += length;
        }
    }
}
