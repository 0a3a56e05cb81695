/* The grammar of droverd's own statements, and how names are shown. */
#include "admin/names.h"
#include "console/command.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

#include <cmocka.h>

static void expect(const char *text, enum verb verb, const char *expected_argument)
{
    char argument[NAME_SIZE];
    enum verb found = command_parse(span_of_text(text), argument);
    if (found != verb || strcmp(argument, expected_argument) != 0)
        fail_msg("%s: verb %d with \"%s\"", text, found, argument);
}

static void spelling_is_as_free_as_in_sql(void **state)
{
    (void)state;
    expect("show pool_nodes", VERB_POOL_NODES, "");
    expect("\t\r\n ShOw\nPOOL_Nodes ; ;\n", VERB_POOL_NODES, "");
    expect("; /* a /* nested; */ one */show/**/pool_nodes-- select;", VERB_POOL_NODES, "");
    expect("-- first\rshow \"pool_nodes\"", VERB_POOL_NODES, "");
    expect("", VERB_EMPTY, "");
    expect(" ; -- ping", VERB_EMPTY, "");
}

static void anything_else_is_unknown(void **state)
{
    static const char *const texts[] = {
        "select 1",
        "show",
        "show pool_",
        "show pool_nodes2",
        "show pool_nodes.x",
        "show pool_nodes x",
        "show pool_nodes w x y z",
        "show \"POOL_NODES\"",
        "show 'pool_nodes'",
        "show \"pool_nodes",
        "show pool_nodes /* open",
        "\"show\" pool_nodes",
        "show pool_nodes; select 1",
        "pause; resume",
        "set a = 1; pause",
        "begin w x y z; pause",
        "kill_client",
        "kill_client -1",
        "kill_client 1x",
        "kill_client 1 2",
        "deallocate \"\"",
    };
    (void)state;
    for (size_t i = 0; i < ARRAY_LENGTH(texts); i++)
        expect(texts[i], VERB_UNKNOWN, "");
}

static void arguments_are_read_as_names(void **state)
{
    (void)state;
    expect("pgpool show Max_Pool", VERB_PGPOOL_SHOW, "max_pool");
    expect("PGPOOL SHOW ALL", VERB_PGPOOL_SHOW_GROUP, "all");
    expect("pgpool show backend", VERB_PGPOOL_SHOW_GROUP, "backend");
    expect("pgpool set client_idle_limit = 1", VERB_PGPOOL_OTHER, "");
    expect("KILL_CLIENT 42;", VERB_KILL_CLIENT, "42");
    expect("deallocate prepare \"A\"\"b\"", VERB_DEALLOCATE, "A\"b");
    expect("deallocate \"all\"", VERB_DEALLOCATE, "all");
    expect("deallocate prepare", VERB_DEALLOCATE, "prepare");
    expect("deallocate all", VERB_DEALLOCATE_ALL, "");
    expect("SET application_name = 'a; ''b'", VERB_SET, "");

    char text[256], cut[NAME_SIZE];
    (void)snprintf(text, sizeof text, "deallocate s%0200d", 0);
    (void)snprintf(cut, sizeof cut, "s%0*d", NAME_SIZE - 2, 0);
    expect(text, VERB_DEALLOCATE, cut);
}

static void a_database_keeps_its_case(void **state)
{
    (void)state;
    expect("PAUSE Shop", VERB_PAUSE, "Shop");
    expect("resume \"my-\"\"db\";", VERB_RESUME, "my-\"db");
    expect("kill 2024", VERB_KILL, "2024");
    expect("SHUTDOWN Wait_For_Servers", VERB_SHUTDOWN, "wait_for_servers");
    expect("pause my-db", VERB_UNKNOWN, "");
    expect("pause \"\"", VERB_UNKNOWN, "");
    expect("kill", VERB_UNKNOWN, "");
    expect("shutdown now", VERB_UNKNOWN, "");
}

static void expect_of_pgbouncer(const char *text, enum verb verb, const char *expected_argument,
                                const char *expected_value)
{
    char argument[NAME_SIZE], value[COMMAND_VALUE_SIZE];
    enum verb found = command_parse_pgbouncer(span_of_text(text), argument, value);
    if (found != verb || strcmp(argument, expected_argument) != 0 ||
        strcmp(value, expected_value) != 0)
        fail_msg("%s: verb %d with \"%s\" and \"%s\"", text, found, argument, value);
}

static void pgbouncer_has_its_own_show_and_set(void **state)
{
    (void)state;
    expect_of_pgbouncer("SELECT Pools;", VERB_PGBOUNCER_SHOW, "pools", "");
    expect_of_pgbouncer("set Pool_Mode=Session", VERB_PGBOUNCER_SET, "pool_mode", "Session");
    expect_of_pgbouncer("SET a TO 'it''s; \"b\"'", VERB_PGBOUNCER_SET, "a", "it's; \"b\"");
    expect_of_pgbouncer("set a = ''", VERB_PGBOUNCER_SET, "a", "");
    expect_of_pgbouncer("set a = 1.5", VERB_UNKNOWN, "", "");
    expect_of_pgbouncer("kill", VERB_KILL, "", "");

    char text[2 * COMMAND_VALUE_SIZE];
    (void)snprintf(text, sizeof text, "set a = '%0*d'", COMMAND_VALUE_SIZE, 0);
    expect_of_pgbouncer(text, VERB_UNKNOWN, "", "");
}

static void names_become_distinct_utf8(void **state)
{
    (void)state;
    assert_string_equal(name_show("caf\xc3\xa9 \"<\\\n").text, "caf\xc3\xa9 \"<\\\n");
    assert_string_equal(name_show("\xff").text, "\\xff");
    assert_string_equal(name_show("\\xff").text, "\\x5cxff");
    assert_string_equal(name_show("\xe2\x82").text, "\\xe2\\x82");
    assert_string_equal(name_show("\xc0\x80\xed\xa0\x80").text, "\\xc0\\x80\\xed\\xa0\\x80");
    assert_string_equal(name_tame("\033[2J\n\xc2\x9b\\xff").text, "\\x1b[2J\\x0a\\xc2\\x9b\\xff");

    char huge[2000] = "";
    memset(huge, 0xff, sizeof huge - 1);
    assert_int_equal(strlen(name_show(huge).text), 255 * 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(spelling_is_as_free_as_in_sql),
        cmocka_unit_test(anything_else_is_unknown),
        cmocka_unit_test(arguments_are_read_as_names),
        cmocka_unit_test(a_database_keeps_its_case),
        cmocka_unit_test(pgbouncer_has_its_own_show_and_set),
        cmocka_unit_test(names_become_distinct_utf8),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
