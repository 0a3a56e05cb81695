/* Each case is scanned whole, split at every byte, and one byte at a time: all must agree. */
#include "base/buffer.h"
#include "sql/sql_scan.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static const struct sql_scan_options standard = { 0 };

static void describe_fact(const struct sql_fact *fact, struct buffer *out)
{
    static const char *const kinds[] = { "set",        "reset",          "reset_all", "discard_all",
                                         "set_config", "may_set",        "prepare",   "execute",
                                         "deallocate", "deallocate_all", "currval",   "database",
                                         "lock",       "unlock",         "unlock_all" };
    buffer_printf(out, " %s%s(%s", fact->is_local ? "local_" : "", kinds[fact->kind], fact->name);
    if (fact->kind == SQL_FACT_SET_CONFIG)
        buffer_printf(out, ",%d,%d,%d%s", fact->name_parameter, fact->value_parameter,
                      fact->local_parameter, fact->value_is_null ? ",null" : "");
    buffer_append_byte(out, ')');
}

static void assert_result(const char *sql, struct sql_result result, const char *expected)
{
    static const char *const flags[] = {
        "SETTINGS", "RESETS",   "PREPARE", "DEALLOCATE",   "EXECUTE",
        "LISTEN",   "ADVISORY", "TEMP",    "CREATES",      "HOLD",
        "RELEASES", "OPAQUE",   "LOAD",    "SEED",         "LASTVAL",
        "WRITES",   "COPY",     "DOUBT",   "POOL_COMMAND", "BATCHABLE",
        "FETCH",    "LOGINS",   "DEFINES", "DEFINES_CODE", "CUSTOM",
    };
    struct buffer text = { 0 };
    for (size_t i = 0; i < ARRAY_LENGTH(flags); i++)
        if (result.flags & 1U << i)
            buffer_printf(&text, " %s", flags[i]);
    for (size_t i = 0; i < result.fact_count; i++)
        describe_fact(&result.facts[i], &text);
    const char *found = buffer_text(&text) + (buffer_size(&text) > 0);
    if (strcmp(found, expected) != 0)
        fail_msg("%s\n    gave: %s\nexpected: %s", sql, found, expected);
    assert_true((result.facts != NULL) == (result.fact_count > 0));
    buffer_free(&text);
    sql_result_free(&result);
}

static struct sql_result scan_in_pieces(struct span text, const struct sql_scan_options *options,
                                        size_t first, size_t others)
{
    struct sql_scan scan;
    memset(&scan, 0xA5, sizeof scan);
    sql_scan_init(&scan, options);
    for (size_t size = first; text.size > 0; size = others) {
        size = size < text.size ? size : text.size;
        sql_scan_feed(&scan, span_of(text.data, size));
        text = span_after(text, size);
    }
    return sql_scan_finish(&scan);
}

static void check_with(const struct sql_scan_options *options, const char *sql,
                       const char *expected)
{
    struct span text = span_of_text(sql);
    struct sql_result whole = sql_scan_text(text, options);
    uint64_t fingerprint = whole.fingerprint;
    assert_result(sql, whole, expected);
    assert_result(sql, scan_in_pieces(span_of(sql, text.size + 1), options, 1, 1), expected);
    for (size_t split = 0; split < text.size; split++) {
        struct sql_result result = scan_in_pieces(text, options, split, SIZE_MAX);
        assert_int_equal(result.fingerprint, fingerprint);
        assert_result(sql, result, expected);
    }
}

static void check(const char *sql, const char *expected)
{
    check_with(&standard, sql, expected);
}

/* Scans head, `count` times middle, then tail. */
static struct sql_result scan_repeated(const char *head, const char *middle, size_t count,
                                       const char *tail)
{
    struct sql_scan scan;
    sql_scan_init(&scan, &standard);
    sql_scan_feed(&scan, span_of_text(head));
    while (count-- > 0)
        sql_scan_feed(&scan, span_of_text(middle));
    sql_scan_feed(&scan, span_of_text(tail));
    return sql_scan_finish(&scan);
}

