"""droverd's own statements keep a session right, and wait or fail only where a client's would."""

import pytest
import wire
from observe import wait_until_read
from versions import since
from wire import SYNC


@pytest.fixture
def tenant(postgres):
    """t is in the schemas public and tenant, each with one row. app may become limited."""
    postgres.ask(
        "drop role if exists limited; create role limited; grant limited to app; set role app;"
        "create schema tenant; create table tenant.t as select 1; create table public.t as select 1"
    )
    yield
    postgres.ask("drop schema tenant cascade; drop table public.t; drop role limited")


def take_last_backend(server, user):
    """Another client opens a transaction. Unless its last user is pinned, that one must move."""
    other = server.connect(user)
    other.rows("begin")
    return other


@pytest.mark.parametrize("reset", ["reset search_path", "set search_path to default", "reset all"])
def test_a_reset_goes_back_to_the_startup_value_within_its_query(
    drover, mode, postgres, tenant, reset
):
    client = drover().connect(startup={"options": "-c search_path=tenant"})
    reply = client.query(f"set search_path = x; {reset}; delete from t").check()
    assert reply.tags == ["SET", reset.split()[0].upper(), "DELETE 1"]
    counts = "select (select count(*) from public.t), (select count(*) from tenant.t)"
    assert postgres.ask(counts) == [("1", "0")]


@pytest.mark.parametrize("reset", ["reset role", "set role none; reset role"])
def test_reset_role_goes_back_to_the_startup_role_within_its_query(
    drover, mode, postgres, tenant, reset
):
    for server in (postgres, drover()):
        client = server.connect(startup={"options": "-c role=limited"})
        assert client.value(f"{reset}; select current_user") == "limited"


@pytest.fixture
def loader(postgres):
    """porter may set session_replication_role only after SET ROLE loader."""
    postgres.ask(
        "create role loader; create role porter login noinherit in role loader;"
        "grant set on parameter session_replication_role to loader"
    )
    yield
    postgres.ask("drop owned by loader; drop role porter, loader")


@since(15)
@pytest.mark.parametrize(("then", "user"), [("select 1", "loader"), ("reset role", "porter")])
def test_a_setting_that_needs_a_role_follows(loader, drover, mode, then, user):
    look = "select current_user, current_setting('session_replication_role')"
    server = drover(pool_size=2, num_workers=1)
    client = server.connect("porter")
    for sql in ("set role loader", "set session_replication_role = replica", then):
        client.rows(sql)
    other = take_last_backend(server, "porter")
    assert other.rows(look) == [("porter", "origin")]
    assert client.rows(look) == [(user, "replica")]


@pytest.fixture
def reporter(postgres):
    """A role whose every snapshot waits for the serializable writers to end."""
    defaults = {"isolation": "serializable", "read_only": "on", "deferrable": "on"}
    postgres.ask("create role reporter login")
    for name, value in defaults.items():
        postgres.ask(f"alter role reporter set default_transaction_{name} = {value}")
    yield "reporter"
    postgres.ask("drop role reporter")


def test_a_deferrable_role_does_not_wait_for_a_writer_to_set(
    reporter, drover, mode, postgres, table
):
    writer = postgres.connect()
    writer.rows(f"begin isolation level serializable; insert into {table} values (1)")
    server = drover(pool_size=1)
    first, second = (server.connect(reporter, startup={"lock_timeout": "1s"}) for _ in range(2))
    first.rows("set lock_timeout = '2s'")
    second.rows("set app.tenant = 'b'")
    assert first.value("show lock_timeout") == "2s"
    assert second.value("show lock_timeout") == "1s"
    for sql in ("reset all", "set role reporter", "reset role"):
        first.rows(sql)
    assert second.value("show app.tenant") == "b"
    assert first.value("show lock_timeout") == "1s"


def test_vacuum_may_follow_discard_all_in_a_pipeline(drover, mode, postgres, table):
    pipeline = wire.extended("discard all") + wire.extended(f"vacuum {table}") + SYNC
    for server in (postgres, drover()):
        client = server.connect(startup={"options": "-c lock_timeout=1s"})
        client.rows("set lock_timeout = '2s'")
        assert client.exchange(pipeline).check().tags == ["DISCARD ALL", "VACUUM"]
        assert client.value("show lock_timeout") == "1s"


