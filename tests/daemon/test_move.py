"""Clients move to another process: in an upgrade, and when a worker is recycled or retired."""

import contextlib
import itertools
import os
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import wire
from bouncers import IniDrover, route
from built import build_beside_droverd
from cluster import nodes, reached
from logins import PASSWORD, SCRAM, Guarded, by, refusal
from observe import descriptors, eventually, on_each_worker, process_of, wait_until_read
from operator_tools import ADMIN, console, table
from test_failover import frozen
from traffic import ONE_AT_A_TIME, SLEEP, Load, Waiter, hold

from harness import droverd_binary, wait_for
from harness.process import send_signal

LAYOUT_CHANGED = "lays out its shared memory differently"


@pytest.fixture(scope="session")
def other_build():
    """A droverd with another layout of shared memory; see CMakeLists.txt here."""
    return build_beside_droverd("droverd_other_layout") / "droverd_other_layout"


@pytest.fixture(params=["same layout", "other layout"])
def layout(request):
    return request.param


def only(*cases):
    """Fewer than all four pairs of layout and mode."""
    return pytest.mark.parametrize(("layout", "mode"), [(f"{a} layout", b) for a, b in cases])


@pytest.fixture
def upgradable(drover, layout, other_build, tmp_path):
    """Like drover(). Its upgrade() returns the processes that were there before."""
    link = tmp_path / "droverd"
    link.symlink_to(droverd_binary())
    changes = layout == "other layout"
    builds = itertools.cycle([other_build, droverd_binary()] if changes else [droverd_binary()])

    def start(*args, **settings):
        server = drover(*args, binary=link, **settings)

        def upgrade():
            old, count = set(server.pids()), server.log().count(LAYOUT_CHANGED)
            link.unlink()
            link.symlink_to(next(builds))
            done = server.control("upgrade")
            assert done.returncode == 0, done.stderr
            assert server.log().count(LAYOUT_CHANGED) == count + changes
            return old

        server.upgrade = upgrade
        return server

    return start


@pytest.fixture(scope="module")
def guarded():
    with Guarded() as database:
        for user in ("finder", "keyed"):
            database.add_role(user)
        database.ask("grant select on pg_authid to finder", "postgres")
        yield database


def wait_until_gone(server, pids):
    wait_for(lambda: not pids & set(server.pids()), "the old processes to end")


def with_state(client, mark):
    """Gives the client a setting, a named and an unnamed statement; returns a check of them."""
    client.rows(f"set lock_timeout = '{mark}ms'")
    client.exchange(wire.parse(f"select $1::int + {mark}", "s") + wire.SYNC).check()
    shown = "select current_setting('lock_timeout'), current_setting('application_name')"
    client.exchange(wire.parse(shown) + wire.SYNC).check()

    def check():
        reply = client.exchange(wire.run("s", "1") + wire.run("") + wire.SYNC).check()
        assert reply.rows == [
            (str(mark + 1),),
            (f"{mark}ms", client.parameters["application_name"]),
        ]

    return check


def assert_can_cancel(client, postgres):
    client.send(SLEEP)
    postgres.wait_for_sleepers()
    client.cancel()
    assert client.read_until().sqlstates == ["57014"]


@contextlib.contextmanager
def busy(*clients):
    """Each keeps two requests under way, without a pause, and checks every answer."""
    ending = threading.Event()

    def work(client):
        client.exchange(wire.parse("select $1::int", "echo") + wire.SYNC).check()
        client.send(wire.run("echo", "0") + wire.SYNC)
        for number in itertools.count():
            reply = client.exchange(wire.run("echo", str(number + 1)) + wire.SYNC)
            assert reply.check().rows == [(str(number),)]
            if ending.is_set():
                return

    with ThreadPoolExecutor(len(clients)) as threads:
        runs = [threads.submit(work, client) for client in clients]
        try:
            yield
        finally:
            ending.set()
    for each in runs:
        each.result()


# Upgrades


