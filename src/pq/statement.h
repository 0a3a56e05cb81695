/* statement.h - a query's own copy of its SQL and parameters, which may be sent much later. */
#pragma once

#include <libpq-fe.h>

/* The arguments of PQsendQueryParams(), copied. */
struct pq_statement {
    char *sql;
    int count, result_format;
    Oid *types;
    char **values;
    int *lengths, *formats;
};

/* Returns 0, -EINVAL or -ENOMEM. Clear `copy`, which must start zeroed, in any case. */
int drover__pq_statement_copy(struct pq_statement *copy, const char *sql, int count,
                              const Oid *types, const char *const *values, const int *lengths,
                              const int *formats, int result_format);
void drover__pq_statement_clear(struct pq_statement *statement);
