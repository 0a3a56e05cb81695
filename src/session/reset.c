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

static void on_last_step_done(void *context, struct span rows, struct span error)
{
    struct backend *backend = context;
    on_step_done(backend, rows, error);
    if (error.size)
        backend_close(backend, backend->close_reason);
}

/* The usual end of a reset, in the form that costs the server least. */
static void discard_and_set(struct backend *backend, struct atom *startup)
{
    struct buffer script = { 0 };
    sync_settings_write_script(&script, atom_span(startup));
    internal_query_simple_after(backend, "DISCARD ALL", buffer_text(&script), on_last_step_done);
    if (script.failed)
        backend_out_of_memory(backend);
    buffer_free(&script);
    atom_assign(&backend->state.settings, startup);
}

/* Nobody knows what the client has left, so reset_query_list decides. */
static void reset_untracked(struct backend *backend, struct atom *startup)
{
    const struct string_list *queries = pool_of(backend)->settings.reset_queries;
    bool is_idle = backend->pending.status == 'I';
    bool discards_last = startup && queries->count &&
                         strcasecmp(queries->items[queries->count - 1], "DISCARD ALL") == 0;
    for (size_t i = 0; i < queries->count - discards_last; i++)
        if (!is_idle || strcmp(queries->items[i], "ABORT") != 0)
            internal_query_simple(backend, queries->items[i], on_step_done);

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
