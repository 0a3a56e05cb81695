/*
 * statement.h - the text of a prepared statement, and what the scanner found in it.
 * A worker holds each text once, and scans it once, however many clients prepare it.
 */
#pragma once

#include "base/hash.h"
#include "ipc/process.h"
#include "sql/sql_scan.h"

/* Charged for each statement and each name, beside the text, so that tiny ones add up too. */
enum { STATEMENT_OVERHEAD = 192 };

/* Those of one process. */
struct statement_table {
    struct process *process; /* whose record counts their bytes */
    struct statement *by_hash;
};

struct statement {
    UT_hash_handle hh;
    struct statement_table *table;
    uint64_t hash; /* 0 if it is in no table */
    size_t references;
    struct sql_scan_options options; /* by which its text was read */
    struct sql_result scan;
    uint32_t access; /* see sql_access.h; 0 until that is asked */
    size_t size;
    uint8_t body[]; /* of a Parse, after the name: the text, then the types of its parameters */
};

/* These return a reference, or NULL if memory ran out. */
struct statement *statement_intern(struct statement_table *table, struct span body,
                                   const struct sql_scan_options *options);

/*
 * One without a text, from a scan that it takes over: a session that never changes backends never
 * has to send the text again.
 */
struct statement *statement_of_scan(struct statement_table *table, struct sql_result *scan);

/* Replaces *slot by another reference to `statement`. With NULL, that releases it. */
void statement_assign(struct statement **slot, struct statement *statement);

/* What it counts for against the limits. 0 for NULL. */
static inline size_t statement_weight(const struct statement *statement)
{
    return statement ? STATEMENT_OVERHEAD + statement->size +
                           statement->scan.fact_count * sizeof(struct sql_fact) +
                           statement->scan.names.capacity * sizeof(uint32_t)
                     : 0;
}

/* `types` are those that the server has inferred, or empty for those that the client gave. */
void statement_write_parse(struct buffer *out, const char *name, const struct statement *statement,
                           struct span types);