#define HIDDEN "BATCHABLE"
#define SEEN "LISTEN WRITES"
#define A31 "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"

static void changes_to_logins_are_noticed(void **state)
{
    (void)state;
    check("alter role a nologin", "RELEASES WRITES LOGINS DEFINES");
    check("DROP /* the */ USER a", "RELEASES WRITES LOGINS");
    check("create group a", "CREATES WRITES LOGINS DEFINES");
    check("revoke connect on database d from a", "WRITES LOGINS");
    check("update pg_catalog.pg_database set datallowconn = false", "WRITES LOGINS");
    check("select pg_reload_conf()", "LOGINS");
    check("do $$ begin execute format('alter role %I nologin', 'a'); end $$",
          "OPAQUE WRITES LOGINS DEFINES");
    check("alter table role add system int", "RELEASES WRITES DEFINES");
    check("select role from pg_database", "BATCHABLE");
}

static void databases_that_must_be_unused_are_named(void **state)
{
    (void)state;
    check("drop database \"A b\" with (force)", "RELEASES WRITES LOGINS database(A b)");
    check("DROP DATABASE IF EXISTS Shop", "RELEASES WRITES LOGINS database(if) database(shop)");
    check("alter database shop rename to store", "RELEASES WRITES LOGINS DEFINES database(shop)");
    check("create database a", "CREATES WRITES LOGINS DEFINES database(template1)");
    check("create database a owner b template = 'Shop'",
          "CREATES WRITES LOGINS DEFINES database(template1) database(Shop)");
    check("drop table database", "RELEASES WRITES");
}

static void strings_and_comments_hide_statements(void **state)
{
    (void)state;
    check("select ';listen x'", HIDDEN);
    check("select 'it''s;listen x'", HIDDEN);
    check("select '\\';listen x --'", SEEN);
    check("select E'\\';listen x --'", HIDDEN);
    check("select e'\\\\';listen x --'", SEEN);
    check("select date'\\';listen x --'", SEEN);
    check("select U&'\\\\';listen x --'", SEEN);
    check("select U&'a\\' uescape '!';listen x --'", SEEN);
    check("select u&1;listen x", SEEN);
    check("select E'a'\n'\\';listen x --'", HIDDEN);
    check("select E'a' -- it's\n -- more\n '\\';listen x --'", HIDDEN);
    check("select E'a',\n'\\';listen x --'", SEEN);
    check("select E'a'-\n'\\';listen x --'", SEEN);
    check("select 1e'\\';listen x --'", HIDDEN);
    check("select 1 as \"a\"\";listen x\"", HIDDEN);
    check("select 1 as \"a\\\";listen x --\"", SEEN);
    check("select $$;listen x$$", HIDDEN);
    check("select $a$ $$ $A$ $ab$ ;listen x $a$", HIDDEN);
    check("select $a$ $b$a$;listen x", SEEN);
    check("select $a$$$a$;listen x", SEEN);
    check("select 1 as a$$;listen x --$$", SEEN);
    check("select $1;listen x --$1", SEEN);
    check("select 1 /* /* */ ;listen x */", HIDDEN);
    check("select 1 /*/ ;listen x */", HIDDEN);
    check("select 1 /***/;listen x", SEEN);
    check("select 1 /* ' -- */;listen x", SEEN);
    check("select 1 +-- ;listen x", HIDDEN);
    check("select 1 -- '\r;listen x", SEEN);
    check("/* a */ -- b\n\t LiStEn x", SEEN);
    check("select ';listen x", HIDDEN);
    check("", "");
    check(" ; ;-- x", "");
}

static void backslashes_escape_when_strings_are_not_standard(void **state)
{
    (void)state;
    const struct sql_scan_options options = { .backslash_escapes = true };
    check_with(&options, "select '\\';listen x --'", HIDDEN);
    check_with(&options, "select n'\\'';listen x --'", SEEN);
    check_with(&options, "select x'\\';listen x --'", SEEN);
    check_with(&options, "select 1 as \"\\\";listen x", SEEN);
}

