#include "session/sequences.h"

#include "backend/internal_query.h"
#include "base/clock.h"
#include "session/bind_message.h"

#define DISCARD "DISCARD SEQUENCES"

/* A client that does not read what it draws is soon given no more time. */
enum { DRAWS_TO_WATCH = 32, MAX_UNREAD_DRAWS = 8 };
#define KEEP_WHILE_WATCHING_US (20 * US_PER_MS)
#define KEEP_US (100 * US_PER_MS)

/* Each sequence function leaves this lock until the transaction ends. */
#define USED_SEQUENCES                                                                     \
    "SELECT relation FROM pg_catalog.pg_locks JOIN pg_catalog.pg_sequence"                 \
    " ON seqrelid" SQL_IS "relation WHERE mode" SQL_IS "'RowExclusiveLock' AND pid" SQL_IS \
    "pg_catalog.pg_backend_pid()"
#define EXCEPT_OWN " EXCEPT SELECT pg_catalog.unnest(own)"

static void on_discarded(void *backend, struct span rows, struct span error)
{
    (void)rows;
    if (error.size)
        ((struct backend *)backend)->state.sequences_are_stale = true;
}

/* `session` is needed only while it has a group open. */
static void send_ahead(struct backend *backend, struct session *session,
                       internal_query_handler *done)
{
    if (backend->pending.group_open)
        internal_query_join_group(backend, session, 1);
    else
        internal_query_send(backend, done, backend);
}

static void discard(struct backend *backend, struct session *session)
{
    /* Within the client's group it may be skipped, and then nobody would tell us. */
    backend->state.sequences_are_stale = backend->pending.group_open;
    internal_query_add(backend, DISCARD);
    send_ahead(backend, session, on_discarded);
}

void sequences_discard_stale(struct tracker *tracker)
{
    if (tracker->backend->state.sequences_are_stale && !tracker->changes.wrote &&
        tracker_tracks_state(tracker))
        discard(tracker->backend, tracker->session);
}

static bool is_due_on_arrival(const struct backend *backend)
{
    return backend->state.sequences_are_stale && shared_get(backend->owner->record->names_lastval);
}

void sequences_list_on_arrival(struct backend *backend, struct buffer *statements)
{
    if (!is_due_on_arrival(backend))
        return;
    write_text(statements, DISCARD);
    backend->state.sequences_are_stale = false;
}

void sequences_discard_on_arrival(struct backend *backend)
{
    if (is_due_on_arrival(backend))
        discard(backend, NULL);
}

void sequences_prepare_draw(struct tracker *tracker)
{
    struct backend *backend = tracker->backend;
    if (pool_of(backend)->draws_watched >= DRAWS_TO_WATCH || backend->pending.status == 'E')
        return;
    bool was_stale = backend->state.sequences_are_stale && !tracker->changes.wrote;
    sequences_discard_stale(tracker);
    /* Should it be skipped, the error that caused that makes them stale again. */
    tracker->has_discarded_in_group = was_stale && backend->state.sequences_are_stale;
    backend->state.sequences_are_stale &= !tracker->has_discarded_in_group;
}

int64_t sequences_time_to_keep(struct tracker *tracker)
{
    struct pool *pool = pool_of(tracker->backend);
    if (!shared_get(pool->owner.record->names_lastval)) {
        bool is_watching = pool->draws_watched < DRAWS_TO_WATCH;
        pool->draws_watched += is_watching;
        return is_watching ? KEEP_WHILE_WATCHING_US : 0;
    }
    bool may_read = tracker->session->unread_draws < MAX_UNREAD_DRAWS;
    tracker->session->unread_draws += may_read;
    return may_read ? KEEP_US : 0;
}

void sequences_end_checks(struct tracker *tracker)
{
    tracker->changes.flags &= ~(uint32_t)SQL_LASTVAL;
    discard(tracker->backend, tracker->session);
}

/* Only such a name reads the same in every encoding, and as text or in binary. */
static bool is_plain_name(struct span name)
{
    for (size_t i = 0; i < name.size; i++)
        if (name.data[i] < ' ' || name.data[i] > '~')
            return false;
    return name.size > 0 && name.size <= SQL_MAX_TEXT;
}

/* Adds to the condition under which a value may be a stranger's. */
static void doubt_currval(struct buffer *body, const struct sql_fact *fact,
                          const struct message *bind)
{
    struct span name = span_of_text(fact->name);
    if ((fact->name_parameter && !bind_find_value(bind, fact->name_parameter, &name)) ||
        !is_plain_name(name)) {
        buffer_append_text(body, " OR true");
        return;
    }
    char text[SQL_MAX_TEXT + 1] = "";
    memcpy(text, name.data, name.size);
    buffer_append_text(body, " OR EXISTS (WITH named(id) AS (SELECT pg_catalog.to_regclass(");
    write_sql_literal(body, text);
    buffer_append_text(body,
                       ")::pg_catalog.oid) (TABLE named UNION SELECT objid"
                       " FROM pg_catalog.pg_depend JOIN named ON refobjid" SQL_IS "id)"
                       " INTERSECT SELECT seqrelid FROM pg_catalog.pg_sequence" EXCEPT_OWN ")");
}

/* A value is the client's own if its transaction had used that sequence before we looked. */
static void discard_unless_own(struct tracker *tracker, const struct sql_result *scan,
                               const struct message *bind)
{
    struct buffer body = { 0 }, sql = { 0 };
    buffer_append_text(&body,
                       "DECLARE own pg_catalog.oid[]; BEGIN own := ARRAY(" USED_SEQUENCES ");"
                       " PERFORM pg_catalog.lastval();"
                       " IF EXISTS (" USED_SEQUENCES EXCEPT_OWN ")");
    if (!(scan->flags & SQL_LASTVAL))
        buffer_append_text(&body, " OR true"); /* stored code may read any sequence */
    for (uint32_t i = 0; i < scan->fact_count; i++)
        if (scan->facts[i].kind == SQL_FACT_CURRVAL)
            doubt_currval(&body, &scan->facts[i], bind);
    buffer_append_text(&body,
                       " THEN " DISCARD "; END IF; EXCEPTION WHEN OTHERS THEN " DISCARD "; END");
    buffer_append_text(&sql, "DO ");
    write_sql_literal(&sql, buffer_text(&body));
    sql.failed |= body.failed;
    buffer_free(&body);
    internal_query_add_buffer(tracker->backend, &sql);
    send_ahead(tracker->backend, tracker->session, NULL);
}

void sequences_check(struct tracker *tracker, const struct sql_result *scan,
                     const struct message *bind)
{
    if (!tracker_tracks_state(tracker))
        return;
    peers_announce_lastval(&pool_of(tracker->backend)->peers);
    tracker->session->unread_draws = 0;
    tracker->changes.has_read_number = true;
    if (!tracker->backend->state.sequences_are_stale)
        return;
    if (tracker->backend->pending.status == 'I' && !tracker->changes.has_run)
        discard(tracker->backend, tracker->session);
    else
        discard_unless_own(tracker, scan, bind);
}
