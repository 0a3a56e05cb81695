/*
 * sql_split.h - goes through the commands of a text, and names the kind of each. It splits where
 * PostgreSQL would, and if in doubt more often, so that no command can hide in another.
 */
#pragma once

#include "sql/sql_scan.h"

enum { SQL_KIND_WORDS = 8, SQL_KIND_WORD_SIZE = sizeof "CREATE_REPLICATION_SLOT" };

struct sql_split {
    struct span command; /* the present one, with the comments before it and its semicolon */
    char kind[4 * SQL_KIND_WORD_SIZE]; /* see drover_statement_next_command() */

    struct span rest;
    struct sql_mask mask;
    struct sql_lexer lexer; /* if it is `lost`, the command's end is not known */
    struct sql_split_position {
        char words[SQL_KIND_WORDS + 1][SQL_KIND_WORD_SIZE]; /* the first ones; the last is "" */
        unsigned word_count, depth;
        bool is_started, has_all_words, is_ended;
        bool in_body, after_begin, may_end_body; /* of BEGIN ATOMIC ... END */
    } at;
};

/* The split points into itself and into the text: neither may move. */
void sql_split_init(struct sql_split *split, struct span text,
                    const struct sql_scan_options *options);

/* False if no command is left. */
bool sql_split_next(struct sql_split *split);

/* Whether other options could give the text other commands. */
bool sql_split_depends_on_options(struct span text);