static void check_encoded(const char *encoding, const char *sql, const char *expected)
{
    check_with(&(struct sql_scan_options){ .encoding = sql_encoding_from_name(encoding) }, sql,
               expected);
}

static void trailing_bytes_are_not_ascii(void **state)
{
    (void)state;
    const char *const names[] = {
        "SJIS", "SHIFT_JIS_2004", "BIG5", "GBK", "UHC", "GB18030", "JOHAB"
    };
    for (size_t i = 0; i < ARRAY_LENGTH(names); i++) {
        check_encoded(names[i], "select E'\xE0\\';listen x --'", SEEN);
        check_encoded(names[i], "select E'\\\xE0\\';listen x --'", SEEN);
    }
    check_encoded("LATIN1", "select E'\xE0\\';listen x --'", HIDDEN);
    check_encoded("SJIS", "select E'\xB1\\';listen x --'", HIDDEN);
    check_encoded("GB18030", "select E'\x81\x30\x81\x30\\';listen x --'", HIDDEN);
    check_encoded("SJIS", "select E'\x81\x5F';listen x --'", SEEN);
    check_encoded("SHIFT_JIS_2004", "select E'\x81\x5F'';listen x --'", SEEN);
    check_encoded("SJIS", "execute \x95\\", "EXECUTE WRITES DOUBT execute(\x95\xDC)");
    check_encoded("LATIN1", "execute \xE9", "EXECUTE WRITES execute(\xE9)");
    check_encoded("LATIN1", "execute U&\"\\00e9\"", "EXECUTE WRITES DOUBT execute(\xC3\xA9)");
}

static void set_and_reset(void **state)
{
    (void)state;
    check("SET Work_Mem = '1MB'", "SETTINGS set(work_mem)");
    check("set session a to 1, 2", "SETTINGS set(a)");
    check("set \"App\" . Tenant.x=-1", "SETTINGS set(app.tenant.x)");
    check("set session.id = 1", "SETTINGS set(session.id)");
    check("set local.id = 1", "SETTINGS set(local.id)");
    check("set transaction.id = 1", "SETTINGS set(transaction.id)");
    check("set a from current", "SETTINGS set(a)");
    check("set a = 'default'", "SETTINGS set(a)");
    check("set a = \"default\"", "SETTINGS set(a)");
    check("set a to default", "SETTINGS RESETS reset(a)");
    check("set local a = default", "RESETS local_reset(a)");
    check("set local a = 1; set local search_path = s; set local role x", "");
    check("set local time zone 'UTC'", "local_set(timezone)");
    check("set local session authorization x", "");
    check("reset a; set local b = 1", "SETTINGS RESETS reset(a) local_set(b)");
    check("set transaction read only; set session transaction isolation level serializable", "");
    check("set constraints all deferred", "");
    check("reset all", "SETTINGS RESETS reset_all()");
    check("reset app.all", "SETTINGS RESETS reset(app.all)");
    check("discard all", "SETTINGS RESETS RELEASES WRITES discard_all()");
    check("discard temp", "RELEASES WRITES");
    check("set seed = 0.5", "SETTINGS SEED set(seed)");
    check("set local seed = 0.5", "SEED");
    check("update t set a = 1", "WRITES");
    check("alter role x set a = 1", "RELEASES WRITES LOGINS DEFINES");
    check("update only pg_catalog.pg_settings set setting = 1", "SETTINGS WRITES");
    check("with x as (select 1) update \"pg_settings\" set setting = 1", "SETTINGS WRITES");
    check("update t set a = (select 1 from pg_settings)", "WRITES");
}

