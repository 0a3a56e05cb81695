"""A reset in the middle of a statement goes back to the startup setting, as on a real login."""

import itertools

import pytest
import wire
from observe import process_of
from servers import Database
from versions import since
from wire import SYNC

from harness import wait_for

STARTUP = {"search_path": "tenant", "app.tenant": "a", "role": "app", "TimeZone": "Asia/Tokyo"}
SEEN = "concat_ws(' ', {})".format(
    ", ".join(f"current_setting('{name}', true)" for name in STARTUP)
)
RIGHT = "tenant a app Asia/Tokyo"
NOTE = f"insert into public.seen select {SEEN}"
REFUSED = ["0A000"]
SERIALIZABLE = "set transaction isolation level serializable"
SET_CONFIG = 2078  # its OID

RESETS = [
    "reset search_path",
    "set app.tenant to default",
    "set local time zone default",
    "reset all",
    "reset role",
    "reset session authorization",
    "execute 'set local time zone ' || 'default'",
    "execute format('set time zone %I', 'local')",
    "perform set_config('search_path', null, true)",
    "execute 'reset search_path'",
    "execute format('reset %I', 'timezone')",
    "execute format('set search_path to %s', 'default')",
    "execute reverse(' teser') || 'ALL'",
    "perform set_config('app.tenant', nullif(1, 1)::text, false)",
]

_numbers = itertools.count()


@pytest.fixture(scope="module")
def shared_postgres():
    """A server of their own, since any code that other tests have left there would count."""
    with Database({"autovacuum": False, "jit": False}) as database:
        yield database


@pytest.fixture
def code(postgres):
    """Makes a procedure of a new name that runs some PL/pgSQL, and then notes its settings."""
    postgres.ask("set role app; create schema code; create table public.seen (t text)")

    def make(source):
        name = f"code.p{next(_numbers)}"
        postgres.ask(f"create procedure {name}() language plpgsql as {body(source)}")
        return f"call {name}()"

    yield make
    postgres.close_clients()
    postgres.ask("drop schema code cascade; drop table public.seen")


@pytest.fixture
def server(code, drover, mode):
    return drover(num_init_children=2, num_workers=1, pool_size=2)


@pytest.fixture
def divided(server):
    """Its clients have had so many different settings that it takes no precaution any more."""
    for number in range(6):
        startup = {"lock_timeout": str(1000 + number)}
        server.value("select pg_try_advisory_lock(1)", "postgres", startup=startup)
    return server


def body(source):
    return f"$$ begin {source}; {NOTE}; end $$"


def seen(postgres):
    return [text for (text,) in postgres.ask("delete from public.seen returning t")]


def simple(*statements):
    return [wire.query(sql) for sql in statements]


def extended(*statements):
    return [wire.extended(sql) + SYNC for sql in statements]


def one_group(*statements):
    return [b"".join(map(wire.extended, statements)) + SYNC]


def run(server, requests, startup=None):
    client = server.connect("postgres", startup=startup or STARTUP)
    replies = [client.exchange(request) for request in requests]
    client.terminate()
    return [(reply.tags, reply.sqlstates, reply.rows) for reply in replies]


WAYS = [
    simple,
    lambda sql: extended("set search_path = other", "set app.more = b", sql, "show app.more"),
    lambda sql: simple(
        "begin isolation level serializable", sql, "show transaction_isolation", "end"
    ),
    lambda sql: one_group("begin", sql, "commit"),
]


def test_a_block_resets_to_the_startup_settings(server, postgres):
    for number, reset in enumerate(RESETS):
        requests = WAYS[number % len(WAYS)](f"do {body(reset)}")
        assert run(server, requests) == run(postgres, requests), reset
        through, direct = seen(postgres)
        assert through == direct, reset


