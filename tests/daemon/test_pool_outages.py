"""What the pool keeps for itself must never be what stops the clients."""

import os
import resource

import pytest
import wire
from observe import eventually, process_of, wait_until_read
from operator_tools import ADMIN, console
from servers import Database
from traffic import hold

from harness import wait_for


@pytest.mark.parametrize("how", ["upgrade", "child_max_connections"])
def test_a_draining_worker_and_its_successor_share_a_tls_backend(
    drover, own_postgres, identity, how
):
    postgres = own_postgres({"log_connections": True}, tls=identity)
    recycling = {"child_max_connections": 3} if how != "upgrade" else {}
    server = drover(postgres, pool_mode="transaction", pool_size=1, num_workers=1, **recycling)
    old_waiter, holder = server.connect(), hold(server)
    wait_until_read(old_waiter.send(wire.query("select 2")))
    if how == "upgrade":
        assert server.control("upgrade").returncode == 0
    else:
        server.connect().terminate()
    new_waiter = server.begin_login().send(wire.query("select 1"))
    assert process_of(server, new_waiter) != process_of(server, holder)
    wait_until_read(new_waiter)
    holder.rows("commit")
    assert new_waiter.finish_login().read_until().check().rows == [("1",)]
    assert old_waiter.read_until().check().rows == [("2",)]
    assert postgres.log().count("authorized: user=app") <= 5


@pytest.mark.parametrize(
    "protocol", [wire.query, lambda sql: wire.extended(sql) + wire.SYNC], ids=["simple", "extended"]
)
@pytest.mark.parametrize(
    "statement",
    [
        'drop database if exists "Test Db"',
        'alter database "Test Db" rename to renamed',
        'create database renamed template "Test Db"',
    ],
)
def test_a_database_that_its_last_client_has_left_is_unused(
    drover, mode, postgres, statement, protocol
):
    for name in ('"Test Db"', "renamed"):
        postgres.ask(f"drop database if exists {name} with (force)")
    postgres.ask('create database "Test Db"')
    server = drover(min_pool_size=2, max_pool=4)
    bystander = server.value("select pg_backend_pid()")
    admin = server.connect("postgres", "postgres")
    for leaver in [hold(server, user, "Test Db") for user in ("app", "other")]:
        leaver.rows("commit")
        leaver.close()
    assert admin.exchange(protocol(statement)).sqlstates == []
    assert int(bystander) in postgres.backends()


def test_a_database_is_a_template_for_its_own_only_client(drover, mode, postgres):
    postgres.ask("drop database if exists original with (force)")
    postgres.ask("drop database if exists twin")
    postgres.ask("create database original")
    server = drover()
    holders = [hold(server, "postgres", "original") for _ in range(3)]
    for holder in holders[1:]:
        holder.terminate()
    holders[0].rows("commit")
    holders[0].rows("create database twin template original")


def test_a_database_with_a_client_is_in_use(drover, mode, postgres):
    postgres.ask("drop database if exists busy with (force)")
    postgres.ask("create database busy")
    server = drover()
    user = server.connect("app", "busy")
    user.rows("select 1")
    assert server.connect("postgres", "postgres").query("drop database busy").sqlstates == ["55006"]


def test_the_connection_of_auth_query_makes_way_too(drover, mode, postgres):
    postgres.ask("drop database if exists users with (force)")
    postgres.ask("create database users")
    server = drover(
        auth_user="postgres",
        auth_database="users",
        enable_pool_hba=True,
        files={"pool_hba.conf": "host all all all trust"},
    )
    admin = server.connect("postgres", "postgres")
    assert postgres.backends("datname = 'users'")
    admin.rows("drop database users")


@pytest.fixture(scope="module")
def small():
    with Database({"max_connections": 9, "superuser_reserved_connections": 3}) as database:
        database.sql(*(f"create role user{n} login" for n in range(4)), "create database spare")
        yield database


def burst(server, count, *login):
    for holder in [hold(server, *login) for _ in range(count)]:
        holder.rows("commit")
        holder.terminate()


