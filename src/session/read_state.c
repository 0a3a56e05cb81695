#include "session/read_state.h"

#include "backend/internal_query.h"

#include "session/prepared.h"
#include "session/sync_settings.h"
#include "session/tracker.h"
#include "wire/pairs.h"

#define BYTES(text) "pg_catalog.convert_to(" text ", pg_catalog.getdatabaseencoding())"
#define NO_TEXT "''::pg_catalog.bytea"

/* Each row is a kind, a name and a value. A pin's row has its bit for a kind. */
enum row_kind {
    ROW_SETTING = -1,
    ROW_DEFINED = -2,   /* a dotted name that a module defines, and that the session has not set */
    ROW_CANDIDATE = -3, /* the value of a name that pg_settings may not show */
    ROW_OUR_STATEMENTS = -4, /* some of our statements are still there */
};

/* Comparing and syncing settings takes time by the square of their number. */
enum { MAX_ROWS = 1000 };

/* A question that is not about a pin. */
enum { ASK_SETTINGS = 1 << 30 };

static const struct pin_question {
    uint32_t pin, raised_by;
    const char *rows;
} pin_questions[] = {
    { PIN_PREPARE, SQL_PREPARE, "pg_catalog.pg_prepared_statements WHERE from_sql" },
    { PIN_LISTEN, SQL_LISTEN, "pg_catalog.pg_listening_channels()" },
    { PIN_ADVISORY_LOCK, SQL_ADVISORY,
      "pg_catalog.pg_locks WHERE locktype" SQL_IS "'advisory' AND pid" SQL_IS
      "pg_catalog.pg_backend_pid()" },
    { PIN_TEMP, SQL_TEMP | SQL_CREATES, /* search_path may start with pg_temp */
      "pg_catalog.pg_depend WHERE refclassid" SQL_IS
      "'pg_catalog.pg_namespace'::pg_catalog.regclass"
      " AND refobjid" SQL_IS "pg_catalog.pg_my_temp_schema()" },
    { PIN_CURSOR, SQL_HOLD, "pg_catalog.pg_cursors WHERE is_holdable" },
};

static uint32_t questions_for(const struct tracker *tracker)
{
    /* A client that keeps its backend anyway needs only its startup settings back. */
    if (!tracker_tracks_state(tracker) || tracker->session->pins & PINS_FOR_GOOD)
        return tracker->changes.startup_was_reset ? ASK_SETTINGS : 0;
    uint32_t questions = tracker->changes.flags & (SQL_SETTINGS | SQL_RESETS) ? ASK_SETTINGS : 0;
    if (tracker->changes.flags & SQL_RELEASES)
        questions |= tracker->session->pins;
    /* Before a client with statements of its own is let go: EXECUTE may have done anything. */
    bool everything =
        tracker->changes.flags & SQL_OPAQUE || questions & PIN_PREPARE ||
        (tracker->changes.flags & SQL_PREPARE && tracker->changes.flags & SQL_EXECUTE);
    for (size_t i = 0; i < ARRAY_LENGTH(pin_questions); i++)
        if (everything || tracker->changes.flags & pin_questions[i].raised_by)
            questions |= pin_questions[i].pin;
    return everything ? questions | ASK_SETTINGS : questions;
}

bool read_state_is_due(const struct tracker *tracker)
{
    return tracker->changes.flags && questions_for(tracker) != 0;
}

static void begin_row(struct buffer *sql, int kind)
{
    buffer_printf(sql, "%sSELECT %d, ", buffer_size(sql) ? " UNION ALL " : "", kind);
}

#define NAME_AND_VALUE BYTES("n") ", " BYTES("pg_catalog.current_setting(n, true)")
#define VALUES_OF_NAMES NAME_AND_VALUE " FROM (VALUES "

