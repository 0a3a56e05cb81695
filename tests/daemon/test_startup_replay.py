"""A startup setting does what it does at a login, also where a plain SET would not."""

import pytest
import wire
from wire import SYNC

JDBC = {"client_encoding": "UTF8", "DateStyle": "ISO", "TimeZone": "Asia/Tokyo"}
DATE = "select '01/02/2020'::date"
TENANT = {"search_path": "tenant,public"}
STRICT = "begin isolation level serializable"
LEVEL = "set session characteristics as transaction isolation level "
# Each is put back behind that statement by a query, and not by SET.
RESETS = [
    (TENANT, "reset search_path"),
    (TENANT, "reset all"),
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


def test_a_whole_date_style_shares_backends(drover, database):
    database.sql("alter database app set datestyle = 'SQL, DMY'")
    server = drover(database, pool_mode="transaction", num_workers=1, pool_size=1)
    clients = [server.connect(startup={"DateStyle": "ISO, MDY"}), server.connect()] * 2
    assert [client.value(DATE) for client in clients] == ["2020-01-02", "01/02/2020"] * 2
    assert len({client.backend_pid() for client in clients}) == 1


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
    client.rows(f"{reset}; {STRICT}")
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


@pytest.mark.parametrize(
    "requests",
    [
        [simple(f"{STRICT}; set local lock_timeout = 1000"), simple("reset all")],
        [simple("begin"), simple("reset all"), simple(STRICT.replace("begin", "set transaction"))],
        [wire.extended("reset all") + extended(STRICT)],
    ],
)
def test_a_reset_that_would_take_the_snapshot_fails_once(server, requests):
    for sqlstates in (["0A000"], []):
        client = server.connect(startup=TENANT)
        assert [client.exchange(request).sqlstates for request in requests][-1] == sqlstates
        client.rows("rollback")
        client.terminate()


def test_a_reset_behind_a_rollback_is_not_refused(server):
    client = server.connect(startup=TENANT)
    client.rows(f"{STRICT}; set local lock_timeout = 1000")
    assert client.value("rollback; reset all; show search_path") == "tenant,public"


@pytest.mark.parametrize(
    "before",
    [
        [f"{STRICT}; select"],
        [LEVEL + "serializable", LEVEL + "read committed", "begin; set local lock_timeout = 1000"],
        [STRICT, "commit", "begin; set local lock_timeout = 1000"],
        ["set application_name = 'repeatable-job'", "begin; set local lock_timeout = 1000"],
    ],
)
def test_a_reset_whose_snapshot_is_harmless_needs_no_other_backend(server, before):
    client = server.connect(startup=TENANT)
    for sql in before:
        client.rows(sql)
    assert client.value("reset search_path; show search_path; commit") == "tenant,public"


@pytest.mark.parametrize("way", [simple, extended])
@pytest.mark.parametrize(("startup", "reset"), RESETS)
def test_a_reset_does_not_wait_for_a_serializable_writer(server, database, startup, reset, way):
    database.ask("create table public.t ()")
    for name, value in (("isolation", "serializable"), ("read_only", "on"), ("deferrable", "on")):
        database.sql(f"alter role app set default_transaction_{name} = {value}")
    client = server.connect(startup=startup)
    database.admin().rows(f"{STRICT}; insert into public.t default values")
    assert client.exchange(way(reset)).tags == ["RESET"]


def visit(endpoint, startup, *statements):
    """What a client sees, or the SQLSTATE with which its login fails."""
    try:
        client = endpoint.connect(startup=startup)
    except wire.ServerError as error:
        return error.sqlstate
    replies = [client.query(sql) for sql in statements]
    client.terminate()
    return [(reply.sqlstates, reply.rows) for reply in replies]


@pytest.mark.parametrize("name", ["english", "mine", "nowhere"])
@pytest.mark.parametrize("path", [None, "s", "s,pg_catalog"])
@pytest.mark.parametrize("more", [{}, JDBC])
def test_a_text_search_configuration_is_looked_up_as_at_a_login(server, database, name, path, more):
    database.ask(
        "create schema s authorization app; alter role app set search_path = s, pg_catalog;"
        "create text search configuration s.english (copy = simple);"
        "create text search configuration s.mine (copy = simple)"
    )
    startup = more | ({"search_path": path} if path else {}) | {"default_text_search_config": name}
    look = "select to_tsvector('running'), current_setting('default_text_search_config')"
    assert visit(server, startup, look) == visit(database, startup, look)


WHO = "select current_user, current_setting('log_statement')"


def give_default_role(database, superuser):
    database.sql(
        "create role worker role app",
        f"alter role {superuser} superuser",
        "alter role app set role = worker",
    )


@pytest.mark.parametrize("superuser", ["app", "worker"])
def test_a_role_that_is_in_force_by_default(server, database, superuser):
    give_default_role(database, superuser)
    for startup in ({"log_statement": "ddl"}, {}, {"log_statement": "mod"}, {"app.tenant": "a"}):
        steps = (WHO, "reset all", WHO)
        assert visit(server, startup, *steps) == visit(database, startup, *steps)


@pytest.mark.parametrize(("superuser", "role"), [("app", "none"), ("worker", "worker")])
def test_a_privileged_setting_follows_past_a_default_role(drover, database, superuser, role):
    give_default_role(database, superuser)
    server = drover(database, pool_mode="transaction", num_workers=1, pool_size=1)
    client, other = server.connect(), server.connect()
    client.rows(f"begin; set local role {role}; set log_statement = ddl; commit")
    for _ in range(2):
        assert other.rows(WHO) == [("worker", "none")]
        assert client.rows(WHO) == [("worker", "ddl")]
