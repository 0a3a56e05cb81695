"""Caps across pools, what may exceed pool_size, and the limits on a client's work."""

import subprocess

import pytest
import wire
from observe import eventually

from harness import pg_program, wait_for

WORKERS = {"pool_mode": "transaction", "pool_wait_timeout": "300ms"}
PATIENT = {"pool_mode": "transaction", "pool_wait_timeout": 0}


def in_transaction(server, *login):
    client = server.connect(*login)
    client.rows("begin")
    return client


def refusal(server, *login):
    """The text with which a new client is kept from a backend, at its login or after."""
    with pytest.raises(wire.ServerError) as caught:
        server.connect(*login).rows("select 1")
    assert caught.value.fields["C"] == "53300"
    return caught.value.fields["M"]


CAPS = {
    "of a route": (
        {"databases": {"app": "max_db_connections=2", "*": ""}},
        [("app", "app"), ("other", "app")],
        ("app", "postgres"),
    ),
    "of a user": (
        {"users": {"app": "max_user_connections=2"}},
        [("app", "app"), ("app", "postgres")],
        ("other", "app"),
    ),
    "of each database": (
        {"max_db_connections": 2},
        [("app", "app"), ("other", "app")],
        ("app", "postgres"),
    ),
}


@pytest.mark.parametrize("cap", CAPS)
def test_a_cap_is_shared_by_its_pools_alone(drover, postgres, cap):
    settings, (busy, late), bystander = CAPS[cap]
    server = drover(**PATIENT, **settings)
    waiting = server.connect(*late)
    in_transaction(server, *busy)
    waiting.rows("begin")
    third = server.connect(*busy).send(wire.query("begin"))
    assert server.connect(*bystander).value("select 1") == "1"
    assert not third.has_input()

    # The place that the other pool no longer needs changes hands.
    waiting.rows("commit")
    assert third.read_until().status == "T"
    eventually(lambda: len(postgres.backends(f"(usename, datname) = {late}")), 0)


def test_a_full_cap_holds_up_no_other_database(drover, postgres):
    """More pools wait for that cap than a worker has reservations."""
    users = [f"crowd{n}" for n in range(20)]
    postgres.ask("; ".join(f"drop role if exists {u}; create role {u} login" for u in users))
    server = drover(**PATIENT, num_workers=1, databases={"app": "max_db_connections=1", "*": ""})
    holder = in_transaction(server)
    crowd = [server.begin_login(user) for user in users]
    assert server.value("select 1", database="postgres") == "1"
    holder.rows("commit")
    for client in crowd:
        client.finish_login()


def test_caps_on_clients(drover):
    server = drover(
        **WORKERS,
        databases={"app": "max_db_client_connections=2", "*": ""},
        users={"other": "max_user_client_connections=1"},
    )
    first, _ = server.connect(), server.connect("other")
    assert "max_db_client_connections is 2" in refusal(server)
    assert "max_user_client_connections is 1" in refusal(server, "other", "postgres")
    server.connect("app", "postgres")
    first.terminate()
    server.connect()


def test_sizes_come_from_the_user_then_the_route(drover):
    server = drover(**WORKERS, databases={"app": "pool_size=1"}, users={"other": "pool_size=2"})
    for user in ("app", "other", "other"):
        in_transaction(server, user)
    assert "pool_wait_timeout" in refusal(server)
    assert "pool_wait_timeout" in refusal(server, "other")


def test_a_forced_users_pool_is_warm_from_the_start(drover, postgres):
    drover(**WORKERS, databases={"app": "user=other min_pool_size=2"})
    eventually(lambda: len(postgres.backends("usename = 'other'")), 2)


def test_the_reserve_serves_a_queue_and_then_goes(drover, postgres):
    server = drover(**PATIENT, pool_size=1, reserve_pool_size=1, reserve_pool_timeout="50ms")
    clients = [in_transaction(server), in_transaction(server)]
    third = server.connect().send(wire.query("select 1"))
    assert not third.has_input(0.2)
    for client in clients:
        client.rows("commit")
    third.read_until()
    eventually(lambda: len(postgres.backends("usename = 'app'")), 1)


def test_the_error_names_the_pins(drover):
    server = drover(**WORKERS, pool_size=2)
    server.connect().rows("listen x")
    server.connect().rows("create temp table t ()")
    assert "of 2 backends, 2 pinned (listen,temporary_object)" in refusal(server)


def test_pinned_backends_go_beyond_pool_size(drover, postgres):
    server = drover(**WORKERS, pool_size=1, max_pinned_backends=2)
    listeners = [server.connect() for _ in range(2)]
    for listener in listeners:
        listener.rows("listen x")
    worker = in_transaction(server)
    assert "max_pinned_backends 2" in refusal(server)
    worker.rows("commit")
    for listener in listeners:
        listener.rows("unlisten *")
    eventually(lambda: len(postgres.backends("usename = 'app'")), 1)


def test_pinned_backends_stay_within_the_caps(drover):
    server = drover(**WORKERS, pool_size=1, max_pinned_backends=5, max_backend_connections=2)
    for _ in range(2):
        server.connect().rows("listen x")
    assert "pinned" in refusal(server)


def test_a_parallel_dump_fits_a_pool_of_one(drover, postgres, tmp_path):
    postgres.ask("drop database if exists dumped")
    postgres.ask("create database dumped owner app")
    server = drover(**PATIENT, pool_size=1, max_pinned_backends=4)
    server.connect("app", "dumped").rows(";".join(f"select {n} into t{n}" for n in range(6)))
    dump = [pg_program("pg_dump"), "-j4", "-Fd", "-f", tmp_path / "dump"]
    subprocess.run([*dump, server.dsn(database="dumped")], check=True, timeout=60)
    assert len(list((tmp_path / "dump").glob("*.dat.gz"))) == 6
    eventually(lambda: len(postgres.backends("datname = 'dumped'")) <= 1, True)


def test_query_timeout_ends_the_client_and_its_statement(drover, mode, postgres, table, clock):
    server = drover(users={"app": "query_timeout=1"}, env=clock.env)
    bystander, client = server.connect("other"), server.connect()
    bystander.send(wire.query("select pg_sleep(60)"))
    client.rows("begin")
    clock.advance(ms=5000)
    client.send(wire.query(f"insert into {table} select 1 from pg_sleep(60); commit"))
    postgres.wait_for_sleepers(2)
    clock.advance(ms=2000)
    assert client.read_to_end().sqlstates == ["57014"]
    wait_for(lambda: not postgres.backends("usename = 'app' and state = 'active'"), "the cancel")
    assert not bystander.has_input()
    assert postgres.ask(f"select from {table}") == []


def test_transaction_timeout_counts_the_whole_transaction(drover, mode, clock):
    server = drover(transaction_timeout=1, env=clock.env)
    idle, client = server.connect(), server.connect()
    for _ in range(3):
        client.rows("begin")
        clock.advance(ms=600)
        client.rows("commit")
    client.rows("begin")
    clock.advance(ms=600)
    client.rows("select 1")
    clock.advance(ms=600)
    assert client.read_to_end().sqlstates == ["25P04"]
    assert idle.value("select 1") == "1"
