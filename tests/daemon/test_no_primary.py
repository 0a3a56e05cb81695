"""While a cluster has no primary, new clients wait for one like those that are connected."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import wire
from cluster import nodes, reached
from logins import PASSWORD, SCRAM, by
from observe import wait_until_read
from servers import Database
from traffic import hold

from harness import free_port, wait_for

WRITE = "create temp table written (); select inet_server_port()"
HBA = ["host all postgres 127.0.0.1/32 trust", f"host all all 127.0.0.1/32 {SCRAM}"]
# Each needs the server at another step of its login.
LOGINS = {
    "the server's method": by("off", app=PASSWORD),
    "a rule": by(SCRAM, app=PASSWORD),
    "a clear password": by("password"),
    "auth_query": by(SCRAM) | {"auth_user": "postgres"},
}


def test_every_kind_of_login_waits_through_a_switchover(drover):
    with Database(hba=HBA) as primary:
        primary.sql(f"alter role app password '{PASSWORD}'")
        with primary.standby() as standby, ThreadPoolExecutor(16) as threads:
            servers = [
                drover(None, pool_mode=mode, num_workers=1, **nodes(primary, standby), **login)
                for mode in ("session", "transaction")
                for login in LOGINS.values()
            ]
            for server in servers:
                server.wait_for_log("clients now go to node 0")
            primary.stop()
            results = [threads.submit(each.value, WRITE, password=PASSWORD) for each in servers]
            for server in servers:
                server.wait_for_log("no node answers as a primary")

            # As under Patroni, the old primary may be back as a standby before the promotion.
            (primary.data / "standby.signal").touch()
            primary.start()
            for server in servers:
                server.wait_for_log(f"{primary.port}) is up, as a standby")
            results += [threads.submit(each.value, WRITE, password=PASSWORD) for each in servers]
            for server in servers:
                server.wait_for_log("is a standby, and no other")
            standby.promote()
            assert {result.result() for result in results} == {str(standby.port)}


def test_every_kind_of_login_waits_through_a_restart_of_the_only_server(drover):
    with Database(hba=HBA) as only, ThreadPoolExecutor(8) as threads:
        only.sql(f"alter role app password '{PASSWORD}'")
        servers = [
            drover(only, pool_mode=mode, num_workers=1, auth_cache_ttl=0, **login)
            for mode in ("session", "transaction")
            for login in LOGINS.values()
        ]
        for server in servers:
            server.value(WRITE, password=PASSWORD)
        only.stop()
        results = [threads.submit(each.value, WRITE, password=PASSWORD) for each in servers]
        for server in servers:
            server.wait_for_log("Connection refused")
        only.start()
        assert {result.result() for result in results} == {str(only.port)}

        only.stop()
        for server in servers:
            server.reload(pool_wait_timeout="200ms")
            with pytest.raises(wire.ServerError, match=r"08006.*Connection refused"):
                server.connect(password=PASSWORD)


def test_a_start_during_a_failover_sends_nobody_to_the_standby(drover, pair):
    old, new = pair
    old.stop()
    modes = ("session", "transaction")
    servers = [drover(None, pool_mode=mode, num_workers=1, **nodes(old, new)) for mode in modes]
    with ThreadPoolExecutor(2) as threads:
        results = [threads.submit(each.value, WRITE) for each in servers]
        for server in servers:
            server.wait_for_log("is a standby, and no other")
        new.promote()
        assert {result.result() for result in results} == {str(new.port)}


@pytest.mark.parametrize(("both_are_up", "timeout"), [(True, "1h"), (False, "1s"), (False, 0)])
def test_a_list_of_standbys_serves_reads(drover, mode, pair, both_are_up, timeout):
    _, standby = pair
    settings = nodes(standby, standby) | ({} if both_are_up else {"backend_port0": free_port()})
    server = drover(None, pool_wait_timeout=timeout, **settings)
    wait_for(lambda: reached(server) == standby.port, "the standby to be used")


def test_once_another_is_promoted_no_login_gets_a_backend_of_a_frozen_primary(drover, pair):
    old, new = pair
    settings = nodes(old, new) | {"auth_cache_ttl": "1h", "num_init_children": 1, "num_workers": 1}
    servers = [drover(None, pool_mode=mode, **settings) for mode in ("session", "transaction")]
    for server in servers:
        # The next login finds a backend that is clean, and has its settings.
        server.value("select 1")
        server.connect().terminate()
    with old.frozen():
        new.promote()
        for server in servers:
            server.wait_for_log(f"{new.port}) is up, as a primary")
            newcomer = server.begin_login()
            assert not newcomer.has_input(within=0.3)
            server.reload(health_check_timeout0="100ms")
            assert newcomer.finish_login().value(WRITE) == str(new.port)


def test_the_wait_ends_with_pool_wait_timeout(drover, mode):
    nowhere = {"backend_port0": free_port(), "backend_port1": free_port()}
    server = drover(pool_wait_timeout="3s", authentication_timeout="2500ms", **nowhere)
    with pytest.raises(wire.ServerError, match=r"53300.*pool_wait_timeout"):
        server.connect()
    server.reload(pool_wait_timeout=0, authentication_timeout=0)
    waiter = server.begin_login()
    assert not waiter.has_input(within=0.3)
    server.stop()
    assert waiter.read_to_end().sqlstates == ["57P01"]


def test_a_demoted_primary_serves_reads_once_nobody_has_been_promoted(drover, own_postgres):
    primary = own_postgres()
    settings = nodes(primary) | {"backend_port1": free_port(), "pool_wait_timeout": "1s"}
    server = drover(None, **settings)
    assert reached(server) == primary.port
    (primary.data / "standby.signal").touch()
    primary.restart()
    wait_for(lambda: reached(server) == primary.port, "the standby to be used")


@pytest.mark.parametrize(
    "more", [{}, {"backend_port1": free_port(), "backend_flag0": "ALWAYS_PRIMARY"}]
)
def test_a_login_to_a_lone_server_that_never_answered_fails_at_once(drover, mode, more):
    server = drover(backend_port0=free_port(), pool_wait_timeout=0, **more)
    with pytest.raises(wire.ServerError, match="08006"):
        server.connect()


def test_an_unanswered_begin_goes_to_the_new_primary_and_nothing_else_does(drover, pair):
    old, new = pair
    begin = "BEGIN ISOLATION LEVEL REPEATABLE READ, READ WRITE;"
    spared = [wire.query(begin), wire.extended(begin) + wire.SYNC]
    lost = [wire.query("begin; commit"), wire.query("select 1"), spared[0] + wire.query("select")]
    server = drover(None, pool_mode="transaction", num_workers=1, **nodes(old, new))
    clients = [hold(server) for _ in spared + lost]
    for client in clients:
        client.rows("commit; set work_mem = '5MB'")
    with old.frozen():
        for client, request in zip(clients, spared + lost, strict=True):
            wait_until_read(client.send(request))
        new.promote()
        server.reload(health_check_timeout0="100ms")
        for client in clients[len(spared) :]:
            assert client.read_to_end().sqlstates == ["08006"]
    question = "select inet_server_port(), current_setting('transaction_isolation'), "
    for client in clients[: len(spared)]:
        assert (client.read_until().check().tags, client.status) == (["BEGIN"], "T")
        assert client.rows(question + "current_setting('work_mem')") == [
            (str(new.port), "repeatable read", "5MB")
        ]
