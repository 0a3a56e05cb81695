"""[databases] and [users]: where a name leads, and what a reload or the DNS changes about that."""

import os

import pytest
import wire
from cluster import reached
from logins import PASSWORD, by, is_admitted
from observe import eventually
from servers import Database

from harness import wait_for

WHERE = "select inet_server_port(), current_database(), session_user"


def at(server, more=""):
    return f"host={server.host} port={server.port} {more}"


def refusal(server, user="app", database="app", password=None):
    with pytest.raises(wire.ServerError) as caught:
        server.connect(user, database, password)
    return caught.value.fields["C"], caught.value.fields["M"]


def last_words(client, sql="select 1"):
    return client.send(wire.query(sql)).read_to_end().of("E")[-1].fields["M"]


@pytest.fixture(scope="module")
def second():
    """Another server, on two addresses, which has a database app too."""
    with Database(
        {"listen_addresses": "127.0.0.1,127.0.0.2"}, hba=["host all all all trust"]
    ) as it:
        yield it


def test_each_name_leads_where_its_entry_says(drover, mode, postgres, second):
    routes = {
        "app": "",
        "alias": "dbname=postgres",
        "far": at(second, "dbname=app"),
        "forced": at(second, "dbname=postgres user=other"),
    }
    server = drover(databases=routes)
    near, far = str(postgres.port), str(second.port)
    for _ in range(2):
        assert {name: server.connect("app", name).rows(WHERE)[0] for name in routes} == {
            "app": (near, "app", "app"),
            "alias": (near, "postgres", "app"),
            "far": (far, "app", "app"),
            "forced": (far, "postgres", "other"),
        }
        server.close_clients()
    assert refusal(server, database="postgres") == ("3D000", "no such database: postgres")

    server.reload(databases=routes | {"*": at(second)})
    eventually(lambda: reached(server, database="postgres"), second.port)


def test_an_unlisted_name_is_told_only_to_who_has_logged_in(drover):
    server = drover(databases={"app": ""}, **by("md5", app=PASSWORD))
    assert refusal(server, database="x", password="wrong")[0] == "28P01"
    assert refusal(server, database="x", password=PASSWORD)[0] == "3D000"


def test_modes_mix_in_one_daemon(drover):
    routes = {
        mode: f"dbname=app pool_mode={mode} pool_size=1" for mode in ("session", "transaction")
    }
    server = drover(databases=routes, users={"other": "pool_mode=transaction"})
    assert len({server.connect("app", "transaction").backend_pid() for _ in range(3)}) == 1
    assert len({server.connect("other", "session").backend_pid() for _ in range(3)}) == 1

    first = server.connect("app", "session")
    pid = first.backend_pid()
    assert int.from_bytes(first.key[:4]) == pid
    first.rows("set work_mem = '7MB'; prepare mine as select 1")
    waiting = server.begin_login("app", "session")
    assert first.value("execute mine") == "1"
    assert not waiting.has_input()
    first.terminate()
    left = (
        "select pg_backend_pid(), current_setting('work_mem'), count(*) from pg_prepared_statements"
    )
    assert waiting.finish_login().rows(left) == [(str(pid), "4MB", "0")]


def test_a_statement_pool_forbids_transaction_blocks(drover, table):
    server = drover(pool_mode="statement", pool_size=1)
    client = server.connect()
    client.rows("set work_mem = '7MB'")
    assert server.value("show work_mem") == "4MB"
    client.rows(f"begin; insert into {table} values (1); commit")
    assert client.value("show work_mem") == "7MB"
    assert "transaction blocks" in last_words(client, f"begin; insert into {table} values (2)")
    assert server.value(f"select sum(n) from {table}") == "1"


def test_children_refuse_a_reload_that_needs_workers(drover):
    server = drover(databases={"app": ""})
    server.configure({"databases": {"app": "pool_mode=transaction"}})
    assert "restart droverd" in server.control("reload").stderr
    assert server.value("select 1") == "1"

    server = drover(databases={"app": ""}, num_init_children=None)
    server.reload(databases={"app": "pool_mode=transaction pool_size=1"})
    assert len({server.connect().backend_pid() for _ in range(2)}) == 1