@pytest.mark.parametrize("way", range(len(WAYS)))
def test_a_new_procedure_resets_to_the_startup_settings(server, postgres, code, way):
    for reset in RESETS[way :: len(WAYS)]:
        call = code(reset)
        assert run(server, WAYS[way](call)) == run(postgres, WAYS[way](call)), reset
        through, direct = seen(postgres)
        assert through == direct, reset
        postgres.ask(call.replace("call", "drop procedure"))


def test_known_code_resets_rightly_late_in_a_transaction_and_pins_nobody(server, postgres, code):
    call = code("reset all; reset role")
    run(server, simple("select from public.seen"))
    late = extended("begin", "create temp table mine () on commit drop", call, "commit")
    for target in (server, server, postgres):
        assert run(target, late) == run(postgres, late)
    assert set(seen(postgres)) == {RIGHT}
    assert server.value("show search_path", "postgres") == '"$user", public'


def test_clients_with_the_same_defaults_share_backends_within_the_limit(drover, postgres, code):
    call = code("reset search_path")
    server = drover(pool_mode="transaction", pool_size=2)
    paths = ["one", "one", "two", None] * 2
    clients = [
        server.connect("postgres", startup=STARTUP | {"search_path": path, "work_mem": f"{n}MB"})
        if path
        else server.connect("postgres")
        for n, path in enumerate(paths, 1)
    ]
    for client in clients * 3:
        client.send(wire.query(f"set app.tenant = 'z'; {call}; show search_path"))
    for client, path in zip(clients * 3, paths * 3, strict=True):
        assert client.read_until().check().rows == [(path or '"$user", public',)]
    assert sorted(text.split()[0] for text in seen(postgres)) == sorted(
        path or '"$user",' for path in paths * 3
    )
    pids = {client.backend_pid() for client in clients[:2] * 5}
    assert len(pids) <= 2


def test_settings_that_no_code_resets_need_no_backend_of_their_own(drover, mode, code):
    code("reset work_mem")
    server = drover(num_init_children=1, num_workers=1, pool_size=1)
    look = "select pg_backend_pid()"
    startups = [{"TimeZone": "UTC", "lock_timeout": "5s"}, {"search_path": "tenant"}, {}]
    assert len({server.value(look, startup=startup) for startup in startups}) == 1


OTHER_ROADS = [
    simple(f"select '{'x' * 100_000}' is null; reset all; {NOTE}"),
    simple(f"create rule r as on update to public.seen do (select; select); reset all; {NOTE};"
           " drop rule r on public.seen"),
    simple(f"select set_config('search_path', null, false), {SEEN} where random() < 2", NOTE),
    [wire.extended("select set_config('app.tenant', $1, true)", None) + one_group(NOTE)[0]],
    simple(f"create procedure code.own() language plpgsql as {body('reset all')}",
           "call code.own()", "drop procedure code.own"),
]  # fmt: skip


def test_other_resets_that_nothing_can_follow(server, postgres):
    for requests in OTHER_ROADS:
        assert run(server, requests) == run(postgres, requests)
        assert seen(postgres) == [RIGHT, RIGHT]


def test_resets_without_the_word(drover, mode, postgres, code):
    postgres.ask("create view code.settings as select name, setting from pg_settings")
    change = "update {} set setting = {} where name = 'search_path'; show search_path"
    for reset in (
        simple(change.format("pg_settings", "reset_val")),
        simple(change.format("pg_settings", "null")),
        simple(change.format("code.settings", "null")),
        simple("select reset_val from pg_settings where name = 'search_path'"),
        [wire.function_call(SET_CONFIG, ["search_path", None, "f"])],
    ):
        server = drover(num_init_children=1, num_workers=1)
        requests = [*simple("set search_path = other"), *reset, *simple("show search_path")]
        assert run(server, requests) == run(postgres, requests)


