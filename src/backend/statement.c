#include "backend/statement.h"

/* Returns a reference, or NULL. */
static struct statement *find(const struct statement_table *table, uint64_t hash)
{
    struct statement *statement;
    HASH_FIND_BYHASHVALUE(hh, table->by_hash, &hash, sizeof hash, (unsigned)(hash >> 32),
                          statement);
    if (statement)
        statement->references++;
    return statement;
}

static struct statement *statement_new(struct statement_table *table, uint64_t hash,
                                       struct span body, struct sql_result *scan)
{
    struct statement *statement = malloc(sizeof *statement + body.size);
    if (!statement) {
        sql_result_free(scan);
        return NULL;
    }
    *statement = (struct statement){
        .table = table, .hash = hash, .references = 1, .scan = *scan, .size = body.size
    };
    *scan = (struct sql_result){ 0 };
    if (body.size)
        memcpy(statement->body, body.data, body.size);
    shared_add(table->process->record->statement_bytes, statement_weight(statement));
    if (hash)
        HASH_ADD_BYHASHVALUE(hh, table->by_hash, hash, sizeof hash, (unsigned)(hash >> 32),
                             statement);
    if (hash && !statement->hh.tbl) {
        statement->hash = 0;
        statement_assign(&statement, NULL);
    }
    return statement;
}

struct statement *statement_of_scan(struct statement_table *table, struct sql_result *scan)
{
    return statement_new(table, 0, span_of(NULL, 0), scan);
}

/* The same bytes may be another text to a client with another encoding or kind of string. */
static uint64_t identify(struct span body, const struct sql_scan_options *options)
{
    uint64_t reading = (uint64_t)options->encoding << 1 | options->backslash_escapes;

    return hash_more(reading, body) | 1;
}

struct statement *statement_intern(struct statement_table *table, struct span body,
                                   const struct sql_scan_options *options)
{
    uint64_t hash = identify(body, options);
    struct statement *statement = find(table, hash);
    if (statement)
        return statement;
    struct sql_result scan = sql_scan_text(span_of_text((const char *)body.data), options);
    statement = statement_new(table, hash, body, &scan);
    if (statement)
        statement->options = *options;
    return statement;
}

void statement_assign(struct statement **slot, struct statement *statement)
{
    struct statement *old = *slot;
    if (statement)
        statement->references++;
    *slot = statement;
    if (!old || --old->references > 0)
        return;
    if (old->hash)
        HASH_DEL(old->table->by_hash, old);
    shared_add(old->table->process->record->statement_bytes, -statement_weight(old));
    sql_result_free(&old->scan);
    free(old);
}

void statement_write_parse(struct buffer *out, const char *name, const struct statement *statement,
                           struct span types)
{
    size_t mark = message_begin(out, 'P');
    write_text(out, name);
    if (types.size) {
        write_text(out, (const char *)statement->body);
        buffer_append_span(out, types);
    } else {
        buffer_append(out, statement->body, statement->size);
    }
    message_end(out, mark);
}
