#include "session/read_state.h"

#include "backend/internal_query.h"
#include "session/learned.h"
#include "session/prepared.h"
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
    ROW_SETTER = -5, /* a role that can make a setting which the login user cannot; or none */
};

/* Comparing and syncing settings takes time by the square of their number. */
enum { MAX_ROWS = 1000 };

/* The questions that are not about a pin. pg_settings costs the server some 0.5 ms. */
enum { ASK_SETTINGS = 1 << 30, ASK_CUSTOM_SETTINGS = 1 << 29, ASK_EVERYTHING = 1 << 28 };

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

static bool candidates_are_custom(const struct tracker *tracker)
{
    struct span rest = buffer_span(&tracker->changes.candidates);
    for (struct pair pair; pairs_next(&rest, &pair);)
        if (!learned_is_custom(pool_of(tracker->backend), pair.name))
            return false;
    return true;
}

static uint32_t questions_for(const struct tracker *tracker)
{
    /* A client that keeps its backend anyway needs only its startup settings back. */
    if (!(tracker_tracks_state(tracker) || tracker->prepares_to_move) ||
        tracker->session->pins & PINS_FOR_GOOD)
        return tracker->changes.startup_was_reset ? ASK_SETTINGS : 0;
    uint32_t questions = tracker->changes.flags & (SQL_SETTINGS | SQL_RESETS) ? ASK_SETTINGS : 0;
    if (!questions && tracker->changes.flags & SQL_CUSTOM &&
        buffer_size(&tracker->changes.candidates))
        questions = candidates_are_custom(tracker) ? ASK_CUSTOM_SETTINGS : ASK_SETTINGS;
    if (tracker->changes.flags & SQL_RELEASES)
        questions |= tracker->session->pins;
    /* Before a client with statements of its own is let go: EXECUTE may have done anything. */
    bool everything =
        tracker->changes.flags & SQL_OPAQUE || questions & PIN_PREPARE ||
        (tracker->changes.flags & SQL_PREPARE && tracker->changes.flags & SQL_EXECUTE);
    for (size_t i = 0; i < ARRAY_LENGTH(pin_questions); i++)
        if (everything || tracker->changes.flags & pin_questions[i].raised_by)
            questions |= pin_questions[i].pin;
    return everything ? (questions & ~(uint32_t)ASK_CUSTOM_SETTINGS) | ASK_SETTINGS | ASK_EVERYTHING
                      : questions;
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
    size_t source_count = tracker->questions & ASK_SETTINGS ? 2 : 1;
    struct span sources[] = { buffer_span(&tracker->changes.candidates),
                              atom_span(tracker->session->settings) };
    size_t count = 0;
    for (size_t i = 0; i < source_count; i++) {
        for (struct pair pair; pairs_next(&sources[i], &pair);) {
            if (!strchr(pair.name, '.') || strchr(pair.name, ' '))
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

/* The role is read first, and then laid aside for the rest: it may not see all that was set. */
static void ask_for_role(struct tracker *tracker)
{
    struct buffer sql = { 0 };
    begin_row(&sql, ROW_CANDIDATE);
    buffer_append_text(&sql, VALUES_OF_NAMES "('role'), ('session_authorization')) names(n)");
    internal_query_add_buffer(tracker->backend, &sql);
    if (tracker->changes.flags & SQL_OPAQUE || tracker->backend->login.has_role ||
        settings_name_a_role(buffer_span(&tracker->changes.candidates)) ||
        settings_name_a_role(atom_span(tracker->session->settings)))
        internal_query_add(tracker->backend,
                           "SELECT 0, pg_catalog.set_config('session_authorization', NULL, true),"
                           " NULL, pg_catalog.set_config('role', 'none', true)");
}

static void ask_for_settings(struct buffer *sql, const struct tracker *tracker)
{
    const char *version = pairs_find(atom_span(tracker->backend->parameters), "server_version");
    bool has_grants = !version || strtol(version, NULL, 10) >= 15;
    buffer_printf(sql,
                  "SELECT kind, " BYTES("name") ", " BYTES(
                      "value") " FROM pg_catalog.pg_settings,"
                               " LATERAL (VALUES (CASE WHEN source" SQL_IS
                               "'session' THEN %d ELSE %d END, setting),"
                               " (%d, CASE WHEN source" SQL_IS "'session' AND context" SQL_IS
                               "'superuser'"
                               " THEN coalesce((SELECT rolname FROM pg_catalog.pg_roles"
                               " WHERE pg_catalog.pg_has_role(oid, 'MEMBER') AND %s"
                               " ORDER BY rolname" SQL_IS
                               "session_user DESC LIMIT 1), '')::pg_catalog.text END))"
                               " v(kind, value) WHERE source" SQL_IS "'session'"
                               " OR pg_catalog.strpos(name, '.') OPERATOR(pg_catalog.>) 0",
                  ROW_SETTING, ROW_DEFINED, ROW_SETTER,
                  has_grants ? "pg_catalog.has_parameter_privilege(oid, name, 'SET')" : "rolsuper");
}

static void ask_whether_any(struct buffer *sql, int kind, const char *rows)
{
    begin_row(sql, kind);
    buffer_printf(sql, NO_TEXT ", " NO_TEXT " WHERE EXISTS (SELECT FROM %s)", rows);
}

struct findings {
    uint32_t pins;
    bool has_our_statements, needs_role;
    struct buffer settings, defined;
};

/* The server shows "not set" and "set to nothing" alike; what was seen to be reset decides. */
static bool candidate_is_set(const struct tracker *tracker, const char *name, const char *value)
{
    /* Code does not say which it has reset. */
    bool was_reset = pairs_find(buffer_span(&tracker->changes.resets), name) ||
                     (tracker->changes.code_has_reset &&
                      pairs_find(atom_span(tracker->session->startup), name) &&
                      !backend_has_default(tracker->backend, name));
    if (!setting_is_role(name)) {
        const char *mark = pairs_find(buffer_span(&tracker->changes.candidates), name);
        bool is_perhaps = mark && strcmp(mark, PERHAPS_SET) == 0 &&
                          !pairs_find(atom_span(tracker->session->settings), name);
        return value[0] || !(was_reset || is_perhaps);
    }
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

/* Code that runs as its owner may have set what nobody can set again. */
static void take_setter(const struct tracker *tracker, struct findings *found, const char *name,
                        const char *role)
{
    struct buffer setter = { 0 };
    buffer_printf(&setter, "%s" SETTER_SUFFIX, name);
    found->needs_role |= strcmp(role, tracker->backend->owner->key.user) != 0;
    if (!role[0])
        found->pins |= PIN_UNKNOWN_STATE;
    else if (strcmp(role, tracker->backend->owner->key.user) != 0)
        pairs_set_folded(&found->settings, buffer_text(&setter), role);
    found->settings.failed |= setter.failed;
    buffer_free(&setter);
}

static void take_setting(const struct tracker *tracker, struct findings *found, int kind,
                         const char *name, const char *value)
{
    if (kind == ROW_SETTER) {
        take_setter(tracker, found, name, value);
        return;
    }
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

/* The server shows a name that it would refuse as one that is not set. */
static bool is_valid_custom_name(const char *name)
{
    static const char digits[] = "0123456789$", letters[] = "abcdefghijklmnopqrstuvwxyz_";
    bool starts_part = true;
    for (const char *at = name; *at; at++) {
        bool is_letter = strchr(letters, *at) || *at & 0x80;
        if (!is_letter && (starts_part || (*at != '.' && !strchr(digits, *at))))
            return false;
        starts_part = *at == '.';
    }
    return !starts_part && strchr(name, '.');
}

static void learn_names(const struct tracker *tracker, const struct findings *found)
{
    const struct pool *pool = pool_of(tracker->backend);
    struct span rest = buffer_span(&tracker->changes.candidates);
    for (struct pair pair; pairs_next(&rest, &pair);)
        if (is_valid_custom_name(pair.name) && !pairs_find(buffer_span(&found->defined), pair.name))
            learned_add(pool, LESSON_IS_CUSTOM, span_of_text(pair.name));
    rest = buffer_span(&found->defined);
    for (struct pair pair; pairs_next(&rest, &pair);)
        if (strchr(pair.name, '.'))
            learned_add(pool, LESSON_IS_MODULE, prefix_of_setting(pair.name));
    rest = atom_span(tracker->backend->state.settings);
    for (struct pair pair; !found->needs_role && pairs_next(&rest, &pair);)
        learned_add(pool, LESSON_NEEDS_NO_ROLE, span_of_text(pair.name));
}

static bool adopt_findings(struct tracker *tracker, struct span rows)
{
    uint32_t questions = tracker->questions;
    struct findings found = { 0 };
    if (questions & ASK_CUSTOM_SETTINGS)
        buffer_append_span(&found.settings, atom_span(tracker->session->settings));
    for (struct message row; message_peek(rows, &row) == FRAMING_OK;) {
        take_row(tracker, &found, row.body);
        rows = span_after(rows, message_bytes(&row).size);
    }
    bool has_settings = questions & (ASK_SETTINGS | ASK_CUSTOM_SETTINGS);
    bool adopted = !has_settings || adopt_settings(tracker, &found.settings);
    if (questions & ASK_SETTINGS && adopted)
        learn_names(tracker, &found);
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
    if (has_settings && !(tracker->session->pins & PIN_PREPARE))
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
    /* It may have been sent along with a request that has since gone otherwise than was thought. */
    if (tracker->lifts_timeout || tracker->backend->pending.status != 'I' ||
        questions_for(tracker) & ~tracker->questions ||
        buffer_size(&tracker->changes.candidates) != tracker->candidates_asked)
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
    uint32_t questions = tracker->questions = questions_for(tracker);
    struct buffer sql = { 0 };
    if (questions & ASK_EVERYTHING)
        tracker_add_custom_settings(tracker, UINT64_MAX);
    tracker->candidates_asked = buffer_size(&tracker->changes.candidates);
    internal_query_add(tracker->backend, INTERNAL_ISOLATION);
    if (tracker->lifts_timeout)
        lift_timeout(tracker);
    if (questions & ASK_SETTINGS) {
        ask_for_role(tracker);
        ask_for_settings(&sql, tracker);
    }
    if (questions & (ASK_SETTINGS | ASK_CUSTOM_SETTINGS))
        ask_for_candidates(&sql, tracker);
    for (size_t i = 0; i < ARRAY_LENGTH(pin_questions); i++)
        if (questions & pin_questions[i].pin)
            ask_whether_any(&sql, (int)pin_questions[i].pin, pin_questions[i].rows);
    if (tracker->changes.flags & SQL_OPAQUE)
        ask_whether_any(&sql, ROW_OUR_STATEMENTS,
                        "pg_catalog.pg_prepared_statements WHERE NOT from_sql"
                        " AND name OPERATOR(pg_catalog.<>) '" INTERNAL_NAME "'");
    internal_query_add_buffer(tracker->backend, &sql);
    internal_query_send(tracker->backend, on_answer, tracker);
    struct pending *pending = &tracker->backend->pending;
    if (!pending->queue.failed)
        pending_at(pending, pending_count(pending) - 1)->changes_role = true;
}

bool read_state_before_move(struct tracker *tracker)
{
    if (tracker_tracks_state(tracker) || !tracker->changes.has_run)
        return false;
    if (!tracker->prepares_to_move)
        tracker->changes.flags |= SQL_OPAQUE;
    tracker->prepares_to_move = true;
    if (!read_state_is_due(tracker))
        return false;
    read_state_start(tracker);
    return true;
}