def test_a_date_style_that_names_the_default(drover, mode, postgres, code):
    for change in (
        simple("set datestyle = 'default'"),
        simple("do $$ begin set datestyle = 'DEFAULT, ymd'; end $$"),
        extended("select set_config('DateStyle', 'ymd, default', false)"),
    ):
        requests, startup = [*change, *simple("show datestyle")], {"DateStyle": "German"}
        assert run(drover(), requests, startup) == run(postgres, requests, startup)


def test_a_null_that_sql_passes_to_a_statement_of_the_protocols(drover, postgres, code):
    for sql in ("set_config($1, $2, true)", "set_config('search_path', $2, $1 <> '')"):
        parse = wire.parse(f"{NOTE} from {sql}", "s") + SYNC
        requests = [parse, *simple("execute s('search_path', null)")]
        assert run(drover(pool_mode="transaction"), requests) == run(postgres, requests)
        assert seen(postgres) == [RIGHT, RIGHT]


def test_harmless_dynamic_code_leaves_a_session_its_sequences(drover, postgres, code):
    postgres.ask("create sequence code.numbers")
    harmless = "execute lower('SELECT')"
    server = drover(pool_mode="session")
    for sql in (code(harmless), f"do {body(harmless)}"):
        requests = simple("select nextval('code.numbers') > 0", sql, "select lastval() > 0")
        assert run(server, requests) == run(postgres, requests)


def test_a_reset_that_a_parse_made_and_sql_executes(drover, postgres, code):
    requests = [wire.parse("reset search_path", "s") + SYNC, *simple(f"execute s; {NOTE}")]
    assert run(drover(pool_mode="transaction"), requests) == run(postgres, requests)
    assert seen(postgres) == [RIGHT, RIGHT]


@pytest.mark.parametrize("send", [simple, extended])
@pytest.mark.parametrize(
    "reset", ["reset search_path", "execute reverse(' teser') || 'search_path'"]
)
def test_an_unforeseen_reset_late_in_a_transaction_fails_once(divided, postgres, send, reset):
    requests = send("begin", "select", f"do {body(reset)}", "commit")
    replies = run(divided, requests)
    assert (replies[2][1], replies[3][0]) == (REFUSED, ["ROLLBACK"])
    assert seen(postgres) == []
    assert run(divided, requests) == run(postgres, requests)
    assert seen(postgres) == [RIGHT, RIGHT]


def test_a_pinned_client_keeps_its_state_and_is_refused(divided, postgres):
    requests = simple("create temp table mine as select 7", f"do {body('reset all')}", "table mine")
    replies = run(divided, requests)
    assert [reply[1:] for reply in replies[1:]] == [(REFUSED, []), ([], [("7",)])]
    assert seen(postgres) == []


DYNAMIC = "execute reverse(' teser') || 'search_path'"
FIRE = (
    "create table code.loaded (name text); create function code.fire() returns trigger"
    f" language plpgsql as $$ begin {DYNAMIC}; {NOTE}; return new; end $$"
)
TRIGGER = "trigger fire after insert on code.loaded {} for each row execute function code.fire()"
DEFERRED = "create constraint " + TRIGGER.format("initially deferred")
FUNCTION = (
    "create or replace function code.f(n int) returns int language plpgsql"
    f" as $$ begin if n > 1 then {DYNAMIC}; end if; {NOTE}; return n; end $$"
)
ON_DDL = (
    f"create function code.on_ddl() returns event_trigger language plpgsql as {body(DYNAMIC)};"
    "create event trigger on_ddl on ddl_command_end when tag in ('CREATE TABLE', 'CREATE INDEX')"
    " execute function code.on_ddl()"
)
ROWS = "select code.f(n) from generate_series(1, 2) n"
PUT_BACK = f"{DYNAMIC}; {NOTE}; perform set_config('search_path', before, true)"
UNDONE = f"$$ declare before text = current_setting('search_path'); begin {PUT_BACK}; end $$"
COMMITTING = body(f"{DYNAMIC}; {NOTE}; commit")

