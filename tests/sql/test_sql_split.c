#include "sql/sql_split.h"

#include "base/buffer.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

/* Each kind is followed by a comma. The commands must lie in order, within the text. */
static void expect_with(struct sql_scan_options options, const char *text, const char *kinds)
{
    struct sql_split split;
    struct buffer found = { 0 };
    const uint8_t *end = (const uint8_t *)text;
    sql_split_init(&split, span_of_text(text), &options);
    while (sql_split_next(&split)) {
        assert_true(split.command.data >= end);
        end = split.command.data + split.command.size;
        assert_true(end[-1] == ';' || end == (const uint8_t *)text + strlen(text));
        buffer_printf(&found, "%s,", split.kind);
    }
    assert_string_equal(buffer_text(&found), kinds);
    buffer_free(&found);
}

static void expect(const char *text, const char *kinds)
{
    expect_with((struct sql_scan_options){ 0 }, text, kinds);
}

static void test_kinds(void **state)
{
    (void)state;
    expect("((SeLeCt 1)); table t; values (1); with x as (select) table x",
           "SELECT,SELECT,SELECT,WITH,");
    expect("/* /* ; */ */drop--;\n/**/TABLE\"t\"; drop tables; drop \"table\"",
           "DROP TABLE,DROP TABLES,DROP,");
    expect("create or replace temp recursive view v; create global temporary table t",
           "CREATE VIEW,CREATE TABLE,");
    expect("create unique index; create or replace trusted procedural language l",
           "CREATE INDEX,CREATE LANGUAGE,");
    expect("drop foreign table t; drop foreign data wrapper w; alter text search parser p",
           "DROP FOREIGN TABLE,DROP FOREIGN DATA WRAPPER,ALTER TEXT SEARCH PARSER,");
    expect("create user mapping; create user mapping for x; drop group g; drop owned by x",
           "CREATE ROLE,CREATE USER MAPPING,DROP ROLE,DROP OWNED,");
    expect("start transaction; end; abort; rollback work to s; commit prepared 'x'",
           "BEGIN,COMMIT,ROLLBACK,ROLLBACK TO,COMMIT PREPARED,");
    expect("create_replication_slot s", "CREATE_REPLICATION_SLOT,");
    expect("prepare transaction 'x'; prepare transaction as select",
           "PREPARE TRANSACTION,PREPARE,");
    expect("1; 'drop'; averyveryveryveryverylongword; create or or or or or or or or or",
           ",,,CREATE,");
}

static void test_semicolons_that_end_nothing(void **state)
{
    (void)state;
    expect("", "");
    expect(" ;; -- drop\n; /* drop */", "");
    expect("select ';', \";\", $a$;$$;$a$, e'\\';'; drop table t", "SELECT,DROP TABLE,");
    expect("create rule r as on insert to t do (delete from a; notify b); drop table t",
           "CREATE RULE,DROP TABLE,");
    expect("create function f() returns int begin atomic select case when true then 1 end;"
           " select 2 end; end; drop table t",
           "CREATE FUNCTION,DROP TABLE,");
    expect("create or replace procedure p() begin atomic end; drop table t",
           "CREATE PROCEDURE,DROP TABLE,");
}

static void test_no_command_can_hide(void **state)
{
    (void)state;
    expect("select begin atomic from t; drop table t", "SELECT,DROP TABLE,");
    expect("create view v as select begin atomic from t; drop table t", "CREATE VIEW,DROP TABLE,");
    expect("create function begin(begin atomic) returns int return 1; drop table t",
           "CREATE FUNCTION,DROP TABLE,");
    expect("select 1); drop table t", "SELECT,DROP TABLE,");
    expect("select 1 --\r; drop table t", "SELECT,DROP TABLE,");
    expect("select a$b$; drop table t; select a$b$", "SELECT,DROP TABLE,SELECT,");
}

static void test_options(void **state)
{
    (void)state;
    const char *quoted = "select '\\'; drop table t; --'";
    const char *wide = "select e'\x95\\'; drop table t; --'";
    expect(quoted, "SELECT,DROP TABLE,");
    expect_with((struct sql_scan_options){ .backslash_escapes = true }, quoted, "SELECT,");
    expect(wide, "SELECT,");
    expect_with((struct sql_scan_options){ .encoding = SQL_ENCODING_SJIS }, wide,
                "SELECT,DROP TABLE,");
    assert_true(sql_split_depends_on_options(span_of_text(quoted)));
    assert_true(sql_split_depends_on_options(span_of_text(wide)));
    assert_false(sql_split_depends_on_options(span_of_text("begin; select '\\';\n")));
    assert_false(sql_split_depends_on_options(span_of_text("select 1; select 2")));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_kinds),
        cmocka_unit_test(test_semicolons_that_end_nothing),
        cmocka_unit_test(test_no_command_can_hide),
        cmocka_unit_test(test_options),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
