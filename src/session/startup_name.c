#include "session/startup_name.h"

#include "backend/internal_query.h"

static const char *name_in(const struct atom *pairs)
{
    return pairs_find(atom_span(pairs), "application_name");
}

bool startup_name_is_reset_by_code(const struct session *session, const struct pool *pool)
{
    return suspects_may_reset(suspects_of(pool->catalog.suspects)) & SQL_MASK_OF_NAME &&
           name_in(session->startup);
}

bool startup_name_is_reset_by_scan(const struct tracker *tracker, const struct sql_result *scan)
{
    return (scan->resets | scan->defined_resets) & SQL_MASK_OF_NAME &&
           name_in(tracker->session->startup);
}

bool startup_name_is_reset_by_text(const struct tracker *tracker, struct span text)
{
    /* That spares nearly every text a second scan. */
    if (!span_mentions(text, "reset") && !span_mentions(text, "application_name"))
        return false;
    struct sql_result scan = sql_scan_text(text, &tracker->backend->scan_options);
    bool is_reset = startup_name_is_reset_by_scan(tracker, &scan);
    sql_result_free(&scan);
    return is_reset;
}

bool startup_name_may_be_lost(const struct tracker *tracker)
{
    const struct backend *backend = tracker->backend;
    uint8_t status = backend->pending.status;
    if (!tracker->name.is_in_doubt || status == 'E' ||
        (status == 'T' && !tracker->has_snapshot && !tracker->name.is_local))
        return false;
    const char *own = name_in(tracker->session->startup), *now = name_in(backend->parameters),
               *usual = name_in(backend->login.parameters);
    /* The server may have cleaned or cut its default, and then that does not look like our own. */
    return own && now && usual && strcmp(now, usual) == 0 && strcmp(now, own) != 0 &&
           !backend_has_default(backend, "application_name");
}

/* The reset may have been a local one, so in a transaction this is too. The commit will show. */
void startup_name_restore(struct tracker *tracker, internal_query_handler *done, void *context)
{
    struct buffer sql = { 0 };
    bool is_idle = tracker->backend->pending.status == 'I';
    tracker->name.is_in_doubt = false;
    /* Our local value has ended. What it had hidden now looks as if it had been set. */
    if (tracker->name.is_local && (is_idle || !tracker->has_snapshot)) {
        buffer_printf(&sql, "SET %s application_name TO ", is_idle ? "SESSION" : "LOCAL");
        write_sql_literal(&sql, name_in(tracker->session->startup));
        /* The session's state has been read with that value in it, so it is read again. */
        tracker->changes.flags |= is_idle ? SQL_SETTINGS : 0;
    } else {
        if (is_idle)
            internal_query_add(tracker->backend, INTERNAL_ISOLATION);
        buffer_append_text(&sql, "SELECT pg_catalog.set_config(name, ");
        write_sql_literal(&sql, name_in(tracker->session->startup));
        buffer_printf(&sql,
                      ", %s) IS NULL FROM pg_catalog.pg_settings WHERE name" SQL_IS
                      "'application_name' AND source OPERATOR(pg_catalog.<>) 'session'",
                      is_idle ? "false" : "true");
    }
    internal_query_add_buffer(tracker->backend, &sql);
    internal_query_send(tracker->backend, done, context);
}

void startup_name_take_rows(struct tracker *tracker, struct span rows)
{
    tracker->name.is_local = rows.size || (tracker->name.is_local && !tracker->has_snapshot);
}

void startup_name_note_ready(struct tracker *tracker)
{
    const struct pending *pending = &tracker->backend->pending;
    /* A pipeline has no room for a query of ours before its end. */
    if (!pending_is_empty(pending) || pending->group_open)
        return;
    tracker->name.is_in_doubt = false;
    if (pending->status == 'I')
        tracker->has_snapshot = tracker->name.is_local = false;
}