static void special_forms_of_set(void **state)
{
    (void)state;
    check("set time zone interval '1' hour to minute", "SETTINGS set(timezone)");
    check("set time zone local", "SETTINGS RESETS reset(timezone)");
    check("set session time zone default", "SETTINGS RESETS reset(timezone)");
    check("reset time zone", "SETTINGS RESETS reset(timezone)");
    check("set names 'utf8'", "SETTINGS set(client_encoding)");
    check("set names default", "SETTINGS RESETS reset(client_encoding)");
    check("set names", "SETTINGS RESETS reset(client_encoding)");
    check("set schema 'a'", "SETTINGS set(search_path)");
    check("set role none; set role to x; reset role",
          "SETTINGS RESETS set(role) set(role) reset(role)");
    check("set session authorization x", "SETTINGS set(session_authorization)");
    check("set session session authorization default",
          "SETTINGS RESETS reset(session_authorization)");
    check("reset session authorization", "SETTINGS RESETS reset(session_authorization)");
    check("set xml option document", "SETTINGS set(xmloption)");
    check("set session characteristics as transaction isolation level read committed",
          "SETTINGS set(default_transaction_isolation)");
    check("set session characteristics as transaction read only, not deferrable",
          "SETTINGS set(default_transaction_read_only) set(default_transaction_deferrable)");
}

static void set_config(void **state)
{
    (void)state;
    check("select pg_catalog.set_config('search_path', '', false)", "SETTINGS set(search_path)");
    check("select \"set_config\"(E'A.\\x62\\143\\u0064', f(1, 2), false)", "SETTINGS set(a.bcd)");
    check("select U&\"set\\005fconfig\"('a.'\n'b', '', false)", "SETTINGS set(a.b)");
    check("select set_config('a', array[1, true]::text, false)", "SETTINGS set(a)");
    check("select set_config('a', null::text, false)", "SETTINGS RESETS reset(a)");
    check("select set_config('a', null, true)", "RESETS local_reset(a)");
    check("select set_config('a', 'b', true), set_config($1, $2, ('TRUE'::boolean))",
          "BATCHABLE local_set_config(,1,2,0)");
    check("select set_config(k, v, true) from t", "BATCHABLE");
    check("select set_config('a', 'b', true and x)", "SETTINGS set(a)");
    check("select set_config('a', 'b', not true)", "SETTINGS set(a)");
    check("select set_config($1::text, cast($2 as character varying), $13)",
          "SETTINGS set_config(,1,2,13)");
    check("select set_config('a.b', $1, false)", "SETTINGS set_config(a.b,0,1,0)");
    check("select set_config($1, null, true)", "RESETS local_set_config(,1,0,0,null)");
    check("select set_config('a', set_config('b', '', false), true)", "SETTINGS set(b)");
    check("select set_config('a', set_config('b', '', true), false)", "SETTINGS set(a)");
    check("select set_config('seed', '0', true)", "SEED");
    check("select set_config(name, '', false) from t", "SETTINGS DOUBT");
    check("select set_config('a.' || $1, '', false)", "SETTINGS DOUBT");
    check("select set_config('a.bc'::varchar(3), '', false)", "SETTINGS DOUBT");
    check("select set_config('a.bc'::character, '', false)", "SETTINGS DOUBT");
    check("select set_config($65536, '', false)", "SETTINGS DOUBT");
    check("prepare p as select set_config($1, '', false)",
          "SETTINGS PREPARE WRITES DOUBT prepare(p)");
    check("select U&\"set!005fconfig\" uescape '!' ('a.b', '', false)", "DOUBT");
}

static void prepared_statements(void **state)
{
    (void)state;
    check("PREPARE Ab (int) as select $1", "PREPARE WRITES prepare(ab)");
    check("prepare \"A\"\"b\" as select 1", "PREPARE WRITES prepare(A\"b)");
    check("prepare transaction 'x'", "");
    check("prepare transaction as select 1", "PREPARE WRITES prepare(transaction)");
    check("execute a(1); execute b", "EXECUTE WRITES execute(a) execute(b)");
    check("execute execute", "EXECUTE WRITES execute(execute)");
    check("explain (analyze, costs off) execute a", "EXECUTE WRITES execute(a)");
    check("create table t as execute a (1)", "EXECUTE CREATES WRITES DEFINES execute(a)");
    check("explain select execute from t", "WRITES");
    check("grant execute on function f to x", "WRITES LOGINS");
    check("create trigger t after insert on t execute function f()", "CREATES WRITES DEFINES");
    check("deallocate prepare a", "DEALLOCATE RELEASES WRITES deallocate(a)");
    check("deallocate prepare", "DEALLOCATE RELEASES WRITES deallocate(prepare)");
    check("deallocate \"all\"", "DEALLOCATE RELEASES WRITES deallocate(all)");
    check("deallocate all; deallocate prepare all",
          "DEALLOCATE RELEASES WRITES deallocate_all() deallocate_all()");
    check("execute " A31 A31 "bc" A31 A31 A31, "EXECUTE WRITES execute(" A31 A31 "b)");
    check("execute " A31 A31 "\xC3\xA9", "EXECUTE WRITES execute(" A31 A31 ")");
    check("execute U&\"\\D83D\\DE00\\+0020AC\"",
          "EXECUTE WRITES execute(\xF0\x9F\x98\x80\xE2\x82\xAC)");
}

