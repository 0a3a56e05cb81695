"""Scripts on state that cannot move: it pins, it unpins, and it never reaches the next client."""

from versions import BACKUP_START, BACKUP_STOP, by_version
from wire import FLUSH, SYNC, bind, copy_data, execute, extended, function_call, parse, query, run

from harness import pg_version

from .script import (
    PINNED,
    UNPINNED,
    B,
    admin,
    fails,
    leave,
    may_fail,
    notified,
    unread,
    until,
)

TRY_LOCK = "select pg_try_advisory_xact_lock(1)"
TEMP_TABLE = "create temp table mine (n int)"
HELD = "declare c cursor with hold for select generate_series(1, 9)"
ADVISORY_LOCK, SET_CONFIG = 2880, 2078

LOCKS = {
    **{
        f"an advisory lock: {name}": [
            take,
            PINNED,
            B(TRY_LOCK),
            "select 1",
            f"select pg_advisory_{release}",
            UNPINNED,
            B(TRY_LOCK),
        ]
        for name, take, release in [
            ("plain", "select pg_advisory_lock(1)", "unlock(1)"),
            ("tried", "select PG_CATALOG.PG_TRY_ADVISORY_LOCK(1)", "unlock_all()"),
            ("shared", "select pg_advisory_lock_shared(1)", "unlock_shared(1)"),
            ("tried and shared", "select pg_try_advisory_lock_shared(1)", "unlock_shared(1)"),
            ("two keys", "select pg_advisory_lock(1, 2)", "unlock(1, 2)"),
            ("bound", extended("select pg_advisory_lock($1)", 1) + SYNC, "unlock(1)"),
            ("by function call", function_call(ADVISORY_LOCK, [1]), "unlock(1)"),
            ("rolled back", "begin; select pg_advisory_lock(1); rollback", "unlock(1)"),
            (
                "before an error",
                fails("42P01", "select pg_advisory_lock(1); table nope"),
                "unlock(1)",
            ),
        ]
    },
    "an advisory lock taken twice": [
        "select pg_advisory_lock(1), pg_advisory_lock(1)",
        PINNED,
        "select pg_advisory_unlock(1)",
        B(TRY_LOCK),
        "select pg_advisory_unlock(1)",
        UNPINNED,
    ],
    "an advisory lock by a prepared statement": [
        parse("select pg_advisory_lock($1)", "lock")
        + parse("select pg_advisory_unlock($1)", "free")
        + SYNC,
        UNPINNED,
        run("lock", 1) + SYNC,
        PINNED,
        B(TRY_LOCK),
        run("free", 1) + SYNC,
        UNPINNED,
    ],
    "a lock that was not got does not pin": [
        "select pg_advisory_lock(1)",
        PINNED,
        B("select pg_try_advisory_lock(1)"),
        B(UNPINNED),
        B("select pg_advisory_unlock(1)"),
    ],
    "a transaction's lock does not pin": [
        "begin; select pg_advisory_xact_lock(1)",
        B(TRY_LOCK),
        "commit",
        UNPINNED,
        B(TRY_LOCK),
    ],
}

TEMPORARY_OBJECTS = {
    "table": (TEMP_TABLE, "table mine", "drop table mine"),
    "table, in full": ("CREATE LOCAL TEMPORARY TABLE mine ()", "table mine", "discard temp"),
    "table in pg_temp": ("create table pg_temp.mine ()", "table mine", "discard all"),
    "table in quoted pg_temp": ('create table "pg_temp".mine ()', "table mine", "drop table mine"),
    "table from a query": ("create temp table mine as table t", "table mine", "drop table mine"),
    "table by SELECT INTO": ("select 1 into temp mine", "table mine", "drop table mine"),
    "table by EXPLAIN": (
        "explain (analyze, costs off, timing off, summary off, buffers off)"
        " create temp table mine as select 1 where false",
        "table mine",
        "drop table mine",
    ),
    "view": ("create or replace temp view mine as select 1", "table mine", "drop view mine"),
    "sequence": ("create temp sequence mine", "select nextval('mine')", "drop sequence mine"),
    "function": (
        "create function pg_temp.mine() returns int language sql as 'select 1'",
        "select pg_temp.mine()",
        "drop function pg_temp.mine",
    ),
    "type": ("create type pg_temp.mine as enum ('a')", "select 'a'::mine::text", "drop type mine"),
    "domain": ("create domain pg_temp.mine as int", "select 1::mine::int", "drop domain mine"),
    "operator": (
        "create operator pg_temp.### (function = int4pl, leftarg = int, rightarg = int)",
        "select 1 operator(pg_temp.###) 2",
        "drop operator pg_temp.### (int, int)",
    ),
}

