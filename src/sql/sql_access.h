/*
 * sql_access.h - whether a text, by its own words, does nothing but read. What its names reach is
 * the catalog's business. It is a pass of its own, so that only pools that balance reads pay for
 * it. Whatever it does not understand needs the primary.
 */
#pragma once

#include "sql/sql_scan.h"

enum sql_access {
    ACCESS_READS = 1 << 0,         /* it has a query */
    ACCESS_NEEDS_PRIMARY = 1 << 1, /* and then the rest may be incomplete */
    ACCESS_TIME = 1 << 2,          /* it asks when its transaction began */
    ACCESS_BEGINS = 1 << 3,        /* its first statement is BEGIN, */
    ACCESS_ENDS = 1 << 4,          /* and its last COMMIT or ROLLBACK */
    ACCESS_READ_ONLY = 1 << 5,     /* it declares the transaction so */
    ACCESS_SETS = 1 << 6,          /* SET or set_config, of settings whose names are plain */
};

/* Hears of each such setting: by its name, or by the n of the $n that gives it. */
struct sql_access_listener {
    void (*sets)(void *context, const char *name, uint16_t parameter);
    void *context;
};

/* `listener` may be NULL. */
uint32_t sql_access_of_text(struct span text, const struct sql_scan_options *options,
                            const struct sql_access_listener *listener);

/* For the source of a routine in SQL or PL/pgSQL: ACCESS_NEEDS_PRIMARY and ACCESS_TIME. */
uint32_t sql_access_of_routine(struct span body);

/* Of two texts that run one after the other. `first` is 0 if there is none. */
static inline uint32_t sql_access_join(uint32_t first, uint32_t second)
{
    bool is_misplaced = first & ACCESS_ENDS || (first && second & ACCESS_BEGINS);
    return first | second | (is_misplaced ? ACCESS_NEEDS_PRIMARY : 0);
}

/*
 * The built-in settings that shape a result, each after a blank. A standby is used only if its
 * defaults for these are the primary's, so they are also the ones that a read may ask for.
 */
#define SQL_RESULT_SETTINGS                                                               \
    " array_nulls backslash_quote bytea_output client_min_messages datestyle"             \
    " default_text_search_config extra_float_digits gin_fuzzy_search_limit intervalstyle" \
    " lc_messages lc_monetary lc_numeric lc_time lock_timeout quote_all_identifiers role" \
    " row_security search_path standard_conforming_strings statement_timeout timezone"    \
    " timezone_abbreviations transform_null_equals xmlbinary xmloption"
