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
    KEYWORD("begin", BEGIN), KEYWORD("call", CALL), KEYWORD("character", CHARACTER),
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
    // clang-format on

    { "listen", { .verb_flags = SQL_LISTEN } },
    { "deallocate", { .verb_flags = SQL_DEALLOCATE } },
    { "deallocate discard unlisten drop close alter", { .verb_flags = SQL_RELEASES } },
    { "do call", { .verb_flags = SQL_OPAQUE } },
    { "copy", { .verb_flags = SQL_COPY } },
    { "fetch", { .verb_flags = SQL_FETCH } },
    { "grant revoke reassign", { .verb_flags = SQL_LOGINS } },
    { "pg_reload_conf pg_promote", { .name_flags = SQL_LOGINS } },
    { "role user group database system owned event pg_authid pg_database pg_db_role_setting",
      { .traits = TRAIT_LOGIN_OBJECT } },

    { "pg_advisory_lock pg_advisory_lock_shared pg_try_advisory_lock pg_try_advisory_lock_shared",
      { .name_flags = SQL_ADVISORY } },
    { "pg_advisory_unlock pg_advisory_unlock_shared pg_advisory_unlock_all",
      { .name_flags = SQL_RELEASES } },
    { "setseed", { .name_flags = SQL_SEED } },
    { "lastval currval", { .name_flags = SQL_LASTVAL } },
    { "nextval setval", { .name_flags = SQL_WRITES } },
    { "set_limit", { .name_flags = SQL_SETTINGS } }, /* pg_trgm's */
    /* These run a query that is given as a string. */
    { "query_to_xml query_to_xml_and_xmlschema ts_stat ts_rewrite", { .name_flags = SQL_OPAQUE } },
    /* These leave something that lasts as long as the session, and outlives DISCARD ALL. */
    { "dblink_connect dblink_connect_u pg_backup_start pg_start_backup "
      "pg_replication_origin_session_setup pg_create_physical_replication_slot "
      "pg_create_logical_replication_slot pg_copy_physical_replication_slot "
      "pg_copy_logical_replication_slot",
      { .name_flags = SQL_DOUBT } },

    { "begin start commit end rollback abort savepoint release prepare set reset show pgpool",
      { .traits = TRAIT_QUIET_VERB } },
    { "select with values table", { .traits = TRAIT_QUIET_VERB | TRAIT_QUERY_VERB } },
    { "or replace global local", { .traits = TRAIT_BEFORE_TEMP } },
    { "over filter", { .traits = TRAIT_AFTER_CALL } },
    { "all and between case distinct else from having lateral limit offset on or select then when "
      "where",
      { .traits = TRAIT_SYNTAX | TRAIT_OPENS_VALUE } },
    { "any array as cast except exists group in intersect not row some to union using values "
      "bit char character decimal float interval numeric time timestamp varchar "
      "coalesce nullif greatest least trim", /* in quotes, these five are somebody's functions */
      { .traits = TRAIT_SYNTAX } },
    { "by ilike join like zone", { .traits = TRAIT_INFIX | TRAIT_OPENS_VALUE } },
    { "materialized varying", { .traits = TRAIT_INFIX } },
    { "cast as text varchar character varying name bool boolean regclass unknown pg_catalog",
      { .traits = TRAIT_LOSSLESS_CAST } },
    { "pg_catalog", { .traits = TRAIT_PG_CATALOG } },
    { "pg_settings", { .traits = TRAIT_PG_SETTINGS } },
    { "set_config", { .traits = TRAIT_SET_CONFIG } },
    { "currval", { .traits = TRAIT_CURRVAL } },
    { "pg_get_serial_sequence", { .traits = TRAIT_SERIAL } },

    { "count sum avg min max bool_and bool_or every array_agg string_agg json_agg jsonb_agg "
      "row_number rank dense_rank lag lead first_value last_value "
      "abs ceil ceiling floor round trunc sign mod div sqrt "
      "length char_length character_length octet_length lower upper initcap btrim ltrim rtrim "
      "substr substring position strpos left right concat concat_ws split_part starts_with "
      "reverse ascii chr md5 encode decode to_hex "
      "now date date_part date_trunc extract age to_char to_date to_number to_timestamp "
      "array_length cardinality array_position array_to_string "
      "to_json to_jsonb row_to_json json_build_object jsonb_build_object json_build_array "
      "jsonb_build_array json_array_length jsonb_array_length json_typeof jsonb_typeof "
      "json_extract_path_text jsonb_extract_path_text",
      { .traits = TRAIT_SAFE_FUNCTION } },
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