def test_a_reload_leaves_the_other_routes_alone(drover, postgres, second):
    names = ("kept", "moved", "renamed", "forced", "unforced", "removed")
    routes = dict.fromkeys(names, "dbname=app") | {"unforced": "dbname=app user=other"}
    server = drover(pool_mode="transaction", pool_size=1, num_workers=1, databases=routes)
    clients = {name: server.connect("app", name) for name in names}
    pids = {name: client.backend_pid() for name, client in clients.items()}
    clients["moved"].rows("set work_mem = '7MB'")
    clients["removed"].rows("begin")

    del routes["removed"]
    routes |= {
        "moved": at(second, "dbname=app"),
        "renamed": "dbname=postgres",
        "forced": "dbname=app user=other",
        "unforced": "dbname=app",
        "added": "dbname=app",
    }
    server.reload(databases=routes)
    eventually(lambda: postgres.backends() & set(pids.values()), {pids["kept"], pids["removed"]})
    assert clients["kept"].backend_pid() == pids["kept"]
    moved = "select inet_server_port(), current_setting('work_mem')"
    assert clients["moved"].rows(moved) == [(str(second.port), "7MB")]
    assert clients["renamed"].value("select current_database()") == "postgres"
    assert server.value("select 1", database="added") == "1"
    assert clients["removed"].query("commit").tags == ["COMMIT"]
    for name in ("removed", "forced", "unforced"):
        assert "a reload has removed" in last_words(clients[name])
    assert refusal(server, database="removed")[0] == "3D000"
    assert server.value("select session_user", database="unforced") == "app"


def test_a_client_keeps_the_mode_that_it_came_with(drover):
    server = drover(databases={"app": "pool_size=1"})
    old = server.connect()
    old.rows("set work_mem = '7MB'")
    server.reload(databases={"app": "pool_size=1 pool_mode=transaction"})
    assert [server.connect().value("show work_mem") for _ in range(2)] == ["4MB", "4MB"]
    assert old.value("show work_mem") == "7MB"


def test_each_cluster_follows_its_own_primary(drover, mode, pair, second):
    """`copy` stands for a restored backup: the same system identifier, on another timeline."""
    primary, standby = pair
    with primary.standby() as copy:
        copy.promote()
        hosts = f"host={standby.host},{primary.host} port={standby.port},{primary.port}"
        routes = {"app": hosts, "copy": at(copy, "dbname=app"), "far": at(second, "dbname=app")}
        server = drover(None, databases=routes, sr_check_period="200ms")
        assert reached(server, database="copy") == copy.port
        assert reached(server) == primary.port
        bystander = server.connect("app", "far")
        bystander.rows("begin")

        primary.stop()
        standby.promote()
        wait_for(lambda: reached(server) == standby.port, "the new primary")
        assert bystander.query("commit").tags == ["COMMIT"]


def test_databases_of_one_name_have_their_own_stored_code(drover, postgres, second):
    create = "create or replace function twin() returns text language sql as $$ {} $$"
    postgres.ask(create.format("select 'harmless'"))
    second.ask(create.format("select set_config('app.who', 'first', false)"))
    routes = {"app": "", "far": at(second, "dbname=app")}
    server = drover(pool_mode="transaction", pool_size=1, databases=routes)
    assert server.value("select twin()") == "harmless"
    first = server.connect("app", "far")
    first.rows("select twin()")
    who = "select current_setting('app.who', true)"
    assert server.value(who, database="far") in (None, "")
    assert first.value(who) == "first"


def test_an_aliased_database_can_be_dropped(drover, mode, postgres):
    postgres.ask("create database doomed")
    server = drover(databases={"alias": "dbname=doomed", "app": ""})
    assert server.value("select 1", database="alias") == "1"
    assert server.connect("postgres").query("drop database doomed").tags == ["DROP DATABASE"]


