"""Session mode: a child keeps its backends between clients, and cleans them."""

import pytest
import wire
from observe import process_of
from traffic import Load
from versions import BACKUP_START

from harness import wait_for

PID = "select pg_backend_pid()"


@pytest.fixture
def mode():
    return "session"


@pytest.fixture
def one_child(drover, mode):
    return lambda **settings: drover(num_init_children=1, **settings)


@pytest.mark.parametrize("database", ["app", "postgres"])
def test_a_backend_is_kept_between_clients(one_child, database):
    server = one_child()
    assert len({server.value(PID, database=database) for _ in range(3)}) == 1


def test_connection_cache_off_keeps_none(one_child):
    server = one_child(connection_cache=False)
    assert server.value(PID) != server.value(PID)


def test_other_startup_settings_reuse_the_backend(one_child):
    server = one_child()
    look = (
        "select pg_backend_pid(), current_setting('application_name'), current_setting('work_mem')"
    )
    seen = []
    for startup in (
        {"application_name": "a", "options": "-c work_mem=9MB"},
        {"application_name": "b"},
        {},
    ):
        # In the other database, tests leave code that might reset work_mem.
        client = server.connect(database="postgres", startup=startup)
        seen += client.rows(look)
        client.terminate()
    pid = seen[0][0]
    assert seen == [(pid, "a", "9MB"), (pid, "b", "4MB"), (pid, "", "4MB")]


def test_one_backend_by_default(one_child, postgres):
    server = one_child()
    first = int(server.value(PID))
    assert server.value("select current_user", "other") == "other"
    wait_for(lambda: first not in postgres.backends(), "the first backend to be closed")


def test_max_pool_drops_the_least_recently_used(one_child, postgres):
    server = one_child(max_pool=2)
    app, other = server.value(PID), server.value(PID, "other")
    assert server.value(PID) == app
    assert server.value("select current_database()", database="postgres") == "postgres"
    wait_for(lambda: int(other) not in postgres.backends(), "the older backend to be closed")
    assert server.value(PID) == app


def test_a_backend_that_died_while_cached_is_replaced(one_child, postgres):
    server = one_child()
    for _ in range(3):
        postgres.end_backends([int(server.value(PID))])
    assert server.value("select 1") == "1"


def test_the_default_reset_ends_a_transaction_and_keeps_the_backend(one_child, table):
    server = one_child()
    pid = server.value(f"begin; insert into {table} values (1); {PID}")
    assert server.connect().rows(f"select count(*), pg_backend_pid() from {table}") == [("0", pid)]


@pytest.mark.parametrize("startup", [{}, {"application_name": "same"}])
def test_the_unnamed_statement_does_not_reach_the_next_client(one_child, startup):
    server = one_child()
    first = server.connect(startup=startup)
    first.exchange(wire.parse("select 'private'") + wire.SYNC)
    first.terminate()
    second = server.connect(startup=startup)
    assert second.exchange(wire.run("") + wire.SYNC).sqlstates == ["26000"]


SEEDINGS = {
    "plain": wire.query("select setseed(0.5)"),
    "bound execute": wire.parse("select setseed(0.5)", "s")
    + wire.extended("execute s")
    + wire.SYNC,
    "computed name": wire.query("select set_config('se' || 'ed', '0.5', false)"),
    "name passed by execute": wire.parse("select set_config($1, '0.5', false)", "s")
    + wire.extended("execute s('seed')")
    + wire.SYNC,
}


@pytest.mark.parametrize("seeding", SEEDINGS)
def test_a_seed_does_not_reach_the_next_client(one_child, postgres, seeding):
    server = one_child()
    first = server.connect()
    first.exchange(SEEDINGS[seeding]).check()
    first.terminate()
    direct = postgres.connect()
    direct.rows("select setseed(0.5)")
    assert server.value("select random()") != direct.value("select random()")


@pytest.mark.parametrize("send", [wire.query, lambda sql: wire.extended(sql) + wire.SYNC])
def test_state_that_discard_all_keeps_does_not_reach_the_next_client(one_child, send):
    server = one_child()
    for _ in range(2):
        client = server.connect(user="postgres")
        client.exchange(send(f"select {BACKUP_START}")).check()
        client.terminate()


def test_reset_queries_run_one_by_one(one_child, table):
    queries = (
        f"ABORT; insert into {table} values (1); vacuum {table}; insert into {table} values (2)"
    )
    server = one_child(reset_query_list=queries)
    pid = server.value(PID)
    assert server.connect().rows(f"select n, pg_backend_pid() from {table}") == [
        ("1", pid),
        ("2", pid),
    ]


def test_abort_is_skipped_outside_a_transaction(one_child, tap):
    server = one_child(backend=tap)
    server.value("select 1")
    server.connect().rows("select 2")
    sent = b"".join(tap.writes)
    assert b"DISCARD ALL" in sent
    assert b"ABORT" not in sent