# The schema, and the requests that reach a reset in it. Each commits what it sees.
LATE_RESETS = {
    "block": ("", simple(f"do {body(DYNAMIC)}")),
    "block that undoes it": ("", simple(f"do {UNDONE}")),
    "one string that undoes it": (
        "",
        simple(f"do $$ begin execute lower($q$RESET search_path; {NOTE};$q$)"
               " || ' set search_path = ' || current_setting('search_path'); end $$"),
    ),
    "function that undoes it": (
        f"create function code.u() returns void language plpgsql as {UNDONE}",
        extended("select code.u()"),
    ),
    "function whose SET clause undoes it": (
        FUNCTION.replace("plpgsql", "plpgsql set search_path = other"),
        simple("select code.f(2)"),
    ),
    "subtransaction that undoes it": (
        "",
        simple(f"do $$ declare path text; begin begin {DYNAMIC}; path = {SEEN}; raise 'undo';"
               " exception when raise_exception then end; insert into public.seen values (path);"
               " end $$"),
    ),
    "later row that undoes it": (
        "",
        simple("insert into public.seen select set_config('search_path', path, true)"
               " from unnest(array[null, current_setting('search_path')]) path"),
    ),
    "view made in the transaction": (
        "",
        simple("begin", "create view code.v as table pg_settings",
               "do $$ declare before text = current_setting('search_path'); begin"
               f" update code.v set setting = null where name = 'search_path'; {NOTE};"
               " update code.v set setting = before where name = 'search_path'; end $$", "commit"),
    ),
    "another name for set_config": (
        "create function code.alias(text, text, bool) returns text language internal"
        " as 'set_config_by_name'",
        simple(f"{NOTE} from code.alias('search_path', null, true)"),
    ),
    "query in a string": (
        "",
        simple("insert into public.seen select (xpath('//p/text()', query_to_xml($$select"
               " set_config('search_path', null, true) p, set_config('search_path', '$$"
               " || current_setting('search_path') || $$', true)$$, true, true, '')))[1]"),
    ),
    "block that commits": ("", simple(f"do {COMMITTING}")),
    "block that commits, extended": ("", extended(f"do {COMMITTING}")),
    "procedure that commits": (
        f"create procedure code.p() language plpgsql as {COMMITTING}",
        simple("call code.p()"),
    ),
    "deferred trigger": (
        f"{FIRE}; {DEFERRED}",
        simple("begin", "select", "insert into code.loaded default values", "commit"),
    ),
    "deferred trigger made in the transaction": (
        FIRE,
        simple("begin", DEFERRED, "insert into code.loaded default values", "commit"),
    ),
    "trigger with a computed value": (
        FIRE.replace(DYNAMIC, "perform set_config('search_path', new.name, true)")
        + "; create "
        + TRIGGER.format(""),
        simple("insert into code.loaded default values"),
    ),
    "copy, extended": (FUNCTION, extended("copy (select code.f(2)) to stdout")),
    "event trigger": (ON_DDL, simple("create table code.new ()")),
    "event trigger, concurrently": (
        f"create table code.old (n int); {ON_DDL}",
        simple("create index concurrently on code.old (n)"),
    ),
    "explain": (FUNCTION, simple("explain (analyze, format yaml) select code.f(2)")),
    "create table as": (FUNCTION, simple("create table code.new as select code.f(2)")),
    "prepare": (FUNCTION, simple("begin", "prepare s as select code.f(2)", "end", "execute s")),
    "cursor": (FUNCTION, simple("begin", f"declare c cursor for {ROWS}", "move 2 c", "end")),
    "held cursor": (FUNCTION, simple(f"declare c cursor with hold for {ROWS}")),
    "portal": (
        FUNCTION,
        [wire.parse(ROWS) + wire.bind() + wire.execute(max_rows=1) + wire.execute() + SYNC],
    ),
    "function replaced in the transaction": (
        FUNCTION.replace(DYNAMIC, "null"),
        simple("select code.f(1)", "begin", FUNCTION, "select code.f(2)", "commit"),
    ),
    "computed name and value": (
        "",
        extended(f"with x as (select set_config(lower('SEARCH_PATH'), nullif(1, 1)::text, true))"
                 f" {NOTE} from x"),
    ),
}  # fmt: skip


