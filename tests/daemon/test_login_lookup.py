"""auth_user and auth_query: secrets that PostgreSQL itself supplies."""

import concurrent.futures
import contextlib
import itertools
import re
import socket

import pytest
import wire
from logins import PASSWORD, SCRAM, Guarded, by, refusal, verifier, visit
from observe import wait_until_read

from harness import ROOT, wait_for

_numbers = itertools.count()


@pytest.fixture(scope="module")
def guarded():
    with Guarded() as database:
        for user, method in (("finder", SCRAM), ("trusted_finder", "trust")):
            database.add_role(user, method)
            database.ask(f"grant select on pg_authid to {user}", "postgres")
        yield database


@pytest.fixture
def user(guarded):
    return guarded.add_role(f"user{next(_numbers)}")


@pytest.fixture
def looking_up(drover, mode, guarded):
    def start(method=SCRAM, secrets=None, **settings):
        setup = by(method, **({"finder": PASSWORD} if secrets is None else secrets))
        return drover(guarded, **({"auth_user": "finder"} | setup | settings))

    return start


@pytest.mark.parametrize("method", ["off", "password", "md5", SCRAM])
def test_a_user_is_looked_up(looking_up, user, method):
    server = looking_up(method)
    for _ in ("fresh", "reused"):
        wrong, unknown = refusal(server, user, "wrong"), refusal(server, "nobody")
        assert wrong.sqlstate == unknown.sqlstate == "28P01"
        assert wrong.message.replace(user, "nobody") == unknown.message
        visit(server, user)
    assert "SCRAM-SHA-256$" not in server.log()


def test_md5_hashes_are_looked_up_too(looking_up, guarded):
    user = guarded.add_role(f"user{next(_numbers)}", "md5")
    server = looking_up("md5")
    refusal(server, user, "wrong")
    assert visit(server, user).auth_method == "md5"


def test_auth_user_needs_a_secret_only_if_the_backend_asks(looking_up, user):
    visit(looking_up(secrets={}, auth_user="trusted_finder"), user)
    server = looking_up(secrets={})
    refusal(server, user)
    server.wait_for_log("auth_user")


def test_pool_passwd_comes_first(looking_up, user):
    server = looking_up(secrets={"finder": PASSWORD, user: "from the file"})
    assert refusal(server, user).sqlstate == "28P01"


@pytest.mark.parametrize("change", ["valid until '2001-01-01'", "nologin", "password null"])
def test_a_role_that_is_shut_out_loses_its_warm_backend_too(looking_up, guarded, user, change):
    guarded.ask(f"alter role {user} valid until 'infinity'")
    server = looking_up(auth_cache_ttl="200ms", num_init_children=1, num_workers=1)
    visit(server, user)
    guarded.ask(f"alter role {user} {change}")
    guarded.ask("select pg_sleep(0.25)")
    assert refusal(server, user).sqlstate == "28P01"


def test_a_cached_secret_expires_on_time(looking_up, guarded):
    server = looking_up(auth_cache_ttl="1h", num_init_children=1, num_workers=1)
    # If the machine stalls until the password has expired, another role gets more time.
    for seconds in (0.5, 2, 8, 32):
        ((expiry,),) = guarded.ask(f"select now() + '{seconds}s'")
        user = guarded.add_role(f"user{next(_numbers)}", more=f"valid until '{expiry}'")
        with contextlib.suppress(wire.ServerError):
            visit(server, user)
            break
        assert guarded.ask(f"select now() > '{expiry}'") == [("t",)], "refused before the expiry"
    else:
        pytest.fail("no login came before the expiry")
    guarded.ask(f"select pg_sleep_until('{expiry}'::timestamptz + '0.1s')")
    refusal(server, user)


@pytest.mark.parametrize("method", ["off", "password", SCRAM])
def test_a_new_password_works_at_once(looking_up, guarded, user, method):
    server = looking_up(method, auth_cache_ttl="1h")
    for client in [server.connect(user, "app", PASSWORD) for _ in range(4)]:
        client.terminate()
    guarded.ask(f"alter role {user} password 'new'")
    for client in [server.connect(user, "app", "new") for _ in range(4)]:
        assert client.value("select 1") == "1"
        client.terminate()
    guarded.end_backends(guarded.backends())
    visit(server, user, "new")
    refusal(server, user)


def test_the_old_password_stops_at_once(looking_up, guarded, user):
    server = looking_up(auth_cache_ttl="1h")
    visit(server, user)
    guarded.ask(f"alter role {user} password 'new'")
    refusal(server, user)


