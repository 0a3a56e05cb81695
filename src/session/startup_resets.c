#include "session/startup_resets.h"

#include "backend/internal_query.h"
#include "session/replay.h"
#include "session/sql_names.h"
#include "wire/pairs.h"

struct splice {
    uint32_t first, count;   /* of our statements, among all in the Query */
    uint32_t position, size; /* in characters, in the text that is sent */
};

/* Guards */

/* A guard fails by asking for a setting of this name. */
#define GUARD_NAME OWN_NAME_PREFIX "startup_setting_was_reset"

const struct refusal startup_reset_refusal = {
    "0A000",
    "this statement may reset a startup setting on a backend that was not opened with it: "
    "run the transaction again, on a new connection if need be",
    NULL
};

bool startup_resets_is_guard_error(struct span fields)
{
    return strcmp(error_field(fields, 'C'), "42704") == 0 &&
           strstr(error_field(fields, 'M'), GUARD_NAME);
}

/* Whether a statement of ours can follow it, before its transaction commits. */
static bool can_be_followed(const struct tracker *tracker, uint8_t type,
                            const struct sql_result *scan)
{
    /* A held cursor's rows may be fetched before the transaction has its snapshot. */
    if (scan->flags & SQL_FETCH)
        return false;
    /* Ours go within a Query. A message behind a COPY would be taken for data. */
    if (type == 'F' ||
        (type != 'Q' && (scan->flags & SQL_COPY || sql_names_are_involved(tracker, scan))))
        return false;
    /* Only a statement that is alone in its transaction can commit. */
    return !(scan->is_single && scan->may_stand_alone && tracker_will_be_idle(tracker));
}

void startup_resets_guard(struct tracker *tracker, uint8_t type, const struct sql_result *scan,
                          bool doubts_catalog)
{
    tracker->guard.doubts_catalog |= doubts_catalog;
    /* Behind a statement that runs no code, it would take the transaction's snapshot too soon. */
    if (type != 'P')
        tracker->guard.is_due = tracker->guard.doubts_catalog && !scan->runs_no_code &&
                                defaults_are_lacking(tracker, SQL_MASK_OF_ALL) &&
                                can_be_followed(tracker, type, scan);
}

/* Appends the statement, unless it would have nothing to do. */
static bool list_guard(const struct tracker *tracker, struct buffer *statements)
{
    struct span rest = atom_span(tracker->session->startup);
    size_t count = 0;
    for (struct pair pair; defaults_next_lacking(tracker, SQL_MASK_OF_ALL, &rest, &pair);) {
        buffer_append_text(statements, count++ ? ", ("
                                               : "SELECT pg_catalog.current_setting('" GUARD_NAME
                                                 "') FROM (VALUES (");
        write_sql_literal(statements, pair.name);
        buffer_append_text(statements, ", ");
        write_sql_literal(statements, pair.value);
        buffer_append_text(statements, ")");
    }
    /* pg_settings costs much, and has neither the role nor custom settings. */
    if (count)
        write_text(statements,
                   ") startup(n, v) WHERE CASE WHEN pg_catalog.current_setting(n, true)" SQL_IS
                   "v THEN false ELSE coalesce((SELECT source OPERATOR(pg_catalog.<>) 'session'"
                   " FROM pg_catalog.pg_settings WHERE pg_catalog.lower(name)" SQL_IS "n),"
                   " pg_catalog.current_setting(n, true)" SQL_IS "CASE WHEN n" SQL_IS "'role'"
                   " THEN 'none' ELSE '' END) END");
    return count > 0;
}

/* Within a Query */

void startup_resets_list(const struct tracker *tracker, const struct sql_result *scan,
                         struct buffer *resets)
{
    for (uint32_t i = 0; i < scan->fact_count; i++) {
        const struct sql_fact *fact = &scan->facts[i];
        if (fact->kind == SQL_FACT_RESET)
            tracker_list_reset(tracker, fact->name, fact->is_local, resets);
        else if (fact->kind == SQL_FACT_RESET_ALL)
            tracker_list_reset_all(tracker, false, resets);
        else if (fact->kind == SQL_FACT_SET)
            pairs_set(resets, fact->name, NULL);
    }
}

/* In an encoding of several bytes other than UTF-8, an error's position may come out wrong. */
static uint32_t count_characters(struct span text, enum sql_encoding encoding)
{
    uint32_t count = 0;
    for (size_t i = 0; i < text.size; i++)
        count += encoding != SQL_ENCODING_UTF8 || (text.data[i] & 0xC0) != 0x80;
    return count;
}

/* Puts `resets` back, and may guard. The client's statement may end in a comment. */
static void append_ours(struct tracker *tracker, struct span resets, bool guards,
                        struct splice *splice, struct buffer *out)
{
    struct buffer statements = { 0 };
    size_t start = buffer_size(out);
    splice->count = replay_list_startup(&statements, tracker->session, resets);
    splice->count += guards && list_guard(tracker, &statements);
    if (!splice->count)
        return;
    splice->position = count_characters(buffer_span(out), tracker->backend->scan_options.encoding);
    buffer_append_text(out, "\n;");
    for (struct reader reader = reader_over(buffer_span(&statements)); reader.rest.size;) {
        buffer_append_text(out, read_text(&reader));
        buffer_append_byte(out, ';');
    }
    splice->size = (uint32_t)(buffer_size(out) - start);
    buffer_append(&tracker->splices.list, splice, sizeof *splice);
    out->failed |= statements.failed || tracker->splices.list.failed;
    buffer_free(&statements);
}

