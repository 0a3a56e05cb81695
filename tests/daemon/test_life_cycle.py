"""Reload, stop, upgrade and kill -9, as clients and operators see them."""

import contextlib
import os
import shutil
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import wire
from observe import named_shared_memory, on_each_worker, process_of, semaphores, wait_until_read
from operator_tools import ADMIN, console
from traffic import ONE_AT_A_TIME, SLEEP, Load, Waiter, hold, is_dropped

from harness import droverd_binary, free_port, is_listening, wait_for

# Gates exist in session mode only.
every_kind = pytest.mark.parametrize(
    ("mode", "gate"),
    [*(("session", gate) for gate in ("off", "posix", "sysv", "epoll")), ("transaction", "off")],
)


def upgrade(server):
    before = server.pid
    done = server.control("upgrade")
    assert done.returncode == 0, done.stderr
    wait_for(lambda: server.pid != before, "the new supervisor's pid file")


@contextlib.contextmanager
def stopping(server, mode):
    """`droverd stop` runs during the block, which must let it succeed."""
    with ThreadPoolExecutor(1) as thread:
        done = thread.submit(server.control, "stop", "-m", mode)
        wait_for(lambda: not is_listening(server.port), "the port to close")
        yield
    assert done.result().returncode == 0


def own_files(server):
    return {path.name for path in server.path.iterdir()} - {"drover.conf", "droverd.log"}


# Reload


@every_kind
def test_reloads_drop_no_client(drover, mode, gate):
    server = drover()
    holder = hold(server)
    with Load(server) as load:
        for number in (6, 2, 4):
            server.reload(num_init_children=number, pool_size=number)
            load.advance()
    assert holder.backend_pid() == holder.backend


@pytest.mark.parametrize("mode", ["session"])
def test_a_reload_changes_the_gate_under_load(drover, mode):
    server = drover()
    with Load(server) as load:
        for lock in ("posix", "sysv", "epoll", "sysv", "posix"):
            server.reload(serialize_accept="on", accept_lock=lock)
            load.advance()
        server.reload(serialize_accept="off")
        load.advance()


@every_kind
def test_idle_children_take_up_a_reload(drover, mode, gate):
    server = drover()
    server.value("select 1")
    server.reload(client_idle_limit="500ms")
    for idler in [server.connect() for _ in range(4)]:
        assert idler.read_to_end().sqlstates == ["57000"]


def test_sighup_raises_the_limit_for_those_who_wait(drover, mode):
    server = drover(**ONE_AT_A_TIME)
    hold(server)
    waiter = Waiter(server)
    server.configure({"num_init_children": 2, "pool_size": 2})
    server.signal(signal.SIGHUP)
    assert waiter.rows() == [("1",)]


def test_a_reload_lowers_the_limit(drover, mode, postgres):
    server = drover()
    holders = [hold(server) for _ in range(3)]
    backends = {holder.backend for holder in holders}
    server.reload(**ONE_AT_A_TIME)
    for holder in holders:
        holder.rows("commit")
        holder.terminate()
    wait_for(lambda: len(backends & postgres.backends()) <= 1, "spare backends to be closed")
    hold(server)
    server.reload(pool_wait_timeout="500ms")
    with pytest.raises(wire.ServerError, match="53300"):
        Waiter(server).rows()


def test_a_bad_reload_changes_nothing(drover, mode):
    server = drover()
    server.configure({"client_idle_limit": "100ms", "pool_size": "many"})
    assert server.control("reload").returncode != 0
    assert not server.connect().has_input(within=0.4)


@pytest.mark.parametrize("mode", ["transaction"])
def test_a_reload_applies_inside_running_workers(drover, mode):
    server = drover()
    existing = server.connect()
    processes = server.children()
    server.reload(client_idle_in_transaction_limit="200ms")
    existing.rows("begin")
    assert existing.read_to_end().sqlstates == ["25P03"]
    assert server.children() == processes


@pytest.mark.parametrize("mode", ["transaction"])
def test_recycled_workers_drop_no_client(drover, mode):
    server = drover(child_max_connections=5, pool_size=2)
    existing = server.connect()
    processes = server.children()
    with Load(server) as load:
        load.advance(10)
    wait_for(lambda: server.children() - processes, "a replacement")
    assert existing.value("select 1") == "1"


# Stopping