def test_clients_keep_all_that_they_have(upgradable, mode, postgres):
    server = upgradable(num_init_children=7, log_disconnections=True, **ADMIN)
    plain = server.connect(startup={"application_name": "mover"})
    check = with_state(plain, 700)
    plain.exchange(wire.parse("show pool_nodes", "own") + wire.SYNC).check()
    pinned, admin = server.connect(), console(server)
    pinned.rows("create temp table t as select 7 n; listen news; select pg_advisory_lock(18)")
    backend = pinned.backend_pid()
    replica = server.connect("postgres", startup={"replication": "database"})
    sender = replica.backend_pid()
    halfway = server.connect()
    request = wire.query("select 'whole'")
    halfway.send(request[:9])

    # In session mode these take the last children, so none is free for those who move.
    with busy(server.connect(), server.connect()):
        for _ in range(2):
            wait_until_gone(server, server.upgrade())

    assert "disconnection" not in server.log()
    check()
    assert_can_cancel(plain, postgres)
    assert len(plain.exchange(wire.run("own") + wire.SYNC).check().rows) == 1
    postgres.ask("notify news")
    assert pinned.read().kind == "A"
    held = "select n, pg_backend_pid(), pg_advisory_unlock(18) from t"
    assert pinned.rows(held) == [("7", str(backend), "t")]
    assert_can_cancel(pinned, postgres)
    assert replica.backend_pid() == sender
    assert halfway.exchange(request[9:]).rows == [("whole",)]
    assert "mover" in {row["application_name"] for row in table(admin, "SHOW CLIENTS")}


@only(("other", "session"), ("same", "transaction"))
def test_a_transaction_ends_where_it_began(upgradable, mode, postgres, table):
    server = upgradable(shutdown_timeout="1ms")
    writer, sleeper = hold(server), server.connect().send(SLEEP)
    postgres.wait_for_sleepers()
    old = server.upgrade()
    server.upgrade()
    sleeper.cancel()
    assert sleeper.read_until().sqlstates == ["57014"]
    assert not writer.has_input(within=2.2)  # the grace that a stop would give
    assert process_of(server, writer) in old
    writer.rows(f"insert into {table} values (1); commit")
    wait_until_gone(server, old)
    assert writer.rows(f"table {table}") == sleeper.rows(f"table {table}") == [("1",)]


@only(("same", "session"), ("other", "transaction"))
def test_tls_is_relayed_on_both_sides(upgradable, mode, own_postgres, identity, tls_settings):
    postgres = own_postgres(tls=identity)
    server = upgradable(postgres, shutdown_timeout="1ms", num_init_children=3, **tls_settings)
    secure, pinned, hurried = (server.connect(tls=True) for _ in range(3))
    check = with_state(secure, 300)
    pinned.rows("create temp table t as select 7 n")
    with busy(hurried):
        first = server.upgrade()
        check()
        second = server.upgrade() - first
        wait_until_gone(server, second)
    check()
    assert_can_cancel(secure, postgres)
    assert pinned.rows("select n, ssl from t, pg_stat_ssl where pid = pg_backend_pid()") == [
        ("7", "t")
    ]
    assert len(pinned.value("select repeat('x', 3000000)")) == 3000000
    assert process_of(server, secure) in first
    for each in (secure, pinned, hurried):
        each.close()
    wait_until_gone(server, first)


@only(("other", "session"), ("other", "transaction"))
def test_those_who_wait_or_are_logging_in_are_not_lost(upgradable, mode, tls_settings):
    setup = by(SCRAM, app=PASSWORD, postgres=PASSWORD) | tls_settings | ADMIN
    server = upgradable(num_init_children=2, pool_size=1, **setup)
    holder, challenged = hold(server, password=PASSWORD), server.begin_login()
    assert challenged.has_input(within=20)
    waiters = [server.begin_login(), server.begin_login(tls=True)]
    admin, silent = server.connect("postgres", "drover", PASSWORD), server.dial()
    process_of(server, silent)
    old = server.upgrade()
    wait_for(lambda: process_of(server, admin) not in old, "the console's client to move")
    assert table(admin, "SHOW CLIENTS")
    silent.send(wire.startup({"user": "app", "database": "app"}))
    holder.terminate()
    for each in (challenged, *waiters, silent):
        assert each.finish_login("app", PASSWORD).value("select 1") == "1"
        each.terminate()
    wait_until_gone(server, old)


def test_limits_on_backends_hold_across_generations(upgradable, mode, postgres, table):
    server = upgradable(**ONE_AT_A_TIME)
    holder = hold(server)
    earlier = Waiter(server)
    server.upgrade()
    later = server.begin_login().send(wire.query(f"insert into {table} values (1)"))
    assert not earlier.client.has_input(within=0.3)
    assert postgres.ask(f"table {table}") == []
    holder.terminate()
    assert earlier.rows() == [("1",)]
    earlier.client.terminate()
    assert later.finish_login().read_until().tags == ["INSERT 0 1"]