TEMPORARIES = {
    **{
        f"a temporary {name}": [create, PINNED, use, use, drop, UNPINNED]
        for name, (create, use, drop) in TEMPORARY_OBJECTS.items()
    },
    "a temporary table is private": [
        TEMP_TABLE,
        PINNED,
        B(fails("42P01", "table mine")),
        B(TEMP_TABLE),
        B(PINNED),
        "insert into mine values (1)",
        B("table mine"),
        "table mine",
    ],
    "a temporary table hides a real one from its owner alone": [
        B(parse("table t", "s") + run("s") + SYNC),
        "create temp table t (other int)",
        PINNED,
        parse("table t", "s") + run("s") + SYNC,
        B(run("s") + SYNC),
        "drop table t",
        UNPINNED,
        B(run("s") + SYNC),
    ],
    "a temporary table by search_path": [
        "set search_path = pg_temp",
        PINNED,
        "create table mine ()",
        "table mine",
        "drop table mine; reset search_path",
        UNPINNED,
    ],
    "a temporary table by a bound, local search_path": [
        extended("select set_config('search_path', $1, true)", "pg_temp")
        + extended("create table mine ()")
        + SYNC,
        PINNED,
        "table mine",
    ],
    "ON COMMIT DROP does not pin": [
        f"begin; {TEMP_TABLE} on commit drop",
        "table mine",
        "commit",
        UNPINNED,
        fails("42P01", "table mine"),
    ],
    "ON COMMIT DELETE ROWS pins": [
        f"{TEMP_TABLE} on commit delete rows",
        PINNED,
        "insert into mine values (1)",
        "table mine",
    ],
    "a temporary table that is rolled back": [f"begin; {TEMP_TABLE}", "rollback", UNPINNED],
    "a drop that is rolled back": [
        TEMP_TABLE,
        PINNED,
        "begin; drop table mine",
        "rollback",
        "table mine",
    ],
    "a temporary view that goes with its table": [
        "create temp view mine as table t",
        PINNED,
        "drop table t cascade",
        UNPINNED,
    ],
}

CURSORS = {
    "a held cursor": [
        HELD,
        PINNED,
        "fetch 2 c",
        B(fails("34000", "fetch c")),
        "fetch 2 c",
        "close c",
        UNPINNED,
    ],
    "a held cursor from a transaction": [
        "begin; DECLARE c SCROLL CURSOR WITH /**/ HOLD FOR table t",
        "fetch c",
        "commit",
        PINNED,
        execute("c", 1) + SYNC,
        "fetch prior c",
        "close all",
        UNPINNED,
    ],
    "a held cursor that is rolled back": [f"begin; {HELD}", "rollback", UNPINNED],
    "a plain cursor does not pin": [
        "begin; declare c cursor without hold for table t",
        "fetch c",
        "commit",
        UNPINNED,
    ],
}

LISTENERS = {
    "an idle listener is told": ["listen news", PINNED, B("notify news, 'x'"), notified(1)],
    "two listeners and a bystander": [
        "listen news",
        PINNED,
        B('listen "News"; listen news'),
        B(PINNED),
        admin("notify news, 'both'; select pg_notify('News', 'one')"),
        notified(1),
        B(notified(2)),
    ],
    "a listener hears itself": [extended("listen news") + SYNC, PINNED, "notify news", notified(1)],
    "a listener in a transaction is told afterwards": [
        "listen news",
        PINNED,
        "begin",
        B("notify news"),
        "select 1",
        "commit",
        notified(1),
    ],
    "UNLISTEN of the last channel unpins": [
        "listen news; listen more",
        PINNED,
        "unlisten news",
        B("notify more"),
        notified(1),
        "unlisten *",
        UNPINNED,
        B("notify more"),
    ],
    "LISTEN that is rolled back": ["begin; listen news", "rollback", UNPINNED, B("notify news")],
    "NOTIFY does not pin": ["notify news", "select pg_notify('news', '')", UNPINNED],
    "many notifications": [
        "listen news",
        PINNED,
        B("select count(pg_notify('news', n || repeat('x', 900))) from generate_series(1, 100) n"),
        notified(100),
    ],
}