@every_kind
def test_a_smart_stop_waits_for_clients(drover, mode, gate, postgres, table):
    server = drover()
    holder = hold(server)
    with stopping(server, "smart"):
        holder.rows(f"insert into {table} values (1); commit")
        assert holder.value("select 1") == "1"
        holder.terminate()
    assert server.process.wait_until_gone(10) == 0
    assert postgres.ask(f"table {table}") == [("1",)]


@pytest.mark.parametrize("how", ["command", "SIGTERM", "after a smart stop"])
def test_a_drain_ends_each_client_between_transactions(drover, mode, postgres, table, how):
    server = drover(shutdown_timeout=0)
    newcomer, idler, listener, writer = *(server.connect() for _ in range(3)), hold(server)
    idler.rows("select 1")
    listener.rows("listen news")
    with contextlib.ExitStack() as stack:
        if how != "SIGTERM":
            stack.enter_context(stopping(server, "drain" if how == "command" else "smart"))
        if how != "command":
            server.signal(signal.SIGTERM)
        for each in (newcomer, idler, listener):
            assert each.read_to_end().sqlstates == ["57P01"]
        writer.rows(f"insert into {table} values (1)")
        writer.send(wire.query("commit") + wire.query(f"insert into {table} values (2)"))
        end = writer.read_to_end()
        assert (end.tags, end.sqlstates) == (["COMMIT"], ["57P01"])
    assert server.process.wait_until_gone(10) == 0
    assert postgres.ask(f"table {table}") == [("1",)]


def test_a_drain_waits_for_no_silent_login_and_no_pause(drover, mode):
    server = drover(shutdown_timeout=0, authentication_timeout=0, **ADMIN)
    silent, admin = server.dial(), console(server)
    ended = [server.connect()] if mode == "transaction" else []
    admin.rows("PAUSE")
    ended = [each.send(wire.query("select 1")) for each in ended] + [server.begin_login("other")]
    for each in ended:
        wait_until_read(each)
    process_of(server, silent)
    assert server.stop(signal.SIGTERM, timeout=20) == 0
    for each in (silent, *ended):
        assert each.read_to_end().sqlstates == ["57P01"]


def test_a_drain_does_not_wait_for_those_whom_the_lobby_relays(drover, tls_settings):
    server = drover(pool_mode="session", shutdown_timeout=0, **ONE_AT_A_TIME, **tls_settings)
    holder, relayed = hold(server), Waiter(server, tls=True)
    holder.terminate()
    relayed.rows()
    assert server.stop(signal.SIGTERM, timeout=20) == 0
    assert relayed.client.read_to_end().sqlstates == ["57P01"]


def test_a_restart_with_a_socket_unit_refuses_nobody(drover, mode):
    port = free_port()
    manager = [sys.executable, Path(__file__).with_name("service_manager.py"), str(port)]
    server = drover(port=port, wrapper=manager, shutdown_timeout=0)
    idler, writer = server.connect(), hold(server)
    slow = server.dial()
    process_of(server, slow)
    first = server.pid
    server.signal(signal.SIGTERM)
    assert idler.read_to_end().sqlstates == ["57P01"]
    slow.send(wire.startup({"user": "app", "database": "app"}) + wire.query("select 1"))
    assert slow.finish_login().read_until().rows == [("1",)]
    during = server.begin_login()
    writer.rows("commit")
    assert during.finish_login().value("select 1") == "1"
    assert server.pid != first


def test_a_smart_stop_ends_at_shutdown_timeout(drover, mode):
    server = drover(shutdown_timeout="300ms")
    idler, sitter = server.connect(), hold(server)
    assert server.control("stop").returncode == 0
    assert idler.read_to_end().sqlstates == ["57P01"]
    assert is_dropped(sitter)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGQUIT], ids=["INT", "QUIT"])
def test_a_fast_stop_does_not_wait(drover, mode, postgres, number):
    server = drover(num_init_children=2, pool_size=2)
    holders = [hold(server), hold(server)]
    waiter = Waiter(server)
    assert server.stop(number, timeout=10) == 0
    assert all(map(is_dropped, [*holders, waiter.client]))
    wait_for(lambda: not postgres.backends() & {h.backend for h in holders}, "the backends to end")


def test_a_fast_stop_overtakes_a_smart_one(drover, mode):
    server = drover()
    holder = hold(server)
    server.signal(signal.SIGTERM)
    wait_for(lambda: not is_listening(server.port), "the port to close")
    assert server.stop(signal.SIGINT, timeout=10) == 0
    assert is_dropped(holder)