@only(("other", "session"))
def test_sessions_that_waited_in_an_older_generation_bring_no_backends(upgradable, mode, postgres):
    server = upgradable(process_model="workers", num_workers=1, pool_size=1)
    holder, waiters = hold(server), [server.begin_login(), server.begin_login()]
    for each in waiters:
        wait_until_read(each)
    old = server.upgrade()
    holder.rows("commit")
    wait_until_gone(server, old)
    eventually(lambda: postgres.backends("usename = 'app'"), {holder.backend})
    holder.terminate()
    for each in waiters:
        assert each.finish_login().value("select 1") == "1"
        each.terminate()


@only(("other", "transaction"))
def test_an_older_generation_gives_up_its_idle_backends_too(upgradable, mode):
    server = upgradable(pool_size=2, num_workers=1)
    lasting, brief = hold(server), hold(server)
    assert server.control("upgrade").returncode == 0
    brief.rows("commit")
    server.upgrade()
    assert brief.backend_pid() != lasting.backend


@pytest.mark.parametrize("mode", ["transaction"])
def test_a_pause_outlasts_an_upgrade_and_resume_reaches_everybody(upgradable, mode):
    server = upgradable(**ADMIN)
    admin, client, writer = console(server), server.connect(), hold(server)
    old = server.upgrade()
    wait_for(lambda: process_of(server, admin) not in old, "the console's client to move")
    assert not admin.send(wire.query("PAUSE")).has_input(within=0.3)
    writer.rows("commit")
    admin.read_until().check()
    client.send(wire.query("select 1"))
    newcomer = server.begin_login("other")
    process_of(server, newcomer)
    old = server.upgrade()
    assert not client.has_input(within=0.3)
    admin.rows("RESUME")
    assert client.read_until().rows == [("1",)]
    assert newcomer.finish_login().value("select 1") == "1"
    wait_until_gone(server, old)


@only(("other", "transaction"))
def test_what_logins_have_taught_a_pool_moves_too(guarded, upgradable, mode):
    server = upgradable(guarded, auth_user="finder", **by(SCRAM, finder=PASSWORD))
    client = server.connect("keyed", password=PASSWORD)
    before = client.backend_pid()
    wait_until_gone(server, server.upgrade())
    assert client.backend_pid() != before


@only(("other", "transaction"))
def test_each_generation_keeps_off_an_old_primary(upgradable, mode, pair):
    old, new = pair
    server = upgradable(None, connect_timeout="2s", **nodes(old, new))
    writer = hold(server)
    server.upgrade()
    with frozen(old):
        new.promote()
        assert writer.send(wire.query("commit")).read_to_end().sqlstates == ["08006"]
        eventually(lambda: reached(server), new.port)
    server.configure(
        {"backend_hostname1": None, "backend_port1": None, "pool_wait_timeout": "300ms"}
    )
    server.upgrade()
    # Until the new monitor has started, the node may still count as down.
    wait_for(lambda: "timeline 2" in str(refusal(server, "app")), "the reason")


@pytest.mark.parametrize("layout", ["same layout"])
def test_a_client_that_cannot_move_stays_until_shutdown_timeout(upgradable):
    server = upgradable(pool_mode="transaction", shutdown_timeout=0)
    stayer = server.connect()
    check = with_state(stayer, 100)
    server.configure({"pool_mode": "session", "shutdown_timeout": "1ms"})
    old = server.upgrade()
    server.wait_for_log("its pool_mode needs workers")
    check()
    assert process_of(server, stayer) in old

    # The other way round, a session goes on as one.
    mover = server.connect()
    backend = mover.backend_pid()
    server.configure({"pool_mode": "transaction"})
    wait_until_gone(server, server.upgrade() - old)
    assert mover.backend_pid() == backend

    ended = server.connect()
    server.configure({"pool_mode": "session"})
    server.upgrade()
    assert ended.read_to_end().sqlstates == ["57P01"]


def test_another_scoreboard_is_refused_and_the_old_daemon_carries_on(drover, mode):
    server = drover()
    check = with_state(server.connect(), 100)
    links = Path(f"/proc/{server.pid}/fd").iterdir()
    board = next(link for link in links if "drover-scoreboard" in os.readlink(link))
    with board.open("r+b") as file:
        file.write(bytes(4))  # its version
    refused = server.control("upgrade")
    assert refused.returncode == 1
    assert re.search("scoreboard has version 0.*restart instead", refused.stderr)
    check()
    assert server.value("select 1") == "1"