HIDDEN = {
    "a DO block that leaves nothing": ["do $$ begin raise notice 'hi'; end $$", UNPINNED],
    **{
        f"a DO block that {name}": [
            f"do $$ begin {body}; end $$",
            PINNED,
            B("select 1"),
            look,
            look,
        ]
        for name, body, look in [
            ("sets", "execute 'se' || 't lock_timeout = 3000'", "show lock_timeout"),
            ("sets a custom setting", "set app.tenant = 'a'", "show app.tenant"),
            ("calls set_config", "perform set_config('app.tenant', 'a', false)", "show app.tenant"),
            ("takes a role", "set role reader", "select current_user"),
            ("locks", "perform pg_advisory_lock(1)", "select pg_advisory_unlock(1)"),
            ("makes a table", TEMP_TABLE, "table mine"),
            ("prepares", "execute 'prepare s as select 1'", "execute s"),
            ("listens", "listen news", "notify news"),
        ]
    },
    "a DO block that deallocates another client's statement": [
        B(parse("select 1", "s") + run("s") + SYNC),
        "do $$ begin execute 'deallocate all'; end $$",
        PINNED,
        B(run("s") + SYNC),
    ],
    "a procedure that sets": [
        admin("create procedure sets_timeout() language sql as 'set lock_timeout = 3000'"),
        "call sets_timeout()",
        B("show lock_timeout"),
        "show lock_timeout",
    ],
    **{
        f"a procedure that sets a custom setting: {name}": [
            admin(f'create procedure "P {name}"(v text) {definition}'),
            f"""call public."P {name}"('a')""",
            UNPINNED,
            B("select coalesce(current_setting('app.a.b', true), '')"),
            "show app.a.b",
        ]
        for name, definition in {
            "SET": "language plpgsql as 'begin SET SESSION app.a.b = 1; end'",
            "set_config": by_version(
                "language sql as $$ select set_config('app.a.b', v, false) $$",
                v14="begin atomic select set_config('app.a.b', v, false); end",
            ),
            "EXECUTE": "language plpgsql as $$ begin execute 'set app.a.b to ' || v; end $$",
        }.items()
    },
    "a function that sets a reported setting, and others": [
        admin(
            "create function f() returns void language sql"
            " as 'set timezone = ''Asia/Tokyo''; set lock_timeout = 3000'"
        ),
        "select f()",
        B("show timezone; show lock_timeout"),
        "show timezone; show lock_timeout",
    ],
    "a query in a string": [
        "select query_to_xml('select set_config(''lock_timeout'', ''3s'', false)', true, true, '')",
        PINNED,
        B("show lock_timeout"),
        "show lock_timeout",
    ],
    "a custom setting with a computed name": [
        "select set_config('app.' || 'tenant', 'a', false)",
        PINNED,
        "show app.tenant",
    ],
    "custom settings named by rows": [
        "select set_config(n, 'a', false) from (values ('app.tenant'), ('app.user_id')) v (n)",
        PINNED,
        "show app.tenant; show app.user_id",
    ],
    "a setting by function call": [
        function_call(SET_CONFIG, ["lock_timeout", "3s", "f"]),
        PINNED,
        B("show lock_timeout"),
        "show lock_timeout",
    ],
    "a custom setting by function call": [
        function_call(SET_CONFIG, ["app.tenant", "a", "f"]),
        "show app.tenant",
    ],
    "setseed": [
        "select setseed(0.5)",
        PINNED,
        "select random()",
        B("select random() < 2"),
        "select random()",
    ],
    "SET seed": ["set seed = 0.5", PINNED, "select random()", "select random()"],
    "a seed does not reach the next client": [
        "create table draw (r float8)",
        "select setseed(0.5); insert into draw values (random()); select setseed(0.5)",
        PINNED,
        leave("terminate"),
        B("select r = random() from draw"),
    ],
    "lastval in a transaction": [
        "begin; select nextval('seq')",
        B("select nextval('seq')"),
        "select lastval(), currval('seq')",
        "commit",
    ],
    "lastval is never another client's": [
        "select nextval('seq')",
        B(fails("55000", "select lastval()")),
        B("select nextval('seq')"),
        may_fail("select lastval()"),
        B("select nextval('seq')"),
        may_fail("select currval('seq')"),
    ],
    "lastval is never an older one": [
        fails("55000", "select lastval()"),
        "select nextval('seq')",
        "select nextval('seq')",
        may_fail("select lastval()"),
    ],
    "lastval, first named late in a transaction": [
        B("select nextval('seq')"),
        "begin",
        "select 1",
        fails("55000", "select lastval()"),
        "rollback",
    ],
    "lastval by a prepared statement": [
        parse("select currval('seq')", "s") + SYNC,
        B("select nextval('seq')"),
        fails("55000", run("s") + SYNC),
    ],
    "the last of several pins unpins": [
        f"{TEMP_TABLE}; listen news; prepare s as select 1; select pg_advisory_lock(1); {HELD}",
        PINNED,
        "set lock_timeout = '3s'",
        "drop table mine",
        "unlisten news",
        "execute s; deallocate s",
        "select pg_advisory_unlock(1)",
        "fetch c; close c",
        UNPINNED,
        "show lock_timeout",
    ],
    "a pin and its release in one write": [
        query("select pg_advisory_lock(1)")
        + query("select 1")
        + query("select pg_advisory_unlock(1)"),
        UNPINNED,
    ],
    "words in strings and names do not pin": [
        "select 'listen x; prepare s as table t', $$create temp table x()$$ as temp, 1 as \"load\"",
        "update t set v = 'with hold' /* pg_advisory_lock(1) */",
        UNPINNED,
    ],
}