def test_a_new_role_works_at_once(looking_up, guarded):
    server = looking_up(auth_cache_ttl="1h")
    user = f"user{next(_numbers)}"
    refusal(server, user)
    guarded.add_role(user)
    visit(server, user)


def test_logins_that_arrive_together_share_a_query_on_a_kept_connection(looking_up, guarded, user):
    guarded.ask(
        f"create table {user}_lookups (pid int); grant insert on {user}_lookups to finder; "
        f"create table {user}_secrets as select '{user}' as name, '{verifier()}' as secret; "
        f"grant select on {user}_secrets to finder"
    )
    query = (
        f"with noted as (insert into {user}_lookups values (pg_backend_pid())) "
        f"select name, secret from {user}_secrets where name = $1"
    )
    server = looking_up(auth_query=query, auth_database="app", num_init_children=8)
    visit(server, user)
    with guarded.admin() as admin:
        admin.rows(f"begin; lock {user}_lookups")
        # From an address that is not known, or a slow run would earn them the second connection.
        logins = [server.begin_login(user, source="127.0.0.2") for _ in range(8)]
        for login in logins:
            wait_until_read(login)
        wait_for(lambda: guarded.backends("wait_event = 'relation'"), "the query to wait")
        admin.rows("commit")
    for login in logins:
        login.finish_login(user, PASSWORD)
    ((queries, connections),) = guarded.ask(
        f"select count(*), count(distinct pid) from {user}_lookups"
    )
    assert 2 <= int(queries) < 1 + len(logins)
    assert connections == "1"


def test_the_cache_serves_while_the_server_cannot_be_asked(looking_up, guarded, user):
    asker = guarded.add_role(f"user{next(_numbers)}", "trust")
    guarded.ask(f"grant select on pg_authid to {asker}", "postgres")
    server = looking_up(auth_user=asker, auth_cache_ttl="1h")
    visit(server, user)
    guarded.end_backends(guarded.backends(f"usename = '{asker}'"))
    visit(server, user)
    guarded.ask(f"alter role {asker} nologin")
    guarded.end_backends(guarded.backends(f"usename = '{asker}'"))
    visit(server, user)
    refusal(server, user, "wrong")
    server.reload(auth_cache_ttl="1ms")
    assert refusal(server, user).sqlstate == "08006"


def test_many_first_logins_at_once(looking_up, guarded):
    users = [guarded.add_role(f"user{next(_numbers)}") for _ in range(4)]
    server = looking_up()
    with concurrent.futures.ThreadPoolExecutor(12) as threads:
        list(threads.map(lambda user: visit(server, user), users * 6))


def test_a_name_stays_text(looking_up, guarded, mode):
    server = looking_up()
    visit(server, guarded.add_role(f"o'{mode}\\ $1 \u00e9"))
    assert refusal(server, "' or rolname = 'finder").sqlstate == "28P01"


@pytest.mark.parametrize(
    "query",
    [
        "select nonsense",
        "select $1::text",
        "select rolname, rolpassword from pg_authid where $1::text is not null",
        f"select $1::text, null union all select $1, $v${verifier()}$v$",
    ],
    ids=["error", "one column", "many rows", "an empty row first"],
)
def test_a_broken_query_lets_nobody_in(looking_up, user, query):
    server = looking_up(auth_query=query)
    refusal(server, user)
    server.wait_for_log("auth_query")


def test_authentication_timeout_covers_the_lookup(looking_up, user):
    query = "select $1::text, pg_sleep(30)::text"
    server = looking_up(auth_query=query, authentication_timeout="500ms")
    assert "Z" not in server.begin_login(user).read_to_end().kinds


def test_with_no_connect_timeout_a_lookup_waits_for_a_primary(looking_up, user):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1]
        nodes = {"backend_port0": port, "backend_hostname1": "localhost", "backend_port1": port}
        server = looking_up(connect_timeout=0, pool_wait_timeout="500ms", **nodes)
        assert server.begin_login(user).read_to_end().sqlstates == ["53300"]


def test_the_setup_in_the_manual(drover, mode):
    manual = (ROOT / "docs/authentication.md").read_text()
    (query,) = re.findall(r"^auth_query = '(.*)'$", manual, re.MULTILINE)
    with Guarded() as backend:
        backend.ask(manual.split("```sql")[1].split("```")[0], "postgres")
        backend.add_role("ann", more="valid until 'infinity'")
        backend.add_role("boss", more="superuser")
        setup = by(SCRAM, drover="choose one")
        server = drover(backend, auth_user="drover", auth_query=query, **setup)
        visit(server, "ann")
        refusal(server, "boss")