@only(("same", "session"))
def test_a_client_that_finds_no_child_is_served_where_it_was(upgradable, mode):
    server = upgradable(num_init_children=2)
    clients = [server.connect(), server.connect()]
    backends = [each.backend_pid() for each in clients]
    server.configure({"num_init_children": 1})
    old = server.upgrade()
    with ThreadPoolExecutor(2) as threads:
        wait_for(lambda: len(old & set(server.pids())) == 2, "one of them to move")
        assert list(threads.map(lambda each: each.backend_pid(), clients)) == backends
    assert server.control("stop", "-m", "drain").returncode == 0
    assert [each.read_to_end().sqlstates for each in clients] == [["57P01"]] * 2


@only(("same", "transaction"))
def test_a_client_outlives_the_process_that_was_to_take_it(upgradable, mode):
    server = upgradable(num_workers=1)
    client = hold(server)
    client.rows("create temp table t as select 7 n")
    old = server.upgrade()
    taker = process_of(server, server.connect())
    os.kill(taker, signal.SIGSTOP)
    try:
        client.rows("commit")
        assert client.value("table t") == "7"  # once the offer has been withdrawn
    finally:
        server.kill(taker)
    wait_until_gone(server, old)
    assert client.value("table t") == "7"


def assert_cancel_is_passed_on(mover, tap):
    """The statement may be too new for the server to cancel it, so that is not asked for."""
    tap.writes.clear()
    mover.cancel()
    assert any(each.startswith(wire.cancel_request(mover.key)[:8]) for each in tap.writes)


@only(("same", "session"), ("other", "session"))
def test_a_cancel_finds_a_client_that_is_between_processes(upgradable, mode, tap):
    server = upgradable(tap, num_init_children=2)
    mover = server.connect()
    child = process_of(server, mover)
    before = set(descriptors(child))
    # Its transaction takes up the only place, so no child comes for the other.
    hold(server)
    server.configure({"num_init_children": 1})
    server.upgrade()
    wait_for(lambda: any("socket" in new for new in set(descriptors(child)) - before), "the offer")
    assert_cancel_is_passed_on(mover.send(SLEEP), tap)
    server.control("stop", "-m", "fast")


def test_a_cancel_catches_up_with_a_client_that_keeps_moving(drover, mode, tap):
    server = drover(tap, process_model="workers", num_workers=1, child_max_connections=2)
    mover = server.connect()
    mover.rows("listen news")
    for _ in range(15):
        server.connect().terminate()
        assert_cancel_is_passed_on(mover.send(SLEEP), tap)
        while not mover.has_input(within=0.2):
            mover.cancel()
        assert mover.read_until().sqlstates == ["57014"]


@only(("same", "transaction"), ("other", "transaction"))
def test_a_full_pool_stays_within_its_size_through_upgrades(upgradable, mode, postgres):
    server = upgradable(pool_size=3)
    look = "select pid from pg_stat_activity where usename = 'app'"
    used, seen = set(), set()

    def work(client, pins=False):
        if pins:
            client.rows("create temp table t ()")
        for _ in range(10):
            used.add(client.value("select pg_backend_pid() from pg_sleep(0.001)"))

    def watch(admin):
        # The server does not list them at one instant, but those in two lists were there at once.
        seen.add(frozenset(pid for (pid,) in set(admin.rows(look)) & set(admin.rows(look))))

    with (
        Load(server, 4, work) as plain,
        Load(server, 2, lambda client: work(client, pins=True)) as pinned,
        Load(postgres, 1, watch, user="postgres"),
    ):
        for _ in range(4):
            server.upgrade()
            plain.advance(1)
            pinned.advance(1)
    # The rest were checks of logins, which no limit counts.
    assert max(len(pids & used) for pids in seen) == 3


