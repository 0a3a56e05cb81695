#include "pq/statement.h"

#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { PQ_FORMAT_TEXT = 0, PQ_FORMAT_BINARY = 1, MAX_PARAMETERS = 65535 };

static bool is_format(int format)
{
    return format == PQ_FORMAT_TEXT || format == PQ_FORMAT_BINARY;
}

static int copy_value(struct pq_statement *copy, int i, const char *value, const int *length)
{
    if (!is_format(copy->formats[i]))
        return -EINVAL;
    if (!value)
        return 0;
    if (copy->formats[i] == PQ_FORMAT_TEXT) {
        copy->values[i] = strdup(value);
        return copy->values[i] ? 0 : -ENOMEM;
    }
    if (!length || *length < 0)
        return -EINVAL;
    copy->lengths[i] = *length;
    copy->values[i] = malloc((size_t)*length + 1); /* an empty value must not become NULL */
    if (!copy->values[i])
        return -ENOMEM;
    memcpy(copy->values[i], value, (size_t)*length);
    return 0;
}

int drover__pq_statement_copy(struct pq_statement *copy, const char *sql, int count,
                              const Oid *types, const char *const *values, const int *lengths,
                              const int *formats, int result_format)
{
    if (!sql || count < 0 || count > MAX_PARAMETERS || (count > 0 && !values) ||
        !is_format(result_format))
        return -EINVAL;
    copy->result_format = result_format;
    copy->sql = strdup(sql);
    if (!copy->sql)
        return -ENOMEM;
    if (count == 0)
        return 0;

    copy->types = calloc((size_t)count, sizeof *copy->types);
    copy->values = calloc((size_t)count, sizeof *copy->values);
    copy->lengths = calloc((size_t)count, sizeof *copy->lengths);
    copy->formats = calloc((size_t)count, sizeof *copy->formats);
    if (!copy->types || !copy->values || !copy->lengths || !copy->formats)
        return -ENOMEM;
    copy->count = count;
    int error = 0;
    for (int i = 0; i < count && !error; i++) {
        copy->types[i] = types ? types[i] : 0;
        copy->formats[i] = formats ? formats[i] : PQ_FORMAT_TEXT;
        error = copy_value(copy, i, values[i], lengths ? &lengths[i] : NULL);
    }
    return error;
}

void drover__pq_statement_clear(struct pq_statement *statement)
{
    for (int i = 0; i < statement->count; i++)
        free(statement->values[i]);
    free(statement->sql);
    free(statement->types);
    free(statement->values);
    free(statement->lengths);
    free(statement->formats);
    *statement = (struct pq_statement){ 0 };
}
