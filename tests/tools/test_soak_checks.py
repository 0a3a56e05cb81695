"""Each check of bench/soak can fail: it is shown something that is really wrong."""

import signal
import socket
import sys
from contextlib import ExitStack
from dataclasses import replace

import pytest

from harness import Authority, Process, free_port
from suite.client import Client, ServerError
from suite.soak import heap
from suite.soak.footprint import Footprint, IpcObjects
from suite.soak.limits import LimitWatch
from suite.soak.report import Report
from suite.soak.rows import WrittenRows
from suite.soak.users import DATABASE, PASSWORDS, USERS, soak_postgres
from suite.soak.writer import ReadBurst, Writer


@pytest.fixture(scope="module")
def postgres():
    with Authority() as authority, soak_postgres(authority.issue()) as server:
        yield server


def violations_of(user, port, sessions=1):
    writer = Writer(0, user, port, Report(), seed=1)
    for _ in range(sessions):
        writer.run_session()
    return writer.report.violations


@pytest.mark.parametrize(
    ("stored", "problem"),
    [
        ([(1, "alice")], None),
        ([(1, "alice"), (2, "alice")], None),
        ([(2, "alice")], "acknowledged, but lost: [1]"),
        ([(1, "alice"), (2, "alice"), (2, "alice")], "stored more than once: [2]"),
        ([(1, "alice"), (3, "alice")], "stored, but never committed: [3]"),
        ([(1, "bob")], "written as another user: [1]"),
    ],
)
def test_the_audit(stored, problem):
    found = WrittenRows(7, "alice", acknowledged={1}, in_doubt={2}).audit(stored)
    assert list(found) == ([f"1 rows of writer 7 were {problem}"] if problem else [])


@pytest.mark.parametrize("user", USERS)
def test_postgres_itself_passes(postgres, user):
    assert violations_of(user, postgres.port, sessions=12) == []


def test_replies_that_change_places_in_a_burst_are_found(postgres, monkeypatch):
    burst = ReadBurst(0, "alice", postgres.port, Report(), seed=1)
    burst.run_session()
    assert burst.report.violations == []
    reply, kept = Client.reply, []

    def one_late(client):
        kept.append(reply(client))
        return kept[-2] if len(kept) > 1 and kept[-2] else kept[-1]

    monkeypatch.setattr(Client, "reply", one_late)
    burst.run_session()
    assert "a reply in a burst" in burst.report.violations[0]


@pytest.mark.parametrize(
    ("error", "excused"), [("SFATAL\0C57P01", True), ("SERROR\0C57014", False)]
)
def test_nothing_excuses_a_cancel_that_was_not_asked_for(postgres, monkeypatch, error, excused):
    def fail(*_):
        raise ServerError(error.encode())

    monkeypatch.setattr(Client, "query", fail)
    writer = Writer(0, "alice", postgres.port, Report(), seed=1)
    with writer.report.fault("a fault", rough=True):
        writer.run_session()
    assert (not writer.report.violations) == excused


def test_state_that_a_client_did_not_make_is_found(postgres):
    postgres.sql("CREATE USER dave", "ALTER USER dave SET soak.owner = 'somebody else'")
    (violation,) = violations_of("dave", postgres.port)
    assert "somebody else" in violation


def test_a_failure_needs_a_rough_fault_to_excuse_it(postgres):
    postgres.sql("CREATE USER erin CONNECTION LIMIT 0")
    writer = Writer(0, "erin", postgres.port, Report(), seed=1)
    for rough in (False, True):
        with writer.report.fault("a fault", rough):
            writer.run_session()
    (violation,) = writer.report.violations
    assert "no fault explains it: FATAL 53300" in violation


def test_nothing_excuses_a_refused_connection():
    writer = Writer(0, "alice", free_port(), Report(), seed=1)
    with writer.report.fault("a fault", rough=True):
        writer.run_session()
    assert "refused" in writer.report.violations[0]


def test_silence_is_a_hang(monkeypatch):
    monkeypatch.setattr("suite.soak.writer.HANG_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert "hung" in violations_of("alice", silent.getsockname()[1])[0]


@pytest.mark.parametrize(
    ("per_user", "in_all", "login_checks", "passed"),
    [(2, 3, 0, 0), (1, 3, 0, 1), (2, 2, 0, 1), (2, 3, 8, 0), (2, 3, 9, 1), (2, 20, 9, 1)],
)
def test_the_backend_limits(postgres, per_user, in_all, login_checks, passed):
    watch = LimitWatch(postgres.port, per_user, in_all, Report())
    with ExitStack() as stack:
        observer, *clients = (
            stack.enter_context(
                Client(postgres.port, user, DATABASE, timeout=30, password=PASSWORDS["carol"])
            )
            for user in ("postgres", "alice", "alice", "carol", *["alice"] * login_checks)
        )
        for client in clients[:3]:
            client.query("SELECT 1")
        watch.look(observer)
    assert len(watch.report.violations) == passed


LEAKY = """
import ctypes, mmap, os, signal
libc = ctypes.CDLL(None)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGINT])
print("clean", flush=True)
signal.sigwait([signal.SIGUSR1])
semaphores = libc.semget(0, 1, 0o600)
libc.semctl(semaphores, 0, 16, 1)  # SETVAL
kept = os.dup(0), mmap.mmap(-1, 4096), b"x" * 8_000_000
print("leaked", flush=True)
signal.sigwait([signal.SIGINT])
libc.semctl(semaphores, 0, 0)  # IPC_RMID
"""


def test_each_kind_of_leak_is_found(tmp_path):
    ipc = IpcObjects()
    with Process([sys.executable, "-c", LEAKY], tmp_path / "log") as leaky:
        leaky.wait_until(lambda: "clean" in leaky.log(), "to start")
        start = Footprint.of([leaky.pid], ipc)
        assert list(Footprint.of([leaky.pid], ipc).growth_since(start)) == []
        leaky.popen.send_signal(signal.SIGUSR1)
        leaky.wait_until(lambda: "leaked" in leaky.log(), "to leak")
        growth = " ".join(Footprint.of([leaky.pid], ipc).growth_since(start))
    for kind in ("descriptors", "IPC objects", "shared mappings", "kB of memory"):
        assert kind in growth
    assert ipc.update([]) == set()
    assert list(replace(start, processes=2).growth_since(start)) == ["1 processes became 2"]


CHURNING = """
import ctypes, signal
libc = ctypes.CDLL(None)
libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
for step in ("started", "churned", "leaked"):
    for _ in range(2500 if step == "leaked" else 0):
        libc.malloc(24)
    for block in [libc.malloc(1000) for _ in range(1000 if step == "churned" else 1)][:-1]:
        libc.free(block)
    print(step, flush=True)
    signal.sigwait([signal.SIGUSR1])
"""


def test_a_slow_leak_is_told_from_free_lists(tmp_path):
    command, footprints = [sys.executable, "-c", CHURNING], []
    with Process(command, tmp_path / "log", env=heap.ENVIRONMENT) as process:
        for step in ("started", "churned", "leaked"):
            process.wait_until(lambda step=step: step in process.log(), step)
            footprints.append(Footprint.of([process.pid], IpcObjects()))
            process.popen.send_signal(signal.SIGUSR1)
    started, churned, leaked = footprints
    assert churned.memory_kb > started.memory_kb + 500
    assert list(churned.heap_growth_since(started)) == []
    assert list(leaked.growth_since(started)) == []
    assert "in use in the largest heap" in " ".join(leaked.heap_growth_since(started))