@only(("other", "transaction"))
def test_an_old_worker_opens_no_backend_for_clients_that_are_about_to_move(
    upgradable, mode, postgres
):
    server = upgradable(pool_size=1, num_workers=1, **ADMIN)
    clients = [server.connect() for _ in range(60)]  # more than can be on their way at once
    postgres.end_backends(postgres.backends("usename = 'app'"))
    with console(server) as admin:
        wait_for(lambda: not table(admin, "show backends"), "the pool to be empty")
    worker = process_of(server, clients[0])
    send_signal(worker, signal.SIGSTOP)
    try:
        for client in clients:
            client.send(wire.query("select pg_backend_pid()"))
        server.upgrade()
        holder = hold(server)
    finally:
        send_signal(worker, signal.SIGCONT)
    wait_for(lambda: worker not in server.pids(), "the clients to move")
    holder.rows("commit")
    assert {client.read_until().check().rows[0][0] for client in clients} == {str(holder.backend)}


@only(("same", "transaction"))
def test_a_console_that_is_left_behind_cannot_reload(upgradable, mode):
    server = upgradable(**ADMIN)
    admin = console(server)
    admin.rows("begin")
    admin.exchange(wire.parse("show pools") + wire.bind("", portal="open") + wire.SYNC).check()
    server.upgrade()
    eventually(lambda: admin.query("RELOAD").sqlstates, ["55000"])
    assert admin.query("SHUTDOWN").sqlstates == ["55000"]
    admin.rows("commit")
    eventually(lambda: admin.query("RELOAD").sqlstates, [])
    assert server.value("select 1") == "1"


@only(("same", "session"))
def test_an_upgrade_goes_from_children_to_workers_and_back(upgradable, mode, tls_settings):
    server = upgradable(num_init_children=2, **tls_settings)
    checks = [with_state(server.connect(tls=tls), 5) for tls in (False, True)]
    waiter = Waiter(server, tls=True)
    server.configure({"max_db_connections": 10})
    assert '"droverd upgrade"' in server.control("reload").stderr
    server.upgrade()
    assert waiter.rows() == [("1",)]
    server.configure({"max_db_connections": None, "num_init_children": 3})
    server.upgrade()
    for check in checks:
        check()
    assert waiter.client.value("select 2") == "2"


def test_on_a_pgbouncer_ini_sessions_move_with_or_without_a_backend(postgres):
    server = IniDrover({"app": route(postgres) + " user=app"})
    with contextlib.ExitStack() as stack:
        stack.callback(server.finish)
        used, unused = server.connect("other"), server.connect("other")
        backend = used.backend_pid()
        admin, viewer = (server.connect(user, "pgbouncer") for user in ("postgres", "other"))

        def clients():
            shown = ("user", "database", "addr", "port", "local_port", "id")
            return {tuple(row[name] for name in shown) for row in table(viewer, "SHOW CLIENTS")}

        before, old = clients(), set(server.pids())
        assert server.control("upgrade").returncode == 0
        wait_until_gone(server, old)
        assert clients() == before
        assert used.backend_pid() == backend
        assert unused.value("select session_user") == "app"
        admin.rows("RECONNECT")
        assert viewer.query("RECONNECT").sqlstates


# Workers that come and go


@pytest.mark.parametrize("pool_mode", ["transaction", "session"])
def test_a_recycled_worker_hands_its_clients_on(drover, pool_mode):
    server = drover(
        pool_mode=pool_mode, process_model="workers", num_workers=1, child_max_connections=5
    )
    pinned = server.connect()
    pinned.rows("create temp table t as select 7 n")
    checks = [with_state(server.connect(), mark) for mark in range(1, 7)]
    with Load(server) as load, busy(server.connect()):
        for _ in range(3):
            worker = process_of(server, pinned)
            load.advance(2)
            wait_until_gone(server, {worker})
    for check in checks:
        check()
    assert pinned.value("table t") == "7"


def test_fewer_workers_take_over_all_clients(drover, postgres):
    server = drover(pool_mode="transaction", num_workers=3, max_client_conn=60)
    clients = on_each_worker(server, 3)
    with contextlib.suppress(wire.ServerError):
        while True:
            clients.append(server.connect())
    checks = [with_state(each, mark) for mark, each in enumerate(clients, 1)]
    workers = {process_of(server, each) for each in clients[:3]}
    server.reload(num_workers=1)
    wait_for(lambda: len(workers & set(server.pids())) == 1, "two workers to end")
    for check in checks:
        check()
    (worker,) = workers & set(server.pids())
    assert not [name for name in descriptors(worker) if "droverd-client" in name]
    with pytest.raises(wire.ServerError, match="max_client_conn"):
        server.connect()
    assert_can_cancel(clients[0], postgres)