static void what_pins_and_releases(void **state)
{
    (void)state;
    check("select pg_advisory_lock(1)", "ADVISORY lock(1)");
    check("select pg_catalog.pg_try_advisory_lock_shared(1)", "ADVISORY");
    check("select (1::bigint).pg_advisory_lock", "ADVISORY");
    check("select pg_advisory_xact_lock(1)", "BATCHABLE");
    check("select pg_advisory_unlock_all()", "RELEASES unlock_all()");
    check("create temp table t()", "TEMP CREATES WRITES");
    check("create or replace local temporary view v as select 1", "TEMP CREATES WRITES");
    check("select 1 into global temp t", "TEMP CREATES WRITES");
    check("select 1 as insert into temp t", "TEMP CREATES WRITES");
    check("select 1 into t", "CREATES WRITES");
    check("create table t(temp int)", "CREATES WRITES DEFINES");
    check("with x as (select 1) insert into temp select temp from t", "WRITES");
    check("select temp, pg_temperature from t", "BATCHABLE");
    check("select * from \"pg_temp_3\".t", "TEMP");
    check("set local search_path = 'pg_temp'", "TEMP");
    check("select set_config('search_path', 'a, PG_TEMP', true)", "TEMP");
    check("declare c cursor with hold for select 1", "HOLD WRITES");
    check("declare c cursor without hold for select 1", "WRITES");
    check("unlisten *", "RELEASES WRITES");
    check("drop table t", "RELEASES WRITES");
    check("close c", "RELEASES WRITES");
    check("load 'x'", "LOAD WRITES");
    check("select setseed(0)", "SEED");
    check("select dblink_connect('')", "DOUBT");
    check("call p()", "WRITES");
    check("select lastval()", "LASTVAL");
    check("select currval('s'), nextval('s')", "LASTVAL WRITES currval(s)");
    check("select currval('s'::regclass), currval(('s'))", "LASTVAL currval(s)");
    check("select currval(pg_catalog.pg_get_serial_sequence('t', 'n'))", "LASTVAL currval(t)");
    check("select currval('s' || 'x')", "LASTVAL currval()");
    check("do $$begin execute 'select currval(' || s || ')'; end$$",
          "OPAQUE LASTVAL WRITES DOUBT DEFINES DEFINES_CODE currval()");
    check("select pg_backup_start('x')", "DOUBT");

    check("fetch c", "WRITES FETCH");
    check("begin; savepoint a; rollback to a; release a; show a; end", "");
    check("select 1; copy t from stdin", "WRITES COPY");
    check("select copy, load, listen from t", "BATCHABLE");
}

/* `expected` has + for a name that is mentioned, ! for an object, ~ for an inert one, or -. */
static void check_names(const char *sql, const char *expected)
{
    struct sql_result scan = sql_scan_text(span_of_text(sql), &standard);
    for (const char *at = expected; *at; at += strcspn(at, " "), at += *at == ' ') {
        uint32_t key = name_key(at + 1, strcspn(at + 1, " "));
        char found = '-';
        for (uint32_t position = 0, entry; (entry = name_set_next(&scan.names, &position));)
            if ((entry & ~(uint32_t)NAME_USES) == key && found != '!')
                found = (char)(entry & NAME_IS_INERT ? '~' : entry & NAME_IS_OBJECT ? '!' : '+');
        if (found != *at)
            fail_msg("%s\n    gave %c for %s", sql, found, at);
    }
    sql_result_free(&scan);
}