def paths_seen(postgres):
    return {text.split()[0] for text in seen(postgres)}


def errors_of(client, requests):
    return [state for request in requests for state in client.exchange(request).sqlstates]


def make_anew(server, schema):
    # After a suspect has been defined, a client with a startup setting has the catalog read.
    suspect = "create function code.s() returns void language sql as 'listen news'"
    for sql in (f"drop schema code cascade; create schema code; {suspect}; {schema};", ""):
        server.value(f"{sql} select 1", "postgres", startup={"work_mem": "5MB"})


def test_no_reset_runs_on_a_backend_that_lacks_the_setting(divided, postgres):
    """Such a client is refused. One that comes after it has the right backend."""
    for name, (schema, requests) in LATE_RESETS.items():
        # droverd remembers the values for which it has had to refuse a statement.
        path = f"tenant{next(_numbers)}"
        make_anew(divided, "")
        early = divided.connect("postgres", startup={"search_path": path})
        early.rows("listen news")
        make_anew(divided, schema)
        assert errors_of(early, requests)[:1] == REFUSED, name
        early.terminate()
        assert paths_seen(postgres) <= {path}, name
        make_anew(divided, schema)
        late = divided.connect("postgres", startup={"search_path": path})
        assert errors_of(late, [*simple("listen news"), *requests]) == [], name
        late.terminate()
        assert paths_seen(postgres) == {path}, name


def test_a_pool_of_like_clients_refuses_none_of_them(drover, mode, postgres, code):
    server = drover(num_workers=1, pool_size=4)
    run(server, simple("begin"), {"search_path": "tenant"})
    for name, (schema, requests) in LATE_RESETS.items():
        postgres.ask("drop schema code cascade; create schema code")
        client = server.connect("postgres", startup={"search_path": "tenant"})
        client.rows("listen news")
        postgres.ask(f"{schema}; select")
        assert errors_of(client, requests) == [], name
        client.terminate()
        assert paths_seen(postgres) == {"tenant"}, name


@pytest.mark.parametrize("send", [simple, extended])
@pytest.mark.parametrize("more", [{"DateStyle": "ISO"}, {"application_name": "psql"}])
def test_its_first_client_may_run_a_dynamic_block_late_in_a_transaction(
    drover, mode, postgres, code, send, more
):
    requests = send("drop table if exists none", "begin", "select", f"do {UNDONE}", "commit")
    startup = STARTUP | more
    assert run(drover(pool_size=4), requests, startup) == run(postgres, requests, startup)
    assert seen(postgres) == [RIGHT, RIGHT]


def test_a_client_that_was_refused_may_try_again(divided, postgres):
    block = simple("begin", "select", f"do {UNDONE}", "commit")
    client = divided.connect("postgres", startup=STARTUP)
    client.rows("delete from public.seen")
    assert [errors_of(client, block) for _ in range(2)] == [REFUSED, []]
    assert seen(postgres) == [RIGHT]


def test_a_check_does_not_take_the_snapshot_at_a_lock(divided, postgres):
    client = divided.connect("postgres", startup=STARTUP)
    client.rows("begin isolation level repeatable read; set local lock_timeout = '1min'")
    postgres.ask("set role app; create table public.new ()")
    client.rows("lock table public.new")
    postgres.ask("insert into public.seen values ('later')")
    assert client.rows("table public.seen; drop table public.new; commit") == [("later",)]


