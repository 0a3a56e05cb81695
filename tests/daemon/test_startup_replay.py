"""Where SET would not do what a login does, a startup setting is the backend's default."""

import pytest
import wire
from wire import SYNC

JDBC = {"client_encoding": "UTF8", "DateStyle": "ISO", "TimeZone": "Asia/Tokyo"}
DATE = "select '01/02/2020'::date"
# Each is put back behind that statement by a query, and not by SET.
RESETS = [
    ({"search_path": "tenant,public"}, "reset search_path"),
    ({"search_path": "tenant,public"}, "reset all"),
    ({"app.tenant": "a"}, "reset all"),
]


@pytest.fixture
def database(own_postgres):
    return own_postgres()


@pytest.fixture
def server(drover, mode, database):
    """Too small a pool for any precaution."""
    return drover(database, num_workers=1, pool_size=2, num_init_children=2)


def simple(sql):
    return wire.query(sql)


def extended(sql):
    return wire.extended(sql) + SYNC


@pytest.mark.parametrize("whose", ["database app", "role app", "role all in database app"])
def test_a_date_style_is_completed_from_the_servers_own(server, database, whose):
    database.sql(f"alter {whose} set datestyle = 'SQL, DMY'")
    assert server.value(DATE) == "01/02/2020"
    assert database.value(DATE, startup=JDBC) == "2020-01-02"
    for number in range(8):
        client = server.connect(startup=JDBC | {"lock_timeout": str(1000 + number % 4)})
        assert client.parameters["DateStyle"] == "ISO, MDY"
        for sql in ("begin", "commit", "set datestyle = dmy; reset datestyle"):
            client.rows(sql)
            assert client.value(DATE) == "2020-01-02"
        client.terminate()


def test_a_connected_client_keeps_its_date_style(drover, database):
    server = drover(database, pool_mode="transaction", pool_size=1)
    client = server.connect(startup=JDBC)
    (backend,) = database.backends()
    database.sql("alter database app set datestyle = 'SQL, DMY'")
    database.sql(f"select pg_terminate_backend({backend})")
    assert server.value(DATE) == "01/02/2020"
    assert client.value(DATE) == "2020-01-02"


@pytest.mark.parametrize(("startup", "reset"), RESETS)
def test_the_isolation_level_can_be_set_behind_a_reset(server, startup, reset):
    client = server.connect(startup=startup)
    client.rows(f"{reset}; begin isolation level serializable")
    assert [client.value(f"show {name}") for name in startup] == list(startup.values())


@pytest.mark.parametrize("way", [simple, extended])
@pytest.mark.parametrize("by_default", [False, True])
@pytest.mark.parametrize(("startup", "reset"), RESETS)
def test_a_reset_takes_no_snapshot(server, database, startup, reset, by_default, way):
    database.ask("set role app; create table public.t ()")
    if by_default:
        database.sql("alter role app set default_transaction_isolation = 'repeatable read'")
    client = server.connect(startup=startup)
    for sql in ("begin" if by_default else "begin isolation level repeatable read", reset):
        client.exchange(way(sql)).check()
    database.ask("insert into public.t default values")
    assert client.value("select count(*) from public.t") == "1"


def test_a_reset_that_would_take_the_snapshot_fails_once(server):
    startup, reset = RESETS[0]
    for sqlstates in (["0A000"], []):
        client = server.connect(startup=startup)
        client.rows("begin isolation level serializable; set local lock_timeout = 1000")
        assert client.query(reset).sqlstates == sqlstates
        client.terminate()


def test_a_reset_behind_the_snapshot_needs_no_other_backend(server):
    startup, reset = RESETS[0]
    client = server.connect(startup=startup)
    client.rows("begin isolation level serializable; select")
    assert client.value(f"{reset}; show search_path") == startup["search_path"]


@pytest.mark.parametrize("way", [simple, extended])
@pytest.mark.parametrize(("startup", "reset"), RESETS)
def test_a_reset_does_not_wait_for_a_serializable_writer(server, database, startup, reset, way):
    database.ask("create table public.t ()")
    for name, value in (("isolation", "serializable"), ("read_only", "on"), ("deferrable", "on")):
        database.sql(f"alter role app set default_transaction_{name} = {value}")
    client = server.connect(startup=startup)
    database.admin().rows("begin isolation level serializable; insert into public.t default values")
    assert client.exchange(way(reset)).tags == ["RESET"]