bool startup_resets_splice(struct tracker *tracker, struct span text, const struct sql_result *scan,
                           struct buffer *out)
{
    const struct sql_scan_options *options = &tracker->backend->scan_options;
    if (!tracker->session->startup || !text.size ||
        memchr(text.data, 0, text.size) != text.data + text.size - 1)
        return false;
    buffer_free(&tracker->splices.list);
    tracker->splices.completed = 0;
    bool has_all = true;
    struct splice splice = { 0 };
    for (text.size--; text.size;) {
        struct span statement = sql_first_statement(text, options);
        statement = statement.size ? statement : text;
        text = span_after(text, statement.size);
        buffer_append_span(out, statement);

        struct sql_result part = sql_scan_text(statement, options);
        struct buffer resets = { 0 };
        startup_resets_list(tracker, &part, &resets);
        splice.first += part.is_single;
        bool is_sure = part.is_exact && !(part.flags & SQL_PREPARE);
        has_all &= !(part.flags & SQL_RESETS) ||
                   (is_sure && part.fact_count && part.facts[0].kind != SQL_FACT_DISCARD_ALL);
        if (!is_sure)
            buffer_free(&resets);
        append_ours(tracker, buffer_span(&resets), tracker->guard.is_due && !part.runs_no_code,
                    &splice, out);
        splice.first += splice.count;
        out->failed |= resets.failed;
        buffer_free(&resets);
        sql_result_free(&part);
    }
    buffer_append_byte(out, '\0');
    if (has_all && !(scan->flags & SQL_EXECUTE))
        buffer_free(&tracker->changes.resets);
    /* The next request waits for this one, since the list is needed until then. */
    tracker->changes.affects_lexing |= buffer_size(&tracker->splices.list) > 0;
    return buffer_size(&tracker->splices.list) > 0;
}

static bool next_splice(struct reader *list, struct splice *splice)
{
    if (list->rest.size < sizeof *splice)
        return false;
    memcpy(splice, read_bytes(list, sizeof *splice).data, sizeof *splice);
    return true;
}

bool startup_resets_note_complete(struct tracker *tracker)
{
    uint32_t next = ++tracker->splices.completed;
    struct reader list = reader_over(buffer_span(&tracker->splices.list));
    for (struct splice splice; next_splice(&list, &splice);)
        if (next >= splice.first && next < splice.first + splice.count)
            return true;
    return false;
}

static unsigned long position_for_client(const struct tracker *tracker, unsigned long position)
{
    unsigned long ours = 0;
    struct reader list = reader_over(buffer_span(&tracker->splices.list));
    for (struct splice splice; next_splice(&list, &splice) && position > splice.position;)
        ours +=
            position > splice.position + splice.size ? splice.size : position - splice.position - 1;
    return position - ours;
}

void startup_resets_correct_error(const struct tracker *tracker, struct span fields,
                                  struct buffer *out)
{
    struct reader reader = reader_over(fields);
    for (uint8_t code; (code = read_u8(&reader));) {
        const char *text = read_text(&reader);
        buffer_append_byte(out, code);
        if (code == 'P')
            buffer_printf(out, "%lu", position_for_client(tracker, strtoul(text, NULL, 10)));
        else
            buffer_append_text(out, text);
        buffer_append_byte(out, '\0');
    }
    buffer_append_byte(out, '\0');
}

/* As messages of their own */

static size_t add_statements(struct tracker *tracker)
{
    struct buffer statements = { 0 };
    size_t count =
        replay_list_startup(&statements, tracker->session, buffer_span(&tracker->changes.resets));
    internal_query_add_all(tracker->backend, &statements);
    return count;
}

void startup_resets_restore_in_transaction(struct tracker *tracker, internal_query_handler *done,
                                           void *context)
{
    add_statements(tracker);
    internal_query_send(tracker->backend, done, context);
    buffer_free(&tracker->changes.resets);
}

/* Should it fail, the session's state is read, and what the startup settings lack is put back. */
static void on_restored(void *tracker, struct span rows, struct span error)
{
    (void)rows;
    if (error.size)
        tracker_note_failed_restore(tracker);
}

void startup_resets_follow_query(struct tracker *tracker, const struct sql_result *scan)
{
    if (!buffer_size(&tracker->changes.resets) || !scan->is_single || !scan->fact_count ||
        scan->facts[0].kind != SQL_FACT_DISCARD_ALL || tracker->backend->pending.status != 'I')
        return;
    internal_query_add(tracker->backend, INTERNAL_ISOLATION);
    startup_resets_restore_in_transaction(tracker, on_restored, tracker);
}

void startup_resets_follow_execute(struct tracker *tracker, struct binding binding)
{
    struct backend *backend = tracker->backend;
    if (tracker->guard.is_due && binding.is_open && !buffer_size(&tracker->changes.resets)) {
        struct buffer guard = { 0 };
        bool is_listed = list_guard(tracker, &guard);
        internal_query_add_all(backend, &guard);
        internal_query_join_group(backend, tracker->session, is_listed);
    }
    if (!buffer_size(&tracker->changes.resets))
        return;
    /* DISCARD ALL has committed by itself, and the next statement may need to be first, too. */
    if (binding.discards_all)
        internal_query_add(backend, "BEGIN ISOLATION LEVEL READ COMMITTED");
    size_t count = binding.is_open && !binding.is_exact ? 0 : add_statements(tracker);
    if (binding.discards_all)
        internal_query_add(backend, "COMMIT");
    internal_query_join_group(backend, tracker->session, count + (binding.discards_all ? 2 : 0));
    if (binding.is_exact)
        buffer_free(&tracker->changes.resets);
}
