"""Code that plainly resets application_name gets the client's own, within the statement too."""

import pytest
import wire
from observe import process_of
from traffic import hold
from wire import SYNC

from harness import wait_for

NAME = "current_setting('application_name')"
NOTE = f"insert into public.seen select {NAME}"
RESETS = [
    "set application_name = job; reset application_name",
    "RESET ALL",
    "set local Application_Name to default",
    "perform set_config('application_name', null, true)",
    "execute 'reset application_name'",
]


@pytest.fixture
def database(own_postgres):
    """One of their own, since any code that other tests have left would count."""
    database = own_postgres({"log_connections": True})
    database.ask("set role app; create table public.seen (t text)")
    return database


@pytest.fixture
def server(drover, mode, database):
    return drover(database, num_init_children=1, num_workers=1, pool_size=1, auth_cache_ttl="1h")


def body(source):
    return f"$$ begin {source}; {NOTE}; end $$"


def visit(server, name, *statements, send=wire.query):
    client = server.connect(startup={"application_name": name})
    replies = [client.exchange(send(sql)) for sql in statements]
    client.terminate()
    assert [reply.sqlstates for reply in replies] == [[]] * len(statements), statements
    return replies[-1].rows


def seen(database):
    return [text for (text,) in database.ask("delete from public.seen returning t")]


def extended(sql):
    return wire.extended(sql) + SYNC


@pytest.mark.parametrize("send", [wire.query, extended])
def test_a_statement_that_resets_it(server, database, send):
    for source in RESETS:
        visit(server, "first", f"do {body(source)}", send=send)
        visit(server, "second", "begin", f"do {body(source)}", "commit", send=send)
        assert seen(database) == ["first", "second"], source
    sql = f"select set_config('application_name', null, false), {NAME}"
    assert visit(server, "third", sql, send=send) == [("third", "third")]


@pytest.mark.parametrize("source", RESETS)
def test_stored_code_that_resets_it(drover, mode, database, source):
    server = drover(database, process_model="workers", num_workers=1, pool_size=16)
    visit(server, "setup", f"create procedure public.job() language plpgsql as {body(source)}")
    visit(server, "first", "call public.job()")
    visit(server, "second", "begin", NOTE, "call public.job()", NOTE, "commit")
    visit(server, "third", "create temp table t ()", "call public.job()")
    assert seen(database) == ["first", "second", "second", "second", "third"]


def test_no_client_gets_the_name_that_its_backend_was_opened_with(server, database):
    visit(server, "first", f"do {body('reset all')}")
    client = server.connect()
    assert client.value(f"select {NAME}") == ""
    client.rows(f"do {body('reset all')}")
    assert seen(database) == ["first", ""]


def test_a_client_that_cannot_change_backends_is_not_refused_for_its_name(server):
    steps = "begin", NOTE, f"do {body('reset application_name')}", "commit", f"select {NAME}"
    assert visit(server, "mine", *steps) == [("mine",)]


def test_other_code_leaves_a_backend_to_all_names(server, database):
    for number, source in enumerate(
        ("perform set_config('application_name', s, true)", "execute s", "reset work_mem")
    ):
        database.ask(f"create procedure p{number}(s text) language plpgsql as {body(source)}")
    steps = "call p0('job')", "call p2('')", "reset all", "reset application_name"
    visit(server, "first", *steps)
    before = database.log().count("authorized: user=app")
    for name in ("second", "third"):
        assert visit(server, name, *steps, f"select {NAME}") == [(name,)]
    assert database.log().count("authorized: user=app") == before


@pytest.mark.parametrize("source", [*RESETS, "perform set_config('application_name', s, false)"])
def test_a_name_that_is_put_back_follows_its_client(drover, database, source):
    server = drover(database, pool_mode="transaction", num_workers=1, pool_size=2)
    client = server.connect(startup={"application_name": "mine"})
    for sql in ("begin", NOTE, f"do $$ declare s text; begin {source}; end $$", "commit"):
        client.rows(sql)
    hold(server)
    assert client.value(f"select {NAME}") == "mine"