static void names_are_collected(void **state)
{
    (void)state;
    check_names("select a, s.F(b), 'g()' from s.\"T\" x, u where c::d ### 1, (e).h",
                "+a !f +b -g !T -t -s +u !d +# !h");
    check_names("select \"caf\xC3\xA9\"()", "!caf\xE9");
    check_names("select " A31 A31 "bc()", "!" A31 A31 "b");
    check_names("drop function f(); select g()", "+drop ~f !g");
    check_names("create or replace function f() as $$ select g() $$", "+create ~f ~g");
    check_names("create table t as select g()", "!t !g");
    check_names("do $$ begin perform f(); raise 'g()'; end $$", "!f -g");
    check_names("do $$ begin execute 'select g()'; end $$", "!g");
}

static void too_many_names_stand_for_any(void **state)
{
    (void)state;
    struct name_set set = { 0 };
    for (uint32_t key = 1; key <= NAME_SET_LIMIT; key++)
        name_set_add(&set, name_key_of_hash(key * 2654435761U));
    assert_int_equal(set.count, NAME_SET_LIMIT);
    name_set_add(&set, KEY_OF_EVERY_STATEMENT);
    assert_int_equal(name_set_next(&set, &(uint32_t){ 0 }), KEY_OF_ANY_NAME);
    name_set_clear(&set);
}

static void check_routine(const char *body, const char *expected)
{
    assert_result(body, sql_scan_routine(span_of_text(body), &standard), expected);
}

static void routines_have_just_their_own_effects(void **state)
{
    (void)state;
    check_routine("declare n int; begin select a into n from t; call p(); return n; end", "");
    check_routine("begin update t set a = 1; set local a.b = 1; end", "WRITES");
    check_routine("select set_config('a.b', $1, false)", "CUSTOM may_set(a.b)");
    check_routine("begin if x then set role r; else listen c; end if; end", "SETTINGS LISTEN");
    check_routine("begin create temp table t(); end", "TEMP CREATES WRITES");
    check_routine("begin execute format('select %L, %1$L', x) using y; end", "");
    check_routine("begin execute 'select ' || quote_literal(f(x)) into y; end", "");
    check_routine("begin execute format('table %I', x); end", "OPAQUE WRITES");
    check_routine("begin grant execute on function f to r; end", "LOGINS");
    check_routine("begin raise 'Set it, or load %', x; execute 'select 1'; end", "");
    check_routine("begin execute 'update t ' || quote_ident(a) || ' set ' || quote_ident(b); end",
                  "OPAQUE WRITES");
    check_routine("begin do 'begin listen a; end'; end", "LISTEN OPAQUE");
    const char *anything = "WRITES DOUBT DEFINES DEFINES_CODE";
    check_routine("begin execute x; end", anything);
    check_routine("begin execute format('select %s', x); end", anything);
    check_routine("begin execute 'select ' || x; end", anything);
    check_routine("begin execute 'select f' || 'g()'; end", anything);
}

/* NULL if the first fact has no value that can be relied on. */
static void check_value(const char *sql, const char *expected)
{
    struct sql_result scan = sql_scan_text(span_of_text(sql), &standard);
    bool is_known = scan.is_exact && scan.fact_count && scan.facts[0].has_value;
    if (is_known != (expected != NULL) || (expected && strcmp(scan.facts[0].value, expected) != 0))
        fail_msg("%s\n    gave: %s", sql, is_known ? scan.facts[0].value : "nothing");
    sql_result_free(&scan);
}

