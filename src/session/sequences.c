#include "session/sequences.h"

#include "backend/internal_query.h"
#include "session/bind_message.h"

#define DISCARD "DISCARD SEQUENCES"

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

void sequences_discard_on_arrival(struct backend *backend)
{
    if (shared_get(backend->owner->record->names_lastval) && backend->state.sequences_are_stale)
        discard(backend, NULL);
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
    if (!tracker->backend->state.sequences_are_stale)
        return;
    if (tracker->backend->pending.status == 'I' && !tracker->changes.has_run)
        discard(tracker->backend, tracker->session);
    else
        discard_unless_own(tracker, scan, bind);
}