@pytest.mark.parametrize(
    "before, after",
    [
        (wire.parse("select 'kept'", "s") + SYNC, "execute s"),
        (wire.query("select public.enter('tenant')"), "show app.tenant"),
    ],
    ids=["statement", "setting"],
)
def test_a_client_loses_nothing_to_the_first_reset_of_its_name(server, database, before, after):
    database.ask(
        "create function public.enter(key text) returns text language sql"
        " as $$ select set_config('app.' || key, 'kept', false) $$"
    )
    client = server.connect(startup={"application_name": "mine"})
    client.exchange(before).check()
    client.rows(f"do {body('reset application_name')}")
    assert (client.value(after), client.value(f"select {NAME}")) == ("kept", "mine")


def test_many_names_share_a_backend_while_they_leave_that_code_alone(server, database):
    visit(server, "setup", f"create procedure public.job() language plpgsql as {body('reset all')}")
    for number in range(4):
        visit(server, f"early {number}", "select 1")
    before = database.log().count("authorized: user=app")
    for number in range(10):
        assert visit(server, f"app {number}", f"select {NAME}") == [(f"app {number}",)]
    assert database.log().count("authorized: user=app") == before
    visit(server, "caller", "begin", "call public.job()", "commit")
    assert seen(database) == ["caller"]


@pytest.fixture
def crowded(drover, mode, database):
    """A pool with job(), which has had too many names to open backends for them beforehand."""
    server = drover(
        database, process_model="workers", num_workers=1, pool_size=4, auth_cache_ttl="1h"
    )
    visit(server, "setup", f"create procedure public.job() language plpgsql as {body('reset all')}")
    visit(server, "setup", "create table orders (id serial)")
    for number in range(12):
        visit(server, f"early {number}", "select 1")
    return server


def test_a_computed_table_name_is_no_plain_reset(crowded, database):
    source = "execute format('delete from %I', 'orders')"
    visit(crowded, "setup", f"create procedure public.tidy() language plpgsql as {body(source)}")
    before = database.log().count("authorized: user=app")
    for number in range(20):
        visit(crowded, f"app {number}", "call public.tidy()")
    assert database.log().count("authorized: user=app") - before <= 4


def test_a_client_does_not_lose_its_number_for_its_name(crowded, mode):
    draw, read = "insert into orders default values", "select currval('orders_id_seq')"
    assert visit(crowded, "first", "begin", draw, read, "commit", "select 1") == [("1",)]
    client = crowded.connect(startup={"application_name": "mine"})
    # All at once, since a pool keeps the backend only for a moment.
    client.send(b"".join(map(wire.query, (draw, "call public.job()", read))))
    assert [client.read_until().check().rows for _ in range(3)] == [[], [], [("2",)]]


@pytest.mark.parametrize("bar", ["nologin", "connection limit 0"])
@pytest.mark.parametrize("first", ["select 1", "begin"])
def test_a_client_goes_on_when_no_backend_can_be_opened_with_its_name(
    crowded, database, first, bar
):
    client = crowded.connect(startup={"application_name": "mine"})
    client.rows(first)
    with hold(crowded) as spare:  # so that the pool has another backend without a name
        spare.rows("commit")
    database.ask(f"alter role app {bar}")
    client.rows("call public.job()")
    assert client.value(f"select {NAME}") == "mine"


def test_a_prepared_reset_gets_the_name_after_an_upgrade(server, database):
    client = server.connect(startup={"application_name": "mine"})
    client.exchange(wire.parse(f"do {body('reset application_name')}", "s") + SYNC).check()
    old = set(server.pids())
    assert server.control("upgrade").returncode == 0
    wait_for(lambda: process_of(server, client) not in old, "the client to move")
    client.exchange(wire.run("s") + SYNC).check()
    assert seen(database) == ["mine"]


@pytest.mark.parametrize("name", ["plain", "café", "long" * 20], ids=["plain", "accent", "long"])
def test_a_name_that_the_server_rewrites_is_not_taken_for_lost(server, database, name):
    reset = "do $$ begin reset all; end $$"
    local = "do $$ begin set local application_name to default; end $$"
    steps = reset, "begin", "set application_name = x", local, reset, "commit", f"select {NAME}"
    assert visit(server, name, *steps) == visit(database, name, *steps)
