"""Promotions under load. The two nodes take turns: each old primary is rebuilt as the standby."""

import contextlib
import functools
import itertools
import shutil
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import Authority, Droverd, HarnessError, Postgres, Settings, free_port, wait_for

from ..client import Client, ProtocolError, ServerError
from ..runner import progress
from .failover_checks import (
    Commit,
    Commits,
    connect,
    is_acknowledged,
    time_of_move,
    within_a_second,
)
from .report import HANG_SECONDS, Report
from .users import DROVERD_FILES, login_settings, soak_postgres
from .writer import is_of_a_fault

# Enough for the writers, one holder of each kind, and a new client.
_BACKENDS, _WRITERS = 8, 3
_SETTINGS: Settings = {
    "num_init_children": _BACKENDS,
    "num_workers": 2,
    "pool_size": _BACKENDS,
    "max_backend_connections": _BACKENDS,
    "pool_wait_timeout": HANG_SECONDS - 10,
    "enable_pool_hba": True,
    "sr_check_period": "200ms",
    # connect_timeout keeps its 10 s, so that any wait for a frozen node shows.
    "health_check_timeout": "1s",
}
# Several probes long. A stall only gives droverd less chance to go back to the old primary.
_RESTART_SECONDS = 0.6


@dataclass(frozen=True)
class Scenario:
    name: str
    frozen: bool  # Otherwise the old primary crashes, and comes back as a primary.
    pool_is_full: bool


_SCENARIOS = (
    Scenario("frozen primary", frozen=True, pool_is_full=False),
    Scenario("frozen primary, every backend in use", frozen=True, pool_is_full=True),
    Scenario("returning primary", frozen=False, pool_is_full=False),
)


@dataclass(frozen=True)
class Holder:
    """A client that has a backend on the old primary, and commits once droverd has moved."""

    kind: str
    client: Client
    commit: Callable[[], Commit]


class Promotion:
    """One scenario. `node` is the number that droverd has for `new`, which starts as a standby."""

    def __init__(
        self, droverd: Droverd, old: Postgres, new: Postgres, node: int, tls: bool, report: Report
    ) -> None:
        self.droverd, self.old, self.new, self.node = droverd, old, new, node
        self.report = report
        # bob is let in only with TLS, and by auth_query, which has to follow the move as well.
        self.user, self.tls = ("bob" if tls else "carol"), tls
        self.commits = Commits()
        self.holders: list[Holder] = []
        self._log_start = len(droverd.log())
        self._stop = threading.Event()
        self._threads = ThreadPoolExecutor(4 * _BACKENDS)
        self._tasks: list[Future[Any]] = []

    def _in_background(self, task: Callable[..., object], *arguments: object) -> Future[Any]:
        self._tasks.append(self._threads.submit(task, *arguments))
        return self._tasks[-1]

    def _connect(self) -> Client:
        return connect(self.droverd.port, self.user, self.tls)

    @contextlib.contextmanager
    def outage_allowed(self, who: str) -> Iterator[None]:
        """An outage explains an error of its own kind. It explains no hang, and no other error."""
        try:
            yield
        except TimeoutError:
            self.report.violation(f"{who} hung: no answer in {HANG_SECONDS} s")
        except (ServerError, OSError, ProtocolError) as error:
            if isinstance(error, ProtocolError | ConnectionRefusedError) or not is_of_a_fault(
                error
            ):
                self.report.violation(f"{who} failed, and no outage explains it: {error}")
            self._stop.wait(0.02)

    def _write(self, commits_per_session: int) -> None:
        while not self._stop.is_set():
            with self.outage_allowed("a writer"), self._connect() as client:
                for number in range(commits_per_session):
                    if self._stop.wait(0.005):
                        break
                    if number % 2:
                        self.commits.begin(client)()
                    else:
                        self.commits.insert(client)

    def _hold(self, kind: str) -> bool:
        """False after an error: if a stall makes a probe time out, droverd closes the backends."""
        with self.outage_allowed(kind), contextlib.ExitStack() as on_failure:
            client = on_failure.enter_context(self._connect())
            commit: Callable[[], Commit] = functools.partial(self.commits.insert, client)
            if kind == "a pinned client":
                client.query("SELECT pg_advisory_lock(pg_backend_pid())")
            elif kind == "a session-mode client":
                commit()
            else:
                commit = self.commits.begin(client)
            self.holders.append(Holder(kind, client, commit))
            on_failure.pop_all()
            return True
        return False

    def _start_clients(self, pool_is_full: bool) -> None:
        kinds = ["a client that cancels", "a pinned client", "an open transaction"]
        if self.droverd.settings["pool_mode"] == "session":
            kinds.append("a session-mode client")
        count = _BACKENDS if pool_is_full else len(kinds)
        for kind in itertools.islice(itertools.cycle(kinds), count):
            wait_for(functools.partial(self._hold, kind), f"a backend for {kind}")
        so_far = len(self.commits.acknowledged)
        # One stays connected for as long as it can. With a full pool, all of them queue.
        for commits_per_session in (10**9, *[4] * (_WRITERS - 1)):
            self._in_background(self._write, commits_per_session)
        if not pool_is_full:
            wait_for(lambda: len(self.commits.acknowledged) > so_far + 20, "the writers to commit")

    def expect_error(self, holder: Holder) -> None:
        with self.outage_allowed(holder.kind), holder.client:
            if is_acknowledged(holder.commit):
                self.report.violation(f"{holder.kind} had a backend on the old node, but went on")

    def _cancel(self, holder: Holder) -> None:
        """Neither the statement nor its cancel request can reach a frozen node."""
        self._in_background(self.expect_error, holder)
        with contextlib.suppress(OSError):
            holder.client.cancel()

    def _commit_as_a_new_client(self) -> Commit | None:
        while not self._stop.is_set():
            with self.outage_allowed("a new client"), self._connect() as client:
                return self.commits.insert(client)
        return None

    def _commit_directly(self) -> None:
        with connect(self.new.port, self.user, self.tls) as client:
            client.query("INSERT INTO writes (n) VALUES (0)")

    def expect_service(self) -> Future[Commit | None]:
        first_commit = self._in_background(self._commit_as_a_new_client)
        if not within_a_second(first_commit.done, self._commit_directly):
            self.report.violation("droverd did not serve a new client within a second of the move")
        return first_commit

    def _promote(self) -> tuple[float, Future[Commit | None]]:
        """Returns the time of droverd's move, and a new client's first commit after it."""
        self._in_background(self._cancel, self.holders[0])
        self.new.promote()
        moved_at = wait_for(
            lambda: time_of_move(self.droverd.log()[self._log_start :], self.node),
            f"droverd to move to node {self.node}",
        )
        return moved_at, self.expect_service()

    def _finish_holders(self) -> None:
        for holder in self.holders[1:]:
            self.expect_error(holder)

    def _restart_new_primary(self) -> None:
        """Meanwhile the old one is the only primary, before a reload and after it."""
        self.new.stop()
        time.sleep(_RESTART_SECONDS)
        self.droverd.signal(signal.SIGHUP)
        time.sleep(_RESTART_SECONDS)
        self.new.start()

    def _wait_for_writers(self) -> None:
        """While both nodes run as primaries."""
        now = time.time()
        wait_for(lambda: len(self.commits.since(now)) > 20, "the writers to commit again")

    def run(self, scenario: Scenario) -> dict[str, Any]:
        try:
            self._start_clients(scenario.pool_is_full)
            if scenario.frozen:
                with self.old.frozen():
                    moved_at, first_commit = self._promote()
                self._finish_holders()
            else:
                self.old.stop("immediate")
                moved_at, first_commit = self._promote()
                self.old.start()
                self._finish_holders()
                self._restart_new_primary()
            self._wait_for_writers()
        finally:
            self._stop.set()
            self._threads.shutdown()
            for holder in self.holders:
                holder.client.vanish()
        for task in self._tasks:
            task.result()
        for discrepancy in self.commits.audit(self.new, moved_at):
            self.report.violation(discrepancy)
        served = first_commit.result()
        return {
            "commits_after_the_move": len(self.commits.since(moved_at)),
            "served_after_ms": round((served.time - moved_at) * 1000) if served else None,
        }