@pytest.mark.parametrize("send", [simple, extended])
def test_code_that_changes_during_a_transaction_is_checked(divided, postgres, send):
    make_anew(divided, FUNCTION.replace(DYNAMIC, "null"))
    client = divided.connect("postgres", startup={"search_path": "tenant"})
    client.rows("begin; select code.f(1)")
    divided.value(f"{FUNCTION}; select 1", "postgres")
    # A backend hears of the change when it next takes a lock.
    assert errors_of(client, send("select code.f(2) from pg_am", "commit")) == REFUSED
    assert seen(postgres) == []


HARMLESS = "$$ begin return null; end $$"
RESETTING = UNDONE.replace("; end $$", "; return null; end $$")
# What a transaction has done before both functions are replaced, and what then reaches one.
OVERTAKEN = {
    "call": ("select code.g()", simple("select code.g() from pg_am")),
    "copy, extended": ("select code.g()", extended("copy (select code.g() from pg_am) to stdout")),
    "execute, extended": ("prepare s as select code.g() from pg_am", extended("execute s")),
    "fetch": ("declare c cursor for select code.g()", simple("table pg_am", "fetch c")),
    "deferred trigger": ("insert into code.loaded default values", simple("table pg_am", "end")),
}


def functions_with(source):
    return "".join(
        f"create or replace function code.{name}() returns {result} language plpgsql as {source};"
        for name, result in (("g", "int"), ("fire", "trigger"))
    )


@pytest.mark.parametrize("name", OVERTAKEN)
@pytest.mark.parametrize("author_has_run", ["select", "load 'plpgsql'"])
def test_an_open_transaction_knows_code_that_another_client_has_replaced(
    divided, postgres, name, author_has_run
):
    """No check behind the statement could see this reset. Its author keeps its backend."""
    before, requests = OVERTAKEN[name]
    make_anew(divided, f"create table code.loaded (); {functions_with(HARMLESS)} {DEFERRED}")
    author = divided.connect("postgres")
    author.rows(author_has_run)
    client = divided.connect("postgres", startup={"search_path": "tenant"})
    client.rows(f"begin; select; {before}")
    author.rows(functions_with(RESETTING))
    assert errors_of(client, requests)[:1] == REFUSED
    assert errors_of(client, simple("commit", "select")) == []
    assert seen(postgres) == []


def test_state_that_cannot_be_cleaned_is_not_taken_for_a_reset(divided, postgres):
    requests = simple("begin", "select", "select set_config(lower('A.B'), 'c', false)", "commit")
    assert run(divided, requests) == run(postgres, requests)


@pytest.mark.parametrize("name", ["deferred trigger", "event trigger", "copy, extended", "cursor"])
def test_a_client_that_comes_after_the_code_is_not_refused(server, postgres, name):
    schema, requests = LATE_RESETS[name]
    postgres.ask(schema)
    client = server.connect("postgres", startup={"search_path": "tenant"})
    assert errors_of(client, [*simple("listen news"), *requests]) == []
    assert paths_seen(postgres) == {"tenant"}


def test_a_deferred_trigger_resets_rightly_late_in_a_transaction(server, postgres):
    schema, requests = LATE_RESETS["deferred trigger"]
    postgres.ask(schema)
    assert errors_of(server.connect("postgres", startup={"search_path": "tenant"}), requests) == []
    assert paths_seen(postgres) == {"tenant"}


SWITCH = "perform set_config('search_path', path, true)"
UNDONE_RESETS = {
    "by the function's SET clause": f"set search_path = other as {body(SWITCH)}",
    "by the function itself": (
        "as $$ declare before text = current_setting('search_path');"
        f" begin {SWITCH}; {NOTE}; perform set_config('search_path', before, true); end $$"
    ),
}