static void ask_for_candidates(struct buffer *sql, const struct tracker *tracker)
{
    struct span sources[] = { buffer_span(&tracker->changes.candidates),
                              atom_span(tracker->session->settings) };
    size_t count = 0;
    for (size_t i = 0; i < ARRAY_LENGTH(sources); i++) {
        for (struct pair pair; pairs_next(&sources[i], &pair);) {
            if (!strchr(pair.name, '.'))
                continue;
            if (count++ == 0)
                begin_row(sql, ROW_CANDIDATE);
            buffer_append_text(sql, count == 1 ? VALUES_OF_NAMES "(" : ", (");
            write_sql_literal(sql, pair.name);
            buffer_append_text(sql, ")");
        }
    }
    if (count)
        buffer_append_text(sql, ") names(n)");
}

/* Without its schema; as it is, and as the catalog has it unless it was quoted. */
static void write_routine_name(struct buffer *sql, const char *name)
{
    const char *dot = strrchr(name, '.');
    buffer_append_text(sql, ", ");
    write_sql_literal(sql, dot ? dot + 1 : name);
    buffer_append_text(sql, ", pg_catalog.lower(");
    write_sql_literal(sql, dot ? dot + 1 : name);
    buffer_append_text(sql, ")");
}

/* The server has no list of custom settings, so their names are sought in the code that has run. */
static void ask_for_settings_of_routines(struct buffer *sql, const struct tracker *tracker)
{
    static const char setter[] = "\\m(?:set_config\\s*\\(\\s*'+|set\\s+(?:session\\s+)?\"?)"
                                 "(\\w+(?:\\.\\w+)+)";
    const struct string_list *functions = pool_of(tracker->backend)->settings.suspect_functions;
    struct span procedures = buffer_span(&tracker->changes.procedures);
    if (!functions->count && !procedures.size)
        return;
    begin_row(sql, ROW_CANDIDATE);
    buffer_append_text(sql, NAME_AND_VALUE
                       " FROM (SELECT DISTINCT found[1] FROM pg_catalog.pg_proc,"
                       " pg_catalog.regexp_matches(pg_catalog.pg_get_functiondef(oid), ");
    write_sql_literal(sql, setter);
    buffer_append_text(sql, ", 'gi') found WHERE prokind OPERATOR(pg_catalog.<>) 'a'"
                            " AND proname" SQL_IS "ANY (ARRAY[''");
    for (size_t i = 0; i < functions->count; i++)
        write_routine_name(sql, functions->items[i]);
    for (struct pair pair; pairs_next(&procedures, &pair);)
        write_routine_name(sql, pair.name);
    buffer_append_text(sql,
                       "]::pg_catalog.name[])) names(n)"
                       " WHERE pg_catalog.current_setting(n, true) OPERATOR(pg_catalog.<>) ''");
}

/* The role is read first, and then laid aside for the rest: it may not see all that was set. */
static void ask_for_role(struct tracker *tracker)
{
    struct buffer sql = { 0 };
    begin_row(&sql, ROW_CANDIDATE);
    buffer_append_text(&sql, VALUES_OF_NAMES "('role'), ('session_authorization')) names(n)");
    internal_query_add_buffer(tracker->backend, &sql);
    if (tracker->changes.flags & SQL_OPAQUE ||
        settings_name_a_role(buffer_span(&tracker->changes.candidates)) ||
        settings_name_a_role(atom_span(tracker->session->settings)))
        internal_query_add(tracker->backend,
                           "SELECT 0, pg_catalog.set_config('session_authorization', NULL, true),"
                           " NULL, pg_catalog.set_config('role', 'none', true)");
}

static void ask_for_settings(struct buffer *sql, const struct tracker *tracker)
{
    buffer_printf(sql, "SELECT CASE WHEN source" SQL_IS "'session' THEN %d ELSE %d END, ",
                  ROW_SETTING, ROW_DEFINED);
    buffer_append_text(sql, BYTES("name") ", " BYTES("setting"));
    buffer_append_text(sql, " FROM pg_catalog.pg_settings WHERE source" SQL_IS "'session'"
                            " OR pg_catalog.strpos(name, '.') OPERATOR(pg_catalog.>) 0");
    ask_for_candidates(sql, tracker);
}