@pytest.mark.parametrize(
    "question",
    ["select lastval()", "select currval('orders_id_seq')", "select last_order()"],
)
def test_the_number_of_an_insert_can_be_asked_for_after_it(drover, mode, postgres, clock, question):
    """The clock stands still, so the moment for which the backend is kept does not pass."""
    postgres.connect().rows(
        "drop table if exists orders; create table orders (id serial);"
        "create or replace function last_order() returns bigint language sql as 'select lastval()'"
    )
    insert = "insert into orders default values"
    server = drover(env=clock.env, pool_size=1, num_workers=1)
    with server.connect() as first_user:
        assert first_user.value(f"{insert}; {question}") == "1"
        first_user.terminate()
    client, other = server.connect(), server.connect()
    client.rows(insert)
    wait_until_read(other.send(wire.query(insert)))
    assert client.value(question) == "2"
    client.terminate()
    other.read_until().check()
    assert other.value(question) == "3"


def test_a_request_behind_a_replay_can_be_cancelled(drover, postgres):
    server = drover(pool_mode="transaction", pool_size=1)
    sleeper = server.connect(startup={"lock_timeout": "1s"})
    server.value("select 1")
    sleeper.send(wire.query("select pg_sleep(60)"))
    postgres.wait_for_sleepers()
    sleeper.cancel()
    assert sleeper.read_until().sqlstates == ["57014"]
    assert sleeper.value("show lock_timeout") == "1s"


def test_nothing_runs_behind_a_replay_that_fails(drover, postgres, table):
    postgres.ask("create role doomed; grant doomed to app")
    server = drover(pool_mode="transaction", pool_size=1)
    client = server.connect()
    client.rows("set role doomed")
    server.value("select 1")
    postgres.ask("drop role doomed")
    statements = ("begin", "commit", f"insert into {table} values (1)")
    client.send(b"".join(wire.extended(sql) + SYNC for sql in statements))
    assert client.read_to_end().kinds == "E"
    assert server.value(f"select count(*) from {table}") == "0"


def test_resetting_the_session_user_returns_to_the_startup_role(drover, mode, postgres):
    for server in (postgres, drover()):
        client = server.connect("postgres", startup={"role": "app"})
        rows = client.rows("reset session authorization; select current_user")
        assert rows == client.rows("select current_user") == [("app",)]


def test_an_error_behind_a_reset_has_its_own_position(drover, mode, postgres):
    sql = "select 'é'; reset all; select nothing"
    errors = [
        server.connect(startup={"lock_timeout": "1s"}).query(sql).of("E")[0].fields["P"]
        for server in (postgres, drover())
    ]
    assert errors[0] == errors[1]


@pytest.mark.parametrize(
    "value", ["'t' || 7", "chr(233)", "null::text || 'x'", "repeat('x', 99999)"]
)
def test_a_computed_value_follows_its_client(drover, postgres, value):
    server = drover(pool_mode="transaction", pool_size=1)
    client, other = server.connect(), server.connect()
    client.rows("set app.tenant = 'before'")
    shown = client.value(f"select set_config('app.tenant', {value}, false)")
    other.rows("select set_config('app.tenant', 'oth' || 'er', false)")
    assert client.value("show app.tenant") == shown
    assert other.value("show app.tenant") == "other"


@pytest.mark.parametrize("prepared", [False, True])
def test_stored_code_resets_to_the_startup_setting(drover, mode, postgres, prepared):
    postgres.ask("create or replace procedure forget() language sql as 'reset search_path'")
    client = drover().connect(startup={"search_path": "tenant"})
    client.exchange(wire.parse("call public.forget()", "s") + SYNC).check()
    client.rows("set search_path = other")
    call = wire.bind("s") + wire.execute() + SYNC
    client.exchange(call if prepared else wire.query("call public.forget()")).check()
    assert client.value("show search_path") == "tenant"


def test_a_setting_made_under_a_local_role_follows(drover, postgres):
    postgres.ask("create role chief superuser; grant chief to app")
    server = drover(pool_mode="transaction", pool_size=1)
    client, other = server.connect(), server.connect()
    for value in ("ddl", "mod"):
        client.rows(f"begin; set local role chief; set log_statement = '{value}'; commit")
        assert other.value("show log_statement") == "none"
        assert client.value("show log_statement") == value
    postgres.ask("drop role chief")