EVERYTHING = (
    f"set app.tenant = 'a'; set timezone = 'Asia/Tokyo'; {TEMP_TABLE}; listen news;"
    f" prepare s as select 1; select pg_advisory_lock(1); {HELD}; set role reader"
)
INSERT = "insert into log values (1)"

LAST_STATES = {
    "with every kind of state": [EVERYTHING],
    "in a transaction": [f"begin; {INSERT}; {EVERYTHING}"],
    "in a failed transaction": [EVERYTHING, PINNED, fails("22012", "begin; select 1/0")],
    "before Sync": [until("C", extended(INSERT) + FLUSH)],
    "before Sync, with a lock": [until("C", extended("select pg_advisory_lock(1)") + FLUSH)],
    "before Sync, after an error": [fails("42601", until("E", parse("selec") + FLUSH))],
    "with a suspended portal": [until("s", parse("table t") + bind() + execute("", 1) + FLUSH)],
    "in copy": [until("G", "copy log from stdin"), unread(copy_data("1\n"))],
    "in extended copy": [
        until("G", extended("copy log from stdin") + SYNC),
        unread(copy_data("1\n")),
    ],
    "in a result": [until("D", "select repeat('x', 999) from generate_series(1, 5000)")],
    "in a query": [
        unread("select pg_advisory_lock(1), pg_sleep(0.5)"),
        # The lock outlasts the sleep, which a look could miss.
        admin(
            "do $$ begin while not exists (select from pg_locks where locktype = 'advisory')"
            " loop perform pg_sleep(0.005); end loop; end $$"
        ),
    ],
    "with answers unread": [
        unread(query("set timezone = 'Asia/Tokyo'") + query("select 'stale'") * 50)
    ],
}
HALF_SENT = {
    "in a header": ["begin", unread(query(INSERT)[:3])],
    "in a message": [unread(query(f"{INSERT} -- {'x' * 100_000}")[:-1])],
}

LEAVING = {
    f"leaving {state}: {how}": [
        *steps,
        leave(how),
        B("select pg_advisory_xact_lock(1), current_user; show timezone; table log"),
    ]
    for states, ways in [(LAST_STATES, ("terminate", "reset")), (HALF_SENT, ("close",))]
    for state, steps in states.items()
    for how in ways
    # PostgreSQL 13 answers a Terminate amid COPY with an error, and goes on.
    if not (how == "terminate" and state.endswith("copy")) or pg_version() >= 14
}

SUPERUSER_CASES = {
    "a backup": [
        f"select from {BACKUP_START}",
        PINNED,
        B(fails("55000", f"select from {BACKUP_STOP}")),
        f"select from {BACKUP_STOP}",
    ],
    "a temporary replication slot": [
        "select from pg_create_physical_replication_slot('s' || pg_backend_pid(), false, true)",
        PINNED,
        "select count(*) from pg_replication_slots where active_pid = pg_backend_pid()",
        B("select count(*) from pg_replication_slots where active_pid = pg_backend_pid()"),
    ],
    "pg_trgm's set_limit": [
        "create extension pg_trgm",
        "select set_limit(0.5)",
        B("select show_limit()"),
        "select show_limit()",
    ],
    "LOAD": [
        "load 'auto_explain'",
        PINNED,
        "show auto_explain.log_analyze",
        leave("terminate"),
        B(fails("42704", "show auto_explain.log_analyze")),
    ],
    "LOAD outlives DISCARD ALL": [
        "load 'auto_explain'",
        PINNED,
        "discard all",
        "show auto_explain.log_analyze",
        B(fails("42704", "show auto_explain.log_analyze")),
    ],
}

CASES = LOCKS | TEMPORARIES | CURSORS | LISTENERS | HIDDEN | LEAVING