static void ask_whether_any(struct buffer *sql, int kind, const char *rows)
{
    begin_row(sql, kind);
    buffer_printf(sql, NO_TEXT ", " NO_TEXT " WHERE EXISTS (SELECT FROM %s)", rows);
}

struct findings {
    uint32_t pins;
    bool has_our_statements;
    struct buffer settings, defined;
};

/* The server shows "not set" and "set to nothing" alike; what was seen to be reset decides. */
static bool candidate_is_set(const struct tracker *tracker, const char *name, const char *value)
{
    bool was_reset = pairs_find(buffer_span(&tracker->changes.resets), name);
    if (!setting_is_role(name))
        return value[0] || !was_reset;
    if (strcmp(name, "session_authorization") == 0)
        return strcmp(value, tracker->backend->owner->key.user) != 0;
    if (strcmp(value, "none") != 0)
        return true;
    if (pairs_find(atom_span(tracker->session->startup), name))
        return !was_reset;
    return !(tracker->changes.flags & SQL_RESETS) &&
           (pairs_find(buffer_span(&tracker->changes.candidates), name) ||
            pairs_find(atom_span(tracker->session->settings), name));
}

static void take_setting(const struct tracker *tracker, struct findings *found, int kind,
                         const char *name, const char *value)
{
    /* These belong to the transaction of the question itself. */
    if (strcmp(name, "transaction_isolation") == 0 || strcmp(name, "transaction_read_only") == 0 ||
        strcmp(name, "transaction_deferrable") == 0)
        return;
    bool known = pairs_find(buffer_span(&found->defined), name);
    if (kind != ROW_CANDIDATE)
        pairs_set(&found->defined, name, "");
    if (kind == ROW_DEFINED || (kind == ROW_SETTING && known) ||
        (kind == ROW_CANDIDATE && (known || !candidate_is_set(tracker, name, value))))
        return;
    pairs_set_folded(&found->settings, name, value);
}

static void take_row(const struct tracker *tracker, struct findings *found, struct span row)
{
    struct reader reader = reader_over(row);
    read_u16(&reader);
    struct reader number = reader_over(read_value(&reader));
    int32_t kind = (int32_t)read_u32(&number);
    struct span name_bytes = read_value(&reader), value_bytes = read_value(&reader);
    if (kind > 0) {
        found->pins |= (uint32_t)kind;
    } else if (kind == ROW_OUR_STATEMENTS) {
        found->has_our_statements = true;
    } else if (value_bytes.data) {
        struct buffer name = { 0 }, value = { 0 };
        buffer_append_span(&name, name_bytes);
        buffer_append_span(&value, value_bytes);
        take_setting(tracker, found, kind, buffer_text(&name), buffer_text(&value));
        found->settings.failed |= name.failed || value.failed;
        buffer_free(&name);
        buffer_free(&value);
    }
}

/* What the client should have is what it has, and its startup value for whatever it lacks. */
static bool adopt_settings(struct tracker *tracker, struct buffer *settings)
{
    if (settings->failed || !atom_set(&tracker->backend->state.settings, buffer_span(settings)))
        return false;
    struct span rest = atom_span(tracker->session->startup);
    for (struct pair pair; pairs_next(&rest, &pair);)
        if (!pairs_find(buffer_span(settings), pair.name))
            pairs_set(settings, pair.name, pair.value);
    return atom_take(&tracker->session->settings, settings);
}

