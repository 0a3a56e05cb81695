/*
 * statement.h - the text of a prepared statement, and what the scanner found in it.
 * A worker holds each text once, and scans it once, however many clients prepare it.
 */
#pragma once

#include "pooler/engine.h"
#include "pooler/hash.h"
#include "sql/sql_scan.h"

/* Charged for each statement and each name, beside the text, so that tiny ones add up too. */
enum { STATEMENT_OVERHEAD = 192 };

struct statement {
    UT_hash_handle hh;
    uint64_t hash; /* 0 if it is in no table */
    size_t references;
    struct sql_result scan;
    size_t size;
    uint8_t body[]; /* of a Parse, after the name: the text, then the types of its parameters */
};

/* These return a reference, or NULL if memory ran out. */
struct statement *statement_intern(struct engine *engine, struct span body,
                                   const struct sql_scan_options *options);

/* With no text: session mode never has to send one again. Takes over `scan`. */
struct statement *statement_of_scan(struct engine *engine, struct sql_result *scan);

/* Replaces *slot by another reference to `statement`. With NULL, that releases it. */
void statement_assign(struct engine *engine, struct statement **slot, struct statement *statement);

/* What it counts for against the limits. 0 for NULL. */
static inline size_t statement_weight(const struct statement *statement)
{
    return statement ? STATEMENT_OVERHEAD + statement->size +
                           statement->scan.fact_count * sizeof(struct sql_fact)
                     : 0;
}

/* `types` are those that the server has inferred, or empty for those that the client gave. */
void statement_write_parse(struct buffer *out, const char *name, const struct statement *statement,
                           struct span types);