def test_a_short_reset_list_leaves_the_rest(one_child):
    server = one_child(reset_query_list="ABORT")
    server.value("create temp table kept as select 7; select 1")
    assert server.value("table kept") == "7"


def test_a_failed_reset_discards_the_backend(one_child):
    server = one_child(reset_query_list="ABORT; select 1/0")
    assert server.value(PID) != server.value(PID)


def test_a_discard_that_fails_closes_the_backend_though_no_sync_follows(one_child, postgres):
    server = one_child(reset_query_list="DISCARD ALL")
    client = server.connect(startup={"application_name": "named"})
    pid = client.backend_pid()
    client.rows("begin")
    client.terminate()
    wait_for(lambda: pid not in postgres.backends(), "the backend to be closed")
    server.wait_for_log("could not reset a backend, so it is closed: DISCARD ALL cannot run")
    assert int(server.value(PID)) != pid


def test_a_startup_setting_that_fails_after_the_reset_closes_the_backend(one_child):
    server = one_child()
    server.value("create text search configuration fleeting (copy = simple); select 1")
    client = server.connect(startup={"default_text_search_config": "public.fleeting"})
    pid = client.backend_pid()
    client.rows("drop text search configuration fleeting")
    client.terminate()
    assert int(server.value(PID)) != pid
    assert "could not reset a backend" in server.log()
    assert "lost a backend" not in server.log()


def test_the_reset_puts_back_awkward_startup_settings_for_the_next_client(one_child):
    server = one_child()
    startup = {"search_path": 'a, "b;c"', "app.note": "it's; \\ --", "statement_timeout": "1h"}
    look = "select pg_backend_pid(), " + ", ".join(f"current_setting('{n}')" for n in startup)
    seen = []
    for _ in range(2):
        client = server.connect(startup=startup)
        seen += client.rows(look)
        client.rows("set search_path = x; set app.note = y; set statement_timeout = 0")
        client.terminate()
    assert seen == [(seen[0][0], *startup.values())] * 2


def test_an_open_transaction_never_reaches_the_next_client(one_child, table):
    server = one_child(reset_query_list="")
    server.value(f"begin; insert into {table} values (1); select 1")
    assert server.value(f"select count(*) from {table}") == "0"


def test_connection_life_time_closes_only_unused_backends(one_child, gate, postgres):
    server = one_child(connection_life_time="200ms")
    client = server.connect()
    pid = client.backend_pid()
    assert not client.has_input(within=0.4)
    assert client.backend_pid() == pid
    client.terminate()
    wait_for(lambda: pid not in postgres.backends(), "the backend to be closed")


def test_child_life_time_recycles_a_child_at_the_gate(drover, mode, gate):
    server = drover(child_life_time="200ms")
    client = server.connect()
    child, everyone = process_of(server, client), server.children()
    client.terminate()
    wait_for(lambda: child not in server.children(), "the child to be recycled")
    assert everyone - {child} <= server.children(), "children that never served are exempt"
    assert server.value("select 1") == "1"


def test_child_max_connections_does_not_count_cancel_requests(one_child):
    server = one_child(child_max_connections=2)
    children = []
    for _ in range(4):
        client = server.connect()
        children.append(process_of(server, client))
        client.terminate()
        client.cancel()
    assert children[0] == children[1] != children[2] == children[3]


def test_recycling_drops_no_client(drover, mode, gate):
    with Load(drover(child_max_connections=2), clients=5) as load:
        load.advance(6)


def test_the_default_gate_opens_few_backends(drover, mode):
    server = drover(num_init_children=12, serialize_accept="on")
    pids = {server.value(PID) for _ in range(24)}
    assert len(pids) <= 6


@pytest.mark.parametrize(("children", "serialized"), [(2, False), (3, True)])
def test_auto_serializes_above_the_threshold(drover, mode, children, serialized):
    server = drover(num_init_children=children, serialize_accept_threshold=2)
    server.wait_for_log("serialize_accept")
    (line,) = [line for line in server.log().splitlines() if "serialize_accept" in line]
    assert ("posix" in line) == serialized


def test_dynamic_mode_follows_demand(drover, mode, gate):
    server = drover(
        process_management_mode="dynamic",
        num_init_children=10,
        min_spare_children=1,
        max_spare_children=2,
    )
    server.value("select 1")
    assert len(server.children()) < 10
    clients = [server.connect() for _ in range(10)]
    assert len({process_of(server, client) for client in clients}) == 10


def test_reserved_connections_refuse_at_once(drover, mode):
    server = drover(num_init_children=3, reserved_connections=1)
    first, _ = server.connect(), server.connect()
    with pytest.raises(wire.ServerError, match="53300"):
        server.connect()
    assert first.value("select 1") == "1"