@pytest.mark.parametrize("name", UNDONE_RESETS)
def test_a_computed_null_that_is_undone_again_finds_the_startup_setting(divided, postgres, name):
    """No check behind the statement could see it."""
    late = simple("begin", "select", "select code.within(null)", "commit")
    early = divided.connect("postgres", startup={"search_path": "early"})
    early.rows("listen news")
    divided.value(
        "create function code.within(path text) returns void language plpgsql"
        f" {UNDONE_RESETS[name]}; select 1",
        "postgres",
    )
    assert errors_of(early, late) == REFUSED
    early.terminate()
    assert run(divided, late) == run(postgres, late)
    assert seen(postgres) == [RIGHT, RIGHT]


def test_a_migration_that_defines_dynamic_code_is_not_refused(server, postgres):
    script = (
        f"{FIRE}; create {TRIGGER.format('')}; create table code.old (rule text, atomic int);"
        "create rule r as on update to code.old do (select; notify news);"
        f"do {body('execute lower($q$SELECT$q$)')}; create index on code.old (rule)"
    )
    after = ["vacuum code.loaded", "create index concurrently on code.loaded (name)"]
    client = server.connect("postgres", startup=STARTUP | {"DateStyle": "ISO"})
    requests = simple("select pg_advisory_lock(1)", "begin", "select", script, "commit", *after)
    assert errors_of(client, requests) == []
    assert seen(postgres) == [RIGHT]


@since(14)
def test_what_follows_an_atomic_body_is_read(server, postgres):
    atomic = (
        "create or replace function code.g(atomic int) returns int begin atomic"
        " select 1; select case when true then atomic end; end;"
        "create or replace procedure code.empty() begin atomic end"
    )
    client = server.connect("postgres", startup=STARTUP)
    assert errors_of(client, simple("begin", FUNCTION, f"{atomic}; reset all; {NOTE}", "end")) == []
    assert seen(postgres) == [RIGHT]
    client.terminate()
    client = server.connect("postgres", startup={"search_path": "other"})
    assert errors_of(client, simple(f"{atomic}; do {body(DYNAMIC)}")) == []
    assert paths_seen(postgres) == {"other"}


@pytest.mark.parametrize("change", ["set role none", "set app.tenant = ''"])
def test_an_empty_value_is_not_taken_for_a_reset(server, postgres, code, change):
    requests = simple(change, "begin", "select", code("execute lower('SELECT')"), "commit")
    assert run(server, requests) == run(postgres, requests)


def test_a_procedure_that_commits_finds_the_startup_settings_when_pinned(server, postgres, code):
    call = code(f"commit; execute reverse(' teser') || 'search_path'; {NOTE}; commit")
    replies = run(server, simple("select from public.seen", "listen news", call))
    assert [sqlstates for _, sqlstates, _ in replies] == [[], [], []]
    assert seen(postgres) == [RIGHT] * 2


def test_a_check_leaves_nothing_open_in_the_transaction(server, postgres, code):
    client = server.connect("postgres", startup=STARTUP)
    client.rows("begin; create table code.frozen (n int)")
    client.exchange(extended("select from code.frozen")[0]).check()
    client.exchange(wire.query("copy code.frozen from stdin (freeze)"), "G")
    assert client.exchange(wire.copy_data("1") + wire.COPY_DONE).tags == ["COPY 1"]


def test_a_trigger_that_copy_fires_is_checked(divided, postgres):
    """It is made during the transaction, so droverd cannot have read it."""
    for path, name, sqlstates in (("one", "work_mem", []), ("two", "search_path", REFUSED)):
        make_anew(divided, "")
        client = divided.connect("postgres", startup={"search_path": path})
        client.rows("begin; select")
        postgres.ask(
            f"create table code.{path} (name text);"
            "create function code.fire() returns trigger language plpgsql as"
            f" $$ begin execute reverse(' teser') || new.name; {NOTE}; return new; end $$;"
            f"create trigger fire before insert on code.{path} for each row"
            " execute function code.fire()"
        )
        client.exchange(wire.query(f"copy code.{path} from stdin"), "G")
        assert client.exchange(wire.copy_data(name) + wire.COPY_DONE).sqlstates == sqlstates
        client.rows("commit")
        client.terminate()
    assert paths_seen(postgres) == {"one"}


