/*
 * sql_scan.h - find out what a text of SQL may do to its session, without parsing it.
 * It errs toward suspect: a flag says "may", and only its absence is a promise. For stored
 * code it gives the names that the text mentions, to be looked up in the catalog. Ordinary
 * statements cost no allocation.
 */
#pragma once

#include "sql/sql_classifier.h"

/* All zero: UTF-8 and standard strings. */
struct sql_scan_options {
    enum sql_encoding encoding;
    bool backslash_escapes; /* standard_conforming_strings is off */
};

/* The text itself, the body of a DO or a routine in it, and two depths of strings in that body. */
enum { SQL_SCAN_LEVELS = 4 };

struct sql_scan {
    struct sql_scan_options options;
    struct sql_mask mask;
    struct sql_findings findings;
    struct sql_level {
        struct sql_lexer lexer;
        struct sql_classifier classifier;
    } levels[SQL_SCAN_LEVELS];
};

/* The scan points into itself: it must not move until it is finished. */
void sql_scan_init(struct sql_scan *scan, const struct sql_scan_options *options);

/* A zero byte counts as white space, so the text's terminator may be fed too. */
void sql_scan_feed(struct sql_scan *scan, struct span chunk);

/* Every scan must be finished. The caller owns the result: see sql_result_free(). */
struct sql_result sql_scan_finish(struct sql_scan *scan);

/* All three steps, for a text that is in one piece. */
struct sql_result sql_scan_text(struct span text, const struct sql_scan_options *options);

/* For the source of a stored routine in SQL or PL/pgSQL: what a call of it may do. */
struct sql_result sql_scan_routine(struct span body, const struct sql_scan_options *options);

/* The text up to and with the semicolon after its first statement. Empty if there is none. */
struct span sql_first_statement(struct span text, const struct sql_scan_options *options);
