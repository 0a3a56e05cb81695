"""Backends that are opened with a client's startup settings, just in case, cost it nothing."""

import pytest
import wire
from observe import wait_until_read
from tap import Tap
from traffic import Waiter, hold

from harness import wait_for

DYNAMIC = "create function run(s text) returns void language plpgsql as 'begin execute s; end'"
# The backend's own default. To name that column outright would itself call for such a backend.
DEFAULT = "select to_json(s) ->> 'reset_val' from pg_settings s where name = 'search_path'"
TENANT = {"search_path": "tenant"}
LONG_IDLE = (
    "select count(*) from pg_stat_activity"
    " where usename = 'app' and state_change < now() - interval '200 ms'"
)


@pytest.fixture
def database(own_postgres):
    """One of their own, since any code that other tests have left would count."""
    return own_postgres({"log_connections": True})


def logins(database):
    return database.log().count("authorized: user=app")


@pytest.mark.parametrize(
    "sql", ["begin", "listen news", "select pg_advisory_lock(1)", "create table public.t ()"]
)
def test_a_client_gets_its_own_defaults_before_it_is_tied(drover, database, sql):
    client = drover(database, pool_mode="transaction", pool_size=4).connect(startup=TENANT)
    assert client.value(DEFAULT) == '"$user", public'
    client.rows("set app.kept = 'yes'")
    client.rows(sql)
    assert (client.value(DEFAULT), client.value("show app.kept")) == ("tenant", "yes")


@pytest.mark.parametrize("more", [{}, {"client_encoding": "LATIN1"}])
def test_like_clients_share_those_backends(drover, mode, database, more):
    server = drover(database, num_init_children=1, num_workers=1, pool_size=4, auth_cache_ttl="1h")

    def visit():
        client = server.connect(startup=TENANT | more)
        client.rows("begin")
        default = client.value(DEFAULT)
        client.rows("commit")
        client.terminate()
        return default, logins(database)

    visits = [visit() for _ in range(8)]
    assert visits[-1] == visits[3]
    assert visits[-1][0] == "tenant"


def test_a_drivers_first_backend_is_kept_for_its_next_session(drover, database):
    server = drover(database, pool_mode="session", num_init_children=1)
    look, startup = f"select pg_backend_pid() || ({DEFAULT})", TENANT | {"DateStyle": "ISO"}
    (seen,) = {server.value(look, startup=startup) for _ in range(3)}
    assert seen.endswith("tenant")


@pytest.mark.parametrize("schema", ["select", DYNAMIC], ids=["plain", "code that nobody calls"])
def test_many_tenants_go_back_to_sharing(drover, database, schema):
    database.ask(schema)
    server = drover(database, pool_mode="transaction", num_workers=1, pool_size=4)
    clients = [server.connect(startup={"search_path": f"t{n}"}) for n in range(12)]

    def take_turns():
        for number, client in enumerate(clients):
            client.rows("begin")
            assert client.value("show search_path") == f"t{number}"
            client.rows("commit")
        return logins(database)

    counts = [take_turns() for _ in range(4)]
    assert counts[-1] == counts[1]


def test_code_that_is_in_use_outweighs_a_few_conflicts(drover, database):
    database.ask(DYNAMIC)
    server = drover(database, pool_mode="transaction", num_workers=1, pool_size=1)
    server.value("select run('select')")
    for number in range(4):
        client = server.connect(startup={"search_path": f"t{number}"})
        for sql in ("begin", "select", "select public.run('reset search_path')"):
            client.rows(sql)
        assert client.value("show search_path") == f"t{number}"
        client.terminate()


def test_a_session_keeps_the_backend_that_it_has_logged_in_to(drover, database):
    server = drover(database, pool_mode="session")
    for client in [server.connect(startup=TENANT) for _ in range(2)]:
        for sql in ("begin", "create table public.t ()", "rollback", "listen news"):
            client.rows(sql)
        assert client.backend_pid() == int.from_bytes(client.key[:4], "big")


def test_a_session_that_must_change_backends_keeps_its_place(drover, database):
    server = drover(database, pool_mode="session", process_model="workers", pool_size=1)
    client = server.connect(startup=TENANT)
    waiter = Waiter(server)
    client.rows("do $$ begin reset search_path; end $$")
    assert (client.value(DEFAULT), waiter.client.has_input()) == ("tenant", False)
    client.terminate()
    assert waiter.rows() == [("1",)]