class MovingName:
    """The host name db.test, for a droverd that has `env`."""

    def __init__(self, directory):
        self.hosts, self.stamp = directory / "hosts", 0
        self.env = {
            "LD_PRELOAD": "libnss_wrapper.so",
            "NSS_WRAPPER_HOSTS": str(self.hosts),
            "NSS_WRAPPER_DISABLE_DEEPBIND": "1",
            "ASAN_OPTIONS": "verify_asan_link_order=0",
        }
        self.point_at("127.0.0.1")

    def point_at(self, address):
        self.stamp += 1
        self.hosts.write_text(f"{address} db.test\n")
        os.utime(self.hosts, (self.stamp, self.stamp))


def test_auth_query_follows_a_changed_host_name(drover, second, tmp_path):
    name = MovingName(tmp_path)
    query = "auth_query='select $1::text, host(inet_server_addr())'"
    routes = {"app": f"host=db.test port={second.port} auth_user=app {query}"}
    server = drover(dns_max_ttl="50ms", databases=routes, env=name.env, **by("password"))
    assert not is_admitted(server, "app", "127.0.0.2")
    name.point_at("127.0.0.2")
    wait_for(lambda: is_admitted(server, "app", "127.0.0.2"), "the new server's password")
    assert not is_admitted(server, "app", "127.0.0.1")


def test_backends_follow_a_changed_host_name(drover, second, tmp_path):
    name = MovingName(tmp_path)
    routes = {"app": f"host=db.test port={second.port}", "fixed": at(second, "dbname=app")}
    server = drover(pool_mode="transaction", dns_max_ttl="50ms", databases=routes, env=name.env)
    client, bystander = server.connect(), server.connect("app", "fixed")
    pid = bystander.backend_pid()
    assert client.value("select inet_server_addr()") == "127.0.0.1"
    name.point_at("127.0.0.2")
    eventually(lambda: client.value("select inet_server_addr()"), "127.0.0.2")
    assert bystander.backend_pid() == pid


# What a backend is set up with


def test_startup_values_are_defaults(drover, mode):
    server = drover(databases={"app": "timezone=Asia/Tokyo application_name='by route'"})
    client = server.connect(startup={"TimeZone": "Europe/Oslo"})
    assert client.parameters["application_name"] == "by route"
    assert client.value("show timezone") == "Europe/Oslo"
    client.terminate()
    assert server.value("show timezone") == "Asia/Tokyo"


def test_connect_query_runs_once_on_each_backend(drover, mode, postgres, table):
    query = f"connect_query='insert into {table} values (pg_backend_pid())'"
    server = drover(databases={"app": query}, num_init_children=1, pool_size=1)
    pids = {server.value("select pg_backend_pid()") for _ in range(3)}
    assert postgres.ask(f"select n from {table}") == [(pid,) for pid in pids]


@pytest.mark.parametrize(
    "query",
    [
        "set search_path = a, \"b c\"; set app.who = ''us''; set role other",
        "begin; select set_up()",
        "select set_up(); set session authorization other",
    ],
)
def test_what_connect_query_sets_is_every_clients(drover, mode, postgres, query):
    postgres.ask(
        "create or replace function set_up() returns void language plpgsql as $$ begin"
        " perform set_config('app.who', 'us', false); set search_path = a, \"b c\"; set role other;"
        " end $$"
    )
    routes = {"app": f"user=postgres connect_query='{query}'"}
    server = drover(databases=routes, num_init_children=1, pool_size=1)
    state = "select current_setting('search_path'), current_setting('app.who'), current_user"
    for mess in ("set app.who = 'x'; set search_path = x", "listen x", "reset all", "select"):
        client = server.connect()
        assert client.rows(state) == [('a, "b c"', "us", "other")]
        client.rows(mess)
        client.terminate()
    assert server.value("show search_path", startup={"options": "-c search_path=own"}) == "own"


def test_a_failing_connect_query_is_only_logged(drover):
    server = drover(databases={"app": "connect_query='select 1/0'"})
    assert server.value("select 1") == "1"
    assert "connect_query failed: division by zero" in server.log()