class FailoverRun(contextlib.ExitStack):
    """Every server's directory stays until the end, for its log."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.report = Report()
        self.promotions: list[dict[str, Any]] = []
        identity = self.enter_context(Authority()).issue()
        # The last is the primary. Its number among droverd's nodes alternates between 0 and 1.
        self.nodes = [self.enter_context(soak_postgres(identity))]
        self.droverds: list[Droverd] = []
        self.ports = self.nodes[0].port, free_port()
        self.settings = {**_SETTINGS, **login_settings(identity), **settings}
        for node, port in enumerate(self.ports):
            self.settings |= {f"backend_hostname{node}": Postgres.host, f"backend_port{node}": port}

    def _promote(self, droverd: Droverd, scenario: Scenario, tls: bool) -> None:
        name = f"{scenario.name}, {'with' if tls else 'no'} TLS"
        progress(f"  promotion: {name}")
        old, node = self.nodes[-1], len(self.nodes) % 2
        new = self.enter_context(old.standby(port=self.ports[node]))
        self.nodes.append(new)
        with self.report.fault(name, rough=True):
            figures = Promotion(droverd, old, new, node, tls, self.report).run(scenario)
        self.promotions.append({"name": name, **figures})
        old.stop("immediate")
        shutil.rmtree(old.data)

    def run(self, rounds: int, tls: bool) -> None:
        settings = self.settings | {"backend_sslmode": "require" if tls else "disable"}
        droverd = self.enter_context(Droverd(None, settings, files=DROVERD_FILES))
        self.droverds.append(droverd)
        try:
            for scenario in _SCENARIOS * rounds:
                self._promote(droverd, scenario, tls)
            droverd.stop(signal.SIGTERM)
        finally:
            self.report.find_crashes(droverd.log_file)

    def save_logs(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        (directory / "droverd.log").write_text("".join(each.log() for each in self.droverds))
        for number, node in enumerate(self.nodes):
            shutil.copy(node.log_file, directory / f"postgres-{number}.log")
        self.report.save_faults(directory)


def failover(settings: Settings, rounds: int, logs: Path) -> dict[str, Any]:
    """Each scenario `rounds` times without TLS to the backends, and as often with it."""
    with FailoverRun(settings) as run:
        try:
            for tls in (False, True):
                run.run(rounds, tls)
        except HarnessError as error:
            run.report.violation(str(error))
        result: dict[str, Any] = {"promotions": run.promotions, "violations": run.report.violations}
        if run.report.violations:
            run.save_logs(logs)
            result["logs"] = str(logs)
    return result
