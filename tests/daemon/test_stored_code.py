"""What stored code does to a session follows its client or pins it, and never reaches another.

A pool has one backend here, so whoever is served next is served by the backend that ran the code.
"""

import itertools
from typing import NamedTuple

import pytest
import wire
from observe import on_each_worker, wait_until_read
from operator_tools import ADMIN, console, table
from roads import ROADS, UNNAMED_ROADS, common_schema, function, road, trigger, with_own_names
from servers import Database, Drover
from traffic import ONE_AT_A_TIME
from versions import cases_since
from wire import SYNC

from harness import wait_for

ONE_BACKEND = ADMIN | {"pool_mode": "transaction", "pool_size": 1, "num_workers": 1}


class Effect(NamedTuple):
    code: str  # in PL/pgSQL
    look: str  # true in a session where the code has run, and false in any other
    may_pin: bool = False


TENANT = Effect(
    "perform set_config('app.tenant', 'a', false)",
    "select current_setting('app.tenant', true) is not distinct from 'a'",
)
TIMEOUT = Effect("set lock_timeout = '7s'", "select current_setting('lock_timeout') = '7s'")
LOCK = Effect(
    "perform pg_advisory_lock_shared(1)",
    "select count(*) > 0 from pg_locks where locktype = 'advisory' and pid = pg_backend_pid()",
    may_pin=True,
)
TEMPORARY = Effect(
    "create temp table if not exists mine ()",
    "select to_regclass('mine') is not null",
    may_pin=True,
)
CHANNEL = Effect("listen news", "select count(*) > 0 from pg_listening_channels()", may_pin=True)
EFFECTS = {
    "tenant": TENANT,
    "timeout": TIMEOUT,
    "lock": LOCK,
    "temporary": TEMPORARY,
    "channel": CHANNEL,
}


@pytest.fixture(scope="module")
def postgres():
    """This module's own, since it fills it with databases."""
    with Database({"autovacuum": False, "jit": False}) as database:
        yield database


@pytest.fixture(scope="module")
def databases(postgres):
    """databases(code, roads) names a database with those roads to that code. It is made once."""
    made, numbers = {}, itertools.count()

    def provide(code, roads):
        schema = ";".join([common_schema(code), *(each.schema for each in roads)])
        if schema not in made:
            name = f"stored{next(numbers)}"
            postgres.sql(f"create database {name} owner app")
            postgres.ask(f"set role app; {schema}", name)
            made[schema] = name
        return made[schema]

    return provide


@pytest.fixture(scope="module")
def shared_pooler(postgres):
    server = Drover(postgres, ONE_BACKEND)
    yield server
    server.finish()


@pytest.fixture
def pooler(request, shared_pooler, postgres):
    failures = request.session.testsfailed
    yield shared_pooler
    shared_pooler.close_clients()
    shared_pooler.check_log()
    if request.session.testsfailed > failures:
        # What has leaked must not fail the next test.
        postgres.end_backends(postgres.backends())


def wait_for_suspect(server, user, database, name="act"):
    """Before the catalog is read every statement is suspect, and any road would pass."""
    with console(server) as admin:

        def find():
            user.rows("select 1")
            rows = table(admin, "show suspects")
            return [row for row in rows if (row["database"], row["name"]) == (database, name)]

        return wait_for(find, f"{name} to be suspect")[0]


def connect(server, database, **options):
    new = server.connect(database=database, **options)
    wait_for_suspect(server, new, database)
    return new


def expect_private(effect, caller, stranger):
    """The caller has just had the effect. It ends the caller's session."""
    stranger.send(wire.query(effect.look))
    if effect.may_pin:
        wait_until_read(stranger)
    else:
        assert stranger.has_input(within=20), "the caller is pinned"
    assert caller.value(effect.look) == "t", "the caller has lost it"
    caller.terminate()
    assert stranger.read_until().check().rows == [("f",)], "another client has it"


