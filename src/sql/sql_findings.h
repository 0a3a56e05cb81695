/*
 * sql_findings.h - the scanner's inside: where a classifier stands in its text, and how it records
 * what it finds. A classifier follows one text: the client's, a body of code, or a string in that.
 */
#pragma once

#include "sql/sql_words.h"

/* For sql_dynamic.c. */
struct sql_dynamic {
    bool is_open, in_format, after_percent;
    bool in_do, is_update;
    bool awaits_value;               /* the last literal was a SET that lacks only that */
    bool after_literal, within_word; /* the last piece was a literal; and it may end in a word */
    unsigned arguments_depth;        /* of arguments that will be quoted; or 0 */
};

/* What becomes of the effects of a body of code. */
enum sql_body {
    BODY_RUNS,       /* a DO's: it is opaque, so only what the server cannot be asked counts */
    BODY_IS_DEFINED, /* in CREATE FUNCTION: nothing of it happens yet */
    BODY_IS_STORED,  /* from the catalog: they are the result */
};

/* What all the classifiers of one scan have found. */
struct sql_findings {
    struct sql_result result;
    enum sql_encoding encoding;
    unsigned statements;
    bool pool_command, unbatchable, is_inexact, has_defined_routine;
    enum sql_body body; /* of the statement that is being read */
    struct sql_dynamic dynamic;
};

/* An identifier, a dotted name or a literal that is to become a fact's name. */
struct sql_name {
    size_t length;
    bool inexact;
    char text[SQL_MAX_TEXT + 1];
};

enum { SQL_COMMAND_WORDS = 5, SQL_MAX_NESTED_CALLS = 3 };

struct sql_command {
    enum sql_keyword verb; /* KW_NONE if no command is being read */
    unsigned count;        /* of words; a dotted name is one */
    enum sql_keyword words[SQL_COMMAND_WORDS];
    bool after_dot, assigns, garbled;
    enum sql_keyword value; /* the first token after = or TO */
    unsigned value_tokens;
    struct sql_name literal; /* the value, as sql_fact has it; inexact if it is not known */
    unsigned transaction_modes;
    struct sql_name name; /* the last one among the words */
};

enum sql_argument_kind {
    ARGUMENT_EMPTY,
    ARGUMENT_STRING,
    ARGUMENT_PARAMETER,
    ARGUMENT_NUMBER,
    ARGUMENT_TRUE,
    ARGUMENT_FALSE,
    ARGUMENT_NULL,
    ARGUMENT_OTHER,
};

struct sql_call {
    unsigned depth; /* of its arguments */
    unsigned argument;
    enum sql_argument_kind kinds[3];
    uint16_t parameters[3];
    uint32_t traits; /* of the function */
    bool needs_varying, value_is_cast;
    unsigned bars;         /* that have come since the last piece of the value; || is two */
    uint16_t parameter_at; /* as in sql_fact */
    bool name_is_prefix;   /* the name is a literal with more appended */
    struct sql_name name, value;
};

/* The place in a BEGIN ATOMIC body. */
enum sql_atomic { ATOMIC_OUTSIDE, ATOMIC_BETWEEN_STATEMENTS, ATOMIC_IN_STATEMENT };

struct sql_statement {
    bool started, has_query, before_temp, in_update_target;
    enum sql_keyword verb;
    unsigned words;
    bool awaits_object; /* after CREATE, ALTER or DROP */
    bool awaits_database, is_about_database;
    bool is_inert, defines_routine, defines_temp;
    enum sql_atomic atomic;
    bool has_calls, is_conditional; /* those of sql_calls.c; and they may not run just once */
    uint64_t selects;               /* bit n: a SELECT is open at depth n */
};

struct sql_classifier {
    struct sql_findings *findings;
    unsigned level; /* 0: the client's text. 1: a body of code. More: strings in that body */
    unsigned depth; /* in parentheses and brackets */
    struct sql_statement statement;
    struct sql_previous {
        enum sql_token_type type;
        enum sql_keyword keyword;
        uint32_t traits;
        char symbol;
        uint32_t mention;  /* its entry among the names, which the next token completes; or 0 */
        bool opens_object; /* a name after it is an object's */
    } previous;
    struct sql_command command;
    unsigned call_count;
    struct sql_call calls[SQL_MAX_NESTED_CALLS];
};

/* A token, with what it means where it stands. */
struct sql_term {
    const struct sql_token *token;
    struct sql_meaning meaning;
    char symbol; /* or 0 */
    bool is_name;
};

/* Raises flags, as far as they count at the classifier's level. */
void sql_flag(struct sql_classifier *classifier, uint32_t flags);

/* Settings (a mask) go back to their defaults here; or without `is_plain`, a computed value may. */
void sql_note_reset(struct sql_classifier *classifier, uint64_t mask, bool is_plain);

/* A setting whose name is computed, and may be "seed", is set here for the transaction. */
void sql_note_unnamed_local(struct sql_classifier *classifier);

/* Adds to the names that the text mentions: a key, with its NAME_* bits. */
void sql_mention(struct sql_classifier *classifier, uint32_t key);

void sql_name_clear(struct sql_name *name);
void sql_name_add_text(struct sql_name *name, const char *text);

/* An identifier is cut as PostgreSQL cuts it. */
void sql_name_append(struct sql_name *name, const struct sql_token *token,
                     enum sql_encoding encoding);

/* Whether the token's text means the same in any encoding, and between any quotes. */
bool sql_token_is_plain(const struct sql_token *token);

/* `name` may be NULL. One that is not exact gives SQL_DOUBT too. */
void sql_note_fact(struct sql_classifier *classifier, struct sql_fact *fact,
                   const struct sql_name *name);

/* Notes a change of a setting, with its flags, unless it is local and harmless. */
void sql_note_setting(struct sql_classifier *classifier, struct sql_fact *fact,
                      struct sql_name *name);

/* For a string that may be a search_path. */
void sql_check_for_pg_temp(struct sql_classifier *classifier, const struct sql_token *token);
