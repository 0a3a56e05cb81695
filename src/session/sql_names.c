#include "session/sql_names.h"

#include "backend/internal_query.h"
#include "session/prepared.h"
#include "session/sequences.h"

/* The latest for a portal counts. Past the limit the oldest is forgotten. */
struct bound_deallocation {
    uint64_t portal;
    char name[SQL_MAX_TEXT + 1];
};
enum { MAX_BOUND_DEALLOCATIONS = 256 };

bool sql_names_are_involved(const struct tracker *tracker, const struct sql_result *scan)
{
    if (scan->fact_count == 0 || !tracker_tracks_state(tracker))
        return false;
    for (uint32_t i = 0; i < scan->fact_count; i++)
        if (scan->facts[i].kind == SQL_FACT_DISCARD_ALL)
            return true;
    return scan->flags & (SQL_PREPARE | SQL_EXECUTE | SQL_DEALLOCATE);
}

void sql_names_expect_tags(struct tracker *tracker, const struct sql_result *scan)
{
    if (!(scan->flags & SQL_DEALLOCATE))
        return;
    buffer_free(&tracker->names.deallocations);
    for (uint32_t i = 0; i < scan->fact_count; i++)
        if (scan->facts[i].kind == SQL_FACT_DEALLOCATE && tracker->session->prepared)
            write_text(&tracker->names.deallocations, scan->facts[i].name);
}

void sql_names_note_binding(struct tracker *tracker, const struct sql_result *scan, uint64_t portal)
{
    if (scan->facts[0].kind != SQL_FACT_DEALLOCATE)
        return;
    struct buffer *all = &tracker->names.bound_deallocations;
    struct bound_deallocation bound = { .portal = portal };
    memcpy(bound.name, scan->facts[0].name, sizeof bound.name);
    if (buffer_size(all) == MAX_BOUND_DEALLOCATIONS * sizeof bound)
        buffer_consume(all, sizeof bound);
    buffer_append(all, &bound, sizeof bound);
    if (all->failed)
        backend_out_of_memory(tracker->backend);
}

void sql_names_note_execution(struct tracker *tracker, uint64_t portal)
{
    struct reader reader = reader_over(buffer_span(&tracker->names.bound_deallocations));
    for (struct bound_deallocation bound; reader.rest.size;) {
        memcpy(&bound, read_bytes(&reader, sizeof bound).data, sizeof bound);
        if (bound.portal != portal)
            continue;
        buffer_free(&tracker->names.deallocations);
        write_text(&tracker->names.deallocations, bound.name);
    }
}

void sql_names_forget(struct tracker *tracker, const char *name)
{
    struct buffer *borrowed = &tracker->names.borrowed;
    struct buffer others = { .failed = borrowed->failed };
    for (struct reader reader = reader_over(buffer_span(borrowed)); reader.rest.size;) {
        const char *other = read_text(&reader);
        if (name && strncmp(other, name, NAME_SIZE - 1) != 0)
            write_text(&others, other);
    }
    buffer_free(borrowed);
    *borrowed = others;
}

void sql_names_note_deallocated(struct tracker *tracker)
{
    struct buffer *coming = &tracker->names.deallocations;
    const char *name = (const char *)buffer_span(coming).data;
    if (!name || !buffer_size(coming))
        return;
    prepared_remove(tracker->session, name);
    sql_names_forget(tracker, name);
    buffer_consume(coming, strlen(name) + 1);
}

/* The statement that we failed to put there is missing, or that has failed the transaction. */
struct span sql_names_first_error(const struct tracker *tracker, struct span error)
{
    const char *sqlstate = error_field(error, 'C');
    bool follows = strcmp(sqlstate, "26000") == 0 || strcmp(sqlstate, "25P02") == 0;
    return follows ? buffer_span(&tracker->names.first_error) : span_of(NULL, 0);
}

static void note_borrowed(struct tracker *tracker, const char *name)
{
    sql_names_forget(tracker, name);
    write_text(&tracker->names.borrowed, name);
    if (tracker->names.borrowed.failed)
        backend_out_of_memory(tracker->backend);
}

/* With no text unless it is to run: even a failed transaction can parse an empty statement. */
static void borrow(struct tracker *tracker, const char *name, const struct prepared *to_run)
{
    struct buffer *out = backend_output(tracker->backend);
    write_target(out, 'C', 'S', name);
    if (to_run)
        statement_write_parse(out, name, to_run->statement, atom_span(to_run->description.types));
    else
        write_parse(out, name, "");
    note_borrowed(tracker, name);
}

static void expect_borrowing(struct tracker *tracker)
{
    struct pending_reply entry = { .kind = PENDING_CLOSE,
                                   .hidden = true,
                                   .session = tracker->session };
    backend_expect(tracker->backend, entry);
    entry.kind = PENDING_PARSE;
    backend_expect(tracker->backend, entry);
}

void sql_names_occupy(struct tracker *tracker, const char *name)
{
    borrow(tracker, name, NULL);
    expect_borrowing(tracker);
}

static void on_borrowed(void *context, struct span rows, struct span error)
{
    struct tracker *tracker = context;
    (void)rows;
    if (!buffer_size(&tracker->names.first_error) && strcmp(error_field(error, 'C'), "25P02") != 0)
        buffer_append_span(&tracker->names.first_error, error);
}

static bool is_executed(const struct sql_result *scan, const char *name)
{
    for (uint32_t i = 0; i < scan->fact_count; i++)
        if (scan->facts[i].kind == SQL_FACT_EXECUTE && strcmp(scan->facts[i].name, name) == 0)
            return true;
    return false;
}

static bool names_a_statement(const struct sql_fact *fact)
{
    return fact->kind == SQL_FACT_PREPARE || fact->kind == SQL_FACT_EXECUTE ||
           fact->kind == SQL_FACT_DEALLOCATE;
}

void sql_names_borrow(struct tracker *tracker, const struct sql_result *scan, bool can_parse)
{
    bool within_group = tracker->backend->pending.group_open;
    for (uint32_t i = 0; i < scan->fact_count; i++) {
        const struct sql_fact *fact = &scan->facts[i];
        const struct prepared *prepared =
            names_a_statement(fact) ? prepared_find(tracker->session, fact->name) : NULL;
        if (!prepared)
            continue;
        bool runs = is_executed(scan, fact->name);
        if (runs && !can_parse)
            continue;
        borrow(tracker, prepared->name, runs ? prepared : NULL);
        if (within_group)
            expect_borrowing(tracker);
        else
            internal_query_send(tracker->backend, on_borrowed, tracker);
    }
}

void sql_names_check_runs(struct tracker *tracker, const struct sql_result *scan)
{
    for (uint32_t i = 0; i < scan->fact_count; i++) {
        const struct sql_fact *fact = &scan->facts[i];
        const struct prepared *prepared =
            fact->kind == SQL_FACT_EXECUTE ? prepared_find(tracker->session, fact->name) : NULL;
        if (prepared && tracker_flags_of(tracker, &prepared->statement->scan) & SQL_LASTVAL)
            sequences_check(tracker, &prepared->statement->scan, NULL);
    }
}

void sql_names_return(struct tracker *tracker)
{
    struct reader reader = reader_over(buffer_span(&tracker->names.borrowed));
    while (reader.rest.size)
        write_target(backend_output(tracker->backend), 'C', 'S', read_text(&reader));
    internal_query_send(tracker->backend, NULL, tracker);
    buffer_free(&tracker->names.borrowed);
}