def travel(server, database, statements, effect):
    caller, stranger = connect(server, database), server.connect(database=database)
    for sql in statements:
        caller.rows(sql)
    expect_private(effect, caller, stranger)


# Roads


@pytest.mark.parametrize("name", ROADS)
@pytest.mark.parametrize("effect", EFFECTS)
def test_road(pooler, databases, effect, name):
    database = databases(EFFECTS[effect].code, ROADS.values())
    travel(pooler, database, ROADS[name].statements, EFFECTS[effect])


@pytest.mark.parametrize("name", ROADS)
def test_road_of_a_prepared_statement(pooler, databases, name):
    database = databases(TENANT.code, ROADS.values())
    caller, stranger = connect(pooler, database), pooler.connect(database=database)
    statements = {f"s{number}": sql for number, sql in enumerate(ROADS[name].statements)}
    for statement, sql in statements.items():
        caller.exchange(wire.parse(sql, statement) + SYNC).check()
    stranger.rows("select 1")
    for statement in statements:
        caller.exchange(wire.run(statement) + SYNC).check()
    expect_private(TENANT, caller, stranger)


@pytest.mark.parametrize("effect", ["tenant", "lock"])
@pytest.mark.parametrize("name", UNNAMED_ROADS)
def test_road_without_a_name(pooler, databases, name, effect):
    database = databases(EFFECTS[effect].code, [UNNAMED_ROADS[name]])
    travel(pooler, database, UNNAMED_ROADS[name].statements, EFFECTS[effect])


@pytest.mark.parametrize("effect", EFFECTS)
def test_fast_path_call(pooler, databases, effect):
    database = databases(EFFECTS[effect].code, ROADS.values())
    caller, stranger = connect(pooler, database), pooler.connect(database=database)
    oid = int(caller.value("select oid from pg_proc where proname = 'r_nested_calls_c'"))
    caller.exchange(wire.function_call(oid)).check()
    expect_private(EFFECTS[effect], caller, stranger)


def test_copy_into_a_table_with_a_trigger(pooler, databases):
    database = databases(TENANT.code, ROADS.values())
    caller, stranger = connect(pooler, database), pooler.connect(database=database)
    caller.exchange(wire.query("copy r_trigger from stdin"), "G")
    caller.exchange(wire.copy_data("1\n") + wire.COPY_DONE).check()
    expect_private(TENANT, caller, stranger)


def test_a_name_in_another_client_encoding(pooler, databases):
    database = databases(TENANT.code, ROADS.values())
    caller = connect(pooler, database, startup={"client_encoding": "LATIN1"})
    caller.rows("select données()".encode("latin-1"))
    expect_private(TENANT, caller, pooler.connect(database=database))


def test_a_lock_outlives_the_failure_of_its_statement(pooler, databases):
    database = databases(LOCK.code, ROADS.values())
    caller = connect(pooler, database)
    assert caller.query("select 1 / (act() - 1)").sqlstates == ["22012"]
    expect_private(LOCK, caller, pooler.connect(database=database))


@pytest.mark.parametrize("effect", EFFECTS)
def test_the_very_first_statement(drover, databases, effect):
    database = databases(EFFECTS[effect].code, ROADS.values())
    server = drover(**ONE_BACKEND)
    caller = server.connect(database=database)
    caller.rows("insert into r_trigger values (1)")
    expect_private(
        EFFECTS[effect]._replace(may_pin=True), caller, server.connect(database=database)
    )


# Sequences

TICKETS = road("create sequence tickets")


