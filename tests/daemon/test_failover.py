"""No write is acknowledged on a primary that droverd has left, and nothing waits for that node."""

import contextlib
import signal

import client
import pytest
import wire
from cluster import nodes, reached
from observe import eventually, process_of
from operator_tools import request, with_http
from tap import Tap
from traffic import hold, is_dropped
from versions import since

from harness import wait_for
from harness.process import family, send_signal

QUICK = {"connect_timeout": "1s"}


@contextlib.contextmanager
def frozen(postgres):
    pids = family(postgres.pid)
    for pid in pids:
        send_signal(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in pids:
            send_signal(pid, signal.SIGCONT)


def with_table(primary, standby):
    primary.sql("create table t (n int); grant all on t to app", database="app")
    position = primary.sql("select pg_current_wal_lsn()")
    wait_for(
        lambda: standby.sql(f"select pg_last_wal_replay_lsn() >= '{position}'") == "t", "replay"
    )


def writes(connection):
    with contextlib.suppress(OSError, client.Closed, wire.ServerError):
        return not connection.query("insert into t values (1)").sqlstates
    return False


def new_client_writes(server):
    with contextlib.suppress(client.Closed, wire.ServerError), server.connect() as newcomer:
        return writes(newcomer)
    return False


@pytest.mark.parametrize("tls", [False, True])
def test_every_client_of_a_frozen_primary_is_cut(drover, mode, own_postgres, identity, tls):
    primary = own_postgres(tls=identity if tls else None)
    with primary.standby() as standby:
        with_table(primary, standby)
        three = {"pool_size": 3, "num_init_children": 3}
        server = drover(None, **three, **QUICK, **with_http(), **nodes(primary, standby))
        pinned, open_transaction, committing = server.connect(), hold(server), hold(server)
        pinned.rows("select pg_advisory_lock(1)")
        open_transaction.rows("insert into t values (1)")
        with frozen(primary):
            committing.send(wire.query("insert into t values (2); commit"))
            waiter = server.begin_login()
            standby.promote()
            server.wait_for_log("clients now go to node 1")
            # Each hears of it unasked, and the pool has all its places again.
            for each in (pinned, open_transaction, committing):
                assert each.read_to_end().kinds == "E"
            assert waiter.finish_login().value("select pg_try_advisory_lock(1)") == "t"
            assert all(hold(server).rows("insert into t values (3); commit") == [] for _ in "ab")
            assert request(server, "/health").status == 200
        assert standby.sql("select array_agg(n) from t", database="app") == "{3,3}"


def test_a_stopped_process_acknowledges_nothing_when_it_wakes(drover, mode, pair):
    """The commit's reply is waiting for it, ahead of the news."""
    primary, standby = pair
    with_table(primary, standby)
    with Tap(primary) as tap:
        server = drover(None, **QUICK, **nodes(tap, standby))
        writer = server.connect()
        with primary.holding_up(writer):
            pid = process_of(server, writer)
            send_signal(pid, signal.SIGSTOP)
        try:
            eventually(lambda: primary.backends("state = 'active' and usename = 'app'"), set())
            with tap.vanished():
                standby.promote()
                server.wait_for_log("clients now go to node 1")
        finally:
            send_signal(pid, signal.SIGCONT)
        assert writer.read_to_end().kinds == "E"


def test_a_reload_to_another_server_ends_kept_backends_between_transactions(drover, mode, pair):
    primary, standby = pair
    with_table(primary, standby)
    server = drover(primary)
    idle, busy, free = server.connect(), hold(server), server.connect()
    for pinned in (idle, busy):
        pinned.rows("listen news")
    standby.promote()
    server.reload(backend_port0=standby.port)
    assert idle.read_to_end().sqlstates == ["57P01"]
    eventually(lambda: reached(server), standby.port)
    assert busy.query("insert into t values (1); commit").tags == ["INSERT 0 1", "COMMIT"]
    assert busy.read_to_end().sqlstates == ["57P01"]
    if mode == "session":
        assert is_dropped(free)
    else:
        assert free.value("select inet_server_port()") == str(standby.port)


@pytest.mark.parametrize("state", ["idle", "pinned", "gone", "running"])
def test_nothing_waits_on_a_frozen_server_that_a_reload_has_left(
    drover, mode, postgres, own_postgres, state
):
    old = own_postgres()
    # Only a probe can free a child whose client is in a transaction.
    needs_probe = (mode, state) == ("session", "running")
    two = {"pool_size": 2, "num_init_children": 2, "max_pool": 1}
    server = drover(old, connect_timeout="1s" if needs_probe else 0, pool_wait_timeout="8s", **two)
    holders = [hold(server) for _ in "ab"]
    for holder in holders if state in ("idle", "pinned") else ():
        holder.rows("commit" if state == "idle" else "listen news; commit")
    with frozen(old):
        for holder in holders if state in ("gone", "running") else ():
            holder.send(wire.query("select 1"))
            if state == "gone":
                holder.close()
        server.reload(backend_port0=postgres.port)
        newcomers = [hold(server) for _ in "ab"]
        assert {newcomer.backend for newcomer in newcomers} <= postgres.backends()
        if needs_probe:
            assert holders[0].read_to_end().sqlstates == ["08006"]


@pytest.mark.parametrize("by", ["the upgrade", "a later reload"])
def test_the_clients_of_an_old_daemon_leave_the_old_server_too(drover, mode, pair, by):
    old, new = pair
    with_table(old, new)
    server = drover(old)
    lasting = server.connect()
    assert writes(lasting)
    if by == "the upgrade":
        server.configure({"backend_port0": new.port})
    assert server.control("upgrade").returncode == 0
    if by == "a later reload":
        server.reload(backend_port0=new.port)
    eventually(lambda: old.backends("usename = 'app'"), set())
    if mode == "session":
        ending = lasting.send(wire.query("insert into t values (2)")).read_to_end()
        assert ending.sqlstates == ["57P01"]
    else:
        assert lasting.value("select inet_server_port()") == str(new.port)
    assert old.sql("select array_agg(n) from t", database="app") == "{1}"
    assert reached(server) == new.port


def test_an_old_timeline_is_used_only_when_the_operator_says_so(drover, mode, pair):
    old, new = pair
    server = drover(None, **nodes(old, new))
    assert reached(server) == old.port
    old.stop()
    new.promote()
    eventually(lambda: reached(server), new.port)
    old.start()
    server.wait_for_log("set backend_flag0 = 'ALWAYS_PRIMARY'")
    new.stop()
    server.wait_for_log("no node answers as a primary", 1)
    server.reload(pool_wait_timeout="300ms")
    assert reached(server) is None

    only_old = {"backend_hostname1": None, "backend_port1": None}
    server.reload(**only_old)
    with pytest.raises(wire.ServerError, match="timeline 2"):
        server.connect()
    with pytest.raises(wire.ServerError, match="timeline 2"):
        server.connect("postgres", startup={"replication": "database"})
    assert server.control("upgrade").returncode == 0
    assert reached(server) is None
    server.reload(pool_wait_timeout=None, **nodes(old, new))
    new.start()
    eventually(lambda: reached(server), new.port)

    server.reload(backend_flag0="ALWAYS_PRIMARY")
    eventually(lambda: reached(server), old.port)
    new.stop()
    server.reload(backend_flag0=None)
    assert reached(server) == old.port


def test_the_first_choice_waits_for_a_slow_node(drover, pair):
    old, new = pair
    new.promote()
    with frozen(new):
        server = drover(None, **nodes(old, new))
        server.wait_for_log(f"node 0 (127.0.0.1:{old.port}) is up")
        first = server.begin_login()
        old.sql("select pg_sleep(1.5)")
    assert first.finish_login().value("select inet_server_port()") == str(new.port)


@pytest.mark.parametrize("has_met_a_primary", [True, False])
def test_writes_recover_when_one_address_has_led_to_a_standby(
    drover,
    mode,
    pair,
    has_met_a_primary,
):
    primary, standby = pair
    with_table(primary, standby)
    with Tap(primary if has_met_a_primary else standby) as tap:
        server = drover(tap, auth_cache_ttl="1h")
        if has_met_a_primary:
            assert reached(server) == primary.port
            tap.target = standby
            primary.end_backends(primary.backends("usename = 'app'"))
            tap.wait_until_closed()
        lasting = server.connect()
        assert lasting.value("select pg_is_in_recovery()") == "t"
        if not has_met_a_primary:
            assert not writes(lasting)
        tap.target = primary
        if mode == "session":
            assert lasting.read_to_end().sqlstates == ["57P01"]
        else:
            eventually(lambda: lasting.value("select pg_is_in_recovery()"), "f")
        assert new_client_writes(server)


def test_one_address_that_moves_on_cuts_the_old_primary_and_never_returns(drover, mode, pair):
    old, new = pair
    with_table(old, new)
    with Tap(old) as tap:
        server = drover(tap, auth_cache_ttl=0)
        writer = hold(server)
        new.promote()
        tap.target = new
        assert reached(server) == new.port
        assert writer.read_to_end().sqlstates == ["08006"]
        tap.target = old
        server.reload(pool_wait_timeout="300ms")
        assert reached(server) is None


def test_a_standby_that_is_meant_is_left_alone(drover, mode, own_postgres):
    primary = own_postgres({"log_connections": True})
    with primary.standby() as standby:
        with_table(primary, standby)
        reader = drover(standby).connect()
        backend = reader.backend_pid()
        assert not writes(reader)
        wait_for(lambda: standby.log().count("authorized: user=app") > 2, "two checks")
        assert reader.backend_pid() == backend


def test_statements_fail_once_the_only_node_counts_as_down(drover, mode, tap):
    server = drover(tap, health_check_period="200ms", pool_wait_timeout=0, **QUICK)
    running, idle = server.connect(), server.connect()
    running.rows("select 1")
    with tap.vanished():
        assert running.send(wire.query("select 1")).read_to_end().sqlstates == ["08006"]
        assert reached(server) is None
        if mode == "transaction":
            assert idle.query("select 1").sqlstates == ["08006"]
    wait_for(lambda: reached(server), "the node to be used again")
    assert is_dropped(idle) == (mode == "session")


def test_a_smart_shutdown_of_the_server_cuts_nobody(drover, mode, own_postgres):
    postgres = own_postgres()
    server = drover(postgres, health_check_period="100ms")
    holder = hold(server)
    send_signal(postgres.pid, signal.SIGTERM)
    server.wait_for_log("is down")
    assert holder.query("commit").tags == ["COMMIT"]


@since(14)
def test_the_greeting_follows_a_promotion_as_soon_as_a_probe_finds_it(drover, mode, pair):
    primary, standby = pair
    primary.stop()
    # With a pool_wait_timeout, the first login would wait for the promotion.
    settings = nodes(primary, standby) | {"pool_wait_timeout": 0}
    server = drover(None, auth_cache_ttl="1h", num_init_children=1, **settings)

    def greeting():
        with server.connect() as visitor:
            visitor.terminate()
        return visitor.parameters["in_hot_standby"]

    assert greeting() == "on"
    standby.promote()
    eventually(greeting, "off")


def test_the_role_is_enough_to_follow_a_promotion(drover, pair):
    primary, standby = pair
    for name in ("pg_current_wal_lsn", "pg_last_wal_replay_lsn", "pg_control_system"):
        primary.sql(f"revoke execute on function {name} from public")
    with_table(primary, standby)
    server = drover(None, sr_check_user="other", **nodes(primary, standby))
    assert reached(server) == primary.port
    primary.stop()
    standby.promote()
    eventually(lambda: reached(server), standby.port)
