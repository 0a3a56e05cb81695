"""Login triggers: each client finds what the trigger sets up, for itself alone."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
import wire
from operator_tools import console, wait_for_row
from servers import Database
from wire import ServerError

from harness import bindir_of_at_least, wait_for

SET_UP = """
    insert into logins values (current_setting('application_name'));
    create temp table mine as select current_setting('application_name') as name;
    grant all on mine to reader;
    perform set_config('app.who', current_setting('application_name'), false);
    raise notice 'welcome';
    set role reader;
"""
LOOK = (
    "select current_user, current_setting('app.who', true)",
    "insert into mine values ('more'); table mine",
    "insert into logins values ('forbidden')",
)
STATE = "select current_user, to_regclass('mine'), coalesce(current_setting('app.who', true), '')"
NO_STATE = [("app", None, "")]
_numbers = itertools.count()


@pytest.fixture(scope="module")
def new_postgres():
    with Database(bindir=bindir_of_at_least(17)) as database:
        database.sql("create role reader", "grant reader to app")
        yield database


class Site:
    """A new database, which has no trigger yet."""

    def __init__(self, postgres):
        self.postgres, self.name = postgres, f"site{next(_numbers)}"
        postgres.sql(f"create database {self.name} owner app")
        self.admin = postgres.admin(self.name)
        self.admin.rows("create table logins (name text); grant all on logins to app")

    def add_trigger(self, body=SET_UP, by=None):
        (by or self.admin).rows(
            "create function greet() returns event_trigger language plpgsql as $$ begin"
            f" if session_user <> 'app' then return; end if; {body} end $$;"
            " create event trigger greet on login execute function greet()"
        )

    def connect(self, server, name="", user="app"):
        return server.connect(user, self.name, startup={"application_name": name})

    def logins(self):
        return [name for (name,) in self.admin.rows("table logins")]

    def backends(self):
        return self.postgres.backends(f"datname = '{self.name}'")


@pytest.fixture
def site(new_postgres):
    yield Site(new_postgres)
    new_postgres.close_clients()


def seen_by(client):
    notices = [message.fields["M"] for message in client.greeting.of("N")]
    return notices, [(reply.rows, reply.sqlstates) for reply in map(client.query, LOOK)]


def test_each_client_finds_what_a_direct_one_does(drover, mode, site):
    site.add_trigger()
    server = drover(site.postgres, num_init_children=2, pool_size=2)
    for names in ("ab", "cd"):
        clients = [site.connect(server, name) for name in names]
        for name, client in zip(names, clients, strict=True):
            direct = seen_by(site.connect(site.postgres, name))
            assert direct[0] == ["welcome"]
            assert direct[1][2] == ([], ["42501"])
            assert seen_by(client) == direct
            client.terminate()


def test_it_runs_once_for_each_client(drover, mode, site):
    site.add_trigger()
    server = drover(site.postgres, min_pool_size=2, auth_cache_ttl="1ms")
    site.connect(server, "first").terminate()
    site.admin.rows("delete from logins")
    for name in "abcdef":
        site.connect(server, name).terminate()
    assert site.logins() == list("abcdef")
    wait_for(lambda: not site.backends(), "the backends to be closed")


def test_own_backends_count_against_the_pool(drover, site):
    site.add_trigger()
    server = drover(site.postgres, pool_mode="transaction", pool_size=2, admin_users="postgres")
    first, _ = site.connect(server, "a"), site.connect(server, "b")
    third = server.begin_login("app", site.name, startup={"application_name": "c"})
    wait_for_row(console(server), "show clients", state="waiting")
    assert "c" not in site.logins()
    first.terminate()
    assert third.finish_login().value("table mine") == "c"


def test_more_clients_than_backends_take_turns(drover, mode, site):
    site.add_trigger()
    server = drover(site.postgres, num_init_children=2, pool_size=2)

    def look(name):
        return server.value("table mine", "app", site.name, startup={"application_name": name})

    look("first")
    site.admin.rows("delete from logins")
    names = [f"client{number}" for number in range(40)]
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(look, names)) == names
    assert sorted(site.logins()) == sorted(names)


def test_it_runs_for_a_client_with_a_password(drover, mode, own_postgres):
    postgres = own_postgres(
        hba=["host all all 127.0.0.1/32 scram-sha-256"], bindir=bindir_of_at_least(17)
    )
    postgres.sql("create role reader", "grant reader to app", "alter role app password 'secret'")
    site = Site(postgres)
    site.add_trigger()
    server = drover(postgres, files={"pool_passwd": "app:secret\n"})
    for name in "ab":
        assert (
            server.value(
                "table mine", "app", site.name, "secret", startup={"application_name": name}
            )
            == name
        )
        with pytest.raises(ServerError, match="28P01"):
            server.connect("app", site.name, "wrong", startup={"application_name": "impostor"})
    assert "impostor" not in site.logins()


@pytest.mark.parametrize("how", ["through droverd", "behind its back"])
def test_a_trigger_that_comes_and_goes_is_noticed(drover, mode, site, how):
    through = how == "through droverd"
    server = drover(site.postgres, auth_cache_ttl="1h" if through else 0)
    admin = site.connect(server, user="postgres") if through else site.admin
    for _ in range(4):
        site.connect(server, "a").terminate()
    site.add_trigger(by=admin)
    for _ in range(4):
        client = site.connect(server, "a")
        assert client.rows(STATE) == [("reader", "mine", "a")]
        client.terminate()
    admin.rows("drop event trigger greet")
    client = site.connect(server, "a")
    assert client.rows(STATE) == NO_STATE
    pid = client.backend_pid()
    if mode == "transaction":
        wait_for(lambda: site.connect(server).backend_pid() == client.backend_pid(), "sharing")
    else:
        client.terminate()
        wait_for(
            lambda: int(server.value("select pg_backend_pid()", "app", site.name)) == pid, "it"
        )


def test_an_older_client_gets_none_of_its_state(drover, site):
    server = drover(site.postgres, pool_mode="transaction", auth_cache_ttl=0)
    older = site.connect(server, "older")
    pid = older.backend_pid()
    site.add_trigger()
    site.postgres.end_backends([pid])
    assert site.connect(server, "newer").value("table mine") == "newer"
    assert older.rows(STATE) == NO_STATE
    assert site.connect(server, "newest").value("table mine") == "newest"
    assert older.rows(STATE) == NO_STATE


def test_it_judges_the_clients_own_startup_options(drover, mode, site):
    site.add_trigger("if current_setting('application_name') <> 'good' then raise 'no'; end if;")
    server = drover(site.postgres)
    for _ in range(2):
        assert site.connect(server, "good").value("select 1") == "1"
        for target in (site.postgres, server):
            with pytest.raises(ServerError, match="P0001"):
                site.connect(target, "bad")


def test_it_may_listen(drover, mode, site):
    site.add_trigger("listen news;")
    client = site.connect(drover(site.postgres))
    site.admin.rows("notify news, 'read all about it'")
    assert client.read().notification == ("news", "read all about it")
    assert client.exchange(wire.SYNC).kinds == "Z"


def test_it_is_found_by_a_role_that_may_not_read_pg_database(drover, mode, site):
    site.add_trigger()
    site.admin.rows("revoke select on pg_database from public")
    server = drover(site.postgres)
    assert [site.connect(server, name).value("table mine") for name in "ab"] == ["a", "b"]