static void plain_values_are_known(void **state)
{
    (void)state;
    check_value("set a.b = 'X y'", "X y");
    check_value("set a to Off", "off");
    check_value("set a = -1.50", "-1.50");
    check_value("set search_path = A, \"B\", '$user'", SQL_LIST_MARK "'a','B','$user'");
    check_value("select pg_catalog.set_config('a.b', 7::text, false) as c", "7");
    check_value("select set_config('a', 'b' || 'c', false)", "bc");
    static const char *const unknown[] = {
        "set a = 007",
        "set a = 1e3",
        "set a = 0x10",
        "set a = b, c",
        "set a = 'it''s'",
        "set a = '\xC3\xA9'",
        "set a from current",
        "select set_config('a', 'b' || c, false)",
        "select set_config('a', 'b' || text, false)",
        "select set_config('a', 'b' | 'c', false)",
        "select set_config('a', $1 || 'b' || $2, false)",
        "select set_config('a', 'yes'::bool::text, false)",
        "select set_config('a', 'b', x)",
        "select set_config('a', 'b', false) where x",
        "select set_config('a', 'b', false) limit 0",
        "explain select set_config('a', 'b', false)",
        "create function f() begin atomic select 1; select set_config('a', 'b', false); end",
    };
    for (size_t i = 0; i < ARRAY_LENGTH(unknown); i++)
        check_value(unknown[i], NULL);
}

static enum sql_block block_after(const char *sql)
{
    struct sql_result scan = sql_scan_text(span_of_text(sql), &standard);
    enum sql_block block = scan.block;
    sql_result_free(&scan);
    return block;
}

static void the_end_of_a_block_is_claimed_only_if_sure(void **state)
{
    (void)state;
    assert_int_equal(block_after("select case when a then 1 end"), SQL_BLOCK_STAYS);
    assert_int_equal(block_after("do $$ begin end $$"), SQL_BLOCK_STAYS);
    assert_int_equal(block_after("create function f() begin atomic select; end"), SQL_BLOCK_STAYS);
    assert_int_equal(block_after("begin; select 1; end"), SQL_BLOCK_ENDS);
    assert_int_equal(block_after("commit; start transaction"), SQL_BLOCK_MAY_OPEN);
    assert_int_equal(block_after("commit and chain"), SQL_BLOCK_MAY_OPEN);
    assert_int_equal(block_after("rollback work to a"), SQL_BLOCK_MAY_OPEN);
}

static void bodies_of_do(void **state)
{
    (void)state;
    check("do $$begin set a.b = 1; if x then set c.d to 2; end if; set e = 3; end$$",
          "OPAQUE WRITES may_set(a.b) may_set(c.d)");
    check("do language plpgsql 'begin perform set_config(''a.b'', '''', false); end'",
          "OPAQUE WRITES may_set(a.b)");
    check("do $$begin execute 'set a.b = ' || x; execute $x$set a.b = 2$x$; end$$",
          "OPAQUE WRITES may_set(a.b)");
    check("do $$begin execute 'select set_config(''a.b'', '''', false)'; end$$",
          "OPAQUE WRITES may_set(a.b)");
    check("do $$begin set local a.b = 1; update t set c.d = 1; load := 1; end$$", "OPAQUE WRITES");
    check("do $$begin load 'x'; perform setseed(0); end$$", "OPAQUE LOAD SEED WRITES");
    check("do $$begin execute format('load %L', x); end$$", "OPAQUE LOAD WRITES");
    check("do $$begin execute 'set ' || x; end$$", "OPAQUE WRITES DOUBT DEFINES DEFINES_CODE");
    check("do $$begin execute format('set a.%s = 1', x); end$$",
          "OPAQUE WRITES DOUBT DEFINES DEFINES_CODE");
    check("do $$begin perform set_config(x, '', false); end$$", "OPAQUE WRITES DOUBT");
    check("do $$begin raise notice 'set % rows', n; end$$", "OPAQUE WRITES");
    check("do $$begin end$$; select 'set a.b = 1'", "OPAQUE WRITES");
    check("insert into t values ('set a.b = 1') on conflict do nothing", "WRITES");
}