static bool adopt_findings(struct tracker *tracker, struct span rows)
{
    uint32_t questions = questions_for(tracker);
    struct findings found = { 0 };
    for (struct message row; message_peek(rows, &row) == FRAMING_OK;) {
        take_row(tracker, &found, row.body);
        rows = span_after(rows, message_bytes(&row).size);
    }
    bool adopted = !(questions & ASK_SETTINGS) || adopt_settings(tracker, &found.settings);
    buffer_free(&found.settings);
    buffer_free(&found.defined);
    tracker_set_pins(tracker, (tracker->session->pins & ~questions) | found.pins);
    if (tracker->changes.flags & SQL_OPAQUE && questions & PIN_PREPARE) {
        tracker->backend->state.dirtied_by = tracker->session->id;
        if (!found.has_our_statements && tracker->backend->statements.count) {
            server_statements_clear(&tracker->backend->statements);
            prepared_forget_named(tracker->session);
        }
    }
    /* A statement that SQL has prepared may set them at any later EXECUTE. */
    if (questions & ASK_SETTINGS && !(tracker->session->pins & PIN_PREPARE))
        buffer_free(&tracker->changes.candidates);
    return adopted;
}

/* NULL, or the SQLSTATE for why it could not be taken. */
static const char *take_answer(struct tracker *tracker, struct span rows)
{
    size_t count = 0;
    struct span rest = rows;
    for (struct message row; message_peek(rest, &row) == FRAMING_OK; count++)
        rest = span_after(rest, message_bytes(&row).size);
    if (count > MAX_ROWS)
        return "54000";
    return adopt_findings(tracker, rows) ? NULL : "53200";
}

static void on_answer(void *context, struct span rows, struct span error)
{
    struct tracker *tracker = context;
    tracker->lifts_timeout = tracker_should_retry(tracker, error);
    if (tracker->lifts_timeout)
        return;
    const char *failure = error.size ? error_field(error, 'C') : take_answer(tracker, rows);
    if (failure) {
        const struct pool_key *key = &tracker->backend->owner->key;
        log_about(
            &(struct log_subject){ .user = key->user, .database = key->database }, LEVEL_WARNING,
            "could not read a session's state, so it keeps its backend (SQLSTATE %s)", failure);
        tracker_add_pins(tracker, PIN_UNKNOWN_STATE);
        atom_assign(&tracker->backend->state.settings, tracker->session->settings);
    }
    tracker_note_state_read(tracker);
}

/* Reads the timeout that stopped the last try, and lifts it for the rest of this one. */
static void lift_timeout(struct tracker *tracker)
{
    struct buffer sql = { 0 };
    begin_row(&sql, ROW_SETTING);
    buffer_append_text(&sql, "'statement_timeout'::pg_catalog.bytea, ");
    buffer_append_text(&sql, BYTES("pg_catalog.current_setting('statement_timeout')"));
    buffer_append_text(&sql, ", pg_catalog.set_config('statement_timeout', '0', true)");
    internal_query_add_buffer(tracker->backend, &sql);
}

void read_state_start(struct tracker *tracker)
{
    uint32_t questions = questions_for(tracker);
    struct buffer sql = { 0 };
    sync_settings_forbid_deferring(tracker->backend, buffer_span(&tracker->changes.candidates));
    if (tracker->lifts_timeout)
        lift_timeout(tracker);
    if (questions & ASK_SETTINGS) {
        ask_for_role(tracker);
        ask_for_settings(&sql, tracker);
    }
    if (questions & ASK_SETTINGS && tracker->changes.flags & SQL_OPAQUE)
        ask_for_settings_of_routines(&sql, tracker);
    for (size_t i = 0; i < ARRAY_LENGTH(pin_questions); i++)
        if (questions & pin_questions[i].pin)
            ask_whether_any(&sql, (int)pin_questions[i].pin, pin_questions[i].rows);
    if (tracker->changes.flags & SQL_OPAQUE)
        ask_whether_any(&sql, ROW_OUR_STATEMENTS,
                        "pg_catalog.pg_prepared_statements WHERE NOT from_sql"
                        " AND name OPERATOR(pg_catalog.<>) '" INTERNAL_NAME "'");
    internal_query_add_buffer(tracker->backend, &sql);
    internal_query_send(tracker->backend, on_answer, tracker);
}