@pytest.mark.parametrize("change", ["connection limit 1", "nologin"])
def test_the_open_backends_serve_while_no_more_can_be_opened(drover, database, change):
    server = drover(database, pool_mode="transaction", num_workers=1, pool_size=4)
    holders = [hold(server) for _ in range(3)]
    for holder in holders:
        holder.rows("commit")
    client = server.connect(startup=TENANT)
    database.sql(f"alter role app {change}")
    wait_for(lambda: database.ask(LONG_IDLE) == [("3",)], "the backends to count as unneeded")
    for _ in range(3):
        client.rows("begin")
        assert client.value("show search_path") == "tenant"
        client.rows("commit")
    assert database.backends() == {holder.backend for holder in holders}


class SlowToExit(Tap):
    """A backend hears of its connection's end only once the server has refused a login."""

    def _pump(self, source, sink, record):
        if record is not None:
            while data := source.recv(1 << 16).removesuffix(wire.TERMINATE):
                sink.sendall(data)
            wait_for(lambda: "too many connections" in self.target.log(), "a refusal")
        super()._pump(source, sink, record)


def test_a_login_waits_for_the_connection_of_its_own_check(drover, database):
    database.sql("alter role app connection limit 1")
    with SlowToExit(database) as tap:
        server = drover(tap, pool_mode="session", num_init_children=1)
        assert server.value(DEFAULT, startup=TENANT | {"DateStyle": "ISO"}) == "tenant"
    assert "too many connections" in database.log()


def test_settings_that_are_too_long_to_be_options(drover, mode, database):
    value = " x" * 4000
    client = drover(database, pool_size=4).connect(startup={"app.long": value})
    client.rows("begin")
    assert client.value("do $$ begin reset all; end $$; show app.long") == value


def test_such_a_client_waits_while_the_server_is_down(drover, database):
    server = drover(database, pool_mode="transaction", pool_size=4)
    client = server.connect(startup=TENANT)
    client.rows("listen news")
    client.rows("unlisten news")
    database.stop()
    wait_until_read(client.send(wire.query(DEFAULT)))
    wait_for(lambda: "refused" in server.log(), "an attempt to fail")
    database.start()
    assert client.read_until().check().rows == [("tenant",)]


def test_such_a_client_waits_while_the_server_is_full(drover, database):
    database.sql("alter role app connection limit 1")
    server = drover(database, pool_mode="transaction", num_workers=1, pool_size=4)
    client = server.connect(startup=TENANT)
    client.rows("listen news")
    client.rows("unlisten news")
    holder = hold(server)
    refusals = database.log().count("too many connections")
    client.send(wire.query("show search_path"))
    wait_for(lambda: database.log().count("too many connections") > refusals, "an attempt to fail")
    holder.rows("commit")
    assert client.read_until().check().rows == [("tenant",)]


def test_a_backend_is_replaced_in_a_pool_as_large_as_the_roles_limit(drover, mode, database):
    server = drover(database, process_model="workers", num_workers=1, pool_size=1)
    client = server.connect()
    client.rows("select 1")
    client.terminate()
    database.sql("alter role app connection limit 1")
    for number in range(30):
        client = server.connect(startup={"search_path": f"tenant{number}"})
        client.rows("do $$ begin reset search_path; end $$")
        assert client.value("show search_path") == f"tenant{number}"
        client.terminate()


def test_a_default_that_was_withdrawn_reaches_no_new_client(drover, database):
    server = drover(database, pool_mode="transaction", pool_size=4, auth_cache_ttl=0)
    client = server.connect(startup=TENANT)
    database.sql("alter role app set work_mem = '77MB'")
    client.rows("begin")
    client.rows("commit")
    database.sql("alter role app reset work_mem")
    assert server.value("show work_mem", startup=TENANT) == "4MB"


def test_a_precaution_does_not_take_away_lastval(drover, database):
    database.ask("set role app; create table public.t (n serial)")
    client = drover(database, pool_mode="transaction", pool_size=4).connect(startup=TENANT)
    client.rows("insert into public.t default values; select lastval()")
    for sql in ("insert into public.t default values", "begin", "select lastval()"):
        client.send(wire.query(sql))
    assert [client.read_until().check().rows for _ in range(3)] == [[], [], [("2",)]]