@pytest.mark.parametrize("name", ["call", "view", "trigger", "column default"])
@pytest.mark.parametrize("read", ["currval('tickets')", "lastval()"])
def test_stored_code_never_reads_the_number_of_another_client(drover, databases, read, name):
    """Each case has its own droverd, since a pool takes more care after its first such read."""
    database = databases(f"raise notice '%', {read}", [TICKETS, *ROADS.values()])
    server = drover(**ONE_BACKEND)
    caller, stranger = connect(server, database), server.connect(database=database)
    (sql,) = ROADS[name].statements
    stranger.rows("select nextval('tickets')")
    assert caller.query(sql).sqlstates == ["55000"]
    own = caller.value("begin; select nextval('tickets')")
    assert [notice.fields["M"] for notice in caller.query(sql).check().of("N")] == [own]


# What the code itself does


def running(code):
    return road(function("@()", f"{code}; return 1"), "select @()")


UNNAMED_TENANT = TENANT._replace(may_pin=True)
SET_TENANT = "set_config('app.tenant', 'a', false)"
ALIAS = (
    "reset role; create function @({}) returns {} language internal stable as '{}'; set role app"
)
SOURCES = {
    "set": (running("set app.tenant = 'a'"), TENANT),
    "set session": (running("SET SESSION \"app\".Tenant TO 'a'"), TENANT),
    "set in a branch": (running("if true then set app.tenant = 'a'; end if"), TENANT),
    "set in a handler": (
        running("perform 1 / 0; exception when others then set app.tenant = 'a'"),
        TENANT,
    ),
    "set in sql": (
        road("create function @() returns void language sql as 'set app.tenant = a'", "select @()"),
        TENANT,
    ),
    "set under a set clause": (
        road(function("@()", f"{TENANT.code}; return 1", "int set work_mem = '9MB'"), "select @()"),
        TENANT,
    ),
    "computed is_local": (running("perform set_config('app.tenant', 'a', random() > 2)"), TENANT),
    "view that sets": (road(f"create view @ as select {SET_TENANT}", "table @"), TENANT),
    "view that locks": (
        road("create view @ as select pg_try_advisory_lock_shared(1)", "table @"),
        LOCK,
    ),
    "default that sets": (
        road(f"create table @ (t text default {SET_TENANT})", "insert into @ default values"),
        TENANT,
    ),
    "check that sets": (
        road(f"create table @ (t text check ({SET_TENANT} = t))", "insert into @ values ('a')"),
        TENANT,
    ),
    **cases_since(
        14,
        {
            "begin atomic that sets": (
                road(
                    f"create function @() returns text begin atomic select {SET_TENANT}; end",
                    "select @()",
                ),
                TENANT,
            )
        },
    ),
    "update of pg_settings": (
        running("update pg_settings set setting = '7s' where name = 'lock_timeout'"),
        TIMEOUT,
    ),
    "aggregate of set_config": (
        road(
            "create aggregate @(text, bool)"
            " (sfunc = set_config, stype = text, initcond = 'app.tenant')",
            "select @('a', false)",
        ),
        UNNAMED_TENANT,
    ),
    "another name for set_config": (
        road(
            ALIAS.format("text, text, bool", "text", "set_config_by_name"),
            "select @('app.tenant', 'a', false)",
        ),
        UNNAMED_TENANT,
    ),
    "another name for a lock": (
        road(ALIAS.format("bigint", "bool", "pg_try_advisory_lock_shared_int8"), "select @(1)"),
        LOCK,
    ),
    "operator of a built-in lock": (
        road(
            "create operator ~!~ (rightarg = bigint, function = pg_advisory_lock_shared)",
            "select ~!~ 1::bigint",
        ),
        LOCK,
    ),
    "cast by a built-in lock": (
        road(
            "reset role; create cast (bigint as bool)"
            " with function pg_try_advisory_lock_shared(bigint); set role app",
            "select 1::bigint::bool",
        ),
        LOCK,
    ),
    "update of a view of pg_settings": (
        road(
            "create view @ as select name, setting from pg_settings",
            "update @ set setting = '7s' where name = 'lock_timeout'",
        ),
        TIMEOUT,
    ),
    **cases_since(
        14,
        {
            "begin atomic that updates pg_settings": (
                road(
                    "create function @() returns int begin atomic update pg_settings"
                    " set setting = '7s' where name = 'lock_timeout'; select 1; end",
                    "select @()",
                ),
                TIMEOUT,
            )
        },
    ),
    "computed name": (
        running("perform set_config('app.' || 'tenant', 'a', false)"),
        UNNAMED_TENANT,
    ),
    "name as an argument": (
        road(
            function("@(name text)", "return set_config(name, 'a', false)", "text"),
            "select @('app.tenant')",
        ),
        UNNAMED_TENANT,
    ),
    "dynamic set": (running("execute format('set %s.tenant = %L', 'app', 'a')"), UNNAMED_TENANT),
    "dynamic call": (running("execute 'select a' || 'ct()'"), UNNAMED_TENANT),
    "dynamic loop": (
        running("declare n int; begin for n in execute 'select a' || 'ct()' loop end loop; end"),
        UNNAMED_TENANT,
    ),
    "dynamic argument": (
        road(function("@(q text)", "execute q; return 1"), "select @('set app.tenant = a')"),
        UNNAMED_TENANT,
    ),
    "query_to_xml": (
        running("perform query_to_xml('select a' || 'ct()', true, true, '')"),
        UNNAMED_TENANT,
    ),
    "dynamic lock": (running("execute 'select pg_advisory' || '_lock_shared(1)'"), LOCK),
    "dynamic listen": (running("execute format('listen %I', 'news')"), CHANNEL),
    "table in pg_temp": (running("create table pg_temp.mine ()"), TEMPORARY),
    "prepare": (
        running("execute 'prepare mine as select 1'"),
        Effect("", "select count(*) > 0 from pg_prepared_statements where name = 'mine'", True),
    ),
    "held cursor": (
        running("execute 'declare mine cursor with hold for select 1'"),
        Effect("", "select count(*) > 0 from pg_cursors where name = 'mine'", True),
    ),
}
SOURCES = {name: (with_own_names(name, each), effect) for name, (each, effect) in SOURCES.items()}


