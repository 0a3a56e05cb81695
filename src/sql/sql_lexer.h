/*
 * sql_lexer.h - cut SQL into tokens where PostgreSQL would, from chunks split anywhere.
 * Text that PostgreSQL would reject as a syntax error yields tokens of no particular meaning.
 * It never allocates: a token keeps only the start of its text.
 */
#pragma once

#include "sql/sql_encoding.h"

enum {
    SQL_MAX_IDENTIFIER = 63,
    SQL_MAX_TEXT = 127, /* two identifiers and a dot */
};

enum sql_token_type {
    SQL_TOKEN_WORD,        /* folded to lower case */
    SQL_TOKEN_QUOTED_NAME, /* without quotes and escapes, as strings are */
    SQL_TOKEN_STRING,
    SQL_TOKEN_NUMBER,    /* without the e of an exponent, and then inexact */
    SQL_TOKEN_PARAMETER, /* the digits of $n */
    SQL_TOKEN_SYMBOL,    /* any other single character */
};

struct sql_token {
    enum sql_token_type type;
    bool inexact; /* the text is cut short, or has an escape that the encoding cannot show */
    size_t length;
    char text[SQL_MAX_TEXT + 1]; /* terminated */
};

struct sql_lexer;
typedef void sql_token_handler(struct sql_lexer *lexer, const struct sql_token *token);

struct sql_lexer {
    sql_token_handler *on_token;
    void *owner;
    struct sql_lexer *inner; /* if set, is fed the contents of each string; set between tokens */
    bool lost;               /* a dollar quote's tag was too long to keep */

    enum sql_encoding encoding;
    bool backslash_escapes;
    uint8_t state, escape_style;
    uint8_t digit_base, digits_left;
    uint8_t tag_length, tag_matched;
    bool saw_newline, code_is_character;
    uint32_t code, high_surrogate, comment_depth;
    char tag[SQL_MAX_TEXT + 1]; /* "$tag$" */
    struct sql_token token;
};

/* `backslash_escapes`: standard_conforming_strings is off. */
void sql_lexer_init(struct sql_lexer *lexer, enum sql_encoding encoding, bool backslash_escapes,
                    sql_token_handler *on_token, void *owner);

/* The chunk must have been through sql_mask_characters(), if its encoding needs that. */
void sql_lexer_feed(struct sql_lexer *lexer, struct span chunk);

/* Ends the last token. The lexer is then ready for another text. */
void sql_lexer_finish(struct sql_lexer *lexer);