def test_stored_code_that_blanks_a_default_does_so_for_its_caller_alone(drover, postgres):
    postgres.ask(
        "create role lodger login; alter role lodger set app.tenant = 'public';"
        "create function blank() returns text language sql"
        " as $$ select set_config('app.tenant', '', false) $$"
    )
    server = drover(pool_mode="transaction", pool_size=1)
    client, other = server.connect("lodger"), server.connect("lodger")
    client.rows("select blank()")
    assert other.value("show app.tenant") == "public"
    assert client.value("show app.tenant") == ""


def test_requests_between_a_draw_and_its_reading_keep_the_backend(drover, clock, postgres):
    postgres.ask("create sequence tickets; grant all on tickets to app")
    server = drover(env=clock.env, pool_mode="transaction", pool_size=1, num_workers=1)
    client, other = server.connect(), server.connect()
    number = client.value("select nextval('tickets')")
    other.send(wire.query("select nextval('tickets')"))
    client.exchange(wire.parse("select lastval()", "s") + SYNC).check()
    assert client.exchange(wire.bind("s") + wire.execute() + SYNC).rows == [(number,)]
    assert client.value("select currval('tickets')") == number


@pytest.mark.parametrize("in_transaction", [False, True])
@pytest.mark.parametrize("verb", ["call public.forget_all()", "do $$ begin {} end $$"])
def test_the_statement_after_code_that_resets_has_the_startup_settings(
    drover, mode, postgres, verb, in_transaction
):
    resets = "reset search_path; reset app.tenant; reset role;"
    postgres.ask(f"create or replace procedure forget_all() language sql as '{resets}'")
    startup = {"search_path": "tenant", "app.tenant": "a", "role": "app", "work_mem": "5MB"}
    names = ", ".join(f"current_setting('{name}')" for name in startup)
    client = drover().connect("postgres", startup=startup)
    client.rows("set search_path = other; set app.tenant = b; set work_mem = '6MB'")
    if in_transaction:
        client.rows("begin")
        assert len(client.query(verb.format(resets)).check().tags) == 1
    sql = f"select {names}" if in_transaction else f"{verb.format(resets)}; select {names}"
    assert client.rows(sql) == [("tenant", "a", "app", "6MB")]
    client.rows("commit")
    assert client.rows(f"select {names}") == [("tenant", "a", "app", "6MB")]


def test_code_that_resets_the_role_returns_to_the_startup_role(drover, mode, postgres):
    postgres.ask("create or replace procedure step_down() language sql as 'reset role'")
    client = drover().connect("postgres", startup={"role": "app"})
    client.exchange(wire.extended("call public.step_down()") + SYNC).check()
    assert client.value("select current_user") == "app"


def test_a_bad_value_of_a_modules_setting_fails_at_once_where_the_module_is_loaded(drover):
    server = drover(pool_mode="transaction", pool_size=1)
    client = server.connect()
    for _ in range(2):
        client.rows("set plpgsql.print_strict_params = on")
    client.rows("do $$ begin end $$")
    assert client.query("set plpgsql.print_strict_params = 'bad'").sqlstates == ["22023"]
    assert client.value("show plpgsql.print_strict_params") == "on"


@pytest.mark.parametrize(
    ("name", "loader"),
    [
        ("plpgsql.print_strict_params", "select in_plpgsql()"),
        ("pg_trgm.similarity_threshold", "select similarity('a', 'b')"),
    ],
)
def test_a_value_that_its_module_refuses_later_is_dropped(drover, postgres, name, loader):
    postgres.ask(
        "create extension if not exists pg_trgm; create or replace function in_plpgsql()"
        " returns int language plpgsql immutable as 'begin return 1; end'"
    )
    server = drover(pool_mode="transaction", pool_size=1)
    client, other = server.connect(), server.connect()
    client.rows(f"set {name} = 'bad'")
    other.rows(loader)
    reply = client.query(f"show {name}")
    assert [notice.fields["C"] for notice in reply.of("N")] == ["22023"]
    assert reply.rows == other.rows(f"show {name}")


def test_a_long_query_does_not_read_a_strangers_number(drover, postgres, table):
    postgres.connect().rows("create sequence strangers")
    server = drover(pool_mode="transaction", pool_size=1, num_workers=1)
    client, stranger = server.connect(), server.connect()
    for _ in range(33):  # until the pool has stopped watching for lastval()
        stranger.rows("select nextval('strangers')")
    client.rows(f"begin; insert into {table} values (1)")
    assert client.query(f"select lastval() -- {'x' * 200_000}").sqlstates == ["55000"]