@pytest.mark.parametrize("name", SOURCES)
def test_source(pooler, databases, name):
    database = databases(TENANT.code, [each for each, _ in SOURCES.values()])
    source, effect = SOURCES[name]
    travel(pooler, database, source.statements, effect)


HARMLESS = {
    "arithmetic": running("perform 1 + 1"),
    "update": road(
        "create table @_t (n int);" + function("@()", "update @_t set n = 1; return 1"),
        "select @()",
    ),
    "words in text": running("raise debug 'listen x; select act()' /* set a.b = 1 */"),
    "local set_config": running("perform set_config('app.tenant', 'a', true)"),
    "set local": running("set local app.tenant = 'a'"),
    "set clause": road(function("@()", "return 1", "int set work_mem = '9MB'"), "select @()"),
    "transaction lock": running("perform pg_advisory_xact_lock(1)"),
    "plain procedure": road("create procedure @() language sql as 'select 1'", "call @()"),
    "plain view": road("create view @ as select current_setting('app.tenant', true)", "table @"),
}
HARMLESS = {name: with_own_names(name, each) for name, each in HARMLESS.items()}


@pytest.mark.parametrize("name", HARMLESS)
def test_harmless_code_is_not_suspect_and_pins_nobody(pooler, databases, name):
    database = databases(TENANT.code, HARMLESS.values())
    for each in [connect(pooler, database) for _ in range(3)]:
        assert each.value(TENANT.look) == "f"
        each.rows(*HARMLESS[name].statements)
    suspects = table(console(pooler), "show suspects")
    assert {row["name"] for row in suspects if row["database"] == database} >= {"act"}
    assert not [row for row in suspects if row["database"] == database and row["name"][:2] == "r_"]