def test_a_query_too_large_to_hold_does_not_run_with_a_reset(divided, postgres):
    for reset in ("reset all", f"do {body(DYNAMIC)}"):
        client = divided.connect("postgres", startup={"search_path": f"p{next(_numbers)}"})
        client.rows("listen news")
        client.send(wire.query(f"select '{'x' * 3_000_000}' is null; {reset}; {NOTE}"))
        assert client.read_to_end().sqlstates == REFUSED
    free = divided.connect("postgres", startup=STARTUP)
    free.rows(f"select '{'x' * 3_000_000}' is null; reset all; {NOTE}")
    assert seen(postgres) == [RIGHT]


@pytest.mark.parametrize("become", ["set role app", "set session authorization app"])
def test_reset_all_needs_no_right_to_a_startup_setting(server, postgres, become):
    look = "select current_user, session_user, current_setting('log_statement')"
    block = "do $$ begin reset all; end $$"
    for requests in (
        simple("set log_statement = mod", become, f"reset all; {look}", look, block, look),
        extended("begin", become.replace("set", "set local"), "reset all", look, "commit", look),
    ):
        startup = {"log_statement": "ddl"}
        assert run(server, requests, startup) == run(postgres, requests, startup)


def test_code_that_resets_everything_keeps_the_encoding(server, postgres):
    postgres.ask(
        "create function code.accent() returns text language plpgsql"
        " as $$ begin reset all; return chr(233); end $$"
    )
    requests, startup = simple("select code.accent()"), {"client_encoding": "LATIN1"}
    assert run(server, requests, startup) == run(postgres, requests, startup)


def test_a_null_for_a_setting_that_the_bind_names_fails_once(server, postgres):
    requests = [wire.extended("select set_config($1, $2, true)", "app.tenant", None) + SYNC]
    assert run(server, requests) == [([], REFUSED, [])]
    assert run(server, requests) == run(postgres, requests) == [(["SELECT 1"], [], [("a",)])]


def test_a_session_that_has_come_through_an_upgrade_keeps_its_backend(drover, postgres, code):
    server = drover(pool_mode="session")
    client = server.connect("postgres", startup=STARTUP)
    client.rows("set app.more = 'kept'")
    before = process_of(server, client)
    assert server.control("upgrade").returncode == 0
    wait_for(lambda: process_of(server, client) != before, "the client to move")
    assert client.query(f"do {body('reset search_path')}").sqlstates == REFUSED
    assert client.value("show app.more") == "kept"


@pytest.mark.parametrize("send", [simple, extended])
@pytest.mark.parametrize("more", [{}, {"work_mem": "5MB"}])
def test_code_that_resets_the_application_name(server, postgres, code, send, more):
    look = "show application_name"
    for source in (
        "set application_name = job; reset application_name",
        "reset all",
        "set local application_name to default",
        "perform set_config('application_name', nullif(1, 1)::text, true)",
        "set application_name = ''",
        "execute reverse(' teser') || 'application_name'",
    ):
        call = code(source)
        for steps in (
            [call, look],
            ["set application_name = other", "begin", call, look, "commit", look],
            ["set application_name = ''", f"do {body(source)}", look],
            ["set application_name = ''", "begin", f"do {body(source)}", "commit", look],
            ["begin", call, look, "rollback", look],
            ["begin", call, "commit and chain", SERIALIZABLE, look, "commit", look],
            ["begin", call, "set application_name = ''", "commit and chain", SERIALIZABLE, look],
            ["begin", "set application_name = ''", SERIALIZABLE, look],
        ):
            requests, startup = send(*steps), {"application_name": "mine"} | more
            assert run(server, requests, startup) == run(postgres, requests, startup), source
