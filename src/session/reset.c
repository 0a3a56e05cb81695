#include "session/reset.h"

#include "backend/internal_query.h"
#include "session/sync_settings.h"

#include <strings.h>

static void on_step_done(void *context, struct span rows, struct span error)
{
    (void)rows;
    struct backend *backend = context;
    if (!error.size || backend->close_reason)
        return;
    backend_close_on_release(backend, "its reset failed");
    log_message(LEVEL_WARNING, "could not reset a backend, so it is closed: %s",
                error_field(error, 'M'));
}

/* The settings that may follow the probe give rows too, but those have a column. */
static void on_probed(void *context, struct span rows, struct span error)
{
    struct backend *backend = context;
    struct message row;
    if ((message_peek(rows, &row) == FRAMING_OK && row.body.size == sizeof(uint16_t)) ||
        strstr(error_field(error, 'M'), "temp_buffers"))
        backend_close_on_release(backend, "its client has used temporary tables");
    backend->state.has_used_temp = false;
    on_step_done(backend, rows, error);
}

static void on_last_step_done(void *context, struct span rows, struct span error)
{
    struct backend *backend = context;
    on_probed(backend, rows, error);
    if (error.size)
        backend_close(backend, backend->close_reason);
}

/*
 * A backend that has ever touched a temporary table cannot change temp_buffers, and only a failure
 * to do so shows that. But a failure goes to the server's log, so where one is likely, the
 * temporary schema is looked for first. A row means that it is there.
 */
static const char *temp_buffers_probe(const struct backend *backend)
{
    if (!backend->state.has_used_temp)
        return "SET LOCAL temp_buffers = 1073741823; RESET temp_buffers;";
    return "SELECT WHERE CASE WHEN pg_catalog.pg_my_temp_schema()" SQL_IS "0"
           " THEN pg_catalog.set_config('temp_buffers', '1073741823', true) IS NULL ELSE true END;"
           " RESET temp_buffers;";
}

/* The usual end of a reset, in the form that costs the server least. */
static void discard_and_set(struct backend *backend, struct atom *startup)
{
    struct buffer script = { 0 };
    buffer_append_text(&script, temp_buffers_probe(backend));
    sync_settings_write_script(&script, atom_span(startup));
    internal_query_simple_after(backend, "DISCARD ALL", buffer_text(&script), on_last_step_done);
    if (script.failed)
        backend_out_of_memory(backend);
    buffer_free(&script);
    atom_assign(&backend->state.settings, startup);
}

static bool drops_temporary_tables(const struct string_list *queries)
{
    for (size_t i = 0; i < queries->count; i++)
        if (strcasecmp(queries->items[i], "DISCARD ALL") == 0 ||
            strncasecmp(queries->items[i], "DISCARD TEMP", strlen("DISCARD TEMP")) == 0)
            return true;
    return false;
}

/* Nobody knows what the client has left, so reset_query_list decides. */
static void reset_untracked(struct backend *backend, struct atom *startup)
{
    const struct string_list *queries = pool_of(backend)->settings.reset_queries;
    bool is_idle = backend->pending.status == 'I';
    bool discards_last =
        queries->count && strcasecmp(queries->items[queries->count - 1], "DISCARD ALL") == 0;
    for (size_t i = 0; i < queries->count - discards_last; i++)
        if (!is_idle || strcmp(queries->items[i], "ABORT") != 0)
            internal_query_simple(backend, queries->items[i], on_step_done);
    if (!discards_last && drops_temporary_tables(queries))
        internal_query_simple(backend, temp_buffers_probe(backend), on_probed);

    /* The next client is usually like the last, and then needs no round trip of its own. */
    atom_assign(&backend->state.settings, NULL);
    if (discards_last)
        discard_and_set(backend, startup);
    else if (startup)
        sync_settings_after_reset(backend, startup, on_step_done);

    /*
     * A child need not wait for the answers, which it finds when its next client comes, unless
     * a transaction might stay open meanwhile.
     */
    if (is_idle)
        shared_set(backend->record->activity, BACKEND_IDLE);
    else
        backend_set_held(backend, true);
}

static void reset_tracked(struct backend *backend, bool has_state)
{
    if (backend->pending.status != 'I')
        internal_query_simple(backend, "ROLLBACK", on_step_done);
    if (!has_state)
        return;
    internal_query_simple(backend, "DISCARD ALL", on_step_done);
    server_statements_clear(&backend->statements);
    atom_assign(&backend->state.settings, NULL);
    backend->state.dirtied_by = 0;
}

void reset_start(struct backend *backend, struct atom *startup, bool has_state)
{
    const struct pool_settings *settings = &pool_of(backend)->settings;
    backend_clean(backend);
    if (settings->policy.tracks_state)
        reset_tracked(backend, has_state);
    else if (settings->caches_backends)
        reset_untracked(backend, startup);
    else
        backend_close_on_release(backend, "connection_cache is off, or its database is a template");
    backend_check_rest(backend);
}