def test_clients_that_share_a_backend_keep_their_own_values(pooler, databases):
    enter = road(function("enter(who text)", "return set_config('app.tenant', who, false)", "text"))
    database = databases(TENANT.code, [enter])
    clients = [connect(pooler, database) for _ in range(9)]
    for number, each in enumerate(clients):
        each.rows(f"select enter('{number}')")
    assert [each.value("show app.tenant") for each in clients] == list("012345678")


def test_the_console_shows_why_a_name_is_suspect(pooler, databases):
    database = databases(TENANT.code, ROADS.values())
    user = connect(pooler, database)
    act, view, written = (
        wait_for_suspect(pooler, user, database, name) for name in ("act", "r_view", "r_trigger")
    )
    assert list(act) == ["database", "name", "use", "effects", "settings", "reason"]
    assert [row["use"] for row in (act, view, written)] == ["any", "any", "write"]
    assert {(row["effects"], row["settings"]) for row in (act, view, written)} == {
        (act["effects"], "app.tenant")
    }
    assert act["effects"]
    assert act["reason"]
    assert "act" in view["reason"]
    assert "fire" in written["reason"]


# Code that changes

STUB = function("@()", "return 1")
REPLACE = "create or replace function @() returns int language sql as 'select act()'"
TABLE, INSERT = "create table @ (n int, m int)", "insert into @ values (1)"
# What there is at first, the DDL, and a statement that reaches act() only after that.
CHANGES = {
    "function": road(STUB, REPLACE, "select @()"),
    "inner function": road(STUB + function("@_o()", "return @()"), REPLACE, "select @_o()"),
    "renaming": road(
        STUB + function("@_n()", "return act()"),
        "alter function @ rename to @_old; alter function @_n rename to @",
        "select @()",
    ),
    "view": road(
        "create view @ as select 1 n", "create or replace view @ as select act() n", "table @"
    ),
    "trigger": road(TABLE, trigger("@"), INSERT),
    "default": road(TABLE, "alter table @ alter m set default act()", INSERT),
    "constraint": road(TABLE, "alter table @ add check (act() = 1) not valid", INSERT),
    "rule": road(TABLE, "create rule r as on insert to @ do also select act()", INSERT),
    "policy": road(
        f"{TABLE}; alter table @ enable row level security, force row level security;"
        "create policy p on @ using (true)",
        "alter policy p on @ using (act() = 1)",
        INSERT,
    ),
    "child": road(
        f"{TABLE}; create table @_c (like @); insert into @_c values (1);"
        + trigger("@_c", "after update"),
        "alter table @_c inherit @",
        "update @ set n = 2",
    ),
    "do": road(STUB, f"do $$ begin {REPLACE}; end $$", "select @()"),
    "migration": road(
        STUB + function("@_m()", f"{REPLACE}; return 1"), "select @_m()", "select @()"
    ),
}


@pytest.fixture
def changing(request, databases, postgres):
    """changing(road) sets it up under this test's own names. Returns the database and the road."""

    def set_up(template):
        database = databases(TENANT.code, [])
        number = postgres.value("select txid_current()")
        own = with_own_names(number, template)
        postgres.ask(f"set role app; {own.schema}", database)
        return database, own.statements

    return set_up


def prepare_and_run(client, sql):
    client.exchange(wire.parse(sql, "s") + wire.run("s") + SYNC).check()
    assert client.value(TENANT.look) == "f"


def run_again(client):
    client.exchange(wire.run("s") + SYNC).check()


@pytest.mark.parametrize("name", CHANGES)
def test_ddl_through_droverd_counts_at_once_in_every_worker(drover, changing, name):
    database, (ddl, sql) = changing(CHANGES[name])
    server = drover(**ONE_BACKEND | {"num_workers": 2})
    caller, migrator = on_each_worker(server, 2, database=database)
    wait_for_suspect(server, caller, database)
    prepare_and_run(caller, sql)
    migrator.rows(ddl)
    run_again(caller)
    expect_private(UNNAMED_TENANT, caller, migrator)