@every_kind
def test_nothing_is_left_after_a_crash_and_a_stop(drover, mode, gate):
    server = drover()
    made, files = set(), []
    for crash in (True, False):
        server.value("select 1")
        pids = server.pids()
        made |= {number for number, user in semaphores().items() if user in pids}
        files += named_shared_memory(server.pid)
        if crash:
            server.kill(*pids)
            server.process.wait_until_gone()
            server.start()
    assert made or gate != "sysv"
    assert server.stop() == 0
    assert not own_files(server)
    assert not made & semaphores().keys()
    assert not any(file.exists() for file in files)


# Upgrade


@every_kind
def test_upgrades_refuse_no_client(drover, mode, gate):
    server = drover()
    with Load(server) as load:
        for _ in range(2):
            old = set(server.pids())
            upgrade(server)
            load.advance()
            wait_for(lambda old=old: not old & set(server.pids()), "the old generation to end")
    server.stop()
    assert not own_files(server)


def test_an_old_client_carries_on_and_can_cancel(drover, mode, postgres):
    server = drover()
    sleeper = server.connect()
    sleeper.rows("set lock_timeout = '3s'")
    sleeper.send(SLEEP)
    postgres.wait_for_sleepers()
    before = server.pid
    server.signal(signal.SIGUSR2)
    wait_for(lambda: server.pid != before, "the new supervisor")
    sleeper.cancel()
    assert sleeper.read_until().sqlstates == ["57014"]
    assert sleeper.value("show lock_timeout") == "3s"


@pytest.mark.parametrize("mode", ["transaction"])
def test_both_generations_share_one_backend(drover, mode):
    server = drover(pool_size=1)
    old = server.connect()
    upgrade(server)
    new = server.connect()
    assert [each.value("select 1") for each in (old, new, old, new)] == ["1"] * 4


@pytest.mark.parametrize("fault", ["settings", "binary"])
def test_a_failed_upgrade_leaves_the_old_one_running(drover, mode, tmp_path, fault):
    binary = tmp_path / "droverd"
    shutil.copy(droverd_binary(), binary)
    server = drover(binary=binary)
    before = server.pid
    with Load(server) as load:
        if fault == "settings":
            server.configure({"pool_size": "many"})
        else:
            binary.unlink()
            shutil.copy(shutil.which("false"), binary)
            server.binary = droverd_binary()
        assert server.control("upgrade").returncode != 0
        load.advance()
    assert server.pid == before
    binary.unlink()


# kill -9


@every_kind
def test_a_killed_child_fails_only_its_own_client(drover, mode, gate):
    server = drover(pool_size=2, num_init_children=2)
    victim, neighbour = on_each_worker(server, 2)
    victim.rows("begin")
    neighbour.rows("begin")
    server.kill(process_of(server, victim))
    assert is_dropped(victim)
    hold(server)  # the dead child's slot and its share of the pool are free again
    assert neighbour.value("select 1") == "1"


@every_kind
def test_all_children_are_killed_under_load(drover, mode, gate):
    server = drover(pool_size=2)
    with Load(server, tolerant=True) as load:
        for _ in range(2):
            load.advance()
            server.kill(*server.children())
        load.advance()
    assert len({hold(server).backend for _ in range(2)}) == 2


@every_kind
def test_a_stopped_child_does_not_stall_accepting(drover, mode, gate):
    server = drover(num_init_children=2)
    clients = on_each_worker(server, 2)
    children = [process_of(server, client) for client in clients]
    server.close_clients()
    for child in children:
        os.kill(child, signal.SIGSTOP)
        try:
            assert [server.value("select 1") for _ in range(2)] == ["1", "1"]
        finally:
            os.kill(child, signal.SIGCONT)


@every_kind
def test_a_killed_supervisor_leaves_clients_and_port_usable(drover, mode, gate):
    server = drover()
    holder = hold(server)
    old = set(server.pids())
    server.kill(server.pid)
    server.process.popen.wait()
    server.start()
    wait_for(
        lambda: server.pid_file.read_text().strip("\0\n") == str(server.process.pid), "the pid file"
    )
    assert server.value("select 1") == "1"
    assert holder.backend_pid() == holder.backend
    holder.terminate()
    wait_for(lambda: not old & set(server.pids()), "the orphans to end")
