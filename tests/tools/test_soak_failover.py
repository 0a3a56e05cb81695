"""Each check of bench/soak's failovers can fail, and a slow machine fails none."""

import socket
import time
from datetime import datetime
from types import SimpleNamespace

import pytest

from harness import Authority, wait_for
from suite.client import ServerError
from suite.soak.failover import Holder, Promotion
from suite.soak.failover_checks import Commits, connect, time_of_move, within_a_second
from suite.soak.report import Report
from suite.soak.users import DATABASE, soak_postgres


@pytest.fixture(scope="module")
def primaries():
    """An old primary that nobody has fenced, and its promoted standby."""
    with Authority() as authority, soak_postgres(authority.issue()) as old, old.standby() as new:
        new.promote()
        yield old, new


@pytest.fixture
def promotion(primaries):
    """Its "droverd" is the old primary itself, like one that never lets go of that node."""
    old, new = primaries
    new.sql("TRUNCATE writes", database=DATABASE)
    droverd = SimpleNamespace(port=old.port, log=lambda: "")
    return Promotion(droverd, old, new, 1, False, Report())


def test_only_commits_after_the_move_must_be_on_the_new_primary(primaries):
    old, new = primaries
    new.sql("TRUNCATE writes", database=DATABASE)
    commits = Commits()
    with connect(old.port, "carol", False) as stale, connect(new.port, "bob", True) as moved:
        commits.insert(stale)
        commit_on_the_old_node = commits.begin(stale)
        moved_at = time.time()
        commits.insert(moved)
        commits.begin(moved)()
        assert list(commits.audit(new, moved_at)) == []

        commit_on_the_old_node()
        commits.insert(stale)
    (violation,) = commits.audit(new, moved_at)
    assert "lacks 2 commits" in violation
    assert f"the node on port {old.port} took the first" in violation


def test_a_holder_must_get_an_error(promotion):
    for backend_ends in (True, False):
        client = connect(promotion.old.port, "carol", False)
        ((pid,),) = client.query("SELECT pg_backend_pid()")
        holder = Holder("a holder", client, promotion.commits.begin(client))
        if backend_ends:
            end = f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid = {pid}"
            wait_for(lambda end=end: not promotion.old.sql(end), "the backend to end")
        promotion.expect_error(holder)
        assert bool(promotion.report.violations) != backend_ends
    assert "went on" in promotion.report.violations[0]


def test_a_holder_on_a_frozen_node_hangs(promotion):
    client = connect(promotion.old.port, "carol", False)
    holder = Holder("a holder", client, promotion.commits.begin(client))
    client.socket.settimeout(0.2)
    with promotion.old.frozen():
        promotion.expect_error(holder)
    assert "a holder hung" in promotion.report.violations[0]


@pytest.mark.parametrize(("sqlstate", "excused"), [("08006", True), ("25006", False)])
def test_an_outage_does_not_excuse_a_write_sent_to_a_standby(promotion, sqlstate, excused):
    with promotion.outage_allowed("a writer"):
        raise ServerError(f"SERROR\0C{sqlstate}".encode())
    assert (not promotion.report.violations) == excused


def test_a_droverd_that_does_not_serve_is_found(promotion):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        promotion.droverd.port = silent.getsockname()[1]
        first_commit = promotion.expect_service()
        assert "within a second" in promotion.report.violations[0]
        promotion.droverd.port = promotion.new.port
    assert first_commit.result(30).port == promotion.new.port


class Clock:
    def __init__(self):
        self.now = 0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


@pytest.mark.parametrize(
    ("served_at", "direct_logins", "in_time"),
    [
        (0.99, [0.01] * 20, True),
        (1.01, [0.01] * 20, False),
        (5.9, [0.01, 5] + [0.01] * 18, True),
        (6.1, [0.01, 5] + [0.01] * 18, False),
        (3.9, [0.2] * 20, True),
    ],
    ids=["in time", "late", "a stall", "late in spite of a stall", "a slow primary"],
)
def test_the_second_is_a_direct_clients(monkeypatch, served_at, direct_logins, in_time):
    clock, logins = Clock(), iter(direct_logins)
    monkeypatch.setattr("suite.soak.failover_checks.time", clock)
    served = within_a_second(lambda: clock.now >= served_at, lambda: clock.sleep(next(logins)))
    assert served == in_time


def test_the_time_of_the_move_is_read_from_the_log():
    line = "2026-03-02 10:15:0{}.120: monitor pid 7: LOG:  clients now go to node {} (db:5432)\n"
    log = line.format(1, 10) + line.format(2, 1) + line.format(3, 1)
    assert time_of_move(log, 1) == datetime(2026, 3, 2, 10, 15, 2, 120_000).timestamp()
    assert time_of_move(log, 0) is None