@pytest.mark.parametrize(
    "statements",
    [
        [f"{REPLACE}; select @()"],
        ["begin", REPLACE, "select @()", "commit"],
        ["begin", REPLACE, "select @()", "drop function @", "commit"],
    ],
    ids=["one query", "one transaction", "dropped again"],
)
def test_ddl_counts_in_its_own_transaction(drover, changing, statements):
    database, statements = changing(road(STUB, *statements))
    travel(drover(**ONE_BACKEND), database, statements, UNNAMED_TENANT)


def test_nobody_stays_pinned_for_calling_a_function_that_was_just_replaced(drover, changing):
    database, (ddl, sql) = changing(CHANGES["function"])
    server = drover(**ONE_BACKEND)
    travel(server, database, [sql, ddl, sql], TENANT)


@pytest.mark.parametrize("name", list(CHANGES)[:-2])
def test_ddl_from_elsewhere_is_noticed(pooler, postgres, changing, name):
    """A marker tells when the first state has been read. The change must then show by itself."""
    template = CHANGES[name]
    schema = f"{template.schema};" + function("@_marker()", "return act()")
    database, (ddl, sql, own) = changing(road(schema, *template.statements, "@"))
    caller, stranger = pooler.connect(database=database), pooler.connect(database=database)
    caller.rows(f"comment on function {own}_marker is 'DDL through droverd is read at once'")
    wait_for_suspect(pooler, caller, database, f"{own}_marker")
    prepare_and_run(caller, sql)
    postgres.ask(f"set role app; {ddl}", database)
    wait_for_suspect(pooler, caller, database, own)
    run_again(caller)
    expect_private(TENANT, caller, stranger)


def test_what_ran_before_such_ddl_was_noticed_is_cleaned_away(drover, postgres, changing):
    database, (ddl, sql, own) = changing(road(STUB, REPLACE, "select @()", "@"))
    server = drover(**ONE_BACKEND)
    caller, stranger = connect(server, database), server.connect(database=database)
    postgres.ask(f"set role app; {ddl}", database)
    caller.rows(sql)
    wait_for_suspect(server, stranger, database, own)
    assert stranger.value(TENANT.look) == "f"


def test_a_new_function_from_elsewhere_counts_at_once(drover, postgres, changing):
    database, (ddl, sql) = changing(road("", REPLACE, "select @()"))
    server = drover(**ONE_BACKEND)
    caller = connect(server, database)
    postgres.ask(f"set role app; {ddl}", database)
    caller.rows(sql)
    expect_private(UNNAMED_TENANT, caller, server.connect(database=database))


@pytest.mark.parametrize("sql", ["select sly(1)", "table sly_view"])
def test_suspect_functions_reaches_statements_that_are_prepared_already(drover, databases, sql):
    sly = road(
        "reset role; create function sly(real) returns real language c stable"
        " as 'pg_trgm', 'set_limit';"
        "create view sly_view as select sly(1); grant select on sly_view to app"
    )
    database = databases(TENANT.code, [sly])
    server = drover(**ONE_BACKEND)
    caller = connect(server, database)
    caller.exchange(wire.parse(sql, "s") + SYNC).check()
    server.reload(suspect_functions="sly")
    wait_for_suspect(server, caller, database, "sly_view")
    run_again(caller)
    look = "select current_setting('pg_trgm.similarity_threshold', true) is not distinct from '1'"
    expect_private(Effect("perform sly(1)", look), caller, server.connect(database=database))


# State that cannot be cleaned