static void pool_commands(void **state)
{
    (void)state;
    check(" Show POOL_NODES ;", "POOL_COMMAND");
    check("pgpool set a to 1", "POOL_COMMAND");
    check("show pool_nodes; select 1", "");
    check("show pool_x.y", "");
    check("show pool", "");
    check("do 'show pool_nodes'", "OPAQUE WRITES");
}

static void batchable_reads(void **state)
{
    (void)state;
    check("SELECT abalance FROM pgbench_accounts WHERE aid = $1;", "BATCHABLE");
    check("(select count(*) filter (where a in (1)), pg_catalog.lower(b) from t)", "BATCHABLE");
    check("with x as (select 1) select a::numeric(5) from x where exists (select)", "BATCHABLE");
    check("select 1; select 2", "");
    check("select 1 from t for update", "");
    check("select 1 from t for no key update", "");
    check("select 1 from t for key share", "");
    check("with x as (delete from t returning 1) select 1", "WRITES");
    check("with x as (update t set a = 1) select 1", "WRITES");
    check("explain select 1", "WRITES");
}

static uint64_t fingerprint_of(const char *sql)
{
    return sql_scan_text(span_of_text(sql), &standard).fingerprint;
}

static void fingerprint_ignores_literals(void **state)
{
    (void)state;
    uint64_t fingerprint = fingerprint_of("select a from t where b = 1");
    assert_int_equal(fingerprint_of("SELECT a /* c */ FROM t\nWHERE b=2.5e10"), fingerprint);
    assert_int_equal(fingerprint_of("select a from t where b = $$x$$"), fingerprint);
    assert_int_not_equal(fingerprint_of("select a from t where b > 1"), fingerprint);
    assert_int_not_equal(fingerprint_of("select b from t where a = 1"), fingerprint);
}

static uint32_t flags_of(struct sql_result result)
{
    uint32_t flags = result.flags;
    sql_result_free(&result);
    return flags;
}

static void overflow_is_doubt(void **state)
{
    (void)state;
    assert_int_equal(flags_of(scan_repeated("", "set a=1;", SQL_MAX_FACTS, "")), SQL_SETTINGS);
    struct sql_result result = scan_repeated("", "set a=1;", SQL_MAX_FACTS + 1, "");
    assert_int_equal(result.fact_count, SQL_MAX_FACTS);
    assert_int_equal(flags_of(result), SQL_SETTINGS | SQL_DOUBT);
    assert_true(flags_of(scan_repeated("select $", "a", 200, "$")) & SQL_DOUBT);
    assert_true(flags_of(scan_repeated("set a", ".a", 100, "=1")) & SQL_DOUBT);
    assert_true(flags_of(scan_repeated("select set_config('", "a", 200, "','',false)")) &
                SQL_DOUBT);
    assert_true(
        flags_of(scan_repeated("select ", "set_config('a',", 4, "'',true),true),true),true)")) &
        SQL_DOUBT);
    assert_int_equal(flags_of(scan_repeated("select '", "set a=1;", 100000, "'")), SQL_BATCHABLE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(changes_to_logins_are_noticed),
        cmocka_unit_test(databases_that_must_be_unused_are_named),
        cmocka_unit_test(strings_and_comments_hide_statements),
        cmocka_unit_test(backslashes_escape_when_strings_are_not_standard),
        cmocka_unit_test(trailing_bytes_are_not_ascii),
        cmocka_unit_test(set_and_reset),
        cmocka_unit_test(special_forms_of_set),
        cmocka_unit_test(set_config),
        cmocka_unit_test(prepared_statements),
        cmocka_unit_test(what_pins_and_releases),
        cmocka_unit_test(names_are_collected),
        cmocka_unit_test(too_many_names_stand_for_any),
        cmocka_unit_test(routines_have_just_their_own_effects),
        cmocka_unit_test(plain_values_are_known),
        cmocka_unit_test(the_end_of_a_block_is_claimed_only_if_sure),
        cmocka_unit_test(bodies_of_do),
        cmocka_unit_test(pool_commands),
        cmocka_unit_test(batchable_reads),
        cmocka_unit_test(fingerprint_ignores_literals),
        cmocka_unit_test(overflow_is_doubt),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
