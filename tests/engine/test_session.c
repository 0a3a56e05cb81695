/* A session as one value: encoded in one process's table of statements, restored in another's. */
#include "session/prepared.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define BYTES(literal) span_of(literal, sizeof literal)

static struct process_record record;
static struct process process = { .record = &record };
static struct statement_table here = { .process = &process }, there = { .process = &process };

static void prepare(struct session *session, const char *name, struct span body)
{
    struct statement *statement =
        statement_intern(session->table, body, &(struct sql_scan_options){ 0 });
    if (name[0])
        prepared_add(session, name, statement, 77)->description.result_hash = 5;
    else
        prepared_set_unnamed(session, statement);
    statement_assign(&statement, NULL);
}

static struct buffer encoded_sample(void)
{
    struct session session = { .table = &here, .id = 42, .lease_count = 3, .pins = PIN_LISTEN };
    struct buffer bytes = { 0 };
    session_start(&session, BYTES("application_name\0shop"));
    atom_set(&session.settings, BYTES("application_name\0shop\0role\0reader"));
    atom_set(&session.parameters, BYTES("TimeZone\0UTC"));
    prepare(&session, "enter", BYTES("select set_config('app.tenant', $1, false)\0\0"));
    prepare(&session, "same", BYTES("select 1\0\0"));
    prepare(&session, "", BYTES("select 1\0\0"));
    prepare(&session, "draw", BYTES("select nextval('s')\0\0"));
    struct sql_result scan =
        sql_scan_text(span_of_text("call p(nextval('s'))"), &(struct sql_scan_options){ 0 });
    struct statement *textless = statement_of_scan(&here, &scan);
    prepared_add(&session, "textless", textless, 0);
    statement_assign(&textless, NULL);
    atom_set(&session.unnamed_description.types, BYTES("\0"));
    session_encode(&session, &bytes);
    session_clear(&session);
    return bytes;
}

static void a_restored_session_is_the_same(void **unused)
{
    (void)unused;
    struct buffer bytes = encoded_sample(), again = { 0 };
    struct session session = { .table = &there };
    assert_true(session_decode(&session, buffer_span(&bytes)));
    assert_true(session.id == 42 && session.pins == PIN_LISTEN);
    assert_true(settings_name_a_role(atom_span(session.settings)));
    assert_false(settings_name_a_role(atom_span(session.startup)));

    const struct prepared *enter = prepared_find(&session, "enter");
    assert_true(enter->key == 77 && enter->description.result_hash == 5);
    assert_string_equal(enter->statement->scan.facts[0].name, "app.tenant");
    assert_int_equal(enter->statement->scan.facts[0].value_parameter, 1);
    assert_ptr_equal(session.unnamed, prepared_find(&session, "same")->statement);
    assert_string_equal((const char *)session.unnamed->body, "select 1");

    const struct sql_result *draw = &prepared_find(&session, "draw")->statement->scan;
    const struct sql_result *textless = &prepared_find(&session, "textless")->statement->scan;
    assert_true(draw->may_draw && draw->is_single);
    assert_true(textless->may_draw && textless->is_single && textless->may_stand_alone);

    session_encode(&session, &again);
    assert_true(span_equal(buffer_span(&again), buffer_span(&bytes)));
    session_clear(&session);
    assert_int_equal(record.statement_bytes, 0);
    buffer_free(&bytes);
    buffer_free(&again);
}

static bool decodes(struct span bytes)
{
    struct session session = { .table = &there };
    bool whole = session_decode(&session, bytes);
    session_clear(&session);
    assert_int_equal(record.statement_bytes, 0);
    return whole;
}

static void cut_bytes_and_another_version_are_refused(void **unused)
{
    (void)unused;
    struct buffer bytes = encoded_sample();
    for (size_t size = 0; size < buffer_size(&bytes); size++)
        assert_false(decodes(span_of(buffer_span(&bytes).data, size)));
    bytes.data[bytes.start + 1]++;
    assert_false(decodes(buffer_span(&bytes)));
    buffer_free(&bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_restored_session_is_the_same),
        cmocka_unit_test(cut_bytes_and_another_version_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
