#include "session/aborted_transaction.h"

#include "backend/internal_query.h"

bool aborted_transaction_lift(struct backend *backend, struct span query)
{
    if (backend->pending.status != 'E' || backend->pending.group_open)
        return false;
    struct span first = sql_first_statement(query, &backend->scan_options);
    if (!first.size)
        return false;
    struct buffer sql = { 0 };
    buffer_append_span(&sql, first);
    internal_query_add_buffer(backend, &sql);
    internal_query_send(backend, NULL, NULL);
    return true;
}

void aborted_transaction_restore(struct backend *backend)
{
    internal_query_add(backend, "BEGIN"); /* after ROLLBACK TO it only warns */
    internal_query_write_failure(backend);
    internal_query_send(backend, NULL, NULL);
}