@pytest.mark.parametrize("sql", ["select act()", "insert into r_trigger values (1)"])
def test_a_backend_is_closed_after_stored_code_has_opened_a_dblink(
    drover, mode, postgres, databases, sql
):
    target = f"host={postgres.path} port={postgres.port} user=postgres dbname=postgres"
    dblink = road(
        "reset role; create extension dblink;"
        "alter function act owner to postgres; alter function act security definer"
    )
    database = databases(f"perform dblink_connect('mine', '{target}')", [ROADS["trigger"], dblink])
    server = drover(**ONE_AT_A_TIME)
    caller = server.connect(database=database)
    backend = caller.backend_pid()
    caller.rows(sql)
    assert caller.value("select dblink_get_connections()") == "{mine}"
    caller.terminate()
    wait_for(lambda: backend not in postgres.backends(), "the backend to close")
    assert server.value("select dblink_get_connections()", database=database) is None


SEEDING = "create function gone() returns void language sql as 'select setseed(0.5)'"


@pytest.mark.parametrize(
    ("before", "statements"),
    [
        ("", [f"{SEEDING}; select gone(); drop function gone"]),
        ("", ["begin", SEEDING, "select gone()", "rollback"]),
        ("", ["begin", SEEDING, "select gone()", "drop function gone", "commit"]),
        ("", [f"{SEEDING}; select gone(); discard temp".replace("gone", "pg_temp.gone")]),
        (SEEDING, ["select gone(); drop function gone"]),
    ],
)
def test_code_that_is_gone_again_leaves_nothing_to_others(
    drover, mode, postgres, databases, before, statements
):
    database = databases(TENANT.code, [])
    postgres.ask(f"set role app; {before}", database)
    seeded = postgres.value("select random() from setseed(0.5)")
    server = drover(**ONE_AT_A_TIME)
    caller = server.connect(database=database)
    for sql in statements:
        caller.rows(sql)
    caller.terminate()
    assert server.value("select random()", database=database) != seeded


HIDDEN = "execute concat('set app.', 'tenant = a')"
MAKE = function("gone()", HIDDEN, "void")
DISARM = function("gone()", "null", "void").replace("create", "create or replace")
WRAP = function("gone()", "perform act()", "void")
FIRE = "create trigger gone before insert on r_gone execute function fire()"


@pytest.mark.parametrize(
    "statements",
    [
        [f"{MAKE} select gone(); drop function gone"],
        ["begin", MAKE, "select gone()", "drop function gone", "commit"],
        ["begin", MAKE, "select gone()", DISARM, "commit"],
        ["begin", WRAP, "select gone()", "drop function gone", "commit"],
        ["begin", FIRE, "insert into r_gone values (1)", "drop trigger gone on r_gone", "commit"],
    ],
    ids=["one text", "dropped", "replaced", "wrapper", "trigger"],
)
def test_what_code_that_is_gone_has_left_stays_with_its_client(drover, databases, statements):
    database = databases(HIDDEN, [road("create table r_gone (i int)")])
    caller = drover(**ONE_BACKEND).connect(database=database)
    caller.rows("select 1 from r_gone")  # so that the catalog has been read
    for sql in statements:
        caller.rows(sql)
    assert caller.value(TENANT.look) == "t"
    caller.rows("drop function if exists gone")


@pytest.mark.parametrize(
    "statements",
    [
        ["begin", "select 1", function("kept()", HIDDEN, "void"), "commit"],
        ["begin", "drop function if exists absent", "select 1", "commit"],
    ],
    ids=["defined", "dropped"],
)
def test_a_migration_that_runs_no_such_code_pins_nobody(drover, databases, statements):
    server, database = drover(**ONE_BACKEND), databases("null", [road("create table log ()")])
    caller = server.connect(database=database)
    for sql in statements:
        caller.rows(sql)
    assert server.value("select 1", database=database) == "1"


def test_a_harmless_function_that_is_dropped_again_costs_no_backend(drover, databases):
    """Sequelize makes one to catch an INSERT's error."""
    caller = drover(**ONE_BACKEND).connect(database=databases(TENANT.code, []))
    backend = caller.backend_pid()
    caller.rows(function("pg_temp.f()", "return 1") + "select pg_temp.f(); drop function pg_temp.f")
    assert caller.backend_pid() == backend