@pytest.fixture
def crowded(drover, mode, small):
    eventually(small.backends, set())
    small.sql("alter role user0 connection limit -1", "alter database app connection limit -1")
    return drover(small, num_init_children=6, min_pool_size=1, max_pool=4)


def test_a_full_server_gets_back_a_backend_that_idles(crowded, small):
    burst(crowded, 3, "user0")
    burst(crowded, 3, "user1")
    assert len(small.backends()) == 6
    holders = [hold(crowded, f"user{2 + n % 2}") for n in range(6)]
    assert {holder.backend for holder in holders} == small.backends()


@pytest.mark.parametrize("limit", ["role user0", "database app"])
def test_only_a_backend_that_counts_against_the_limit_is_closed(crowded, small, limit):
    bystander = int(crowded.value("select pg_backend_pid()", "user1", "spare"))
    burst(crowded, 2, "user0", "app")
    small.sql(f"alter {limit} connection limit 2")
    login = ("user0", "spare") if limit == "role user0" else ("user2", "app")
    assert crowded.value("select 1", *login) == "1"
    assert bystander in small.backends()


def test_a_server_that_busy_backends_fill_still_refuses(drover, mode, small):
    eventually(small.backends, set())
    small.sql("alter role user0 connection limit -1", "alter database app connection limit -1")
    server = drover(small, num_init_children=7)
    holders = [hold(server, "user0") for _ in range(6)]
    with pytest.raises(wire.ServerError) as refused:
        server.connect("user1")
    assert refused.value.sqlstate == "53300"
    assert all(holder.query("commit").tags == ["COMMIT"] for holder in holders)


@pytest.mark.parametrize("tls", [False, True])
def test_too_few_descriptors_cost_only_the_surplus(drover, mode, postgres, tls_settings, tls):
    limit, count = 256, 300
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4096)), hard))
    powerless = ["setpriv", "--bounding-set=-sys_resource"] if os.geteuid() == 0 else []
    server = drover(
        wrapper=["prlimit", f"-n{limit}", *powerless],
        num_workers=1,
        num_init_children=8,
        pool_size=8,
        **ADMIN,
        **tls_settings,
    )
    first = [server.connect(tls=tls) for _ in range(8)]
    rest = [server.begin_login(tls=tls) for _ in range(count)]
    with pytest.raises(wire.ServerError, match="ulimit") as refused:
        rest[-1].finish_login()
    assert refused.value.sqlstate == "53300"

    # Backends, a cancel and the console all have theirs.
    for each in first:
        each.rows("begin")
    first[0].send(wire.query("select pg_sleep(60)"))
    postgres.wait_for_sleepers()
    first[0].cancel()
    assert first[0].read_until().sqlstates == ["57014"]
    assert console(server).rows("show pools")
    for each in first:
        each.close()

    served = 0
    for each in rest[:-1]:
        try:
            served += each.finish_login().value("select 1") == "1"
        except wire.ServerError as error:
            assert error.sqlstate == "53300"
        each.close()
    assert served > limit // (5 if tls and mode == "session" else 2)


def test_a_backend_in_steady_use_is_replaced_between_uses(drover, mode):
    server = drover(backend_life_time="300ms", num_init_children=1, num_workers=1)
    seen = set()

    def use():
        with server.connect() as connection:
            seen.add(connection.value("begin; select pg_backend_pid()"))
            assert connection.value("select pg_backend_pid(); commit") in seen
            connection.terminate()
        return len(seen) > 2

    wait_for(use, "two replacements")


def test_age_ends_an_idle_backend_and_never_one_in_use(drover, mode, postgres):
    server = drover(backend_life_time="200ms", min_pool_size=2)
    holder = hold(server)
    idle = int(server.value("select pg_backend_pid()"))
    wait_for(lambda: idle not in postgres.backends(), "the idle backend to go")
    assert holder.backend_pid() == holder.backend
    server.reload(backend_life_time=0)
    holder.rows("commit")
    assert holder.backend in postgres.backends()
