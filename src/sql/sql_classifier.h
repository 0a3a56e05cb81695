/*
 * sql_classifier.h - the scanner's inside: from tokens to flags and facts.
 * A classifier follows one text: the client's, or a string within a DO.
 */
#pragma once

#include "sql/sql_words.h"

/* What all the classifiers of one scan have found. */
struct sql_findings {
    struct sql_result result;
    enum sql_encoding encoding;
    unsigned statements;
    bool pool_command, unbatchable;
    /* A string in a DO is mere data unless the body can run strings. */
    uint32_t flags_if_executed;
    bool executes_strings;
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
    unsigned transaction_modes;
    struct sql_name name; /* the last one among the words */
};

enum sql_argument_kind {
    ARGUMENT_EMPTY,
    ARGUMENT_STRING,
    ARGUMENT_PARAMETER,
    ARGUMENT_TRUE,
    ARGUMENT_NULL,
    ARGUMENT_OTHER,
};

struct sql_call {
    unsigned depth; /* of its arguments */
    unsigned argument;
    enum sql_argument_kind kinds[3];
    uint16_t parameters[3];
    bool is_currval, needs_varying;
    struct sql_name name;
};

struct sql_statement {
    bool started, has_query, before_temp, in_update_target;
    enum sql_keyword verb;
    bool awaits_object; /* after CREATE, ALTER or DROP */
    bool awaits_database, is_about_database;
    uint64_t selects; /* bit n: a SELECT is open at depth n */
};

struct sql_classifier {
    struct sql_findings *findings;
    unsigned level; /* 0: the client's text. 1: the body of a DO. More: strings in that body */
    unsigned depth; /* in parentheses and brackets */
    struct sql_statement statement;
    struct sql_previous {
        enum sql_token_type type;
        enum sql_keyword keyword;
        uint32_t traits;
        char symbol;
        bool is_foreign_dot; /* a dot after anything but pg_catalog */
        bool is_callee;      /* a parenthesis after it would call a function that is not safe */
    } previous;
    struct sql_command command;
    unsigned call_count;
    struct sql_call calls[SQL_MAX_NESTED_CALLS];
};

void sql_classifier_init(struct sql_classifier *classifier, struct sql_findings *findings,
                         unsigned level);
void sql_classify(struct sql_classifier *classifier, const struct sql_token *token, uint32_t hash);

/* Ends the last statement. The classifier is then ready for another text. */
void sql_classifier_finish(struct sql_classifier *classifier);

/* Raises flags, as far as they count at the classifier's level. */
void sql_flag(struct sql_classifier *classifier, uint32_t flags);
