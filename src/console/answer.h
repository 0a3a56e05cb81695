/*
 * answer.h - the result of a statement that droverd answers itself: built as text, and put on the
 * wire in the format that the client asks for.
 */
#pragma once

#include "wire/message.h"

/* The values are PostgreSQL's ids of these types. */
enum column_type {
    COLUMN_BOOL = 16,
    COLUMN_BYTEA = 17, /* only ever NULL */
    COLUMN_INT8 = 20,
    COLUMN_INT4 = 23,
    COLUMN_TEXT = 25,
    COLUMN_FLOAT8 = 701,
    COLUMN_NUMERIC = 1700, /* a whole number that is not negative */
};

enum { MAX_COLUMNS = 32 }; /* a set of binary columns is the bits of one word */

/* Type 0 ends a list. */
struct column {
    const char *name; /* NULL stands for the command's argument */
    enum column_type type;
};

/* All zero is an empty answer. */
struct answer {
    struct buffer values; /* row after row, each value as in a DataRow */
    const char *tag;      /* of CommandComplete; NULL for an empty statement */
    const char *sqlstate; /* if it failed */
    char message[512];    /* of the error; or of a notice, if there is no error */
    const char *detail;   /* of that notice; or NULL */
    char tag_text[384];   /* room for a tag that is no constant */
    int64_t progress[5];  /* for a command that takes a while, to remember where it is */
};

void answer_text(struct answer *answer, const char *text);
void answer_text_or_null(struct answer *answer, const char *text);
void answer_int(struct answer *answer, int64_t value);
void answer_seconds(struct answer *answer, int64_t us);
void answer_bool(struct answer *answer, bool value);
void answer_null(struct answer *answer);

__attribute__((format(printf, 3, 4))) void answer_fail(struct answer *answer, const char *sqlstate,
                                                       const char *format, ...);
__attribute__((format(printf, 2, 3))) void answer_notice(struct answer *answer, const char *format,
                                                         ...);

uint16_t column_count(const struct column *columns);

/* A RowDescription; or NoData, if `columns` is NULL. */
void write_description(struct buffer *out, const struct column *columns, const char *argument,
                       uint32_t binary);

/* Moves the first row of the answer to `out`, as a DataRow. */
void answer_send_row(struct answer *answer, struct buffer *out, const struct column *columns,
                     uint32_t binary);
