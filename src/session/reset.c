#include "session/reset.h"

#include "backend/internal_query.h"
#include "catalog/catalog_check.h"
#include "session/replay.h"
#include "wire/pairs.h"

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
        (error.size && strstr(error_field(error, 'M'), "temp_buffers")))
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

/* Where a failure is unlikely, the cheaper form will do. A client that only read needs none. */
static const char *temp_buffers_probe(const struct backend *backend, bool has_state)
{
    if (backend->state.has_used_temp)
        return INTERNAL_ISOLATION ";" TEMP_BUFFERS_PROBE "; RESET temp_buffers;";
    return has_state ? "SET LOCAL temp_buffers = 1073741823; RESET temp_buffers;" : "";
}

/* The usual end of a reset, in the form that costs the server least. */
static void discard_and_set(struct backend *backend, const char *probe, struct atom *startup)
{
    struct buffer script = { 0 };
    buffer_append_text(&script, probe);
    replay_write_script(&script, backend, atom_span(startup));
    internal_query_simple_after(backend, "DISCARD ALL", buffer_text(&script), on_last_step_done);
    if (script.failed)
        backend_out_of_memory(backend);
    buffer_free(&script);
    atom_assign(&backend->state.settings, startup);
}

static bool any_starts_with(const struct string_list *queries, const char *start)
{
    for (size_t i = 0; i < queries->count; i++)
        if (strncasecmp(queries->items[i], start, strlen(start)) == 0)
            return true;
    return false;
}

static void end_transaction(struct backend *backend)
{
    if (backend->pending.status != 'I' && pending_is_empty(&backend->pending))
        internal_query_simple(backend, "ROLLBACK", on_step_done);
}

/* DISCARD takes a snapshot, and must be first in its transaction. */
static void forbid_deferring(struct backend *backend)
{
    if (!backend->state.may_defer &&
        !pairs_find(atom_span(backend->state.settings), DEFERRABLE_SETTING))
        return;
    end_transaction(backend);
    internal_query_simple(backend, "SET " DEFERRABLE_SETTING " TO off", on_step_done);
}

/* Nobody knows what the client has left, so reset_query_list decides. */
static void reset_untracked(struct backend *backend, struct atom *startup, bool has_state)
{
    const char *probe = temp_buffers_probe(backend, has_state);
    const struct string_list *queries = pool_of(backend)->settings.reset_queries;
    bool is_idle = backend->pending.status == 'I';
    bool discards_last =
        queries->count && strcasecmp(queries->items[queries->count - 1], "DISCARD ALL") == 0;
    bool discards_all = any_starts_with(queries, "DISCARD ALL");
    if (discards_all)
        forbid_deferring(backend);
    for (size_t i = 0; i < queries->count - discards_last; i++)
        if (!is_idle || strcmp(queries->items[i], "ABORT") != 0)
            internal_query_simple(backend, queries->items[i], on_step_done);
    if (*probe && !discards_last && (discards_all || any_starts_with(queries, "DISCARD TEMP")))
        internal_query_simple(backend, probe, on_probed);

    /* The next client is usually like the last, and then needs no round trip of its own. */
    atom_assign(&backend->state.settings, NULL);
    if (discards_last)
        discard_and_set(backend, probe, startup);
    else if (startup)
        replay_after_reset(backend, startup, on_step_done);

    /*
     * A child need not wait for the answers, which it finds when its next client comes, unless
     * a transaction might stay open meanwhile.
     */
    if (is_idle)
        shared_set(backend->record->activity, BACKEND_IDLE);
    else
        backend_set_held(backend, true);
}

/* Whatever reset_query_list would leave, the next client would not find on a standby. */
static void discard_what_is_left(struct backend *backend)
{
    if (!any_starts_with(pool_of(backend)->settings.reset_queries, "DISCARD ALL")) {
        end_transaction(backend);
        forbid_deferring(backend);
        internal_query_simple(backend, "DISCARD ALL", on_step_done);
    }
    server_statements_clear(&backend->statements);
    backend->state.dirtied_by = 0;
}

static void reset_tracked(struct backend *backend, bool has_state)
{
    end_transaction(backend);
    if (!has_state)
        return;
    forbid_deferring(backend);
    internal_query_simple(backend, "DISCARD ALL", on_step_done);
    server_statements_clear(&backend->statements);
    atom_assign(&backend->state.settings, NULL);
    backend->state.dirtied_by = 0;
}

/* Stored code may have left what no reset takes away */

struct judgement {
    struct backend *backend;
    struct stored_code code;
};

/* Returns whether it may have left anything at all. */
static bool judge(struct backend *backend, struct stored_code *code)
{
    struct catalog *catalog = &pool_of(backend)->catalog;
    struct effects effects = stored_code_needs_check(code, catalog, false)
                                 ? (struct effects){ .flags = SQL_DOUBT }
                                 : stored_code_conclude(code, catalog);
    uint32_t flags = effects.flags;
    if (effects.may_seed)
        backend->state.seeded_by = UINT64_MAX;
    stored_code_clear(code);
    if (flags & SQL_LASTING)
        backend_close_on_release(backend, "its client left state that cannot be reset");
    backend->state.has_used_temp |= (flags & (SQL_TEMP | SQL_OPAQUE)) != 0;
    return flags & SQL_EFFECTS;
}

static void on_checked(void *context)
{
    struct judgement *judgement = context;
    judge(judgement->backend, &judgement->code);
    free(judgement);
}

static void judge_after_check(struct backend *backend, struct stored_code *code)
{
    struct judgement *judgement = malloc(sizeof *judgement);
    if (!judgement) {
        judge(backend, code);
        return;
    }
    *judgement = (struct judgement){ backend, *code };
    backend_set_held(backend, true);
    catalog_check_start(&pool_of(backend)->catalog, backend, on_checked, judgement);
}

void reset_start(struct backend *backend, struct atom *startup, bool has_state,
                 struct stored_code *code)
{
    const struct pool_settings *settings = &pool_of(backend)->settings;
    bool is_shared = settings->policy.releases_after_transaction;
    bool needs_check = (is_shared || settings->caches_backends) &&
                       stored_code_needs_check(code, &pool_of(backend)->catalog, true);
    has_state |= needs_check || judge(backend, code);
    backend_mark_cleaning(backend);
    if (!is_shared && settings->policy.tracks_state && settings->caches_backends)
        discard_what_is_left(backend);
    if (is_shared)
        reset_tracked(backend, has_state);
    else if (settings->caches_backends)
        reset_untracked(backend, startup, has_state);
    else
        backend_close_on_release(backend, "connection_cache is off, or its database is a template");
    /* Otherwise the next client's login would wait for that. */
    if (backend->state.seeded_by && !is_shared && settings->caches_backends)
        replay_reseed(backend, on_step_done);
    if (needs_check)
        judge_after_check(backend, code);
    backend_check_rest(backend);
}
